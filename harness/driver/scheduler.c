/* Reads commands, and lets one child at a time run. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "crashline.h"
#include "scheduler.h"

enum { ARGUMENTS = 7, NUMBERS = 4, EXIT_BROKEN = 2 };

struct config config;

static struct control *controls;
static struct {
    pid_t pid; /* or 0 */
    int channel;
    bool stopped;
} children[PROCESSES];
static const struct call *plan;
static char *image, *empty;
static int timeout_ms;

void log_entry(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(config.log, format, arguments);
    va_end(arguments);
    fputc('\n', config.log);
}

/* A child's complaint is part of the log. Its exit is noticed like any other. */
void give_up(const char *format, ...)
{
    char text[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    FILE *to = config.log ? config.log : stderr;
    fprintf(to, "complaint %zu\n%s", strlen(text), text);
    fflush(to);
    _exit(EXIT_BROKEN);
}

void mark(void)
{
    if (config.marks != MARK_CALLS)
        return;
    CRASHLINE_OP_BEGIN("mark");
    CRASHLINE_OP_END();
}

/* Kills a child, and returns its wait status. Once that is known, the kernel has marked the mutexes
 * that it held. */
static int kill_child(long number)
{
    int status = 0;
    if (!children[number].pid)
        return 0;
    kill(children[number].pid, SIGKILL);
    waitpid(children[number].pid, &status, 0);
    close(children[number].channel);
    children[number].pid = 0;
    return status;
}

static void run(long number, long steps)
{
    if (!children[number].pid || children[number].stopped)
        return;
    controls[number].budget = steps;
    fflush(config.log);
    char byte = 0;
    struct pollfd answer = {.fd = children[number].channel, .events = POLLIN};
    send(answer.fd, &byte, 1, MSG_NOSIGNAL);
    if (poll(&answer, 1, timeout_ms) <= 0) {
        kill_child(number);
        log_entry("hung %ld", number);
    } else if (read(answer.fd, &byte, 1) != 1) {
        siginfo_t info;
        waitid(P_PID, children[number].pid, &info, WEXITED | WNOWAIT);
        log_entry("died %ld %d", number, kill_child(number));
    }
}

static void start(long number, long first, long count, bool logs_steps)
{
    int pair[2];
    kill_child(number);
    controls[number] = (struct control){.number = (int)number,
                                        .calls = plan + first,
                                        .call_count = count,
                                        .logs_steps = logs_steps};
    fflush(config.log);
    pid_t pid = socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 ? fork() : -1;
    if (pid < 0)
        give_up("A process cannot be started: %s.", strerror(errno));
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(pair[0]);
        run_child(&controls[number], pair[1]);
    }
    close(pair[1]);
    children[number].pid = pid;
    children[number].channel = pair[0];
    children[number].stopped = false;
}

static void set_stopped(long number, bool stopped)
{
    if (!children[number].pid || children[number].stopped == stopped)
        return;
    siginfo_t info;
    kill(children[number].pid, stopped ? SIGSTOP : SIGCONT);
    if (stopped)
        waitid(P_PID, children[number].pid, &info, WSTOPPED | WEXITED | WNOWAIT);
    children[number].stopped = stopped;
}

static bool is_busy(long number)
{
    return children[number].pid && !children[number].stopped && !controls[number].idle;
}

/* Each in turn, from `first` and without `except`, until none of them gets any further. */
static void run_all(long first, long except)
{
    for (bool moved = true; moved;) {
        moved = false;
        for (long i = 0; i < PROCESSES; i++) {
            long number = (first + i) % PROCESSES, before = controls[number].progress;
            if (number != except && is_busy(number))
                run(number, -1);
            moved |= controls[number].progress != before;
        }
    }
}

static void kill_children(void)
{
    for (long number = 0; number < PROCESSES; number++)
        kill_child(number);
}

/* Valgrind translates code once for each process, but a child inherits what its parent has run. */
static void warm_translation_cache(long first, long count)
{
    struct user user;
    size_t length;
    user_mount(&user, config.pool);
    for (long i = first; i < first + count; i++)
        perform(&user, &plan[i]);
    inspect_in_use(&user, config.bytes, true, &length);
    user_unmount(&user);
}

