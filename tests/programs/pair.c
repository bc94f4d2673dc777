/* A flag in one pool that says that the data in another is there. Both must be on real DAX.
 *
 *   pair CASE FLAG_FILE DATA_FILE
 *   pair CASE FOLDER                  it holds `flag` and `data`
 *   pair CASE POOLSET                 its two parts
 *
 * A CASE that ends in "-unflushed" makes only the stores, which is enough while the power stays on.
 */
#include "testing.h"

static word *flag, *data;
static bool flushes;

static void *set(void *place)
{
    *(word *)place = 1;
    if (flushes)
        persist(place);
    return NULL;
}

static word *map_on_dax(int folder, const char *path)
{
    return map_range(openat(folder, path, O_RDWR), PAGE, 0, MAP_SHARED_VALIDATE | MAP_SYNC);
}

static void map_both(const char *first, const char *second)
{
    static char parts[2][PAGE];
    int folder = second ? AT_FDCWD : open(first, O_DIRECTORY);
    if (folder >= 0) {
        first = "flag";
        second = "data";
    } else if (!second) {
        FILE *poolset = fopen(first, "r");
        MUST(poolset &&
             fscanf(poolset, "PMEMPOOLSET 4K %4000s 4K %4000s", parts[0], parts[1]) == 2);
        fclose(poolset);
        first = parts[0];
        second = parts[1];
        folder = AT_FDCWD;
    }
    flag = map_on_dax(folder, first);
    data = map_on_dax(folder, second);
    MUST(has_synchronous_mapping());
}

int main(int argc, char **argv)
{
    MUST(argc >= 3);
    map_both(argv[2], argv[3]);
    if (strcmp(argv[1], "check") == 0)
        return *flag > *data;
    flushes = !strstr(argv[1], "-unflushed");
    MUST(!*flag && !*data); /* each run starts from the same pools */
    if (strcmp(argv[1], "racing") == 0 || strcmp(argv[1], "joined") == 0) {
        pthread_t thread;
        bool waits = strcmp(argv[1], "joined") == 0;
        MUST(pthread_create(&thread, NULL, set, (void *)data) == 0);
        MUST(!waits || pthread_join(thread, NULL) == 0);
        set((void *)(flag + LINE)); /* time for the thread, in some schedules */
        set((void *)flag);
        return !waits && pthread_join(thread, NULL);
    }
    bool in_order = strstr(argv[1], "ordered") != NULL;
    set((void *)(in_order ? data : flag));
    set((void *)(in_order ? flag : data)); /* the second */
    return 0;
}
