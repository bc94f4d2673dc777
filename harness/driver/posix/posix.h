/* The program through which `crashline fs test --preload` uses any file system: by plain POSIX
 * calls on absolute paths. harness/crashline/fs/preloaded is its other half. */
#ifndef CRASHLINE_POSIX_H
#define CRASHLINE_POSIX_H

#include <stdio.h>
#include <sys/stat.h>

/* In the reference model, the time that every call stamps. */
#define STAMP_SECONDS 1000000000L

__attribute__((noreturn, format(printf, 1, 2))) void give_up(const char *format, ...);

/* lstat, or whichever call of its kind the file system has taken over. */
int status_of(const char *path, struct stat *status);

/* Makes each call of a plan as one marked operation, and writes a line with its result. */
int run_plan(const char *prefix, FILE *plan, FILE *results);

/* Prints the tree as ../inspect.c does. */
int print_tree(const char *prefix, FILE *output);

#endif
