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
static char prefix[PATH_MAX];
static size_t prefix_length;
static struct simurgh_options options = {.prefix = prefix};
static bool configured;

/* Also called on first use, since another library's constructor may run before ours. */
__attribute__((constructor)) static void configure(void)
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

bool locate(int *dir, const char **path)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    const char *text = *path;
    /* The headers promise that it is not NULL, but programs pass that to get EFAULT. */
    __asm__("" : "+r"(text));
    if (!text)
        return false;
    if (*text != '/') {
        if (!is_ours(*dir))
            return false;
        *dir = inner(*dir);
        return true;
    }
    configure();
    if (!is_under_prefix(text))
        return false;
    if (!__atomic_load_n(&volume, __ATOMIC_ACQUIRE))
        pthread_once(&once, mount_pool);
    *path = text[prefix_length] ? text + prefix_length : "/";
    return true;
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
