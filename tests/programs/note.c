/* A note with a flag that says that it is there: the smallest program with a bug and a twin. */
#include "testing.h"

static word *map_note(const char *path)
{
    return map_range(open_pool(path, O_RDWR), PAGE, 0, MAP_SHARED_VALIDATE | MAP_SYNC);
}

static int put(const char *path, bool in_order)
{
    word *pool = map_note(path);
    pool[LINE] = 42;
    if (in_order)
        persist(&pool[LINE]);
    pool[0] = 1; /* the flag */
    persist(&pool[0]);
    persist(&pool[LINE]);
    return 0;
}

static int buggy(const char *path)
{
    return put(path, false);
}

static int fixed(const char *path)
{
    return put(path, true);
}

/* The corrected twin, which also tells what it finds around it. */
static int curious(const char *path)
{
    char line[100];
    int status = fixed(path);
    printf("input: %s", fgets(line, sizeof line, stdin));
    FILE *beside = fopen("beside", "r+");
    MUST(beside);
    printf("beside: %s", fgets(line, sizeof line, beside));
    MUST(fseek(beside, 0, SEEK_SET) == 0 && fputs("changed\n", beside) >= 0 && !fclose(beside));
    printf("at first: %s\n", (const char *)&map_note(path)[2L * LINE]);
    printf("synchronous: %d\n", has_synchronous_mapping());
    printf("forced: %d\n", getenv("PMEM_IS_PMEM_FORCE") || getenv("PMEM2_FORCE_GRANULARITY"));
    fprintf(stderr, "pool: %s\n", path);
    return status;
}

/* The corrected twin, which leaves a file in this folder and one beside the pool. */
static int untidy(const char *path)
{
    char beside[PAGE];
    snprintf(beside, sizeof beside, "%s.side", path);
    close(open_pool("side", O_WRONLY | O_CREAT));
    close(open_pool(beside, O_WRONLY | O_CREAT));
    return fixed(path);
}

static int check(const char *path)
{
    word *pool = map_note(path);
    return pool[0] && pool[LINE] != 42;
}

static int check_on_dax(const char *path)
{
    return check(path) || !has_synchronous_mapping();
}

MAIN(CASE(buggy), CASE(fixed), CASE(curious), CASE(untidy), CASE(unlink), CASE(check),
     CASE(check_on_dax))
