/* Reads commands, and lets one performer at a time run. */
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

#include "conductor.h"
#include "crashline.h"

enum { ARGUMENTS = 7, NUMBERS = 4, EXIT_BROKEN = 2 };

struct stage stage;

static struct seat *seats;
static struct {
    pid_t pid; /* or 0 */
    int baton;
    bool stopped;
} children[SEATS];
static const struct call *plan;
static char *image, *empty;
static int patience_ms;

void tell(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stage.log, format, arguments);
    va_end(arguments);
    fputc('\n', stage.log);
}

/* A performer's complaint is part of the log. Its exit is noticed like any other. */
void give_up(const char *format, ...)
{
    char text[8192];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    FILE *to = stage.log ? stage.log : stderr;
    fprintf(to, "complaint %zu\n%s", strlen(text), text);
    fflush(to);
    _exit(EXIT_BROKEN);
}

void mark(void)
{
    if (stage.marks != MARK_CALLS)
        return;
    CRASHLINE_OP_BEGIN("mark");
    CRASHLINE_OP_END();
}

/* Returns its wait status. Once that is known, the kernel has marked the mutexes that it held. */
static int put_down(long number)
{
    int status = 0;
    if (!children[number].pid)
        return 0;
    kill(children[number].pid, SIGKILL);
    waitpid(children[number].pid, &status, 0);
    close(children[number].baton);
    children[number].pid = 0;
    return status;
}

static void run(long number, long steps)
{
    if (!children[number].pid || children[number].stopped)
        return;
    seats[number].budget = steps;
    fflush(stage.log);
    char byte = 0;
    struct pollfd answer = {.fd = children[number].baton, .events = POLLIN};
    send(answer.fd, &byte, 1, MSG_NOSIGNAL);
    if (poll(&answer, 1, patience_ms) <= 0) {
        put_down(number);
        tell("hung %ld", number);
    } else if (read(answer.fd, &byte, 1) != 1) {
        siginfo_t info;
        waitid(P_PID, children[number].pid, &info, WEXITED | WNOWAIT);
        tell("died %ld %d", number, put_down(number));
    }
}

static void start(long number, long first, long count, bool logs_steps)
{
    int pair[2];
    put_down(number);
    seats[number] = (struct seat){.number = (int)number,
                                  .calls = plan + first,
                                  .call_count = count,
                                  .logs_steps = logs_steps};
    fflush(stage.log);
    pid_t pid = socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0 ? fork() : -1;
    if (pid < 0)
        give_up("A process cannot be started: %s.", strerror(errno));
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(pair[0]);
        perform_part(&seats[number], pair[1]);
    }
    close(pair[1]);
    children[number].pid = pid;
    children[number].baton = pair[0];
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
    return children[number].pid && !children[number].stopped && !seats[number].idle;
}

/* Each in turn, from `first` and without `except`, until none of them gets any further. */
static void run_all(long first, long except)
{
    for (bool moved = true; moved;) {
        moved = false;
        for (long i = 0; i < SEATS; i++) {
            long number = (first + i) % SEATS, before = seats[number].progress;
            if (number != except && is_busy(number))
                run(number, -1);
            moved |= seats[number].progress != before;
        }
    }
}

static void clear_stage(void)
{
    for (long number = 0; number < SEATS; number++)
        put_down(number);
}

/* Valgrind translates code once for each process, but a child inherits what its parent has run. */
static void rehearse(long first, long count)
{
    struct user user;
    size_t length;
    user_mount(&user, stage.pool);
    for (long i = first; i < first + count; i++)
        perform(&user, &plan[i]);
    inspect_in_use(&user, stage.bytes, true, &length);
    user_unmount(&user);
}

static void poke(long offset, const char *hex)
{
    for (size_t at = offset; at < stage.bytes && hex[0] && hex[1] != '\n' && hex[1]; hex += 2)
        image[at++] = (char)strtol((char[]){hex[0], hex[1], 0}, NULL, 16);
}

