/* Real sleeps and real wake-ups, and what the monitors make of chosen figures.
 *
 *     waiters POOL woken|holder-dies|waker-dies|sleeper-dies|spin-ends|decisions|monitors
 */
#include "../../../fs-under-test/src/volume.h"
#include "common.h"

#define FOR_EVER_NS (3600 * 1000000000UL)

static struct monitors *monitors;
static const char *stop_before, *die_before;

static void hook(const char *action, uint64_t subject __attribute__((unused)))
{
    if (stop_before && strcmp(action, stop_before) == 0) {
        stop_before = NULL;
        raise(SIGSTOP);
    }
    if (die_before && strcmp(action, die_before) == 0)
        raise(SIGKILL);
}

static void expect(bool holds, const char *what)
{
    if (!holds) {
        fprintf(stderr, "It is not so that %s.\n", what);
        exit(1);
    }
}

/* A process that writes that much, and is stopped with the file's lock held. */
static pid_t holder(size_t bytes, const char *last_step)
{
    static const char data[1 << 20];
    pid_t pid = fork_child();
    if (pid == 0) {
        int file = OK(simurgh_open(volume, ROOT, "f", O_RDWR | O_CREAT, 0600));
        stop_before = "Data_Copy";
        die_before = last_step;
        simurgh_step_hook = hook;
        OK(simurgh_pwrite(volume, file, data, bytes, 0));
        _exit(0);
    }
    waitpid(pid, NULL, WUNTRACED);
    return pid;
}

/* A process that needs that lock. Returns once it has gone to sleep. */
static pid_t sleeper(enum simurgh_policy policy)
{
    uint64_t waits = 0, before = LOAD(monitors->sleeps);
    pid_t pid = fork_child();
    if (pid == 0) {
        volume->options.wait = policy;
        OK(simurgh_chmod(volume, ROOT, "f", 0644, 0));
        _exit(0);
    }
    while (LOAD(monitors->sleeps) == before && waits++ < 60000)
        usleep(1000);
    expect(LOAD(monitors->sleeps) > before, "the waiter goes to sleep");
    return pid;
}

static void finishes(pid_t pid)
{
    int status = -1;
    waitpid(pid, &status, 0);
    expect(status == 0, "the process finishes");
}

static void kill_and_wait(pid_t pid)
{
    kill(pid, SIGKILL);
    waitpid(pid, NULL, 0);
}

/* A sleep that is not woken ends too, by its timeout. Only a wake-up is timed. */
static void woken(bool rival_dies)
{
    for (int round = 0; round < 20 && !LOAD(monitors->switch_ns); round++) {
        pid_t first = holder(1, NULL), rival = rival_dies ? sleeper(SIMURGH_SLEEP) : 0;
        if (rival)
            kill_and_wait(rival);
        pid_t second = sleeper(SIMURGH_SLEEP);
        usleep(2000);
        kill(first, SIGCONT);
        finishes(first);
        finishes(second);
    }
    expect(LOAD(monitors->switch_ns), "a sleeper is woken");
}

static void holder_dies(const char *step)
{
    pid_t first = holder(1, step), second = sleeper(SIMURGH_SLEEP);
    int status = 0;
    kill(first, SIGCONT);
    waitpid(first, &status, 0);
    expect(WIFSIGNALED(status), "the holder dies");
    finishes(second);
}

static void wait_once(size_t bytes, enum simurgh_policy policy)
{
    pid_t first = holder(bytes, NULL), second = sleeper(policy);
    kill(first, SIGCONT);
    finishes(first);
    finishes(second);
}

/* With the monitors held at these figures, and 10 us to wake a sleeper. */
static void decides(uint64_t block_ns, size_t bytes, int cpu_percent, enum simurgh_decision wanted)
{
    *monitors = (struct monitors){.cores = 2, .block_ns = block_ns, .switch_ns = 10000};
    monitors->cpu_percent = cpu_percent;
    monitors->window_began_ns = monotonic_ns() + FOR_EVER_NS;
    wait_once(bytes, SIMURGH_ADAPTIVE);
    bool spins = wanted == SIMURGH_SPUN_FOR_DEVICE || wanted == SIMURGH_SPUN_FOR_CPU;
    expect(monitors->decisions[wanted] == 1, "the decision is the one expected");
    expect(monitors->spun_out == spins, "a spin reaches its bound");
}

static void decisions(void)
{
    decides(50, 1 << 20, 100, SIMURGH_SPUN_FOR_DEVICE);
    decides(20000, 1, 0, SIMURGH_SLEPT_FOR_DEVICE);
    decides(1000, 1 << 20, 0, SIMURGH_SLEPT_FOR_SIZE);
    decides(1000, 1, 50, SIMURGH_SLEPT_FOR_CPU);
    decides(1000, 1, 49, SIMURGH_SPUN_FOR_CPU);

    /* The threshold is 10 blocks: the holder's work, but not that and a sleeper's. */
    *monitors = (struct monitors){.cores = 2, .block_ns = 1000, .switch_ns = 10000};
    pid_t first = holder(10 * BLOCK_BYTES, NULL), second = sleeper(SIMURGH_ADAPTIVE);
    kill(second, SIGSTOP);
    waitpid(second, NULL, WUNTRACED);
    expect(!monitors->decisions[SIMURGH_SLEPT_FOR_SIZE], "the first waiter finds little work");
    pid_t third = sleeper(SIMURGH_ADAPTIVE);
    expect(monitors->decisions[SIMURGH_SLEPT_FOR_SIZE] == 1, "the second finds it queued");
    kill(first, SIGCONT);
    kill(second, SIGCONT);
    finishes(first);
    finishes(second);
    finishes(third);
}

static void watch_monitors(void)
{
    put("f", 9000, 0);
    expect(!monitors->block_ns && !monitors->window_began_ns, "nothing is measured unasked");
    wait_once(1, SIMURGH_ADAPTIVE);
    put("g", 9000, 0);
    expect(monitors->block_ns && !monitors->wants_sample, "a waiter has one write timed");
    expect(monitors->total_ticks > monitors->busy_ticks, "a waiter begins a window");
}

int main(int argc, char **argv)
{
    struct simurgh_options options = {.lock_timeout_ns = 10000000};
    OK(simurgh_mount(argv[1], &options, &volume, NULL));
    monitors = &volume->shared->monitors;
    const char *scene = argv[argc - 1];
    if (strcmp(scene, "woken") == 0 || strcmp(scene, "sleeper-dies") == 0) {
        woken(scene[0] == 's');
    } else if (strcmp(scene, "holder-dies") == 0 || strcmp(scene, "waker-dies") == 0) {
        holder_dies(scene[0] == 'h' ? "Unlock" : "Lock_Wake");
    } else if (strcmp(scene, "spin-ends") == 0) {
        wait_once(1, SIMURGH_SPIN);
        expect(monitors->spun_out == 1, "the spin reaches its bound");
    } else if (strcmp(scene, "decisions") == 0) {
        decisions();
    } else {
        watch_monitors();
    }
    simurgh_unmount(volume);
    return 0;
}
