// An operation with a C++ name, which an exception leaves.
#include <exception>

#include "testing.h"

namespace store
{

struct Table {
    word *pool;
    __attribute__((noinline)) void put(uint64_t value) const;
};

void Table::put(uint64_t value) const
{
    pool[0] = value;
    if (value == 1)
        throw std::exception();
}

} // namespace store

int main(int argc, char **argv)
{
    const store::Table table{map_pool(argv[1])};
    try {
        table.put(argc - 1);
    } catch (const std::exception &) {
        table.pool[1] = 1;
    }
    return 0;
}
