/* Kills or stops a process at each step of each kind of call, beside a rival that reads the tree.
 *
 *     interrupted POOL kill|stop
 */
#include <stdatomic.h>

#include "common.h"

#define PATIENCE 5 /* timeouts that the rival sits through before the stopped process goes on */

static struct {
    atomic_long timeouts, claims;
    atomic_bool rival_done;
    char step[40];
} *notes;

static int steps_left, signal_number;
static char crowding[20];
static long waits, helps, helpers_killed;

static void interrupt(const char *action, uint64_t subject __attribute__((unused)))
{
    if (steps_left-- != 0)
        return;
    snprintf(notes->step, sizeof notes->step, "%s", action);
    raise(signal_number);
}

/* With steps left, the rival dies that many after it starts to help. */
static void watch_rival(const char *action, uint64_t subject __attribute__((unused)))
{
    notes->timeouts += !strcmp(action, "Lock_Timeout");
    notes->claims += strstr(action, "_Claim") != NULL;
    steps_left -= notes->claims > 0;
    if (notes->claims && steps_left == 0)
        raise(SIGKILL);
}

static bool grew;

static void watch_growth(const char *action, uint64_t subject __attribute__((unused)))
{
    grew |= !strcmp(action, "Create4_LinkBlock");
}

/* Adds names until the directory grows, or `limit` of them. Returns how many it took. */
static int crowd(const char *dir, int limit)
{
    int count = 0;
    simurgh_step_hook = watch_growth;
    for (grew = false; !grew && count < limit; count++) {
        sprintf(crowding, "%s/%d", dir, count);
        OK(simurgh_link(volume, ROOT, "e/empty", ROOT, crowding, 0));
    }
    simurgh_step_hook = NULL;
    sprintf(crowding, "%s/%d", dir, count);
    return count;
}

enum { RENAME_INTO_FULL_ROW = 14, REMOVE_GROWN_DIRECTORY, CALLS };

static void populate(const char *pool, int call)
{
    struct simurgh_options options = {.lock_timeout_ns = 1};
    static int until_growth;
    OK(simurgh_mkfs(pool, 256 << 10, SIMURGH_OVERWRITE, NULL));
    OK(simurgh_mount(pool, &options, &volume, NULL));
    const char *dirs[] = {"d", "d/sub", "e", "e/hollow"};
    for (size_t i = 0; i < COUNT(dirs); i++)
        OK(simurgh_mkdir(volume, ROOT, dirs[i], 0755));
    put("d/a", 9000, 0);
    put("d/b", 100, 0);
    put("e/empty", 0, 0);
    OK(simurgh_link(volume, ROOT, "d/b", ROOT, "e/b", 0));
    if (!until_growth)
        until_growth = crowd("e/hollow", 1000);
    else if (call == RENAME_INTO_FULL_ROW)
        crowd("e/hollow", until_growth - 1);
    else if (call == REMOVE_GROWN_DIRECTORY && crowd("e/hollow", until_growth))
        digest(ROOT, "e/hollow", true);
}

static int change(int call)
{
    static const char text[13000] = "appended";
    int file = call >= 10 && call < 14 ? OK(simurgh_open(volume, ROOT, "d/a", O_RDWR, 0)) : -1;
    switch (call) {
    case 0:
        return simurgh_open(volume, ROOT, "d/new", O_CREAT, 0644);
    case 1:
        return simurgh_mkdir(volume, ROOT, "d/new", 0755);
    case 2:
        return simurgh_symlink(volume, "a", ROOT, "d/new");
    case 3:
        return simurgh_link(volume, ROOT, "d/a", ROOT, "e/new", 0);
    case 4:
        return simurgh_unlink(volume, ROOT, "d/a", 0);
    case 5:
        return simurgh_unlink(volume, ROOT, "d/b", 0);
    case 6:
        return simurgh_rename(volume, ROOT, "d/b", ROOT, "d/a", 0);
    case 7:
        return simurgh_rename(volume, ROOT, "d/a", ROOT, "e/b", 0);
    case 8:
        return simurgh_rename(volume, ROOT, "d/sub", ROOT, "e/hollow", 0);
    case 9:
        return simurgh_truncate(volume, ROOT, "d/a", 10);
    case 10:
        return (int)simurgh_pwrite(volume, file, text, sizeof text, 9000);
    case 11:
        return (int)simurgh_pwrite(volume, file, text, 8, 1 << 30);
    case 12:
        return simurgh_fallocate(volume, file, 0, 9000, 20000);
    case 13:
        OK(simurgh_unlink(volume, ROOT, "d/a", 0));
        return simurgh_close(volume, file);
    case RENAME_INTO_FULL_ROW:
        return simurgh_rename(volume, ROOT, "d/a", ROOT, crowding, 0);
    default:
        return simurgh_unlink(volume, ROOT, "e/hollow", AT_REMOVEDIR);
    }
}

