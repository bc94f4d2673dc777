/* Runs a server for a recording, and the workload as its client.
 *
 *   client RESULT OUTPUT ADDRESS COUNT SERVER... CLIENT...   where SERVER has COUNT words
 *
 * The client's standard output goes to the file OUTPUT. The file RESULT gets a cl_reply that says
 * which of the two failed, if either did, and how.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "runner.h"

enum {
    /* The server's own processor time is not counted, since recovery is slow under Valgrind. */
    READY_SECONDS = 60,
    STOP_SECONDS = 10,
    STOP_POLL_MILLISECONDS = 5,
};

static time_t seconds_of(clockid_t clock)
{
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return now.tv_sec;
}

static time_t seconds_not_running(pid_t process)
{
    clockid_t running;
    return seconds_of(CLOCK_MONOTONIC) -
           (clock_getcpuclockid(process, &running) == 0 ? seconds_of(running) : 0);
}

static _Noreturn void execute(char **command)
{
    execvp(command[0], command);
    fprintf(stderr, "%s: %s\n", command[0], strerror(errno));
    _exit(EXIT_CANNOT_START);
}

static pid_t fork_or_exit(void)
{
    pid_t child = fork();
    if (child < 0) {
        perror("crashline-runner");
        _exit(1);
    }
    return child;
}

static pid_t start_server(char **command, long words)
{
    pid_t server = fork_or_exit();
    setpgid(server, server);
    if (server == 0) {
        command[words] = NULL;
        reopen(STDIN_FILENO, "/dev/null", O_RDONLY);
        execute(command);
    }
    return server;
}

static pid_t start_client(char **command, const char *output)
{
    pid_t client = fork_or_exit();
    if (client == 0) {
        reopen(STDOUT_FILENO, output, O_WRONLY | O_APPEND);
        setenv("PYTHONUNBUFFERED", "1", 0);
        execute(command);
    }
    return client;
}

/* Returns 0 once the server is ready. */
static int wait_until_ready(pid_t server, const char *address)
{
    const time_t deadline = seconds_not_running(server) + READY_SECONDS;
    for (unsigned attempt = 0; !accepts_connections(address); attempt++) {
        int status = 0;
        if (waitpid(server, &status, WNOHANG) == server)
            return status ? status : CL_ENDED_TOO_SOON;
        if (seconds_not_running(server) > deadline)
            return CL_HUNG;
        poll(NULL, 0, pause_after_attempt(attempt));
    }
    return 0;
}

static struct cl_reply wait_for_client(pid_t client, pid_t server)
{
    for (;;) {
        int status = 0;
        pid_t ended = wait(&status);
        if (ended == client)
            return (struct cl_reply){.status = status, .stage = CL_STAGE_ORACLE};
        if (ended == server && status != 0)
            return (struct cl_reply){.status = status, .stage = CL_STAGE_SERVER};
    }
}

static void stop_server(pid_t server)
{
    const time_t deadline = seconds_of(CLOCK_MONOTONIC) + STOP_SECONDS;
    kill(-server, SIGTERM);
    while (waitpid(-server, NULL, WNOHANG) >= 0 && seconds_of(CLOCK_MONOTONIC) < deadline)
        poll(NULL, 0, STOP_POLL_MILLISECONDS);
}

int run_client(char **arguments)
{
    const char *result_path = arguments[0];
    const char *output_path = arguments[1];
    const char *address = arguments[2];
    const long server_words = strtol(arguments[3], NULL, 10);
    prctl(PR_SET_CHILD_SUBREAPER, 1);

    const pid_t server = start_server(arguments + 4, server_words);
    struct cl_reply result = {.status = wait_until_ready(server, address),
                              .stage = CL_STAGE_SERVER_START};
    if (result.status == 0)
        result = wait_for_client(start_client(arguments + 4 + server_words, output_path), server);
    stop_server(server);
    end_descendants();

    int file = open(result_path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR);
    return file < 0 || write(file, &result, sizeof result) != sizeof result;
}
