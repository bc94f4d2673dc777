/* Mixed operations on one of the maps among PMDK's examples. Compile it with that map's source and
 * -DMAP=btree_map, rbtree_map or skiplist_map.
 *
 *   mapops init|dump POOL    mapops run POOL OPERATIONS
 */
#include <libpmemobj.h>

#include "workload.h"

enum { KEYS = 64 };

#define PASTE(map, name) map##_##name
#define NAME_IN(map, name) PASTE(map, name)
#define OF_MAP(name) NAME_IN(MAP, name)

/* Each map's typed handle is passed as a PMEMoid is. */
int OF_MAP(create)(PMEMobjpool *pool, PMEMoid *map, void *unused);
int OF_MAP(insert)(PMEMobjpool *pool, PMEMoid map, uint64_t key, PMEMoid value);
PMEMoid OF_MAP(remove)(PMEMobjpool *pool, PMEMoid map, uint64_t key);
int OF_MAP(lookup)(PMEMobjpool *pool, PMEMoid map, uint64_t key);
int OF_MAP(foreach)(PMEMobjpool *pool, PMEMoid map, int (*visit)(uint64_t, PMEMoid, void *),
                    void *unused);

static int print_key(uint64_t key, PMEMoid value, void *unused)
{
    (void)value, (void)unused;
    return printf("%lu\n", key) < 0;
}

__attribute__((noinline)) void toggle(PMEMobjpool *pool, PMEMoid map, uint64_t key)
{
    if (OF_MAP(lookup)(pool, map, key))
        OF_MAP(remove)(pool, map, key);
    else
        OF_MAP(insert)(pool, map, key, OID_NULL);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    pmemobj_ctl_set(NULL, "sds.at_create", &(int){0});
    int creates = is(argv[1], "init");
    if (creates)
        unlink(argv[2]);
    PMEMobjpool *pool = creates ? pmemobj_create(argv[2], "map", PMEMOBJ_MIN_POOL, 0600)
                                : pmemobj_open(argv[2], "map");
    require(pool != NULL, argv[2]);
    PMEMoid *map = pmemobj_direct(pmemobj_root(pool, sizeof *map));
    if (creates) {
        require(OF_MAP(create)(pool, map, NULL) == 0, "create");
    } else if (is(argv[1], "dump")) {
        OF_MAP(foreach)(pool, *map, print_key, NULL);
    } else {
        uint64_t random = 1;
        for (uint64_t left = number_or(argv[3], 100); left > 0; left--) {
            random = random * 6364136223846793005ULL + 1442695040888963407ULL;
            toggle(pool, *map, 1 + (random >> 33) % KEYS);
        }
    }
    pmemobj_close(pool);
    return 0;
}
