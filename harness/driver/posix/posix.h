/* The program through which `crashline fs test --preload` uses any file system: by plain POSIX
 * calls on absolute paths. harness/crashline/fs/preloaded is its other half. The agent in ../guest
 * makes its calls with the same code. */
#ifndef CRASHLINE_POSIX_H
#define CRASHLINE_POSIX_H

#include <stdbool.h>
#include <stdio.h>
#include <sys/stat.h>

/* In the reference model, the time that every call stamps. */
#define STAMP_SECONDS 1000000000L

__attribute__((noreturn, format(printf, 1, 2))) void give_up(const char *format, ...);

/* lstat, or whichever call of its kind the file system has taken over. */
int status_of(const char *path, struct stat *status);

/* Called once a call has returned, before the files that were opened for it are closed. */
void on_returned(void);

/* calls.c */

enum field { VERB, PATH, OTHER, DESCRIPTOR, FIRST, SECOND, SEED, FIELDS };

/* Reads a plan's next call, which the three functions after it then use. */
bool read_call(FILE *plan);
const char *call_field(enum field field);
bool call_is(const char *verb);
/* A negative errno, or what spec/fs-workloads.md says that the call returns. */
long perform_call(const char *prefix);
/* Those that calls have opened. */
void close_descriptors(void);

/* tree.c */

/* Prints the tree as ../inspect.c does, but for the root's entry of the name `hidden`. */
int print_tree(const char *prefix, const char *hidden, FILE *output);

#endif
