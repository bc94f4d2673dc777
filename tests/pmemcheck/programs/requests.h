/* pmemcheck's client requests, as a program that is annotated for it makes them. */
#ifndef REQUESTS_H
#define REQUESTS_H

#include <valgrind/valgrind.h>

#include "../../programs/testing.h"

enum request {
    REGISTER = 0x00,
    REGISTER_FILE = 0x01,
    REMOVE = 0x02,
    IS_REGISTERED = 0x03,
    PRINT_MAPPINGS = 0x04,
    DO_FLUSH = 0x05,
    DO_FENCE = 0x06,
    WRITE_STATS = 0x08,
    SET_CLEAN = 0x11,
    BEGIN = 0x12,
    BEGIN_N = 0x13,
    END = 0x14,
    END_N = 0x15,
    ADD = 0x16,
    ADD_N = 0x17,
    TAKE_OUT = 0x18,
    TAKE_OUT_N = 0x19,
    JOIN_N = 0x1a,
    LEAVE_N = 0x1b,
    IGNORE = 0x1c,
    EMIT = 0x1e,
    DEEP_SYNC = 0x1f,
};

#define ASK_4(n, a, b, c, d, ...)                                                                  \
    VALGRIND_DO_CLIENT_REQUEST_EXPR(0, 0x50430000 + (n), a, b, c, d, 0)
#define ASK(...) ASK_4(__VA_ARGS__, 0, 0, 0, 0, 0)

static inline word *map_registered(const char *path)
{
    int fd = open_pool(path, O_RDWR);
    size_t bytes = lseek(fd, 0, SEEK_END);
    word *pool = map_range(fd, bytes, 0, MAP_SHARED);
    ASK(REGISTER, pool, bytes);
    ASK(REGISTER_FILE, fd, pool, bytes, 0);
    close(fd);
    return pool;
}

#endif
