/* Inside a checker: the pool's own path leads to the crash image, and MAP_SYNC is granted on it.
 *
 * CRASHLINE_IMAGE names the image, CRASHLINE_POOL the pool's real path, and CRASHLINE_POOL_AS_GIVEN
 * what the user typed for it. Further files have the same three, with _2, _3 and so on after them.
 */
#undef _FORTIFY_SOURCE
#undef _FILE_OFFSET_BITS

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runner.h"

enum { FILES_MAX = 256 };

static struct file {
    const char *image, *pool, *as_given;
} files[FILES_MAX];
static int file_count = -1;
static bool on_disk;

static const char *setting(const char *name, int number)
{
    char numbered[64];
    snprintf(numbered, sizeof numbered, number == 1 ? "%s" : "%s_%d", name, number);
    char **entry = environment_entry(numbered);
    return entry ? strchr(*entry, '=') + 1 : NULL;
}

/* Also called on first use, since another library's constructor may run before ours. */
__attribute__((constructor)) static void configure(void)
{
    int count = 0;
    for (; count < FILES_MAX; count++) {
        struct file *file = &files[count];
        file->image = setting("CRASHLINE_IMAGE", count + 1);
        file->pool = setting("CRASHLINE_POOL", count + 1);
        file->as_given = setting("CRASHLINE_POOL_AS_GIVEN", count + 1);
        if (!file->image || !file->pool || !file->as_given)
            break;
    }
    on_disk = environment_entry("CRASHLINE_ON_DISK") != NULL;
    file_count = count;
}

