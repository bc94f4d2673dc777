/* Running programs, and passing the volume on to them. */
#ifndef SIMURGH_PRELOAD_PROGRAMS_H
#define SIMURGH_PRELOAD_PROGRAMS_H

#include "interpose.h"

/* The layer's environment variables. Those after SETTING_POOL_ID are optional. */
enum setting {
    SETTING_PRELOAD,
    SETTING_POOL,
    SETTING_AT,
    SETTING_POOL_ID,
    SETTING_RELAXED_WRITES,
    SETTING_WAIT,
    SETTING_PROTECT,
    SETTINGS
};

/* Remembers the layer's variables as this program was started with them. */
void programs_configure(char *const environment[]);
/* The remembered value, or "". It has room for PATH_MAX bytes, and later programs get a change. */
char *programs_setting(enum setting setting);
/* Warns if the program will not see the volume. */
void program_check(const char *path);
/* Looks for a program as execvp does. */
int program_find(const char *name, char path[PATH_MAX]);
/* Calls `start` with a copy of the environment that has the layer's variables. */
int with_environment(char *const given[], int (*start)(char *const environment[], void *context),
                     void *context);

#endif
