/* Several processes commit to one LMDB database. Each commit adds the key that counts it.
 *
 *   lmdb_writers FILE WRITERS COMMITS    with no writers, it only makes the database
 *   lmdb_writers FILE                    checks the keys, and commits once more
 */
#include <lmdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void must(int result)
{
    if (result != MDB_SUCCESS) {
        fprintf(stderr, "lmdb: %s\n", mdb_strerror(result));
        exit(1);
    }
}

static MDB_env *open_database(const char *path)
{
    MDB_env *environment;
    must(mdb_env_create(&environment));
    must(mdb_env_open(environment, path, MDB_NOSUBDIR, 0644));
    return environment;
}

/* Returns the number of commits before this one. */
static size_t commit(MDB_env *environment)
{
    MDB_txn *transaction;
    MDB_dbi database;
    MDB_stat counts;
    MDB_val found;
    must(mdb_txn_begin(environment, NULL, 0, &transaction));
    must(mdb_dbi_open(transaction, NULL, 0, &database));
    must(mdb_stat(transaction, database, &counts));
    size_t key = 0;
    MDB_val item = {sizeof key, &key};
    for (; key < counts.ms_entries; key++)
        must(mdb_get(transaction, database, &item, &found));
    must(mdb_put(transaction, database, &item, &item, MDB_NOOVERWRITE));
    must(mdb_txn_commit(transaction));
    return key;
}

int main(int argc, char **argv)
{
    if (argc == 2) {
        const char *done = getenv("CRASHLINE_OPS_DONE");
        return commit(open_database(argv[1])) < (done ? strtoul(done, NULL, 10) : 0);
    }
    mdb_env_close(open_database(argv[1]));
    for (long writer = strtol(argv[2], NULL, 10); writer > 0; writer--) {
        if (fork() != 0)
            continue;
        MDB_env *environment = open_database(argv[1]);
        for (long commits = strtol(argv[3], NULL, 10); commits > 0; commits--)
            commit(environment);
        mdb_env_close(environment);
        return 0;
    }
    while (wait(NULL) > 0)
        continue;
    return 0;
}
