/* The test build's switches: its step hook, its faults and its invariants. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "faults.h"
#include "steps.h"

void (*simurgh_step_hook)(const char *action, uint64_t subject);
bool checks_invariants = true;

void invariant_failed(const char *rule, const char *condition, const char *file, int line)
{
    dprintf(STDERR_FILENO, "libsimurghfs: %s:%d: an invariant of rule %s is false: %s\n",
            basename(file), line, rule, condition);
    abort();
}

static const struct fault *fault_at(unsigned index)
{
    const struct fault *fault = fault_table;
    for (; index && fault->name; index--)
        fault++;
    return fault;
}

const char *simurgh_fault_name(unsigned index)
{
    return fault_at(index)->name;
}

const char *simurgh_fault_place(unsigned index)
{
    return fault_at(index)->place;
}

static const struct fault *fault_named(const char *name, size_t length)
{
    const struct fault *fault = fault_table;
    while (fault->name && (strncmp(name, fault->name, length) != 0 || fault->name[length]))
        fault++;
    return fault;
}

int simurgh_set_fault(const char *names)
{
    for (unsigned index = 0; fault_table[index].name; index++)
        seeded_faults[index] = false;
    /* A campaign must catch a fault by its oracles, without the library's help. */
    checks_invariants = !names || !*names || getenv("SIMURGH_KEEP_INVARIANTS");
    for (int drops = 0; names && *names;) {
        size_t length = strcspn(names, ",");
        const struct fault *fault = fault_named(names, length);
        if (!fault->name || (*fault->place && ++drops > 1)) {
            simurgh_set_fault(NULL);
            return -EINVAL;
        }
        seeded_faults[fault - fault_table] = true;
        names += length + (names[length] == ',');
    }
    return 0;
}

/* Before the constructors of a preload layer that is linked with this file. Those run before the C
 * library's, which has not set `environ` yet. */
__attribute__((constructor(101))) static void
set_fault_from_environment(int count __attribute__((unused)),
                           char **arguments __attribute__((unused)), char **environment)
{
    if (!environ)
        environ = environment;
    const char *name = getenv("SIMURGH_FAULT");
    if (simurgh_set_fault(name) == 0)
        return;
    fprintf(stderr, "SIMURGH_FAULT is '%s', which is no fault. `crashline fs faults` lists them.\n",
            name);
    _exit(2);
}