static void obey(const char *verb, char *rest)
{
    long n[NUMBERS] = {0};
    char *text = NULL, *next = rest;
    for (int i = 0; i < NUMBERS; i++) {
        n[i] = strtol(next, &next, 10);
        text = text ? text : next + strspn(next, " ");
    }
    long seat = labs(n[0]) % SEATS;
    if (strcmp(verb, "new") == 0) {
        clear_stage();
        restore(image, empty, stage.bytes);
    } else if (strcmp(verb, "start") == 0) {
        start(seat, n[1], n[2], n[3]);
    } else if (strcmp(verb, "run") == 0) {
        run(seat, n[1]);
    } else if (strcmp(verb, "task") == 0) {
        snprintf(seats[seat].task, TASK_BYTES, "%s", text);
        seats[seat].idle = false;
    } else if (strcmp(verb, "others") == 0) {
        run_all(seat, seat);
    } else if (strcmp(verb, "finish") == 0) {
        run_all(seat, -1);
        for (long number = 0; number < SEATS; number++)
            if (is_busy(number))
                tell("stuck %ld", number);
    } else if (strcmp(verb, "kill") == 0) {
        if (children[seat].pid)
            tell("killed %ld", seat);
        put_down(seat);
    } else if (strcmp(verb, "stop") == 0 || strcmp(verb, "continue") == 0) {
        set_stopped(seat, verb[0] == 's');
        tell("%s %ld", verb[0] == 's' ? "stopped" : "continued", seat);
    } else if (strcmp(verb, "mark") == 0) {
        mark();
        tell("mark %ld", n[0]);
    } else if (strcmp(verb, "marks") == 0) {
        stage.marks = n[0];
    } else if (strcmp(verb, "rehearse") == 0) {
        rehearse(n[0], n[1]);
    } else if (strcmp(verb, "poke") == 0) {
        poke(n[0], text);
    } else if (strcmp(verb, "end") == 0) {
        tell("end");
        fflush(stage.log);
    } else {
        give_up("There is no command '%s'.", verb);
    }
}

/* Arguments: the fault, the volume's size, the pool, the plan, the commands, the log, and the
 * milliseconds that a performer may take to answer. */
int main(int argc, char **argv)
{
    if (argc != ARGUMENTS + 1)
        give_up("This program is for `crashline fs test` and `crashline fs conform` to run.");
    umask(022);
    FILE *commands = strcmp(argv[5], "-") == 0 ? fdopen(STDIN_FILENO, "r") : fopen(argv[5], "r");
    stage.log = strcmp(argv[6], "-") == 0 ? stdout : fopen(argv[6], "w");
    if (!commands || !stage.log)
        give_up("The commands or the log cannot be opened: %s.", strerror(errno));
    /* A stream's lock is a locked instruction, which would be a fence before every step (P6). */
    __fsetlocking(stage.log, FSETLOCKING_BYCALLER);
    if (simurgh_set_fault(argv[1]) != 0)
        give_up("The library has no such fault: %s.", argv[1]);
    stage.bytes = strtoul(argv[2], NULL, 10);
    stage.pool = argv[3];
    plan = read_plan(argv[4]);
    patience_ms = (int)strtol(argv[7], NULL, 10);
    image = map_pool(stage.pool, stage.bytes);
    const int shared = MAP_SHARED | MAP_ANONYMOUS;
    empty = mmap(NULL, stage.bytes, PROT_READ | PROT_WRITE, shared, -1, 0);
    seats = mmap(NULL, SEATS * sizeof *seats, PROT_READ | PROT_WRITE, shared, -1, 0);
    if (empty == MAP_FAILED || seats == MAP_FAILED)
        give_up("There is no memory for a copy of the pool.");
    memcpy(empty, image, stage.bytes);

    char line[TASK_BYTES];
    while (fgets(line, sizeof line, commands)) {
        char *rest = line + strcspn(line, " \n");
        if (*rest)
            *rest++ = '\0';
        obey(line, rest);
    }
    clear_stage();
    fclose(commands);
    return fclose(stage.log) != 0;
}
