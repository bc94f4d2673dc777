/* SIMURGH_POOL names the pool and SIMURGH_AT the prefix: absolute, without a trailing slash.
 * SIMURGH_RELAXED_WRITES=1 and SIMURGH_PROTECT=1 set those options. SIMURGH_WAIT is adaptive, spin
 * or sleep. SIMURGH_POOL_ID keeps a process on the file that its ancestors use.
 */
#include "session.h"

#include <pthread.h>

#include "children.h"
#include "inheritance.h"
#include "process_settings.h"
#include "process_state.h"
#include "programs.h"
#include "streams.h"
#include "working_directory.h"

struct simurgh *volume;
char prefix[PATH_MAX];
size_t prefix_length;

static struct process_state first_process;
THREAD_LOCAL struct process_state *this_process = &first_process;

static char pool[PATH_MAX];
static struct simurgh_options options = {.prefix = prefix};
static bool libraries_are_constructed;
static THREAD_LOCAL bool mounting;

bool is_mounting(void)
{
    return mounting;
}

static void mount_pool(void)
{
    int before = errno;
    struct simurgh_cause cause = {"it lies under the prefix"};
    struct simurgh *mounted = NULL;
    bool hidden = strncmp(pool, prefix, prefix_length) == 0 &&
                  (pool[prefix_length] == '/' || !pool[prefix_length]);
    mounting = true;
    /* Runs libpmem2's constructor, if another library's has come here before it. */
    if (!libraries_are_constructed)
        dlopen("libpmem2.so.1", RTLD_LAZY | RTLD_NOLOAD);
    char *id = programs_setting(SETTING_POOL_ID);
    if (hidden || simurgh_mount_same(pool, id, &options, &mounted, &cause) != 0) {
        dprintf(STDERR_FILENO, "libsimurghfs: cannot use SIMURGH_POOL: %s\n", cause.text);
    } else {
        if (!*id)
            simurgh_get_pool_id(mounted, pool, id);
        size_limit_read(mounted);
        children_watch_forks();
        streams_divert();
    }
    mounting = false;
    STORE(volume, mounted);
    errno = before;
}

void mount_once(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (LOAD(volume))
        return;
    inherit_once(); /* or the mount's own calls could start it, and it would mount again */
    pthread_once(&once, mount_pool);
}

/* An unknown name gives a number that the mount refuses. */
static enum simurgh_policy policy_named(const char *name)
{
    static const char *const names[] = {"adaptive", "spin", "sleep"};
    enum simurgh_policy policy = SIMURGH_ADAPTIVE;
    while (*name && policy <= SIMURGH_SLEEP && strcmp(name, names[policy]) != 0)
        policy++;
    return policy;
}

static void configure(void)
{
    programs_configure(environ);
    const char *at = programs_setting(SETTING_AT), *protect = programs_setting(SETTING_PROTECT);
    if (!*programs_setting(SETTING_POOL) || *at != '/')
        return;
    options.relaxed_writes = strcmp(programs_setting(SETTING_RELAXED_WRITES), "1") == 0;
    options.protect = *protect && strcmp(protect, "0") != 0;
    options.wait = policy_named(programs_setting(SETTING_WAIT));
    snprintf(pool, sizeof pool, "%s", programs_setting(SETTING_POOL));
    snprintf(prefix, sizeof prefix, "%s", at);
    prefix_length = strlen(prefix);
}

bool is_configured(void)
{
    static bool done;
    if (!done && environ) {
        done = true;
        configure();
    }
    return prefix_length;
}

void inherit_once(void)
{
    static bool done;
    if (done || !is_configured())
        return;
    done = true;
    int before = errno;
    inherited_descriptors_open();
    working_directory_inherit();
    errno = before;
}

/* The layer is linked with -z initfirst, so this runs before every other constructor, even the C
 * library's. It must call no library function: a sanitizer that replaces one is not set up yet. So
 * it only marks the inherited descriptors, whose first use then calls inherit_once. */
__attribute__((constructor)) static void start(void)
{
    inherited_descriptors_find();
    if (has_inherited_descriptors)
        streams_divert();
}

/* The program's entry point calls this after the constructors of all libraries. */
EXPORT int __libc_start_main(void *program, int count, char **arguments, void *initialise,
                             void *finalise, void *finalise_loader, void *stack_end)
{
    libraries_are_constructed = true;
    inherit_once();
    return HOST(__libc_start_main)(program, count, arguments, initialise, finalise, finalise_loader,
                                   stack_end);
}
