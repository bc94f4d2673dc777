/* Which paths are ours, mounting on first use, and following the process's identity.
 *
 * SIMURGH_POOL names the pool and SIMURGH_AT the prefix: absolute, without a trailing slash.
 * SIMURGH_RELAXED_WRITES=1 sets that option.
 */
#include "preload.h"

#include <grp.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct simurgh *volume;

static char pool[PATH_MAX];
char prefix[PATH_MAX];
static size_t prefix_length;
static const char *prefix_name; /* its last component */
static pid_t owner;
static struct simurgh_options options = {.prefix = prefix};
static bool configured;

/* Also called on first use, since another library's constructor may run before ours. */
static void configure(void)
{
    if (configured)
        return;
    const char *pool_setting = getenv("SIMURGH_POOL");
    const char *at = getenv("SIMURGH_AT");
    const char *relaxed = getenv("SIMURGH_RELAXED_WRITES");
    options.relaxed_writes = relaxed && strcmp(relaxed, "1") == 0;
    if (pool_setting && at && *at == '/') {
        snprintf(pool, sizeof pool, "%s", pool_setting);
        snprintf(prefix, sizeof prefix, "%s", at);
        prefix_length = strlen(prefix);
        prefix_name = strrchr(prefix, '/') + 1;
    }
    configured = true;
}

static bool is_under_prefix(const char *path)
{
    return prefix_length && strncmp(path, prefix, prefix_length) == 0 &&
           (path[prefix_length] == '/' || path[prefix_length] == '\0');
}

static void mount_pool(void)
{
    struct simurgh_cause cause = {"it lies under the prefix"};
    struct simurgh *mounted = NULL;
    if (is_under_prefix(pool) || simurgh_mount(pool, &options, &mounted, &cause) != 0)
        dprintf(STDERR_FILENO, "libsimurghfs: cannot use SIMURGH_POOL: %s\n", cause.text);
    __atomic_store_n(&volume, mounted, __ATOMIC_RELEASE);
}

static void mount_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!__atomic_load_n(&volume, __ATOMIC_ACQUIRE))
        pthread_once(&once, mount_pool);
}

/* Skips the components of `path` that spell the next ones of `*wanted`, and returns the rest. */
static const char *skip_common(const char *path, const char **wanted)
{
    while (**wanted) {
        while (*path == '/' || (path[0] == '.' && (path[1] == '/' || !path[1])))
            path++;
        size_t length = strcspn(*wanted + 1, "/");
        if (strcspn(path, "/") != length || strncmp(path, *wanted + 1, length) != 0)
            break;
        path += length;
        *wanted += length + 1;
    }
    return path;
}

/* What follows the prefix in a path that spells it in another way: with more slashes or dots, or
 * from a working directory above it. */
static const char *respelled(const char *path)
{
    char start[PATH_MAX] = "";
    const char *wanted = prefix;
    if (!prefix_length || !strstr(path, prefix_name) ||
        (*path != '/' && !HOST(getcwd)(start, sizeof start)) || *skip_common(start, &wanted) ||
        !*wanted)
        return NULL;
    path = skip_common(path, &wanted);
    return *wanted ? NULL : path;
}

bool locate(int *dir, const char **path)
{
    const char *text = *path;
    /* The headers promise that it is not NULL, but programs pass that to get EFAULT. */
    __asm__("" : "+r"(text));
    if (!text)
        return false;
    if (*text != '/' && (*dir != AT_FDCWD || working_directory >= 0)) {
        if (*dir != AT_FDCWD && !is_ours(*dir))
            return false;
        *dir = *dir == AT_FDCWD ? working_directory : inner(*dir);
        return true;
    }
    configure();
    text = is_under_prefix(text) ? text + prefix_length : respelled(text);
    if (!text)
        return false;
    mount_once();
    *path = *text ? text : "/";
    return true;
}

#define LABEL_START "simurghfs-"

static uint64_t volume_number(void)
{
    struct stat root = {0};
    simurgh_stat(volume, AT_FDCWD, "/", &root, 0);
    return root.st_dev;
}

int label_write(int file, char label[LABEL_BYTES])
{
    struct simurgh_handle handle;
    int error = simurgh_get_handle(volume, file, &handle);
    if (!error)
        snprintf(label, LABEL_BYTES, LABEL_START "%lx-%lx-%lx-%x-", volume_number(), handle.inode,
                 handle.generation, simurgh_get_flags(volume, file));
    return error;
}

int label_open(int dir, const char *link)
{
    char target[2 * LABEL_BYTES] = "";
    if (HOST(readlinkat)(dir, link, target, sizeof target - 1) < 0 || !strstr(target, " (deleted)"))
        return -1;
    char *next = strstr(target, LABEL_START);
    if (!next)
        return -1;
    next += strlen(LABEL_START);
    uint64_t fields[4];
    for (int i = 0; i < 4; i++) {
        fields[i] = strtoul(next, &next, 16);
        if (*next++ != '-')
            return -1;
    }
    mount_once();
    if (!volume || fields[0] != volume_number())
        return -1;
    return simurgh_open_handle(volume, (struct simurgh_handle){fields[1], fields[2]}, fields[3]);
}

bool is_borrowing_memory(void)
{
    return owner && getpid() != owner;
}

static void own_memory(void)
{
    owner = getpid();
}

__attribute__((constructor)) static void start(void)
{
    int error = errno;
    configure();
    if (prefix_length) {
        own_memory();
        pthread_atfork(NULL, NULL, own_memory);
        aliases_inherit();
        working_directory_inherit();
    }
    errno = error;
}

#define CHANGES_IDENTITY(type, name, parameters, arguments)                                        \
    EXPORT type name parameters                                                                    \
    {                                                                                              \
        type result = HOST(name) arguments; /* NOLINT(bugprone-macro-parentheses) */               \
        int error = errno;                                                                         \
        if (volume)                                                                                \
            simurgh_refresh_identity(volume);                                                      \
        errno = error;                                                                             \
        return result;                                                                             \
    }

CHANGES_IDENTITY(mode_t, umask, (mode_t mask), (mask))
CHANGES_IDENTITY(int, setuid, (uid_t user), (user))
CHANGES_IDENTITY(int, seteuid, (uid_t user), (user))
CHANGES_IDENTITY(int, setreuid, (uid_t real, uid_t user), (real, user))
CHANGES_IDENTITY(int, setresuid, (uid_t real, uid_t user, uid_t saved), (real, user, saved))
CHANGES_IDENTITY(int, setgid, (gid_t group), (group))
CHANGES_IDENTITY(int, setegid, (gid_t group), (group))
CHANGES_IDENTITY(int, setregid, (gid_t real, gid_t group), (real, group))
CHANGES_IDENTITY(int, setresgid, (gid_t real, gid_t group, gid_t saved), (real, group, saved))
CHANGES_IDENTITY(int, setgroups, (size_t count, const gid_t *groups), (count, groups))
CHANGES_IDENTITY(int, initgroups, (const char *user, gid_t group), (user, group))
