#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "crashline.h"
#include "posix.h"

void give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(1);
}

void on_returned(void) {}

/* Standard output is for the listing alone, so what the file system prints goes to standard error.
 * These are system calls because the file system may take over dup2, and is not yet initialised. */
static int real_output;

static void divert_output(void)
{
    enum { LOWEST_DESCRIPTOR = 64 };
    real_output = (int)syscall(SYS_fcntl, STDOUT_FILENO, F_DUPFD_CLOEXEC, LOWEST_DESCRIPTOR);
    syscall(SYS_dup2, STDERR_FILENO, STDOUT_FILENO);
}

/* This runs before the constructors of all libraries. */
__attribute__((used, section(".preinit_array"))) static void (*const first)(void) = divert_output;

/* This runs after them. The fork server starts next, and takes no program with a file open. */
__attribute__((constructor)) static void restore_output(void)
{
    fflush(stdout);
    syscall(SYS_dup2, real_output, STDOUT_FILENO);
    syscall(SYS_close, real_output);
}

/* Makes each call of a plan as one marked operation, and writes a line with its result. */
static void run_plan(const char *prefix, FILE *plan, FILE *results)
{
    enum { CALL_SECONDS_MAX = 60 };
    while (read_call(plan)) {
        alarm(CALL_SECONDS_MAX);
        CRASHLINE_OP_BEGIN(call_field(VERB));
        long result = perform_call(prefix);
        CRASHLINE_OP_END();
        if (fprintf(results, "%ld\n", result) < 0 || fflush(results) != 0)
            give_up("The results cannot be written: %s.", strerror(errno));
    }
}

int main(int argc, char **argv)
{
    umask(022);
    if (argc >= 3 && strcmp(argv[1], "inspect") == 0) {
        divert_output();
        FILE *output = fdopen(real_output, "w");
        if (!output)
            give_up("There is no standard output for the listing.");
        return print_tree(argv[2], "", output);
    }
    if (argc != 5 || strcmp(argv[1], "run") != 0)
        give_up("This program is for `crashline fs test --preload` to run.");
    FILE *plan = fopen(argv[3], "r");
    FILE *results = fopen(argv[4], "w");
    if (!plan || !results)
        give_up("The plan or the file for its results cannot be opened.");
    run_plan(argv[2], plan, results);
    return fclose(plan) | fclose(results);
}
