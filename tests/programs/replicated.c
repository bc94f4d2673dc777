/* Two counters in a libpmemobj pool, which one transaction keeps equal. */
#include <libpmemobj.h>

#include "testing.h"

struct counters {
    uint64_t one;
    char apart[120];
    uint64_t other;
};

static struct counters *counters_in(PMEMobjpool *pool)
{
    MUST(pool != NULL);
    return pmemobj_direct(pmemobj_root(pool, sizeof(struct counters)));
}

static int create(const char *path)
{
    pmemobj_ctl_set(NULL, "sds.at_create", &(int){0});
    PMEMobjpool *pool = pmemobj_create(path, "counters", 0, 0644);
    counters_in(pool);
    pmemobj_close(pool);
    return 0;
}

static int count(const char *path, int adds_both)
{
    PMEMobjpool *pool = pmemobj_open(path, "counters");
    struct counters *counters = counters_in(pool);
    MUST(pmemobj_tx_begin(pool, NULL, TX_PARAM_NONE) == 0);
    pmemobj_tx_add_range_direct(counters, adds_both ? sizeof *counters : sizeof counters->one);
    counters->one++;
    counters->other++;
    pmemobj_tx_commit();
    int failed = pmemobj_tx_end();
    pmemobj_close(pool);
    return failed;
}

static int whole(const char *path)
{
    return count(path, 1);
}

static int forgetful(const char *path)
{
    return count(path, 0);
}

static int check(const char *path)
{
    PMEMobjpool *pool = pmemobj_open(path, "counters");
    const struct counters *counters = counters_in(pool);
    int differ = counters->one != counters->other;
    pmemobj_close(pool);
    return differ;
}

MAIN(CASE(create), CASE(whole), CASE(forgetful), CASE(check))
