/* Corrupts a small volume in many ways, and gives each to fsck and to mount.
 *
 *     fuzz POOL ROUNDS
 *
 * Neither may crash or hang, they must agree, and a volume that mounts must work.
 */
#include "common.h"

#define POOL_BYTES (128UL << 10)
#define WORDS (POOL_BYTES / 8)

static uint64_t *image;
static uint64_t originals[2][WORDS], mutant[WORDS];
static size_t targets[WORDS], target_count;

static void copy_in_mid_rename(const char *action, uint64_t subject __attribute__((unused)))
{
    if (!strcmp(action, "Rename7_SetSlot"))
        memcpy(originals[1], image, POOL_BYTES);
}

static void populate(const char *pool)
{
    char path[300];
    OK(simurgh_mkfs(pool, POOL_BYTES, SIMURGH_OVERWRITE, NULL));
    image = mmap(NULL, POOL_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, OK(open(pool, O_RDWR)), 0);
    CHECK(image != MAP_FAILED);
    OK(simurgh_mount(pool, NULL, &volume, NULL));
    OK(simurgh_mkdir(volume, ROOT, "d", 0755));
    OK(simurgh_mkdir(volume, ROOT, "d/e", 0755));
    OK(simurgh_mkdir(volume, ROOT, "moved", 0755));
    put("moved/small", 10, 0);
    put("d/e/large", 3, 8192);
    put("d/e/large", 3, 3 << 20);
    put("d/empty", 0, 0);
    OK(simurgh_symlink(volume, "d/e/large", ROOT, "link"));
    for (int i = 0; i < 135; i++) {
        sprintf(path, "d/%0*d", i < 2 ? 200 : 1, i);
        OK(simurgh_link(volume, ROOT, "d/empty", ROOT, path, 0));
    }
    simurgh_step_hook = copy_in_mid_rename;
    OK(simurgh_rename(volume, ROOT, "moved", ROOT, "d/e/arrived", 0));
    simurgh_step_hook = NULL;
    simurgh_unmount(volume);
    memcpy(originals[0], image, POOL_BYTES);
    /* The many entries that are alike would crowd out all else. */
    for (size_t i = 0; i < WORDS; i++) {
        bool is_entry = ((uint8_t *)image)[4096 + i / 512] == 4;
        if ((originals[1][i] || (i && originals[1][i - 1])) && (!is_entry || i % 512 < 64))
            targets[target_count++] = i;
    }
}

static void mutate(uint64_t *seed)
{
    uint64_t *word = &mutant[targets[below(seed, target_count)]];
    uint64_t other = mutant[targets[below(seed, target_count)]];
    uint64_t choices[] = {*word ^ 1UL << below(seed, 64),
                          *word ^ 1UL << below(seed, 18),
                          other,
                          (*word & 0xffffUL << 48) | (other & 0xffffff),
                          below(seed, POOL_BYTES / 2048 + 2) * 2048,
                          below(seed, 4) ? 0 : UINT64_MAX,
                          below(seed, 1UL << 32) << 32 | below(seed, 1UL << 32)};
    *word = choices[below(seed, COUNT(choices))];
}

/* What lies behind an unfinished rename is checked only once recovery has finished it. */
static void note_rename(void *renaming, int is_damage __attribute__((unused)), const char *text)
{
    *(bool *)renaming |= strstr(text, "unfinished rename") != NULL;
}

/* Returns whether it mounted. */
static bool try_mutant(const char *pool)
{
    struct simurgh_cause cause = {""};
    struct simurgh_census census;
    memcpy(image, mutant, POOL_BYTES);
    bool renaming = false;
    int checked = simurgh_fsck(pool, note_rename, &renaming, &census, &cause);
    CHECK(memcmp(image, mutant, POOL_BYTES) == 0);
    int error = simurgh_mount(pool, NULL, &volume, &cause);
    if (error) {
        CHECK(error == -EUCLEAN || error == -EMEDIUMTYPE || error == -ENOTSUP);
        CHECK(cause.text[0] && (checked == error || census.damage || renaming));
        return false;
    }
    CHECK(checked == 0 && (census.damage == 0 || renaming));
    if (geteuid() == 0) { /* others may have been locked out */
        put("new", 5000, 0);
        digest(ROOT, "/", true);
    }
    unmount_and_check(pool);
    return true;
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    long rounds = strtol(argv[2], NULL, 10), mounted = 0;
    populate(argv[1]);
    for (long round = 0; round < rounds; round++) {
        uint64_t seed = (round + 1) * 0x9e3779b97f4a7c15UL;
        snprintf(context, sizeof context, "in round %ld", round);
        memcpy(mutant, originals[round % 2], POOL_BYTES);
        for (uint64_t left = 1 + below(&seed, 3); left; left--)
            mutate(&seed);
        mounted += try_mutant(argv[1]);
    }
    printf("%ld %ld\n", mounted, rounds - mounted);
    return 0;
}
