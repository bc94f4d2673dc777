/* Choosing a seeded fault. The release build has none of this. */
#include <stdio.h>
#include <stdlib.h>

#include "volume.h"

#ifdef SIMURGH_STEPS

#define TEXT_BYTES 64
#define MAX_FAULTS 256
#define FAULT_NAME(name) #name,

uint64_t seeded_faults;
const struct site *dropped_site;

/* NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's names for the section's ends */
extern const struct site __start_simurgh_sites[], __stop_simurgh_sites[];

static struct {
    char name[TEXT_BYTES], place[TEXT_BYTES];
    const struct site *site;
} faults[MAX_FAULTS];
static unsigned fault_count;

/* A site is named for its function, so that the name outlasts edits elsewhere. */
static void add_site(const struct site *site)
{
    unsigned number = 1;
    for (const struct site *other = __start_simurgh_sites; other < __stop_simurgh_sites; other++)
        number += other->line < site->line && strcmp(other->verb, site->verb) == 0 &&
                  strcmp(other->function, site->function) == 0;
    snprintf(faults[fault_count].name, TEXT_BYTES, "drop-%s-%s-%u", site->function, site->verb,
             number);
    snprintf(faults[fault_count].place, TEXT_BYTES, "%s:%ld", basename(site->file), site->line);
    faults[fault_count++].site = site;
}

static void list_faults(void)
{
    static const char *const names[] = {FAULTS(FAULT_NAME)};
    for (; fault_count < sizeof names / sizeof *names; fault_count++)
        snprintf(faults[fault_count].name, TEXT_BYTES, "%s", names[fault_count]);
    if (__stop_simurgh_sites - __start_simurgh_sites > MAX_FAULTS - fault_count)
        abort();
    for (const struct site *site = __start_simurgh_sites; site < __stop_simurgh_sites; site++)
        add_site(site);
    for (unsigned index = 0; index < fault_count; index++)
        for (char *next = faults[index].name; (next = strchr(next, '_'));)
            *next = '-';
}

const char *simurgh_fault_name(unsigned index)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, list_faults);
    return index < fault_count ? faults[index].name : NULL;
}

const char *simurgh_fault_place(unsigned index)
{
    return simurgh_fault_name(index) ? faults[index].place : NULL;
}

static bool seed(const char *name, size_t length)
{
    for (unsigned index = 0; simurgh_fault_name(index); index++) {
        if (strncmp(name, faults[index].name, length) != 0 || faults[index].name[length])
            continue;
        if (index < NAMED_FAULTS)
            seeded_faults |= 1UL << index;
        else if (dropped_site)
            return false;
        else
            dropped_site = faults[index].site;
        return true;
    }
    return false;
}

int simurgh_set_fault(const char *names)
{
    seeded_faults = 0;
    dropped_site = NULL;
    while (names && *names) {
        size_t length = strcspn(names, ",");
        if (!seed(names, length)) {
            simurgh_set_fault(NULL);
            return -EINVAL;
        }
        names += length + (names[length] == ',');
    }
    return 0;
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
