// Functions whose symbols say more than their names: `names POOL [inlined]`.
#include <string>

#include "../programs/testing.h"

static word *pool;

namespace
{
__attribute__((noinline)) void unnamed()
{
    pool[0] = 1;
}
} // namespace

namespace ns
{
__attribute__((noinline)) std::string tagged()
{
    pool[1] = 1;
    return {};
}

template <class T> __attribute__((noinline)) void generic(T value)
{
    pool[2] = value;
}

inline __attribute__((always_inline)) void mixed(long value)
{
    pool[3] = value;
}
} // namespace ns

int main(int argc, char **argv)
{
    pool = map_pool(argv[1]);
    unnamed();
    ns::tagged();
    ns::generic(argc);
    void (*volatile indirect)(long) = ns::mixed;
    indirect(1);
    if (argc > 2)
        ns::mixed(2);
    return 0;
}
