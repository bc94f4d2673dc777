/* posix_spawn, system and popen, whose children the C library would set up with its own calls. */
#include "preload.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

enum verb { OPEN, CLOSE, CLOSE_FROM, DUPLICATE, CHANGE_TO_PATH, CHANGE_TO_FD, TAKE_TERMINAL };

/* The C library's list is opaque, so we keep our own, in the padding that it zeroes. */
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

static int note(int error, posix_spawn_file_actions_t *actions, const struct action *model,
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

#define UNPACK(...) __VA_ARGS__
#define ACTION(name, parameters, arguments, path, ...)                                             \
    EXPORT int posix_spawn_file_actions_##name(posix_spawn_file_actions_t *actions,                \
                                               UNPACK parameters)                                  \
    {                                                                                              \
        return note(HOST(posix_spawn_file_actions_##name)(actions, UNPACK arguments), actions,     \
                    &(struct action){__VA_ARGS__}, path);                                          \
    }

ACTION(addopen, (int number, const char *path, int flags, mode_t mode), (number, path, flags, mode),
       path, .verb = OPEN, .number = number, .flags = flags, .mode = mode)
ACTION(addclose, (int number), (number), "", .verb = CLOSE, .number = number)
ACTION(addclosefrom_np, (int number), (number), "", .verb = CLOSE_FROM, .number = number)
ACTION(adddup2, (int fd, int number), (fd, number), "", .verb = DUPLICATE, .fd = fd,
       .number = number)
ACTION(addchdir_np, (const char *path), (path), path, .verb = CHANGE_TO_PATH)
ACTION(addfchdir_np, (int fd), (fd), "", .verb = CHANGE_TO_FD, .fd = fd)
#if __GLIBC_PREREQ(2, 35)
ACTION(addtcsetpgrp_np, (int fd), (fd), "", .verb = TAKE_TERMINAL, .fd = fd)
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

/* `reporter` lies above every number that the actions name, and must stay open. */
static int perform(const struct action *action, int reporter)
{
    if (!action)
        return 0;
    if (perform(action->previous, reporter) < 0)
        return -1;
    switch (action->verb) {
    case OPEN:
        return open_as(action);
    case CLOSE:
        close(action->number);
        return 0;
    case CLOSE_FROM:
        for (int fd = action->number; fd < reporter; fd++)
            close(fd);
        closefrom(reporter + 1);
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

/* Also turns `mask` into the one for the new program. */
static int apply(const posix_spawnattr_t *attributes, sigset_t *mask)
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
    return flags & POSIX_SPAWN_RESETIDS && (setegid(getgid()) || seteuid(getuid())) ? -1 : 0;
}

struct spawn {
    pid_t *pid;
    const char *path;
    bool searches;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
    char *const *arguments;
};

static void become(const struct spawn *spawn, char *const environment[], sigset_t mask,
                   int reporter)
{
    char found[PATH_MAX];
    int highest = STDERR_FILENO;
    for (const struct action *action = last_action(spawn->actions); action;
         action = action->previous) {
        highest = action->number > highest ? action->number : highest;
        highest = action->fd > highest ? action->fd : highest;
    }
    int moved = reporter > highest ? reporter : HOST(fcntl)(reporter, F_DUPFD_CLOEXEC, highest + 1);
    if (moved >= 0 && moved != reporter) {
        HOST(close)(reporter);
        reporter = moved;
    }
    if (moved >= 0 && apply(spawn->attributes, &mask) == 0 &&
        perform(last_action(spawn->actions), reporter) >= 0 &&
        (!spawn->searches || program_find(spawn->path, found) == 0)) {
        sigprocmask(SIG_SETMASK, &mask, NULL);
        execve(spawn->searches ? found : spawn->path, spawn->arguments, environment);
    }
    int error = errno;
    HOST(write)(reporter, &error, sizeof error);
    _exit(127);
}

/* The child reports a failure through a pipe, which a successful exec closes. */
static int spawn_by_fork(const struct spawn *spawn, char *const environment[])
{
    int ends[2], cancel_state;
    sigset_t all, mask;
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    sigfillset(&all);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
    pthread_sigmask(SIG_SETMASK, &all, &mask);
    pid_t child = fork();
    if (child == 0) {
        HOST(close)(ends[0]);
        become(spawn, environment, mask, ends[1]);
    }
    int error = child < 0 ? errno : 0;
    HOST(close)(ends[1]);
    if (child > 0 && HOST(read)(ends[0], &error, sizeof error) > 0)
        waitpid(child, NULL, 0);
    HOST(close)(ends[0]);
    if (!error && spawn->pid)
        *spawn->pid = child;
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    pthread_setcancelstate(cancel_state, NULL);
    return error;
}

static int spawn_on_host(char *const environment[], void *context)
{
    const struct spawn *spawn = context;
    return (spawn->searches ? HOST(posix_spawnp) : HOST(posix_spawn))(
        spawn->pid, spawn->path, spawn->actions, spawn->attributes, spawn->arguments, environment);
}

/* The C library's way is faster, and will do for a process that has not met the volume. */
static int spawn_program(struct spawn *spawn, char *const environment[])
{
    if (!is_configured())
        return spawn_on_host(environment, spawn);
    char found[PATH_MAX];
    bool ours = volume;
    for (const struct action *action = last_action(spawn->actions); action;
         action = action->previous)
        ours |= action->verb == CHANGE_TO_PATH || action->verb == CHANGE_TO_FD ||
                (action->verb == OPEN && is_in_volume(AT_FDCWD, action->path, CREATES));
    const char *path =
        !ours && spawn->searches && program_find(spawn->path, found) == 0 ? found : spawn->path;
    if (ours || is_in_volume(AT_FDCWD, path, FOLLOWS) || volume)
        return spawn_by_fork(spawn, environment);
    program_check(path);
    return with_environment(environment, spawn_on_host, spawn);
}

#define SPAWNS(name, searches)                                                                     \
    EXPORT int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,       \
                    const posix_spawnattr_t *attributes, char *const arguments[],                  \
                    char *const environment[])                                                     \
    {                                                                                              \
        return spawn_program(&(struct spawn){pid, path, searches, actions, attributes, arguments}, \
                             environment);                                                         \
    }

SPAWNS(posix_spawn, false)
SPAWNS(posix_spawnp, true)

/* These two take the process's own environment, which is not ours to change. */
static int prepare_shell(int *bequest)
{
    if (is_configured() &&
        !(getenv("LD_PRELOAD") && getenv("SIMURGH_POOL") && getenv("SIMURGH_AT")))
        dprintf(STDERR_FILENO,
                "libsimurghfs: warning: a shell starts without LD_PRELOAD or SIMURGH_*, so under "
                "%s it sees the host and not the volume\n",
                prefix);
    return bequest_begin(false, bequest);
}

EXPORT int system(const char *command)
{
    int bequest;
    if (prepare_shell(&bequest) != 0)
        return -1;
    int status = HOST(system)(command);
    bequest_end(bequest);
    return status;
}

EXPORT FILE *popen(const char *command, const char *mode)
{
    int bequest;
    if (prepare_shell(&bequest) != 0)
        return NULL;
    FILE *stream = HOST(popen)(command, mode);
    bequest_end(bequest);
    return stream;
}
