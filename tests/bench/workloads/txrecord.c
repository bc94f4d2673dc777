/* A table of records in a libpmemobj pool, each rewritten in place by a transaction. The library
 * checksums its snapshot of a record, so recovery reads every word that is in flight.
 *
 *   txrecord init|check|dump POOL    txrecord good|noadd POOL TRANSACTIONS BYTES
 *
 * In the last tenth of its transactions, `noadd` takes a snapshot of only half of the record.
 */
#include <libpmemobj.h>

#include "workload.h"

enum { TABLE_ROWS = 64, PAYLOAD_WORDS = 128 };

struct row {
    uint64_t generation, used_words;
    uint64_t payload[PAYLOAD_WORDS];
};

static uint64_t expected_word(uint64_t generation, uint64_t position)
{
    return (generation * PAYLOAD_WORDS + position + 1) * 0x9e3779b97f4a7c15ULL;
}

static struct row *table_in(PMEMobjpool *pool)
{
    return pmemobj_direct(pmemobj_root(pool, sizeof(struct row[TABLE_ROWS])));
}

static int count_wrong_words(const struct row *row)
{
    int wrong = 0;
    for (uint64_t i = 0; i < PAYLOAD_WORDS; i++)
        wrong += row->payload[i] != expected_word(i < row->used_words ? row->generation : 0, i);
    return wrong;
}

static int recover(const char *path, FILE *listing)
{
    PMEMobjpool *pool = pmemobj_open(path, "txrecord");
    if (!pool)
        return 1;
    const struct row *table = table_in(pool);
    int wrong = 0;
    for (int i = 0; i < TABLE_ROWS; i++) {
        wrong += count_wrong_words(&table[i]);
        if (listing)
            fprintf(listing, "%lu\n", table[i].generation);
    }
    pmemobj_close(pool);
    return wrong > 0;
}

int check_pool(const char *path)
{
    return recover(path, NULL);
}

__attribute__((noinline)) void update(PMEMobjpool *pool, uint64_t generation, uint64_t words,
                                      uint64_t words_in_snapshot)
{
    struct row *row = &table_in(pool)[generation % TABLE_ROWS];
    TX_BEGIN (pool) {
        pmemobj_tx_add_range_direct(row, offsetof(struct row, payload) + 8 * words_in_snapshot);
        row->generation = generation;
        row->used_words = words;
        for (uint64_t i = 0; i < words; i++)
            row->payload[i] = expected_word(generation, i);
    }
    TX_END
    require(pmemobj_tx_errno() == 0, "transaction");
}

static int create_table(const char *path)
{
    unlink(path);
    PMEMobjpool *pool = pmemobj_create(path, "txrecord", PMEMOBJ_MIN_POOL, 0600);
    require(pool != NULL, path);
    struct row *table = table_in(pool);
    for (struct row *row = table; row < table + TABLE_ROWS; row++)
        for (uint64_t i = 0; i < PAYLOAD_WORDS; i++)
            row->payload[i] = expected_word(0, i);
    pmemobj_persist(pool, table, sizeof(struct row[TABLE_ROWS]));
    pmemobj_close(pool);
    return 0;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    pmemobj_ctl_set(NULL, "sds.at_create", &(int){0});
    if (is(argv[1], "init"))
        return create_table(argv[2]);
    if (is(argv[1], "check") || is(argv[1], "dump"))
        return recover(argv[2], is(argv[1], "dump") ? stdout : NULL);
    if (argc != 5)
        return 2;
    uint64_t transactions = number_or(argv[3], 0), words = number_or(argv[4], 0) / 8;
    uint64_t first_faulty = is(argv[1], "noadd") ? transactions * 9 / 10 : UINT64_MAX;
    PMEMobjpool *pool = pmemobj_open(argv[2], "txrecord");
    require(pool != NULL && words <= PAYLOAD_WORDS, argv[2]);
    for (uint64_t generation = 1; generation <= transactions; generation++)
        update(pool, generation, words, generation < first_faulty ? words : words / 2);
    pmemobj_close(pool);
    return 0;
}
