/* A log of one slot, whose records are written with a checksum and no ordering.
 *
 * The environment describes it: RECORDS, WORDS of payload, SEED, SUM (hash, xor, add, xor8 or
 * add8), STORES (streaming or cached), a FLAW, and a TWIST that makes the flaw harder to find. A
 * flaw shows as late as it can, when the earlier records have made the checksum look sound.
 */
#include "testing.h"

enum { TAG, LENGTH, CHECKSUM, PAYLOAD, RETIRED = 32 * LINE, APPLIED = 33 * LINE, WORDS_MAX = 64 };
enum { USUAL_LENGTH = 5, LAST_LENGTH = 7 };

static int is_set(const char *name, const char *value)
{
    const char *given = getenv(name);
    return given && strcmp(given, value) == 0;
}

static uint64_t number(const char *name)
{
    const char *given = getenv(name);
    return given ? strtoull(given, NULL, 10) : 0;
}

static uint64_t mix(uint64_t value)
{
    value = (value ^ value >> 31) * 0x9e3779b97f4a7c15;
    value = (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
    return value ^ value >> 32;
}

static uint64_t byte_sum(const uint64_t *record, uint64_t words)
{
    uint8_t sum = 1, is_xor = is_set("SUM", "xor8");
    for (uint64_t i = 0; i < (PAYLOAD + words) * 8; i++) {
        uint8_t byte = i / 8 == CHECKSUM ? 0 : ((const uint8_t *)record)[i];
        sum = is_xor ? sum ^ byte : sum + byte;
    }
    return sum;
}

static int is_left_out(const uint64_t *record, uint64_t position)
{
    if (record[LENGTH] == LAST_LENGTH && is_set("FLAW", "kind"))
        return position == 2;
    return is_set("FLAW", "sequence") && (position == 1 || position == 3);
}

static uint64_t checksum(const uint64_t *record, uint64_t words)
{
    if (is_set("SUM", "xor8") || is_set("SUM", "add8"))
        return byte_sum(record, words);
    int is_xor = is_set("SUM", "xor"), is_add = is_set("SUM", "add");
    uint64_t sum = is_set("FLAW", "zeros") ? 0 : mix(record[TAG] + 1);
    if (!is_set("FLAW", "length") && !is_set("FLAW", "zeros"))
        sum = mix(sum + record[LENGTH]);
    for (uint64_t i = 0; i < words; i++) {
        uint64_t value = is_left_out(record, i) ? 0 : record[PAYLOAD + i];
        sum = is_xor ? sum ^ value : is_add ? sum + value : mix(sum + value);
    }
    return sum;
}

static uint64_t payload(uint64_t id, uint64_t position)
{
    if (position == 3 && is_set("FLAW", "sequence"))
        return mix(payload(id, 1));
    if (position == 2 && is_set("TWIST", "overwritten"))
        return 1 + id % 2;
    return position == 0 ? id : mix((number("SEED") << 32) + id * WORDS_MAX + position);
}

static void make_record(uint64_t id, uint64_t *record)
{
    uint64_t words = number("WORDS"), last = words - 1;
    int is_last = id == number("RECORDS");
    /* The last tag is that of the record before, whose other words are still in the slot. */
    record[TAG] = is_set("FLAW", "stale") && is_last ? id - 1 : id;
    record[LENGTH] = is_last ? LAST_LENGTH : USUAL_LENGTH;
    for (uint64_t i = 0; i < words; i++)
        record[PAYLOAD + i] = payload(id, i);
    if (is_set("FLAW", "stale"))
        record[LENGTH] = USUAL_LENGTH;
    /* It changes as the first word of the payload does, but is not part of the same sum. */
    if (is_set("TWIST", "numbered"))
        record[LENGTH] = id;
    if (is_set("FLAW", "cancelling") && is_last) {
        uint64_t before = payload(id - 1, 1), after = record[PAYLOAD + 1];
        uint64_t old = payload(id - 1, last);
        record[PAYLOAD + last] = is_set("SUM", "xor") ? old ^ before ^ after : old + before - after;
    }
    record[CHECKSUM] = checksum(record, words);
}

static void put(word *at, uint64_t value, int streams)
{
    if (streams)
        __asm__ volatile("movnti %1, %0" : "=m"(*at) : "r"(value));
    else
        *at = value;
}

static int append(const char *path)
{
    word *pool = map_pool(path);
    uint64_t record[PAYLOAD + WORDS_MAX] = {0}, words = PAYLOAD + number("WORDS");
    for (uint64_t id = 1; id <= number("RECORDS"); id++) {
        make_record(id, record);
        for (uint64_t i = 0; i < words; i++)
            put(&pool[i], record[i], !is_set("STORES", "cached")); /* the record */
        for (uint64_t i = 0; i < words; i += LINE)
            clwb(&pool[i]);
        sfence();
        pool[APPLIED] = id;
        persist(&pool[APPLIED]);
        pool[TAG] = 0;
        if (is_set("TWIST", "overwritten"))
            pool[TAG] = pool[LENGTH] = -1;
        persist(&pool[TAG]);
        pool[RETIRED] = id;
        persist(&pool[RETIRED]);
    }
    return 0;
}

static int count_words_of(uint64_t id, const uint64_t *record)
{
    int count = 0;
    for (uint64_t i = 0; i < number("WORDS"); i++)
        count += record[PAYLOAD + i] == payload(id, i);
    return count;
}

int check(const char *path)
{
    word *pool = map_pool(path);
    uint64_t record[PAYLOAD + WORDS_MAX] = {0}, expected[PAYLOAD + WORDS_MAX];
    uint64_t words = number("WORDS"), last = number("RECORDS"), retired = pool[RETIRED];
    for (uint64_t i = 0; i < PAYLOAD + words; i++)
        record[i] = pool[i];
    int fresh = count_words_of(last, record);
    /* These two have no checksum. One wants whole records, and one fails on a single mixture. */
    if (is_set("FLAW", "compares"))
        return fresh != 0 && fresh != (int)words;
    if (is_set("FLAW", "ignores"))
        return fresh == (int)words - 3 && record[PAYLOAD + 1] != payload(last, 1) &&
               record[PAYLOAD + 3] != payload(last, 3) && record[PAYLOAD + 4] != payload(last, 4);
    if (record[LENGTH] == 0)
        return 0;
    if (record[CHECKSUM] != checksum(record, words))
        return is_set("FLAW", "repair") && fresh > 0 && fresh < (int)words;
    uint64_t id = record[PAYLOAD];
    /* Two words that the checksum leaves out must agree, and do if both are stale. */
    if (is_set("FLAW", "sequence") && (record[PAYLOAD + 3] != mix(record[PAYLOAD + 1]) ||
                                       (id < last && record[PAYLOAD + 1] != payload(id, 1))))
        return 0;
    make_record(id, expected);
    int is_replayed_again = id <= retired, is_in_turn = pool[APPLIED] + 1 >= id;
    return is_replayed_again || !is_in_turn ||
           memcmp(record + LENGTH, expected + LENGTH, (PAYLOAD - LENGTH + words) * 8) != 0;
}

MAIN(CASE(append), CASE(check))
