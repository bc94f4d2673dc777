/* Has a process of an oracle say so when it dies of a fault. A script or a parent would pass on
 * only a status, and the finding could not name the process. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "runner.h"

static struct iovec part(const char *text)
{
    return (struct iovec){(void *)text, strlen(text)};
}

/* harness/crashline/replaying/findings.py looks for this line. */
static void say_and_die(int number)
{
    const struct iovec line[] = {part("crashline: "), part(program_invocation_short_name),
                                 part(" was killed by SIG"), part(sigabbrev_np(number)),
                                 part("\n")};
    /* Some runtimes put their own handler in place, and call the one that they found. */
    struct sigaction current;
    if (sigaction(number, NULL, &current) == 0 && current.sa_handler == SIG_DFL)
        (void)!writev(STDERR_FILENO, line, sizeof line / sizeof *line);
    signal(number, SIG_DFL);
    raise(number);
}

void name_process_at_death(void)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
    const struct sigaction naming = {.sa_handler = say_and_die, .sa_flags = SA_RESETHAND};
    for (const int *fault = faults; fault < faults + sizeof faults / sizeof *faults; fault++) {
        struct sigaction found;
        if (sigaction(*fault, NULL, &found) == 0 && found.sa_handler == SIG_DFL)
            sigaction(*fault, &naming, NULL);
    }
}
