/* posix_spawn, system and popen, whose children the C library would set up with its own calls. */
#include "programs.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "inheritance.h"
#include "numbers.h"
#include "routes.h"

enum verb { OPEN, CLOSE, CLOSE_FROM, DUPLICATE, CHANGE_TO_PATH, CHANGE_TO_FD, TAKE_TERMINAL };

/* The C library's list is opaque, so the layer keeps its own. Its head lies in the padding of
 * posix_spawn_file_actions_t, which the C library zeroes. */
struct action {
    struct action *previous;
    enum verb verb;
    int fd, number, flags;
    mode_t mode;
    char path[];
};

static struct action *last_action(const posix_spawn_file_actions_t *actions)
{
    struct action *last = NULL;
    if (actions)
        memcpy((void *)&last, actions->__pad, sizeof(struct action *));
    return last;
}

/* Takes the result of adding the action to the C library's list, and adds it to the layer's. */
static int add_action(int error, posix_spawn_file_actions_t *actions, const struct action *model,
                      const char *path)
{
    if (error)
        return error;
    struct action *action = malloc(sizeof *action + strlen(path) + 1);
    if (!action)
        return ENOMEM;
    *action = *model;
    action->previous = last_action(actions);
    memcpy(action->path, path, strlen(path) + 1);
    memcpy(actions->__pad, (void *)&action, sizeof(struct action *));
    return 0;
}

EXPORT int posix_spawn_file_actions_addopen(posix_spawn_file_actions_t *actions, int number,
                                            const char *path, int flags, mode_t mode)
{
    int error = HOST(posix_spawn_file_actions_addopen)(actions, number, path, flags, mode);
    return add_action(
        error, actions,
        &(struct action){.verb = OPEN, .number = number, .flags = flags, .mode = mode}, path);
}

EXPORT int posix_spawn_file_actions_addclose(posix_spawn_file_actions_t *actions, int number)
{
    int error = HOST(posix_spawn_file_actions_addclose)(actions, number);
    return add_action(error, actions, &(struct action){.verb = CLOSE, .number = number}, "");
}

EXPORT int posix_spawn_file_actions_addclosefrom_np(posix_spawn_file_actions_t *actions, int number)
{
    int error = HOST(posix_spawn_file_actions_addclosefrom_np)(actions, number);
    return add_action(error, actions, &(struct action){.verb = CLOSE_FROM, .number = number}, "");
}

EXPORT int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int fd, int number)
{
    int error = HOST(posix_spawn_file_actions_adddup2)(actions, fd, number);
    return add_action(error, actions,
                      &(struct action){.verb = DUPLICATE, .fd = fd, .number = number}, "");
}

EXPORT int posix_spawn_file_actions_addchdir_np(posix_spawn_file_actions_t *actions,
                                                const char *path)
{
    int error = HOST(posix_spawn_file_actions_addchdir_np)(actions, path);
    return add_action(error, actions, &(struct action){.verb = CHANGE_TO_PATH}, path);
}

EXPORT int posix_spawn_file_actions_addfchdir_np(posix_spawn_file_actions_t *actions, int fd)
{
    int error = HOST(posix_spawn_file_actions_addfchdir_np)(actions, fd);
    return add_action(error, actions, &(struct action){.verb = CHANGE_TO_FD, .fd = fd}, "");
}

#if __GLIBC_PREREQ(2, 35)
EXPORT int posix_spawn_file_actions_addtcsetpgrp_np(posix_spawn_file_actions_t *actions, int fd)
{
    int error = HOST(posix_spawn_file_actions_addtcsetpgrp_np)(actions, fd);
    return add_action(error, actions, &(struct action){.verb = TAKE_TERMINAL, .fd = fd}, "");
}
#endif

EXPORT int posix_spawn_file_actions_destroy(posix_spawn_file_actions_t *actions)
{
    for (struct action *action = last_action(actions), *previous; action; action = previous) {
        previous = action->previous;
        free(action);
    }
    memset(actions->__pad, 0, sizeof(struct action *));
    return HOST(posix_spawn_file_actions_destroy)(actions);
}

static int open_as(const struct action *action)
{
    close(action->number);
    int fd = open(action->path, action->flags, action->mode);
    if (fd < 0 || fd == action->number)
        return fd;
    return dup2(fd, action->number) < 0 ? -1 : close(fd);
}

static int perform(const struct action *action)
{
    if (!action)
        return 0;
    if (perform(action->previous) < 0)
        return -1;
    switch (action->verb) {
    case OPEN:
        return open_as(action);
    case CLOSE:
        close(action->number);
        return 0;
    case CLOSE_FROM:
        closefrom(action->number);
        return 0;
    case DUPLICATE:
        return action->fd == action->number ? fcntl(action->fd, F_SETFD, 0L)
                                            : dup2(action->fd, action->number);
    case CHANGE_TO_PATH:
        return chdir(action->path);
    case CHANGE_TO_FD:
        return fchdir(action->fd);
    default:
        return tcsetpgrp(action->fd, getpgrp());
    }
}

/* By system calls: the C library's setegid would change the threads of the parent too. */
static int reset_ids(void)
{
    return syscall(SYS_setresgid, -1, getgid(), -1) || syscall(SYS_setresuid, -1, getuid(), -1) ? -1
                                                                                                : 0;
}