static const char *last_part(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static bool leads_to_pool(int folder, const char *path, const char *pool, const char *pool_as_given)
{
    const char *name = last_part(path);
    if (strcmp(name, last_part(pool)) != 0 && strcmp(name, last_part(pool_as_given)) != 0)
        return false;
    bool from_here = folder == AT_FDCWD || path[0] == '/';
    if (strcmp(path, pool) == 0 || (from_here && strcmp(path, pool_as_given) == 0))
        return true;

    char whole[PATH_MAX];
    char real[PATH_MAX];
    if (from_here)
        snprintf(whole, sizeof whole, "%s%s", path[0] == '/' ? "" : "./", path);
    else
        snprintf(whole, sizeof whole, "/proc/self/fd/%d/%s", folder, path);
    if (realpath(whole, real))
        return strcmp(real, pool) == 0;
    /* The pool need not exist where its trace is replayed. */
    strrchr(whole, '/')[1] = 0;
    size_t length = realpath(whole, real) ? strlen(real) : 0;
    return length && strncmp(real, pool, length) == 0 && pool[length] == '/' &&
           strcmp(pool + length + 1, name) == 0;
}

static const char *at(int folder, const char *path)
{
    if (file_count <= 0)
        configure();
    const char *volatile maybe_null = path; /* the headers promise otherwise; callers do not */
    const char *result = path;
    int saved = errno;
    for (const struct file *file = files; maybe_null && file < files + file_count; file++) {
        if (strcmp(path, file->image) == 0 ||
            leads_to_pool(folder, path, file->pool, file->as_given)) {
            result = file->image;
            break;
        }
    }
    errno = saved;
    return result;
}

static const char *here(const char *path)
{
    return at(AT_FDCWD, path);
}

static int marking_image(const char *path, int flags)
{
    const char *volatile maybe_null = path;
    for (int i = 0; maybe_null && i < file_count; i++)
        if (strcmp(path, files[i].image) == 0)
            return flags | OPENS_IMAGE_FLAG;
    return flags;
}

#define MODE_AFTER(flags)                                                                          \
    ({                                                                                             \
        va_list rest;                                                                              \
        va_start(rest, flags);                                                                     \
        bool creates = ((flags) & O_CREAT) || ((flags) & O_TMPFILE) == O_TMPFILE;                  \
        mode_t mode = creates ? va_arg(rest, mode_t) : 0;                                          \
        va_end(rest);                                                                              \
        mode;                                                                                      \
    })

#define HAS_FAILED(result) ((long)(result) == _Generic((result), FILE *: 0, default: -1))

/* Defines `name` to call the C library's with other arguments. The constructor spares each forked
 * run the look-up. A signal can interrupt the call while accesses.c has it paused, which programs
 * do not expect of a call on a file, so then it is made again. */
#define REDIRECT(type, name, parameters, ...)                                                      \
    EXPORT type name parameters;                                                                   \
    static __typeof__(&(name)) next_##name;                                                        \
    __attribute__((constructor)) static void find_##name(void)                                     \
    {                                                                                              \
        next_##name = (__typeof__(&(name)))dlsym(RTLD_NEXT, #name);                                \
    }                                                                                              \
    type name parameters                                                                           \
    {                                                                                              \
        if (!next_##name)                                                                          \
            find_##name();                                                                         \
        int before = errno;                                                                        \
        type result;                                                                               \
        do {                                                                                       \
            errno = 0;                                                                             \
            result = next_##name(__VA_ARGS__);                                                     \
        } while (errno == EINTR && HAS_FAILED(result));                                            \
        errno = errno ? errno : before;                                                            \
        return result;                                                                             \
    }

typedef const char *path_t;

/* clang-format off */
REDIRECT(int, open, (path_t p, int flags, ...), here(p), marking_image(p, flags), MODE_AFTER(flags))
REDIRECT(int, open64, (path_t p, int flags, ...), here(p), marking_image(p, flags), MODE_AFTER(flags))
REDIRECT(int, openat, (int d, path_t p, int flags, ...), d, at(d, p), flags, MODE_AFTER(flags))
REDIRECT(int, openat64, (int d, path_t p, int flags, ...), d, at(d, p), flags, MODE_AFTER(flags))
REDIRECT(int, __open_2, (path_t p, int flags), here(p), marking_image(p, flags))
REDIRECT(int, __open64_2, (path_t p, int flags), here(p), marking_image(p, flags))
REDIRECT(int, __openat_2, (int d, path_t p, int flags), d, at(d, p), flags)
REDIRECT(int, __openat64_2, (int d, path_t p, int flags), d, at(d, p), flags)
REDIRECT(int, creat, (path_t p, mode_t mode), here(p), mode)
REDIRECT(int, creat64, (path_t p, mode_t mode), here(p), mode)
REDIRECT(FILE *, fopen, (path_t p, const char *mode), here(p), mode)
REDIRECT(FILE *, fopen64, (path_t p, const char *mode), here(p), mode)
REDIRECT(FILE *, freopen, (path_t p, const char *mode, FILE *file), here(p), mode, file)
REDIRECT(FILE *, freopen64, (path_t p, const char *mode, FILE *file), here(p), mode, file)
REDIRECT(int, stat, (path_t p, struct stat *out), here(p), out)
REDIRECT(int, stat64, (path_t p, struct stat64 *out), here(p), out)
REDIRECT(int, lstat, (path_t p, struct stat *out), here(p), out)
REDIRECT(int, lstat64, (path_t p, struct stat64 *out), here(p), out)
REDIRECT(int, fstatat, (int d, path_t p, struct stat *out, int f), d, at(d, p), out, f)
REDIRECT(int, fstatat64, (int d, path_t p, struct stat64 *out, int f), d, at(d, p), out, f)
REDIRECT(int, __xstat, (int version, path_t p, void *out), version, here(p), out)
REDIRECT(int, __xstat64, (int version, path_t p, void *out), version, here(p), out)
REDIRECT(int, statx, (int d, path_t p, int f, unsigned m, struct statx *out), d, at(d, p), f, m, out)
REDIRECT(int, access, (path_t p, int mode), here(p), mode)
REDIRECT(int, eaccess, (path_t p, int mode), here(p), mode)
REDIRECT(int, faccessat, (int d, path_t p, int mode, int f), d, at(d, p), mode, f)
REDIRECT(int, truncate, (path_t p, off_t bytes), here(p), bytes)
REDIRECT(int, truncate64, (path_t p, off64_t bytes), here(p), bytes)
REDIRECT(int, chmod, (path_t p, mode_t mode), here(p), mode)
REDIRECT(int, remove, (path_t p), here(p))
REDIRECT(int, unlink, (path_t p), here(p))
REDIRECT(int, unlinkat, (int d, path_t p, int f), d, at(d, p), f)
REDIRECT(int, rename, (path_t p, path_t q), here(p), here(q))
REDIRECT(int, renameat, (int d, path_t p, int e, path_t q), d, at(d, p), e, at(e, q))
REDIRECT(int, renameat2, (int d, path_t p, int e, path_t q, unsigned f), d, at(d, p), e, at(e, q), f)
/* clang-format on */

static bool is_dax(int fd)
{
    struct statx status;
    return statx(fd, "", AT_EMPTY_PATH, 0, &status) == 0 &&
           (status.stx_attributes & STATX_ATTR_DAX);
}

static int granting_sync(int flags, int fd)
{
    struct stat mapped;
    struct stat ours;
    if (!(flags & MAP_SYNC) || on_disk || fstat(fd, &mapped) != 0)
        return flags;
    for (int i = 0; i < file_count; i++)
        if (stat(files[i].image, &ours) == 0 && mapped.st_dev == ours.st_dev &&
            (mapped.st_ino == ours.st_ino || S_ISDIR(ours.st_mode)))
            return is_dax(fd) ? flags : flags & ~MAP_SYNC;
    return flags;
}

/* clang-format off */
REDIRECT(void *, mmap, (void *a, size_t n, int prot, int f, int fd, off_t offset),
         a, n, prot, granting_sync(f, fd), fd, offset)
REDIRECT(void *, mmap64, (void *a, size_t n, int prot, int f, int fd, off64_t offset),
         a, n, prot, granting_sync(f, fd), fd, offset)
/* clang-format on */
