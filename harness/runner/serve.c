/* The fork server's loop. It runs natively or inside Valgrind, in the runner or in the checker. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "crashline.h"
#include "runner.h"

char **environment_entry(const char *name)
{
    size_t length = strlen(name);
    for (char **entry = environ; entry && *entry; entry++)
        if (strncmp(*entry, name, length) == 0 && (*entry)[length] == '=')
            return entry;
    return NULL;
}

void remove_from_environment(const char *name)
{
    for (char **entry = environment_entry(name); entry && *entry; entry++)
        entry[0] = entry[1];
}

static const volatile struct access_status *access_status;
/* The value of STAGE_VARIABLE. A stage leaves all that concerns the access log to stages.c. */
static const char *stage;

static void map_access_status(void)
{
    char **entry = environment_entry(ACCESS_STATUS_VARIABLE);
    int fd = entry ? open(strchr(*entry, '=') + 1, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    void *mapped = mmap(NULL, sizeof *access_status, PROT_READ, MAP_SHARED, fd, 0);
    access_status = mapped == MAP_FAILED ? NULL : mapped;
    close(fd);
}

static void tell_end_of_run(void)
{
    access(END_OF_RUN_PATH, F_OK); /* NOLINT(bugprone-unused-return-value): it always fails */
}

uint64_t interrupted_calls(void)
{
    return access_status ? access_status->interrupted_calls : 0;
}

void write_reply(struct cl_reply reply)
{
    if (write(CL_CONTROL_FD, &reply, sizeof reply) != sizeof reply)
        _exit(0);
}

void send_reply(struct cl_reply reply)
{
    if (!stage && (!access_status || access_status->run_has_accesses))
        tell_end_of_run();
    write_reply(reply);
}

/* `crashline pmreorder` sets this to all of a log's markers, and makes each an operation. A run
 * sees those that have been passed. */
static void show_markers(int64_t count)
{
    static const char *all;
    static char *passed;
    char **entry = environment_entry("PMREORDER_MARKERS");
    if (!entry)
        return;
    if (!all) {
        all = *entry;
        passed = strdup(all);
    }
    if (!passed)
        _exit(1);
    const char *end = strchr(all, '=');
    for (int64_t left = count; left > 0 && *end; left--)
        end = strchrnul(end + 1, '|');
    snprintf(passed, end - all + 1 + (count == 0), "%s", all);
    *entry = passed;
}

enum { SETTING_BYTES = 64 };

/* Changes a variable that is set already. `setting` holds its new entry. */
static void set_number(const char *name, int64_t value, char setting[SETTING_BYTES])
{
    char **entry = environment_entry(name);
    if (entry) {
        snprintf(setting, SETTING_BYTES, "%s=%" PRId64, name, value);
        *entry = setting;
    }
}

static void show_request(struct cl_request request)
{
    static char operations_done[SETTING_BYTES];
    static char clock_shift[SETTING_BYTES];
    set_number(OPERATIONS_DONE_VARIABLE, request.operations_done, operations_done);
    set_number(CLOCK_SHIFT_VARIABLE, request.clock_shift, clock_shift);
    show_markers(request.operations_done);
}

struct cl_request accept_request(void)
{
    struct cl_request request;
    ssize_t bytes;
    do
        bytes = read(CL_CONTROL_FD, &request, sizeof request);
    while (bytes < 0 && errno == EINTR);
    if (bytes != sizeof request)
        _exit(0);
    show_request(request);
    lseek(STDIN_FILENO, 0, SEEK_SET);
    return request;
}

void announce(bool suitable)
{
    /* The in-process loop puts memory back as it is now, and the variables must survive that. */
    show_request((struct cl_request){0});
    char **entry = environment_entry(STAGE_VARIABLE);
    stage = entry ? strchr(*entry, '=') + 1 : NULL;
    remove_from_environment(STAGE_VARIABLE);
    if (!stage)
        map_access_status();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    send_reply((struct cl_reply){.kind = suitable ? CL_READY : CL_UNSUITABLE});
    if (!suitable)
        _exit(0);
}

/* A failure may be the access log's doing if a signal interrupted a call that the log had paused.
 * Such a run is repeated, but not for ever. */
void finish_run(struct cl_reply reply, uint64_t interrupted_before)
{
    enum { REPEATS_MAX = 16 };
    static unsigned repeats;
    if (reply.status != 0 && !stage)
        tell_end_of_run();
    if (reply.status != 0 && interrupted_calls() != interrupted_before && repeats++ < REPEATS_MAX) {
        send_reply((struct cl_reply){.kind = CL_RETRY});
        return;
    }
    repeats = 0;
    send_reply(reply);
}

static uint32_t milliseconds(struct timeval time)
{
    return time.tv_sec * 1000 + time.tv_usec / 1000;
}

/* The kernel would start a child on another processor, although its parent is about to wait. That
 * makes a short run much slower. Returns false if nothing was changed. */
static bool stay_on_this_processor(cpu_set_t *allowed)
{
    const int processor = sched_getcpu();
    if (processor < 0 || sched_getaffinity(0, sizeof *allowed, allowed) != 0)
        return false;
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(processor, &only);
    return sched_setaffinity(0, sizeof only, &only) == 0;
}

void fork_for_each_request(void)
{
    for (;;) {
        accept_request();
        const uint64_t interrupted_before = interrupted_calls();
        crashline_request(CL_REQUEST_BEFORE_FORK, stage ? stage : "");
        cpu_set_t allowed;
        const bool stays = stay_on_this_processor(&allowed);
        pid_t child = fork();
        if (stays && child == 0)
            sched_setaffinity(0, sizeof allowed, &allowed);
        if (child == 0) {
            setpgid(0, 0);
            close(CL_CONTROL_FD);
            errno = 0;
            return;
        }
        if (stage && child > 0)
            write_reply((struct cl_reply){.kind = CL_STARTED, .status = child});
        int status = 0;
        struct rusage usage = {0};
        pid_t reaped = child;
        while (child > 0 && (reaped = wait4(child, &status, 0, &usage)) < 0 && errno == EINTR)
            ;
        if (reaped < 0) {
            perror("crashline-runner: cannot fork and wait for the checker");
            _exit(1);
        }
        if (stays)
            sched_setaffinity(0, sizeof allowed, &allowed);
        end_descendants();
        const struct cl_reply reply = {.kind = CL_FINISHED,
                                       .status = status,
                                       .page_faults = (uint32_t)usage.ru_minflt,
                                       .cpu_milliseconds = milliseconds(usage.ru_utime) +
                                                           milliseconds(usage.ru_stime)};
        finish_run(reply, interrupted_before);
    }
}
