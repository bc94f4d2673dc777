/* Programs that tempt a search into a false pass. */
#include "crashline.h"
#include "testing.h"

enum { MAGIC = 0, COUNT = LINE, HELD = 2 * LINE, FORMATTED = 42 };

static const char greeting[] = "hello";

static int fixed(void)
{
    return getenv("FIXED") != NULL;
}

static void set(word *place, uint64_t value)
{
    *place = value;
    persist(place);
}

/* The pool holds an address of this program, but only for a while. */
static int raw_pointer(const char *path)
{
    word *pool = map_pool(path);
    set(pool + HELD, fixed() ? 1 : (uint64_t)greeting);
    set(pool + HELD, 0);
    return 0;
}

static int follow_pointer(const char *path)
{
    uint64_t held = map_pool(path)[HELD];
    return held > 1 && *(const char *)held != 'h';
}

static const char blanks[256];

static int offsets_and_a_pointer(const char *path)
{
    word *pool = map_pool(path);
    for (uint64_t i = 1; i < sizeof blanks; i++)
        set(pool + HELD, i == 150 && !fixed() ? (uint64_t)blanks : i);
    return 0;
}

/* It has no branch, so that it runs the same code for both. */
static int follow_offset_or_pointer(const char *path)
{
    uint64_t held = map_pool(path)[HELD];
    uint64_t is_offset = ((held >> 8) - 1) >> 63;
    return *(const volatile char *)(held + ((uint64_t)blanks & -is_offset));
}

/* Empties the file first. Unless fixed, it is formatted only after its operations have returned. */
static int format_late(const char *path)
{
    if (truncate(path, 0) != 0 || truncate(path, 4096) != 0)
        return 1;
    word *pool = map_pool(path);
    if (fixed())
        set(pool + MAGIC, FORMATTED);
    for (int i = 1; i < 4; i++) {
        CRASHLINE_OP_BEGIN("count");
        set(pool + COUNT, i);
        CRASHLINE_OP_END();
    }
    set(pool + MAGIC, FORMATTED);
    return 0;
}

static int is_formatted(const char *path)
{
    word head = 0;
    return read(open(path, O_RDONLY), (void *)&head, sizeof head) <= 0 || head != FORMATTED;
}

static int count_under_lock(const char *path)
{
    word *pool = map_pool(path);
    for (int i = 1; i <= 200; i++) {
        set(pool + HELD, 1);
        set(pool + COUNT, i);
        set(pool + HELD, 0);
    }
    return 0;
}

static int print_count(const char *path)
{
    word *pool = map_pool(path);
    printf("%lu\n", pool[COUNT]);
    while (pool[HELD])
        usleep(10000);
    return 0;
}

static int print_slowly(const char *path)
{
    usleep(20000);
    return printf("%lu\n", map_pool(path)[COUNT]) < 0;
}

static int fail_at_the_end(const char *path)
{
    usleep(20000);
    return map_pool(path)[COUNT] == 200;
}

MAIN(CASE(raw_pointer), CASE(follow_pointer), CASE(offsets_and_a_pointer),
     CASE(follow_offset_or_pointer), CASE(format_late), CASE(is_formatted), CASE(count_under_lock),
     CASE(print_count), CASE(print_slowly), CASE(fail_at_the_end))
