/* crashline-runner: the program behind every process that crashline starts.
 *
 *   supervise ...                 see supervise.c
 *   client ...                    see client.c
 *   stages ...                    see stages.c
 *   spawn COMMAND...              a server that starts the command afresh for each run
 *   fork LIBRARY FUNCTION IMAGE   a server that loads the library once and forks for each run
 *   loop LIBRARY FUNCTION IMAGE   the same, but with no fork for as long as that is safe
 *   call LIBRARY FUNCTION IMAGE   one call, for `spawn`
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runner.h"

static check_function load(const char *library, const char *name)
{
    void *handle = dlopen(library, RTLD_NOW);
    void *function = handle ? dlsym(handle, name) : NULL;
    if (!function) {
        fprintf(stderr, "%s\n", dlerror());
        exit(EXIT_CANNOT_START);
    }
    return (check_function)function;
}

static int spawn(char **command)
{
    announce(true);
    fork_for_each_request();
    execvp(command[0], command);
    fprintf(stderr, "%s: %s\n", command[0], strerror(errno));
    return EXIT_CANNOT_START;
}

int main(int argc, char **argv)
{
    if (argc > 4 && strcmp(argv[1], "supervise") == 0)
        return supervise(argv + 2);
    if (argc > 7 && strcmp(argv[1], "client") == 0)
        return run_client(argv + 2);
    if (argc > 2 && strcmp(argv[1], "stages") == 0)
        return serve_stages(argv + 2);
    if (argc > 2 && strcmp(argv[1], "spawn") == 0)
        return spawn(argv + 2);
    if (argc != 5) {
        fputs("crashline-runner is started by the crashline command\n", stderr);
        return 2;
    }
    check_function check = load(argv[2], argv[3]);
    if (strcmp(argv[1], "call") != 0) {
        /* The preloaded library knows whether a constructor asked for the operation count. */
        const bool *asked = dlsym(RTLD_DEFAULT, "crashline_asked_for_operations");
        announce(startup_is_forkable() && !(asked && *asked));
        if (strcmp(argv[1], "loop") == 0)
            serve_in_loop(check, argv[4]);
        fork_for_each_request();
    }
    return exit_status_of(check(argv[4]));
}
