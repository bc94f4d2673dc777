/* The parent of everything that crashline starts. When the lifeline closes, because a run timed out
 * or crashline itself was killed, it ends every process beneath it.
 *
 *   supervise LIFELINE_FD [OPTION...] -- COMMAND...
 *
 *   env NAME=VALUE     for the command alone
 *   oracle             detach from the terminal; end what the command leaves behind
 *   end-all            only the second of those
 *   wait-all           wait for what the command leaves behind
 *   like-env           as `env` does, let the command dump core and leave processes behind
 *   scratch FOLDER     run the command there, and remove FOLDER if the lifeline closes first
 *   bind FILE PATH     show FILE at PATH, where the kernel allows a private mount
 *   mount SOURCE PATH  the same for a file or a folder, which may be /; or else fail
 *   carry SOURCE PATH  like mount, but SOURCE may have gone
 *   own-network        a network that has only loopback; or else fail
 *   log-accesses FILE  see accesses.c; it comes after the mounts
 *
 * The command's wait status goes to the lifeline. LEFT_PROCESSES follows if it has left some behind
 * and no option says what becomes of them: they run until the lifeline closes. A byte that comes
 * from the lifeline is a signal for the command.
 */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runner.h"

static bool write_file(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool written = fd >= 0 && write(fd, text, strlen(text)) > 0;
    if (fd >= 0)
        close(fd);
    return written;
}

static bool has_own_mounts;

static bool take_own_mounts(void)
{
    if (has_own_mounts)
        return true;
    char user[64];
    char group[64];
    snprintf(user, sizeof user, "%u %u 1", geteuid(), geteuid());
    snprintf(group, sizeof group, "%u %u 1", getegid(), getegid());
    if (unshare(CLONE_NEWNS) != 0 &&
        (unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0 || !write_file("/proc/self/setgroups", "deny") ||
         !write_file("/proc/self/uid_map", user) || !write_file("/proc/self/gid_map", group)))
        return false;
    return has_own_mounts = mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0;
}

static bool try_bind(const char *source, const char *path)
{
    return take_own_mounts() && mount(source, path, NULL, MS_BIND | MS_REC, NULL) == 0;
}

/* A failure half way would leave this process in a broken namespace, so a child tries first. */
static void bind_if_allowed(const char *file, const char *path)
{
    int status = 1;
    pid_t trial = fork();
    if (trial == 0)
        _exit(!try_bind(file, path));
    if (trial > 0 && waitpid(trial, &status, 0) == trial && status == 0)
        try_bind(file, path);
}

/* The current folder is looked up again, since it may be the one that has been covered. */
static void must_mount(const char *source, const char *path, bool may_have_gone)
{
    char current[PATH_MAX];
    bool is_known = getcwd(current, sizeof current) != NULL;
    bool is_mounted = take_own_mounts() &&
                      (strcmp(path, "/") == 0 ? chroot(source) == 0 : try_bind(source, path));
    if (has_own_mounts && may_have_gone && (is_mounted || errno == ENOENT))
        return;
    if (!is_mounted || (is_known && chdir(current) != 0)) {
        fprintf(stderr, "cannot mount %s: %s\n", may_have_gone ? source : path, strerror(errno));
        _exit(127);
    }
}

static void must_take_own_network(void)
{
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int fd = take_own_mounts() && unshare(CLONE_NEWNET) == 0 ? socket(AF_INET, SOCK_DGRAM, 0) : -1;
    if (fd < 0 || ioctl(fd, SIOCSIFFLAGS, &loopback) != 0) {
        perror("cannot make a network namespace");
        _exit(127);
    }
    close(fd);
    /* The closed connections of one run would keep the next from binding the same port. */
    write_file("/proc/sys/net/ipv4/tcp_max_tw_buckets", "0");
}

