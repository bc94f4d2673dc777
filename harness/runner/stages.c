/* Makes one run of the oracle out of several programs: perhaps the user's server, then the checker
 * or observer, then perhaps the command of --then.
 *
 *   stages [server ADDRESS STAGE] oracle STAGE [then STAGE]
 *   STAGE is  COUNT [NAME=VALUE...] -- COMMAND...   where COUNT is the number of words after it
 *
 * Each command speaks protocol.h to this process, as this process does to the engine. So a stage
 * keeps its own fork server, and only those that open the image need run under Valgrind.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "runner.h"

struct stage {
    enum cl_stage name;
    int control; /* 0 if there is no such stage */
    pid_t running;
    struct cl_reply reply; /* to the last request */
};

static struct stage server = {.name = CL_STAGE_SERVER};
static struct stage oracle = {.name = CL_STAGE_ORACLE};
static struct stage then = {.name = CL_STAGE_THEN};
static const char *server_address;
static uint32_t cpu_milliseconds; /* of this run so far */

static _Noreturn void give_up(void)
{
    perror("crashline-runner: cannot start the oracle's programs");
    _exit(1);
}

static _Noreturn void become_stage(const struct stage *stage, char **words, int control)
{
    if (control == CL_CONTROL_FD || dup2(control, CL_CONTROL_FD) < 0)
        give_up();
    /* Only the oracle reads --oracle-stdin, and only what it prints is observed. */
    if (stage != &oracle) {
        reopen(STDIN_FILENO, "/dev/null", O_RDONLY);
        dup2(STDERR_FILENO, STDOUT_FILENO);
    }
    putenv(stage == &then ? STAGE_VARIABLE "=" CL_SECOND_PROGRAM : STAGE_VARIABLE "=");
    for (; strcmp(*words, "--") != 0; words++)
        putenv(*words);
    execvp(words[1], words + 1);
    give_up();
}

/* Returns the arguments that follow the stage's. */
static char **start_stage(struct stage *stage, char **arguments)
{
    char **rest = arguments + 1 + strtol(*arguments, NULL, 10);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        give_up();
    pid_t child = fork();
    if (child < 0)
        give_up();
    if (child == 0) {
        *rest = NULL;
        become_stage(stage, arguments + 1, ends[1]);
    }
    close(ends[1]);
    stage->control = ends[0];
    return rest;
}

/* The reply has the kind 0 if the stage's process has ended. */
static struct cl_reply next_reply(const struct stage *stage)
{
    struct cl_reply reply = {0};
    while (read(stage->control, &reply, sizeof reply) < 0 && errno == EINTR)
        ;
    return reply;
}

static bool stage_is_ready(const struct stage *stage)
{
    return !stage->control || next_reply(stage).kind == CL_READY;
}

/* Takes the next reply, which says that a run has started or finished. */
static void follow(struct stage *stage)
{
    stage->reply = next_reply(stage);
    if (stage->reply.kind == 0)
        _exit(1);
    stage->running = stage->reply.kind == CL_STARTED ? stage->reply.status : 0;
    stage->reply.stage = stage->name;
    cpu_milliseconds += stage->reply.cpu_milliseconds;
}

/* Tells the engine what to blame if the run hangs from now on. */
static void tell_stage(enum cl_stage name)
{
    write_reply((struct cl_reply){.kind = CL_STAGE_BEGINS, .stage = name});
}

static void begin(struct stage *stage, struct cl_request request)
{
    if (write(stage->control, &request, sizeof request) != sizeof request)
        _exit(1);
    follow(stage);
}

static void stop(struct stage *stage)
{
    if (stage->running) {
        kill(stage->running, SIGKILL);
        follow(stage);
    }
}

static bool server_has_ended_within(int milliseconds)
{
    struct pollfd end = {server.control, POLLIN, 0};
    if (server.running && poll(&end, 1, milliseconds) > 0)
        follow(&server);
    return !server.running;
}

static bool start_server(struct cl_request request)
{
    tell_stage(CL_STAGE_SERVER_START);
    begin(&server, request);
    for (unsigned attempt = 0; !accepts_connections(server_address); attempt++)
        if (server_has_ended_within(pause_after_attempt(attempt)))
            return false;
    return true;
}

/* A client may tell its server to exit, so the status 0 is no failure. */
static bool server_has_failed(void)
{
    return server.control && !server.running && server.reply.status != 0;
}

static struct cl_reply run_stage(struct stage *stage, struct cl_request request)
{
    tell_stage(stage->name);
    begin(stage, request);
    while (stage->running) {
        struct pollfd ends[] = {{stage->control, POLLIN, 0},
                                {server.running ? server.control : -1, POLLIN, 0}};
        if (poll(ends, 2, -1) > 0)
            follow(ends[0].revents ? stage : &server);
        if (server_has_failed())
            stop(stage);
    }
    return stage->reply;
}

static struct cl_reply run_stages(struct cl_request request)
{
    if (server.control && !start_server(request)) {
        server.reply.stage = CL_STAGE_SERVER_START;
        /* The engine takes the status 0 for a pass. */
        server.reply.status = server.reply.status ? server.reply.status : CL_ENDED_TOO_SOON;
        return server.reply;
    }
    struct cl_reply reply = run_stage(&oracle, request);
    if (then.control && reply.kind != CL_RETRY && reply.status == 0 && !server_has_failed())
        reply = run_stage(&then, request);
    if (server.running) {
        stop(&server);
        if (server.reply.status == SIGKILL)
            server.reply.status = 0;
    }
    return server_has_failed() ? server.reply : reply;
}

int serve_stages(char **arguments)
{
    while (*arguments) {
        const char *name = *arguments++;
        if (strcmp(name, "server") == 0) {
            server_address = *arguments++;
            arguments = start_stage(&server, arguments);
        } else {
            arguments = start_stage(strcmp(name, "then") == 0 ? &then : &oracle, arguments);
        }
    }
    announce(stage_is_ready(&server) && stage_is_ready(&oracle) && stage_is_ready(&then));
    for (;;) {
        const struct cl_request request = accept_request();
        const uint64_t interrupted_before = interrupted_calls();
        cpu_milliseconds = 0;
        struct cl_reply reply = run_stages(request);
        reply.cpu_milliseconds = cpu_milliseconds;
        finish_run(reply, interrupted_before);
    }
}
