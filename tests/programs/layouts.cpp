// Stores to each kind of member that --layout must name, and makes marks that carry integers.
#include <crashline.h>

#include "testing.h"

namespace store
{
struct Base {
    int32_t inherited;
};
struct Empty {};
struct Pair {
    uint64_t key, value;
};
struct Root : Empty, Base {
    static int shared;
    int32_t balance;
    union {
        uint8_t bytes[8];
        uint64_t whole;
    } either;
    struct {
        uint16_t nameless;
    };
    uint8_t low : 4, high : 4, next : 8;
    int16_t grid[3][4];
    alignas(64) Pair pairs[8];
    uint64_t length;
    uint32_t rest[];
};
} // namespace store

typedef store::Pair pairs_t[2];
pairs_t *typedef_is_used;

int main(int, char **argv)
{
    volatile store::Root *root = (store::Root *)map_pool(argv[1]);
    CRASHLINE_OP_BEGIN("p\xc3\xbct \"x\", y", -5, 1L << 40);
    root->inherited = 1;
    root->balance = -2;
    root->either.whole = UINT64_MAX;
    root->either.bytes[3] = 4;
    root->nameless = 5;
    *((volatile uint8_t *)&root->nameless + 3) = 6;
    root->grid[2][1] = 7;
    CRASHLINE_STEP("halfway", 1, 2, 3);
    typedef long long both __attribute__((vector_size(16)));
    *(volatile both *)&root->pairs[1] = both{8, 9};
    persist(&root->pairs[4]);
    root->rest[100] = 10;
    CRASHLINE_OP_RETURN(11);
    return 0;
}
