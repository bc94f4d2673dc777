/* Turns a dynamically linked checker into its own fork server, between its constructors and main.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <valgrind/valgrind.h>

#include "runner.h"

typedef int (*main_function)(int, char **, char **);
typedef int (*start_function)(main_function, int, char **, void *, void *, void *, void *);

static main_function checker_main;

/* A constructor that has asked would keep one run's answer for all of them. */
EXPORT bool crashline_asked_for_operations;

EXPORT char *getenv(const char *name)
{
    if (!crashline_asked_for_operations && strcmp(name, OPERATIONS_DONE_VARIABLE) == 0)
        crashline_asked_for_operations = true;
    char **entry = environment_entry(name);
    return entry ? *entry + strlen(name) + 1 : NULL;
}

/* Runs that follow each other within a second would otherwise all get one seed from srand(time(0)).
 * Only the runs of engine/audit.hpp have a shift. */
EXPORT time_t time(time_t *result)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    const char *shift = getenv(CLOCK_SHIFT_VARIABLE);
    time_t seconds = now.tv_sec + (shift ? strtol(shift, NULL, 10) : 0);
    if (result)
        *result = seconds;
    return seconds;
}

/* The tool hides from RUNNING_ON_VALGRIND, but answers its own requests with 0. */
static bool is_tracked(void)
{
    return VALGRIND_DO_CLIENT_REQUEST_EXPR(1, CL_REQUEST_READ_MODE, "", 0, 0, 0, 0) == 0;
}

static int serving_main(int argc, char **argv, char **environment)
{
    (void)environment;
    /* Valgrind's launcher is a dynamically linked program too, and must pass the job on. */
    char **where = environment_entry("CRASHLINE_SERVE");
    if (where && (strcmp(*where, "CRASHLINE_SERVE=natively") == 0 || is_tracked())) {
        remove_from_environment("CRASHLINE_SERVE");
        /* It has bound this program's symbols once for all runs, and may not suit its children. */
        remove_from_environment("LD_BIND_NOW");
        announce(startup_is_forkable() && !crashline_asked_for_operations);
        fork_for_each_request();
    }
    /* The status of a run's first process is known anyway, and it leads a process group. */
    if (getpgrp() != getpid())
        name_process_at_death();
    return checker_main(argc, argv, environ);
}

EXPORT int __libc_start_main(main_function main, int argc, char **argv, void *init, void *fini,
                             void *loader_fini, void *stack_end)
{
    checker_main = main;
    start_function next = (start_function)dlsym(RTLD_NEXT, "__libc_start_main");
    return next(serving_main, argc, argv, init, fini, loader_fini, stack_end);
}
