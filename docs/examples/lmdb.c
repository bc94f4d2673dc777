/* Commits a few transactions to an LMDB database in one file.
 *
 *   lmdb FILE COMMITS [writemap] [nosync]
 *   lmdb FILE check                  exits 0 if the database is as some commit left it
 *
 * Build it with: cc -g lmdb.c -o lmdb -llmdb
 */
#include <lmdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { KEYS_PER_COMMIT = 3 };

static void must(int result)
{
    if (result != MDB_SUCCESS) {
        fprintf(stderr, "lmdb: %s\n", mdb_strerror(result));
        exit(1);
    }
}

/* Each commit adds a key and changes two that an earlier one made. */
static void commit(MDB_env *environment, long number)
{
    MDB_txn *transaction;
    MDB_dbi database;
    must(mdb_txn_begin(environment, NULL, 0, &transaction));
    must(mdb_dbi_open(transaction, NULL, 0, &database));
    for (long i = number; i < number + KEYS_PER_COMMIT; i++) {
        char key[32];
        char value[64];
        snprintf(key, sizeof key, "key %ld", i);
        snprintf(value, sizeof value, "written by commit %ld", number);
        must(mdb_put(transaction, database, &(MDB_val){strlen(key), key},
                     &(MDB_val){strlen(value), value}, 0));
    }
    must(mdb_txn_commit(transaction));
}

/* After commit N there are N + 2 keys, and each but the last two was last written by its own. */
static int check(MDB_env *environment)
{
    MDB_txn *transaction;
    MDB_dbi database;
    MDB_stat counts;
    must(mdb_txn_begin(environment, NULL, MDB_RDONLY, &transaction));
    must(mdb_dbi_open(transaction, NULL, 0, &database));
    must(mdb_stat(transaction, database, &counts));
    const long keys = (long)counts.ms_entries;
    const long last = keys - KEYS_PER_COMMIT + 1;
    int broken = keys > 0 && last < 1;
    for (long i = 1; i <= keys; i++) {
        char key[32];
        char value[64];
        MDB_val found;
        snprintf(key, sizeof key, "key %ld", i);
        snprintf(value, sizeof value, "written by commit %ld", i < last ? i : last);
        must(mdb_get(transaction, database, &(MDB_val){strlen(key), key}, &found));
        broken |=
            found.mv_size != strlen(value) || memcmp(found.mv_data, value, found.mv_size) != 0;
    }
    mdb_txn_abort(transaction);
    return broken;
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fputs("usage: lmdb FILE COMMITS [writemap] [nosync], or lmdb FILE check\n", stderr);
        return 2;
    }
    unsigned flags = MDB_NOSUBDIR;
    for (int i = 3; i < argc; i++) {
        flags |= strcmp(argv[i], "writemap") == 0 ? MDB_WRITEMAP : 0;
        flags |= strcmp(argv[i], "nosync") == 0 ? MDB_NOSYNC : 0;
    }
    MDB_env *environment;
    must(mdb_env_create(&environment));
    must(mdb_env_open(environment, argv[1], flags, 0644));
    int broken = strcmp(argv[2], "check") == 0 && check(environment);
    for (long number = 1; number <= strtol(argv[2], NULL, 10); number++)
        commit(environment, number);
    mdb_env_close(environment);
    return broken;
}
