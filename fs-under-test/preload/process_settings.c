/* libsimurghfs keeps a copy of the process's settings, so each call that changes one renews it. */
#include "process_settings.h"

#include <grp.h>
#include <signal.h>
#include <stdarg.h>
#include <ulimit.h>

#include "process_state.h"
#include "session.h"

static rlim_t soft_size_limit(void)
{
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    return limit.rlim_cur;
}

void size_limit_read(struct simurgh *mounted)
{
    this_process->size_limit = soft_size_limit();
    simurgh_limit_file_size(mounted, this_process->size_limit);
}

void process_settings_changed(void)
{
    /* libsimurghfs may read the umask by setting it, which comes back here. */
    static THREAD_LOCAL bool is_reading;
    if (is_reading || is_mounting())
        return;
    is_reading = true;
    int before = errno;
    this_process->has_changed_settings = true;
    /* A child of vfork shares libsimurghfs's copy with the running threads of its parent. */
    if (this_process->is_vfork_child && !__libc_single_threaded) {
        this_process->size_limit = soft_size_limit();
    } else if (volume) {
        simurgh_refresh_identity(volume);
        size_limit_read(volume);
    }
    errno = before;
    is_reading = false;
}

void size_limit_signal(void)
{
    if (this_process->size_limit != RLIM_INFINITY)
        raise(SIGXFSZ);
    errno = EFBIG;
}

bool size_limit_lift(rlim_t bytes, struct lifted_limit *lifted)
{
    lifted->is_lifted = bytes > this_process->size_limit;
    if (!lifted->is_lifted)
        return true;
    lifted->lock = tables_lock();
    getrlimit(RLIMIT_FSIZE, &lifted->before);
    struct rlimit higher = {bytes, lifted->before.rlim_max};
    if (HOST(prlimit)(0, RLIMIT_FSIZE, &higher, NULL) == 0)
        return true;
    tables_unlock(lifted->lock);
    return false;
}

void size_limit_restore(const struct lifted_limit *lifted)
{
    if (!lifted->is_lifted)
        return;
    HOST(prlimit)(0, RLIMIT_FSIZE, &lifted->before, NULL);
    tables_unlock(lifted->lock);
}

/* Passes on the result of a call that may have changed a setting. */
static long after_change(long result)
{
    process_settings_changed();
    return result;
}

/* Sharing a position takes a memfd of a few bytes, so the hard limit is kept that high. The soft
 * limit, which is the one that is enforced, is set as asked. */
static struct rlimit with_room_for_positions(struct rlimit wanted)
{
    struct rlimit now;
    if (wanted.rlim_cur <= wanted.rlim_max && getrlimit(RLIMIT_FSIZE, &now) == 0)
        wanted.rlim_max = MAX(wanted.rlim_max, MIN(now.rlim_max, SIMURGH_POSITION_BYTES));
    return wanted;
}

EXPORT int prlimit(pid_t pid, enum __rlimit_resource resource, const struct rlimit *wanted,
                   struct rlimit *before)
{
    if (resource != RLIMIT_FSIZE || is_bad_address(wanted) || (pid && pid != getpid()) ||
        !is_configured())
        return HOST(prlimit)(pid, resource, wanted, before);
    struct rlimit limit = with_room_for_positions(*wanted);
    return after_change(HOST(prlimit)(pid, resource, &limit, before));
}

/* AddressSanitizer calls this before it has set itself up. */
EXPORT __attribute__((no_sanitize_address)) int setrlimit(__rlimit_resource_t resource,
                                                          const struct rlimit *wanted)
{
    return resource == RLIMIT_FSIZE ? prlimit(0, resource, wanted, NULL)
                                    : HOST(setrlimit)(resource, wanted);
}

EXPORT long ulimit(int command, ...)
{
    va_list rest;
    va_start(rest, command);
    long blocks = va_arg(rest, long);
    va_end(rest);
    return after_change(HOST(ulimit)(command, blocks));
}

EXPORT mode_t umask(mode_t mask)
{
    return after_change(HOST(umask)(mask));
}

EXPORT int setuid(uid_t user)
{
    return after_change(HOST(setuid)(user));
}

EXPORT int seteuid(uid_t user)
{
    return after_change(HOST(seteuid)(user));
}

EXPORT int setreuid(uid_t real, uid_t user)
{
    return after_change(HOST(setreuid)(real, user));
}

EXPORT int setresuid(uid_t real, uid_t user, uid_t saved)
{
    return after_change(HOST(setresuid)(real, user, saved));
}

EXPORT int setgid(gid_t group)
{
    return after_change(HOST(setgid)(group));
}

EXPORT int setegid(gid_t group)
{
    return after_change(HOST(setegid)(group));
}

EXPORT int setregid(gid_t real, gid_t group)
{
    return after_change(HOST(setregid)(real, group));
}

EXPORT int setresgid(gid_t real, gid_t group, gid_t saved)
{
    return after_change(HOST(setresgid)(real, group, saved));
}

EXPORT int setgroups(size_t count, const gid_t *groups)
{
    return after_change(HOST(setgroups)(count, groups));
}

EXPORT int initgroups(const char *user, gid_t group)
{
    return after_change(HOST(initgroups)(user, group));
}

ALSO_NAMED(prlimit64, prlimit);
ALSO_NAMED(setrlimit64, setrlimit);