/* Also turns `mask` into the signal mask for the new program. */
static int apply_attributes(const posix_spawnattr_t *attributes, sigset_t *mask)
{
    short flags = 0;
    pid_t group = 0;
    int policy = 0;
    sigset_t defaults;
    struct sched_param priority = {0};
    if (attributes) {
        posix_spawnattr_getflags(attributes, &flags);
        posix_spawnattr_getpgroup(attributes, &group);
        posix_spawnattr_getsigdefault(attributes, &defaults);
        posix_spawnattr_getschedpolicy(attributes, &policy);
        posix_spawnattr_getschedparam(attributes, &priority);
        if (flags & POSIX_SPAWN_SETSIGMASK)
            posix_spawnattr_getsigmask(attributes, mask);
    }
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if ((flags & POSIX_SPAWN_SETSIGDEF && sigismember(&defaults, number) == 1) ||
            (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_IGN &&
             action.sa_handler != SIG_DFL))
            signal(number, SIG_DFL);
    }
    if (flags & POSIX_SPAWN_SETSCHEDULER
            ? sched_setscheduler(0, policy, &priority) < 0
            : flags & POSIX_SPAWN_SETSCHEDPARAM && sched_setparam(0, &priority) != 0)
        return -1;
    if ((flags & POSIX_SPAWN_SETSID && setsid() < 0) ||
        (flags & POSIX_SPAWN_SETPGROUP && setpgid(0, group) != 0))
        return -1;
    return flags & POSIX_SPAWN_RESETIDS ? reset_ids() : 0;
}

struct spawn {
    pid_t *pid;
    const char *path;
    bool searches;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
    char *const *arguments;
};

/* Runs in the parent's memory, and leaves the errno of a failure there. */
static _Noreturn __attribute__((noinline)) void
run_child(const struct spawn *spawn, char *const environment[], sigset_t mask, volatile int *error)
{
    char found[PATH_MAX];
    if (apply_attributes(spawn->attributes, &mask) == 0 &&
        perform(last_action(spawn->actions)) >= 0 &&
        (!spawn->searches || program_find(spawn->path, found) == 0)) {
        sigprocmask(SIG_SETMASK, &mask, NULL);
        execve(spawn->searches ? found : spawn->path, spawn->arguments, environment);
    }
    *error = errno;
    _exit(127);
}

static int spawn_by_vfork(const struct spawn *spawn, char *const environment[])
{
    int before = errno, cancel_state;
    volatile int error = 0;
    sigset_t all, mask;
    sigfillset(&all);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    pid_t child = vfork(); /* NOLINT(bugprone-unsafe-functions) */
    if (child == 0)
        run_child(spawn, environment, mask, &error); /* NOLINT(clang-analyzer-unix.Vfork) */
    if (child < 0)
        error = errno;
    else if (error)
        waitpid(child, NULL, 0);
    else if (spawn->pid)
        *spawn->pid = child;
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    pthread_setcancelstate(cancel_state, NULL);
    errno = before;
    return error;
}

static int spawn_on_host(char *const environment[], void *context)
{
    const struct spawn *spawn = context;
    return (spawn->searches ? HOST(posix_spawnp) : HOST(posix_spawn))(
        spawn->pid, spawn->path, spawn->actions, spawn->attributes, spawn->arguments, environment);
}

/* The C library's way is right as long as neither process uses the volume. */
static int spawn_program(struct spawn *spawn, char *const environment[])
{
    if (!is_configured())
        return spawn_on_host(environment, spawn);
    char found[PATH_MAX];
    inherit_once();
    bool uses_volume = volume;
    for (const struct action *action = last_action(spawn->actions); action;
         action = action->previous)
        uses_volume |= action->verb == CHANGE_TO_PATH || action->verb == CHANGE_TO_FD ||
                       (action->verb == OPEN && is_in_volume(AT_FDCWD, action->path, CREATES));
    const char *path = !uses_volume && spawn->searches && program_find(spawn->path, found) == 0
                           ? found
                           : spawn->path;
    if (uses_volume || is_in_volume(AT_FDCWD, path, FOLLOWS) || volume)
        return spawn_by_vfork(spawn, environment);
    program_check(path);
    return with_environment(environment, spawn_on_host, spawn);
}

EXPORT int posix_spawn(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                       const posix_spawnattr_t *attributes, char *const arguments[],
                       char *const environment[])
{
    return spawn_program(&(struct spawn){pid, path, false, actions, attributes, arguments},
                         environment);
}

EXPORT int posix_spawnp(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const arguments[],
                        char *const environment[])
{
    return spawn_program(&(struct spawn){pid, path, true, actions, attributes, arguments},
                         environment);
}

/* system and popen pass on the process's own environment, which the layer must not change. */
static int prepare_shell(int *handover)
{
    if (is_configured() &&
        !(getenv("LD_PRELOAD") && getenv("SIMURGH_POOL") && getenv("SIMURGH_AT")))
        dprintf(STDERR_FILENO,
                "libsimurghfs: warning: a shell starts without LD_PRELOAD or SIMURGH_*, so under "
                "%s it sees the host and not the volume\n",
                prefix);
    return handover_begin(false, handover);
}

EXPORT int system(const char *command)
{
    int handover;
    if (prepare_shell(&handover) != 0)
        return -1;
    int status = HOST(system)(command);
    close_on_host(handover);
    return status;
}

EXPORT FILE *popen(const char *command, const char *mode)
{
    int handover;
    if (prepare_shell(&handover) != 0)
        return NULL;
    FILE *stream = HOST(popen)(command, mode);
    close_on_host(handover);
    return stream;
}
