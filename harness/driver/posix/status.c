#include <dlfcn.h>
#include <errno.h>

#include "posix.h"

enum { STAT_VERSION = 1 }; /* glibc's _STAT_VER on x86-64 */

/* Before glibc 2.33, programs called __lxstat and __xstat, so a file system from that time takes
 * over only those. dlsym does not find the C library's own, which are kept for old programs. */
static int old_status(const char *name, const char *path, struct stat *status)
{
    typedef int (*function)(int, const char *, struct stat *);
    function call = (function)dlsym(RTLD_DEFAULT, name);
    errno = ENOENT;
    return call ? call(STAT_VERSION, path, status) : -1;
}

/* The prefix is not on the host, so a call that reaches the kernel gives ENOENT. A file system
 * without symbolic links need not take over lstat, and so the calls that follow links come last. */
int status_of(const char *path, struct stat *status)
{
    int result = lstat(path, status);
    if (result != 0 && errno == ENOENT)
        result = old_status("__lxstat", path, status);
    if (result != 0 && (errno == ENOENT || errno == ENOSYS || errno == EOPNOTSUPP))
        result = stat(path, status);
    if (result != 0 && errno == ENOENT)
        result = old_status("__xstat", path, status);
    return result;
}
