#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

int main(int argc, char **argv)
{
    umask(022);
    if (argc >= 3 && strcmp(argv[1], "inspect") == 0)
        return print_tree(argv[2]);
    if (argc != 5 || strcmp(argv[1], "run") != 0)
        give_up("This program is for `crashline fs test --preload` to run.");
    FILE *plan = fopen(argv[3], "r");
    FILE *results = fopen(argv[4], "w");
    if (!plan || !results)
        give_up("The plan or the file for its results cannot be opened.");
    return run_plan(argv[2], plan, results) | fclose(plan) | fclose(results);
}
