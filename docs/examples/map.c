/* A hash map in a libpmemobj pool, tested with no checker: it only has to print itself.
 *
 *   map create POOL    an empty map
 *   map buggy POOL     some puts, with a bug; or those that follow, as in "put 1 10 put 5 50"
 *   map fixed POOL     the same, corrected
 *   map dump POOL      recovers the pool and prints its contents
 *
 *   cc -O1 -g map.c -o map -lpmemobj
 */
#include <libpmemobj.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BUCKETS = 4 };

struct entry {
    PMEMoid next;
    long key, value;
};

struct map {
    PMEMoid buckets[BUCKETS];
};

static int with_bug;

static struct entry *find(struct map *map, long key)
{
    struct entry *entry = pmemobj_direct(map->buckets[key % BUCKETS]);
    while (entry && entry->key != key)
        entry = pmemobj_direct(entry->next);
    return entry;
}

/* --op-function needs a real call. */
__attribute__((noinline)) void map_put(PMEMobjpool *pool, struct map *map, long key, long value)
{
    struct entry *existing = find(map, key);
    PMEMoid *bucket = &map->buckets[key % BUCKETS];
    TX_BEGIN (pool) {
        if (existing) {
            TX_ADD_FIELD_DIRECT(existing, value);
            existing->value = value;
        } else {
            PMEMoid fresh = pmemobj_tx_alloc(sizeof(struct entry), 1);
            *(struct entry *)pmemobj_direct(fresh) = (struct entry){*bucket, key, value};
            if (!with_bug)
                TX_ADD_DIRECT(bucket);
            *bucket = fresh; /* without TX_ADD, this is neither undone nor flushed */
        }
    }
    TX_END
}

static void dump(const struct map *map)
{
    for (int i = 0; i < BUCKETS; i++)
        for (const struct entry *entry = pmemobj_direct(map->buckets[i]); entry;
             entry = pmemobj_direct(entry->next))
            printf("%ld = %ld\n", entry->key, entry->value);
}

int main(int argc, char **argv)
{
    if (argc < 3 || argc % 3 != 0) {
        fputs("usage: map create|buggy|fixed|dump POOL [put KEY VALUE]...\n", stderr);
        return 2;
    }
    const char *command = argv[1];
    PMEMobjpool *pool;
    if (strcmp(command, "create") == 0) {
        pmemobj_ctl_set(NULL, "sds.at_create", &(int){0});
        unlink(argv[2]);
        pool = pmemobj_create(argv[2], "map", PMEMOBJ_MIN_POOL, 0644);
    } else {
        pool = pmemobj_open(argv[2], "map");
    }
    if (!pool) {
        fprintf(stderr, "%s: %s\n", argv[2], pmemobj_errormsg());
        return 1;
    }

    struct map *map = pmemobj_direct(pmemobj_root(pool, sizeof *map));
    with_bug = strcmp(command, "buggy") == 0;
    if (argc > 3) {
        for (int i = 3; i < argc; i += 3)
            map_put(pool, map, labs(strtol(argv[i + 1], NULL, 10)), strtol(argv[i + 2], NULL, 10));
    } else if (with_bug || strcmp(command, "fixed") == 0) {
        map_put(pool, map, 1, 10);
        map_put(pool, map, 5, 50);
        map_put(pool, map, 1, 11);
    } else if (strcmp(command, "dump") == 0) {
        dump(map);
    }
    pmemobj_close(pool);
    return 0;
}
