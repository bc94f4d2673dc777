/* Choosing a seeded fault. The release build has none of this. */
#include <stdio.h>
#include <stdlib.h>

#include "volume.h"

#ifdef SIMURGH_STEPS

#define NAME_BYTES 48
#define FAULT_NAME(name) #name,

enum fault seeded_fault;

static char names[][NAME_BYTES] = {FAULTS(FAULT_NAME)};

const char *simurgh_fault_name(unsigned index)
{
    if (index >= sizeof names / sizeof *names)
        return NULL;
    for (char *letter = names[index]; *letter; letter++)
        if (*letter == '_')
            *letter = '-';
    return names[index];
}

int simurgh_set_fault(const char *name)
{
    seeded_fault = NO_FAULT;
    if (!name || !*name)
        return 0;
    for (unsigned index = 0; simurgh_fault_name(index); index++) {
        if (strcmp(name, simurgh_fault_name(index)) == 0) {
            seeded_fault = index + 1;
            return 0;
        }
    }
    return -EINVAL;
}

/* Before the constructors of a preload layer that is linked with this file. */
__attribute__((constructor(101))) static void set_fault_from_environment(void)
{
    const char *name = getenv("SIMURGH_FAULT");
    if (simurgh_set_fault(name) == 0)
        return;
    fprintf(stderr, "SIMURGH_FAULT is '%s', which is no fault. `crashline fs faults` lists them.\n",
            name);
    _exit(2);
}

#endif