static void poke(long offset, const char *hex)
{
    for (size_t at = offset; at < config.bytes && hex[0] && hex[1] != '\n' && hex[1]; hex += 2)
        image[at++] = (char)strtol((char[]){hex[0], hex[1], 0}, NULL, 16);
}

static void execute(const char *verb, char *rest)
{
    long n[NUMBERS] = {0};
    char *text = NULL, *next = rest;
    for (int i = 0; i < NUMBERS; i++) {
        n[i] = strtol(next, &next, 10);
        text = text ? text : next + strspn(next, " ");
    }
    long process = labs(n[0]) % PROCESSES;
    if (strcmp(verb, "new") == 0) {
        kill_children();
        restore(image, empty, config.bytes);
    } else if (strcmp(verb, "start") == 0) {
        start(process, n[1], n[2], n[3]);
    } else if (strcmp(verb, "run") == 0) {
        run(process, n[1]);
    } else if (strcmp(verb, "task") == 0) {
        snprintf(controls[process].task, TASK_BYTES, "%s", text);
        controls[process].idle = false;
    } else if (strcmp(verb, "others") == 0) {
        run_all(process, process);
    } else if (strcmp(verb, "finish") == 0) {
        run_all(process, -1);
        for (long number = 0; number < PROCESSES; number++)
            if (is_busy(number))
                log_entry("stuck %ld", number);
    } else if (strcmp(verb, "kill") == 0) {
        if (children[process].pid)
            log_entry("killed %ld", process);
        kill_child(process);
    } else if (strcmp(verb, "stop") == 0 || strcmp(verb, "continue") == 0) {
        set_stopped(process, verb[0] == 's');
        log_entry("%s %ld", verb[0] == 's' ? "stopped" : "continued", process);
    } else if (strcmp(verb, "mark") == 0) {
        mark();
        log_entry("mark %ld", n[0]);
    } else if (strcmp(verb, "marks") == 0) {
        config.marks = n[0];
    } else if (strcmp(verb, "warm") == 0) {
        warm_translation_cache(n[0], n[1]);
    } else if (strcmp(verb, "poke") == 0) {
        poke(n[0], text);
    } else if (strcmp(verb, "end") == 0) {
        log_entry("end");
        fflush(config.log);
    } else {
        give_up("There is no command '%s'.", verb);
    }
}

/* Arguments: the fault, the volume's size, the pool, the plan, the commands, the log, and the
 * milliseconds that a child may take to answer. */
int main(int argc, char **argv)
{
    if (argc != ARGUMENTS + 1)
        give_up("This program is for `crashline fs test` and `crashline fs conform` to run.");
    umask(022);
    FILE *commands = strcmp(argv[5], "-") == 0 ? fdopen(STDIN_FILENO, "r") : fopen(argv[5], "r");
    config.log = strcmp(argv[6], "-") == 0 ? stdout : fopen(argv[6], "w");
    if (!commands || !config.log)
        give_up("The commands or the log cannot be opened: %s.", strerror(errno));
    /* A stream's lock is a locked instruction, which would be a fence before every step (P6). */
    __fsetlocking(config.log, FSETLOCKING_BYCALLER);
    if (simurgh_set_fault(argv[1]) != 0)
        give_up("The library has no such fault: %s.", argv[1]);
    config.bytes = strtoul(argv[2], NULL, 10);
    config.pool = argv[3];
    plan = read_plan(argv[4]);
    timeout_ms = (int)strtol(argv[7], NULL, 10);
    image = map_pool(config.pool, config.bytes);
    const int shared = MAP_SHARED | MAP_ANONYMOUS;
    empty = mmap(NULL, config.bytes, PROT_READ | PROT_WRITE, shared, -1, 0);
    controls = mmap(NULL, PROCESSES * sizeof *controls, PROT_READ | PROT_WRITE, shared, -1, 0);
    if (empty == MAP_FAILED || controls == MAP_FAILED)
        give_up("There is no memory for a copy of the pool.");
    memcpy(empty, image, config.bytes);

    char line[TASK_BYTES];
    while (fgets(line, sizeof line, commands)) {
        char *rest = line + strcspn(line, " \n");
        if (*rest)
            *rest++ = '\0';
        execute(line, rest);
    }
    kill_children();
    fclose(commands);
    return fclose(config.log) != 0;
}
