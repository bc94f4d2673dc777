/* The settings, mounting on first use, fork, and following the process's identity.
 *
 * SIMURGH_POOL names the pool and SIMURGH_AT the prefix: absolute, without a trailing slash.
 * SIMURGH_RELAXED_WRITES=1 and SIMURGH_PROTECT=1 set those options. SIMURGH_WAIT is adaptive, spin
 * or sleep. SIMURGH_POOL_ID keeps a process on the file that its ancestors use.
 */
#include "preload.h"

#include <grp.h>
#include <pthread.h>

#define SPIN_ROUNDS 256
#define YIELD_ROUNDS 16
#define NAP_US 50

struct simurgh *volume;
char prefix[PATH_MAX];
size_t prefix_length;
unsigned guard_depth;

static char pool[PATH_MAX];
static struct simurgh_options options = {.prefix = prefix};
static uintptr_t guard_holder; /* the address of a thread-local variable, or 0 */
static int state_before_fork;
static bool constructed;
static _Thread_local __attribute__((tls_model("initial-exec"))) bool mounting;

/* No mutex would do: its holder's name must be set in the same instant for a signal handler's sake,
 * and stay the same in a child of fork. */
int guard_lock(void)
{
    uintptr_t self = (uintptr_t)&mounting;
    if (LOAD(guard_holder) == self)
        return UNLOCKED;
    int cancel_state;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    for (unsigned round = 0;
         LOAD(guard_holder) || !__sync_bool_compare_and_swap(&guard_holder, 0, self); round++) {
        if (round < SPIN_ROUNDS)
            __builtin_ia32_pause();
        else
            round < SPIN_ROUNDS + YIELD_ROUNDS ? sched_yield() : usleep(NAP_US);
    }
    return cancel_state;
}

void guard_unlock(int cancel_state)
{
    STORE(guard_holder, 0);
    pthread_setcancelstate(cancel_state, NULL);
}

static void before_fork(void)
{
    int state = guard_enter();
    state_before_fork = state;
    descriptions_share(true);
}

static void after_fork(void)
{
    int state = state_before_fork;
    guard_leave(&state);
}

static void after_fork_in_child(void)
{
    process_owner = (struct simurgh_owner){0};
    for (int fd = 0; fd < numbers_end; fd++) {
        if (numbers[fd] == RESERVED)
            number_install(fd, -EINTR, false);
        else if (inner(fd) >= 0 && descriptions[inner(fd)].movers)
            descriptions[inner(fd)].movers = 0;
    }
    after_fork();
}

/* A child that borrowed our memory would change our tables as it sets up its descriptors. */
EXPORT pid_t vfork(void)
{
    return fork();
}

/* Without the handlers, parent and child would write over each other. */
EXPORT pid_t _Fork(void)
{
    return volume ? fork() : HOST(_Fork)();
}

bool is_mounting(void)
{
    return mounting;
}

static void mount_pool(void)
{
    struct simurgh_cause cause = {"it lies under the prefix"};
    struct simurgh *mounted = NULL;
    bool hidden = strncmp(pool, prefix, prefix_length) == 0 &&
                  (pool[prefix_length] == '/' || !pool[prefix_length]);
    mounting = true;
    /* From another library's constructor. This runs libpmem2's, whose turn may not have come. */
    if (!constructed)
        dlopen("libpmem2.so.1", RTLD_LAZY | RTLD_NOLOAD);
    char *id = programs_pool_id();
    if (hidden || simurgh_mount_same(pool, id, &options, &mounted, &cause) != 0) {
        dprintf(STDERR_FILENO, "libsimurghfs: cannot use SIMURGH_POOL: %s\n", cause.text);
    } else {
        if (!*id)
            simurgh_get_pool_id(mounted, pool, id);
        /* After the library's own, so that we hold the guard while it copies its descriptors. */
        pthread_atfork(before_fork, after_fork, after_fork_in_child);
        stdio_divert();
    }
    mounting = false;
    STORE(volume, mounted);
}

void mount_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!LOAD(volume))
        pthread_once(&once, mount_pool);
}

/* An unknown name gives a number that the mount refuses. */
static enum simurgh_policy policy_named(const char *name)
{
    static const char *const names[] = {"adaptive", "spin", "sleep"};
    enum simurgh_policy policy = SIMURGH_ADAPTIVE;
    while (name && *name && policy <= SIMURGH_SLEEP && strcmp(name, names[policy]) != 0)
        policy++;
    return policy;
}

static void configure(void)
{
    const char *pool_setting = getenv("SIMURGH_POOL");
    const char *at = getenv("SIMURGH_AT");
    const char *relaxed = getenv("SIMURGH_RELAXED_WRITES");
    if (!pool_setting || !at || *at != '/')
        return;
    options.relaxed_writes = relaxed && strcmp(relaxed, "1") == 0;
    const char *protect = getenv("SIMURGH_PROTECT");
    options.protect = protect && *protect && strcmp(protect, "0") != 0;
    options.wait = policy_named(getenv("SIMURGH_WAIT"));
    snprintf(pool, sizeof pool, "%s", pool_setting);
    snprintf(prefix, sizeof prefix, "%s", at);
    prefix_length = strlen(prefix);
    programs_configure();
}

/* Also called on first use, since another library's constructor may run before ours. */
bool is_configured(void)
{
    static bool started;
    if (!started && environ) {
        started = true;
        configure();
    }
    return prefix_length;
}

void inherit_once(void)
{
    static bool inherited;
    if (inherited || !is_configured())
        return;
    inherited = true;
    int error = errno;
    descriptors_inherit();
    working_directory_inherit();
    errno = error;
}

__attribute__((constructor)) static void start(void)
{
    constructed = true;
    inherit_once();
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