/* Each row is read under its lock, but the tree is not one snapshot: it only has to end. */
static pid_t start_rival(int steps)
{
    pid_t rival = fork_child();
    if (rival)
        return rival;
    struct stat status;
    struct simurgh_stream *stream;
    struct simurgh_name name;
    const char *dirs[] = {"d", "e"};
    steps_left = steps;
    simurgh_step_hook = watch_rival;
    simurgh_stat(volume, ROOT, "d/a", &status, 0);
    for (size_t i = 0; i < COUNT(dirs); i++) {
        OK(simurgh_opendir(volume, OK(simurgh_open(volume, ROOT, dirs[i], O_RDONLY, 0)), &stream));
        while (OK(simurgh_readdir(stream, &name)))
            continue;
    }
    notes->rival_done = true;
    _exit(0);
}

static void outlive(int step)
{
    int status = status_of(start_rival(step % 2 ? 1 + step * 7 % 23 : 0));
    CHECK(status == 0 || status == SIGKILL);
    helps += notes->claims;
    helpers_killed += status == SIGKILL;
}

static void outwait(pid_t stopped)
{
    pid_t rival = start_rival(0);
    while (!notes->rival_done && notes->timeouts < PATIENCE) {
        CHECK(notes->claims == 0);
        usleep(100);
    }
    bool must_wait = !strcmp(notes->step, "Announce") || !strcmp(notes->step, "Retract") ||
                     !strcmp(notes->step, "Data_SetSize");
    CHECK(!must_wait || !notes->rival_done);
    waits += !notes->rival_done;
    OK(kill(stopped, SIGCONT));
    CHECK(status_of(stopped) == 0 && status_of(rival) == 0 && notes->claims == 0);
}

/* Returns false once the call has no such step. */
static bool try_step(const char *pool, int call, int step, uint64_t before, uint64_t after)
{
    populate(pool, call);
    memset(notes, 0, sizeof *notes);
    pid_t child = fork_child();
    if (!child) {
        steps_left = step;
        simurgh_step_hook = interrupt;
        OK(change(call));
        _exit(0);
    }
    int status = status_of(child);
    snprintf(context, sizeof context, "in call %d at step %d, %s", call, step, notes->step);
    CHECK(status == 0 || status == SIGKILL || WIFSTOPPED(status));
    if (status)
        status == SIGKILL ? outlive(step) : outwait(child);
    uint64_t seen = digest(ROOT, "/", false);
    CHECK(seen == after || (seen == before && status == SIGKILL));
    unmount_and_check(pool);
    return status != 0;
}

int main(int argc, char **argv)
{
    CHECK(argc == 3);
    const char *pool = argv[1];
    long steps = 0;
    signal_number = strcmp(argv[2], "kill") ? SIGSTOP : SIGKILL;
    notes = shared_memory(sizeof *notes);
    populate(pool, 0);
    simurgh_unmount(volume);
    for (int call = 0; call < CALLS; call++) {
        populate(pool, call);
        uint64_t before = digest(ROOT, "/", false);
        simurgh_step_hook = watch_growth;
        grew = false;
        OK(change(call));
        simurgh_step_hook = NULL;
        uint64_t after = digest(ROOT, "/", false);
        CHECK(before != after && grew == (call == RENAME_INTO_FULL_ROW));
        unmount_and_check(pool);
        for (int step = 0; try_step(pool, call, step, before, after); step++)
            steps++;
    }
    printf("%ld %ld %ld %ld\n", steps, waits, helps, helpers_killed);
    return 0;
}
