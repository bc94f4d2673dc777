#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

void give_up(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    _exit(1);
}

int main(int argc, char **argv)
{
    umask(022);
#ifdef SIMURGH_STEPS
    static const char option[] = "--fault=";
    if (argc > 1 && strncmp(argv[1], option, strlen(option)) == 0) {
        if (simurgh_set_fault(argv[1] + strlen(option)) != 0)
            give_up("The library has no such fault: %s.", argv[1]);
        argc--;
        argv++;
    }
#endif
    size_t bytes = argc >= 4 ? strtoul(argv[2], NULL, 10) : 0;
    if (argc == 4 && strcmp(argv[1], "prepare") == 0)
        return prepare(argv[3], bytes);
    if (argc == 4 && strcmp(argv[1], "inspect") == 0)
        return inspect(argv[3], bytes);
    if (argc == 6 && strcmp(argv[1], "run") == 0)
        return run_plan(argv[3], bytes, argv[4], argv[5]);
    if (argc == 6 && strcmp(argv[1], "plug") == 0)
        return run_until_unplugged(argv[3], argv[4], argv[5]);
    give_up("This program is for `crashline fs test` to run.");
}
