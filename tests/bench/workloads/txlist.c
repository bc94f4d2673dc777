/* A libpmemobj list, with one transaction for each node pushed.
 *
 *   txlist init POOL    txlist run|forget POOL [NODES]    txlist check POOL
 *
 * `forget` leaves the list's length out of the transaction.
 */
#include <libpmemobj.h>

#include "workload.h"

struct node {
    PMEMoid next;
    uint64_t position;
};

struct list {
    PMEMoid first;
    char apart[112];
    uint64_t length;
};

static struct list *list_in(PMEMobjpool *pool)
{
    return pmemobj_direct(pmemobj_root(pool, sizeof(struct list)));
}

static void push(PMEMobjpool *pool, int forget)
{
    struct list *list = list_in(pool);
    TX_BEGIN (pool) {
        PMEMoid fresh = pmemobj_tx_alloc(sizeof(struct node), 1);
        struct node *node = pmemobj_direct(fresh);
        node->next = list->first;
        node->position = list->length + 1;
        TX_ADD_FIELD_DIRECT(list, first);
        list->first = fresh;
        if (!forget)
            TX_ADD_FIELD_DIRECT(list, length);
        list->length++;
    }
    TX_END
    require(pmemobj_tx_errno() == 0, "transaction");
}

int check_pool(const char *path)
{
    /* pmreorder does not undo what recovery writes, so for its sake that stays off the file. */
    pmemobj_ctl_set(NULL, "copy_on_write.at_open", &(int){1});
    PMEMobjpool *pool = pmemobj_open(path, "txlist");
    if (!pool)
        return 1;
    const struct list *list = list_in(pool);
    uint64_t expected = list->length;
    const struct node *node = pmemobj_direct(list->first);
    for (; node && expected > 0 && node->position == expected; expected--)
        node = pmemobj_direct(node->next);
    int broken = node || expected > 0;
    pmemobj_close(pool);
    return broken;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    count_call();
    if (is(argv[1], "check"))
        return check_pool(argv[2]);
    int creates = is(argv[1], "init");
    if (creates) {
        pmemobj_ctl_set(NULL, "sds.at_create", &(int){0});
        unlink(argv[2]);
    }
    PMEMobjpool *pool = creates ? pmemobj_create(argv[2], "txlist", PMEMOBJ_MIN_POOL, 0644)
                                : pmemobj_open(argv[2], "txlist");
    require(pool != NULL, argv[2]);
    /* `init` pushes one, so that setting up the allocator is not part of the trace. */
    for (uint64_t left = creates ? 1 : number_or(argv[3], 5); left > 0; left--)
        push(pool, is(argv[1], "forget"));
    pmemobj_close(pool);
    return 0;
}
