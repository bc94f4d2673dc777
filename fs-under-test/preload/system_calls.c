/* syscall(), through which programs reach calls that were once too new for the C library. */
#include "preload.h"

#include <stdarg.h>
#include <sys/syscall.h>

#define ARGUMENTS 6

/* Like the C library's, it reads six arguments however many there are. */
EXPORT __attribute__((no_sanitize_address)) long syscall(long number, ...)
{
    long a[ARGUMENTS];
    va_list rest;
    va_start(rest, number);
    for (int i = 0; i < ARGUMENTS; i++)
        a[i] = va_arg(rest, long);
    va_end(rest);
    int fd = (int)a[0];
    const char *path = (const char *)a[1];
    /* Sanitizers and allocators come here before anything is set up. */
    switch (prefix_length ? number : -1) {
    case SYS_open:
        return open((const char *)a[0], (int)a[1], (mode_t)a[2]);
    case SYS_openat:
        return openat(fd, path, (int)a[2], (mode_t)a[3]);
    case SYS_mkdir:
        return mkdir((const char *)a[0], a[1]);
    case SYS_mkdirat:
        return mkdirat(fd, path, a[2]);
    case SYS_statx:
        return statx(fd, path, (int)a[2], a[3], (struct statx *)a[4]);
    case SYS_renameat2:
        return renameat2(fd, path, (int)a[2], (const char *)a[3], a[4]);
    case SYS_copy_file_range:
        return copy_file_range(fd, (off_t *)a[1], (int)a[2], (off_t *)a[3], a[4], a[5]);
    case SYS_utimensat:
        return path ? utimensat(fd, path, (struct timespec *)a[2], (int)a[3])
                    : futimens(fd, (struct timespec *)a[2]);
    case SYS_fork:
        if (volume)
            return fork();
        break;
    case SYS_close:
        return close(fd);
    case SYS_close_range:
        return close_range(a[0], a[1], (int)a[2]);
    case SYS_dup2:
        return dup2(fd, (int)a[1]);
    case SYS_dup3:
        return dup3(fd, (int)a[1], (int)a[2]);
    case SYS_read:
        return is_ours(fd) ? read(fd, (void *)a[1], a[2]) : HOST(syscall)(number, fd, a[1], a[2]);
    case SYS_write:
        return is_ours(fd) ? write(fd, path, a[2]) : HOST(syscall)(number, fd, a[1], a[2]);
    /* Their callers are ready for a kernel that lacks them. */
    case SYS_openat2:
    case SYS_faccessat2:
        if (is_in_volume(fd, path, CREATES))
            return answer(-ENOSYS);
        break;
    default:
        break;
    }
    return HOST(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}