static _Noreturn void start(char **arguments, const sigset_t *signals)
{
    for (; strcmp(*arguments, "--") != 0; arguments++) {
        if (strcmp(*arguments, "env") == 0) {
            putenv(*++arguments);
        } else if (strcmp(*arguments, "oracle") == 0) {
            setsid();
        } else if (strcmp(*arguments, "own-network") == 0) {
            must_take_own_network();
        } else if (strcmp(*arguments, "log-accesses") == 0) {
            log_accesses(*++arguments);
        } else if (strcmp(*arguments, "scratch") == 0) {
            if (chdir(*++arguments) != 0) {
                perror(*arguments);
                _exit(127);
            }
        } else if (strcmp(*arguments, "bind") == 0) {
            bind_if_allowed(arguments[1], arguments[2]);
            arguments += 2;
        } else if (strcmp(*arguments, "mount") == 0 || strcmp(*arguments, "carry") == 0) {
            must_mount(arguments[1], arguments[2], strcmp(*arguments, "carry") == 0);
            arguments += 2;
        }
    }
    sigprocmask(SIG_SETMASK, signals, NULL);
    execvp(arguments[1], arguments + 1);
    fprintf(stderr, "%s: %s\n", arguments[1], strerror(errno));
    _exit(127);
}

/* Returns the words that follow the option, or NULL. */
static char **find_option(char **arguments, const char *option)
{
    for (; strcmp(*arguments, "--") != 0; arguments++)
        if (strcmp(*arguments, option) == 0)
            return arguments + 1;
    return NULL;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    remove(path);
    return 0;
}

enum { LEFT_PROCESSES = -1 };

/* Returns false if the lifeline has closed. */
static bool pass_signal_on(int lifeline, pid_t child)
{
    unsigned char number;
    if (read(lifeline, &number, 1) != 1)
        return false;
    if (child > 0)
        kill(child, number);
    return true;
}

int supervise(char **arguments)
{
    int lifeline = (int)strtol(*arguments++, NULL, 10);
    bool oracle = find_option(arguments, "oracle") != NULL;
    bool end_all = oracle || find_option(arguments, "end-all") != NULL;
    bool wait_all = find_option(arguments, "wait-all") != NULL;
    bool like_env = find_option(arguments, "like-env") != NULL;
    char **scratch = find_option(arguments, "scratch");
    fcntl(lifeline, F_SETFD, FD_CLOEXEC);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    signal(SIGCHLD, SIG_DFL);
    if (!like_env)
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});

    /* Ctrl-C reaches us with the rest of the foreground, and we must outlive them. */
    sigset_t all;
    sigset_t before;
    sigset_t children;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    int deaths = signalfd(-1, &children, SFD_CLOEXEC);

    pid_t child = deaths < 0 ? -1 : fork();
    if (child == 0)
        start(arguments, &before);
    if (child < 0) {
        perror("crashline-runner");
        return 1;
    }
    /* A kill aimed at crashline's process group must leave us to clean up. Another group in the
     * same session would not do: if crashline's is an orphan, as under many CI runners, the
     * workload's exit would orphan it anew, and the kernel would hang up on its stopped members. */
    setsid();
    if (oracle)
        close(CL_CONTROL_FD);

    struct pollfd waits[] = {{lifeline, POLLIN, 0}, {deaths, POLLIN, 0}};
    while (poll(waits, 2, -1) >= 0) {
        if (waits[0].revents) {
            if (pass_signal_on(lifeline, child))
                continue;
            break;
        }
        struct signalfd_siginfo death;
        if (read(deaths, &death, sizeof death) < 0)
            break;
        int status;
        pid_t reaped;
        while ((reaped = waitpid(-1, &status, WNOHANG | __WALL)) > 0) {
            if (reaped != child)
                continue;
            child = 0;
            if (write(lifeline, &status, sizeof status) < 0 || end_all)
                end_descendants();
            if (end_all || like_env)
                return 0;
        }
        if (reaped < 0)
            return 0;
        if (child == 0 && !wait_all) {
            wait_all = true;
            if (write(lifeline, &(int){LEFT_PROCESSES}, sizeof(int)) < 0)
                break;
        }
    }
    end_descendants();
    if (scratch)
        nftw(*scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    return 0;
}
