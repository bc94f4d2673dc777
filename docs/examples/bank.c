/* A bank in a libpmemobj pool. Whenever the power fails, no money may appear or vanish.
 *
 *   bank create POOL    four accounts of 100 each
 *   bank buggy POOL     some transfers, with a bug
 *   bank fixed POOL     the same transfers, corrected
 *   bank check POOL     recovers the pool; exits 0 if the total is right
 *
 *   cc -O1 -g bank.c -o bank -lpmemobj
 */
#include <libpmemobj.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ACCOUNTS = 4, OPENING_BALANCE = 100 };

struct account {
    long balance;
    char owner[120];
};

static void transfer_buggy(PMEMobjpool *pool, struct account *from, struct account *to, long amount)
{
    TX_BEGIN (pool) {
        TX_ADD_FIELD_DIRECT(from, balance);
        from->balance -= amount;
        to->balance += amount; /* the bug: the transaction was not told about this */
    }
    TX_END
}

static void transfer_fixed(PMEMobjpool *pool, struct account *from, struct account *to, long amount)
{
    TX_BEGIN (pool) {
        TX_ADD_FIELD_DIRECT(from, balance);
        from->balance -= amount;
        TX_ADD_FIELD_DIRECT(to, balance);
        to->balance += amount;
    }
    TX_END
}

static int check(const struct account *accounts)
{
    const long expected = (long)ACCOUNTS * OPENING_BALANCE;
    long total = 0;
    for (int i = 0; i < ACCOUNTS; i++)
        total += accounts[i].balance;
    if (total != expected)
        printf("the accounts hold %ld, not %ld\n", total, expected);
    return total != expected;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: bank create|buggy|fixed|check POOL\n", stderr);
        return 2;
    }
    const char *command = argv[1];
    PMEMobjpool *pool;
    if (strcmp(command, "create") == 0) {
        /* An ordinary file has no record of unsafe shutdowns for PMDK to consult. */
        pmemobj_ctl_set(NULL, "sds.at_create", &(int){0});
        unlink(argv[2]);
        pool = pmemobj_create(argv[2], "bank", PMEMOBJ_MIN_POOL, 0644);
    } else {
        pool = pmemobj_open(argv[2], "bank");
    }
    if (!pool) {
        fprintf(stderr, "%s: %s\n", argv[2], pmemobj_errormsg());
        return 1;
    }

    struct account *accounts = pmemobj_direct(pmemobj_root(pool, ACCOUNTS * sizeof *accounts));
    int status = 0;
    if (strcmp(command, "create") == 0) {
        for (int i = 0; i < ACCOUNTS; i++)
            accounts[i].balance = OPENING_BALANCE;
        pmemobj_persist(pool, accounts, ACCOUNTS * sizeof *accounts);
    } else if (strcmp(command, "buggy") == 0) {
        transfer_buggy(pool, &accounts[0], &accounts[1], 30);
        transfer_buggy(pool, &accounts[2], &accounts[3], 5);
    } else if (strcmp(command, "fixed") == 0) {
        transfer_fixed(pool, &accounts[0], &accounts[1], 30);
        transfer_fixed(pool, &accounts[2], &accounts[3], 5);
    } else {
        status = check(accounts);
    }
    pmemobj_close(pool);
    return status;
}
