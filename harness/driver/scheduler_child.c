/* A child of the scheduler: makes its calls, and waits before each step of the library. */
#include <dlfcn.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <sys/syscall.h>

#include "crashline.h"
#include "holders.h"
#include "locks.h"
#include "scheduler.h"

/* The first look at a lock comes before the timeout, and the second after it. */
enum { WAITS_BEFORE_BLOCKED = 2, WATCHED_MAX = PROCESSES * (MAX_HELD + 1) };

static struct control *control;
static int channel;
static struct user user;
static uintptr_t library_base;
static int waits;

/* The actor that we went to sleep on, and what its wake word was then. */
static const struct actor *awaited;
static uint32_t awaited_word;
static bool owes_wake;

/* Logs a lost wake-up: the awaited call is over, so nobody will wake us. A dead actor stays the
 * holder, and does not count. */
static void check_wake_up(void)
{
    if (awaited && awaited->wake_word == awaited_word && !awaited->holder) {
        log_entry("not-woken %d", control->number);
        awaited = NULL;
    }
}

/* Takes the place of the C library's. Nobody else is running, so a sleep times out at once, but the
 * process counts as asleep until it gets further. */
long syscall(long number, ...)
{
    long a[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++)
        a[i] = va_arg(arguments, long);
    va_end(arguments);
    if (number == SYS_futex && a[1] == FUTEX_WAIT && a[3]) {
        awaited = (const struct actor *)(a[0] - offsetof(struct actor, wake_word));
        awaited_word = a[2];
        errno = awaited->wake_word == awaited_word ? ETIMEDOUT : EAGAIN;
        check_wake_up();
        return -1;
    }
    if (number == SYS_futex && a[1] == FUTEX_WAKE && (int)a[2] >= PROCESSES)
        owes_wake = false;
    static long (*host)(long, ...);
    if (!host)
        *(void **)&host = dlsym(RTLD_NEXT, "syscall");
    return host(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

struct holdings {
    int count;
    const uint64_t *locks[WATCHED_MAX];
    uint64_t holders[WATCHED_MAX];
};

static void note_holding(struct holdings *holdings, const uint64_t *lock, uint32_t id)
{
    if ((*lock & LOCK_HOLDER) == id && holdings->count < WATCHED_MAX) {
        holdings->locks[holdings->count] = lock;
        holdings->holders[holdings->count++] = id;
    }
}

/* The locks of our own call, and those of the dead that we have claimed. */
static void find_holdings(const struct simurgh *v, struct holdings *holdings)
{
    for (uint32_t i = 0; i < v->shared->actor_count; i++) {
        const struct actor *actor = &v->shared->actors[i];
        if (!actor->holder || holder_process(actor->holder) != v->thread_process ||
            holder_is_dead(v, actor->holder))
            continue;
        for (uint32_t k = 0; k < actor->held_count; k++)
            note_holding(holdings, lock_at(v, actor->held[k]), actor->id);
        if (actor->segment)
            note_holding(holdings, &v->shared->segments[actor->segment - 1].lock, actor->id);
    }
}

/* Each held lock's key, and the holder that its word names. */
static void log_locks(const struct simurgh *v)
{
    fputs("locks", config.log);
    for (uint32_t i = 0; v && i < v->shared->actor_count; i++) {
        const struct actor *actor = &v->shared->actors[i];
        for (uint32_t k = 0; k < actor->held_count; k++) {
            uint64_t holder = *lock_at(v, actor->held[k]) & LOCK_HOLDER;
            if (holder)
                fprintf(config.log, " %lu %lu", actor->held[k], holder);
        }
    }
    fputc('\n', config.log);
}

static void await_turn(void)
{
    char byte;
    if (read(channel, &byte, 1) != 1)
        _exit(0);
    if (config.marks == MARK_STEPS)
        CRASHLINE_OP_BEGIN("step");
    waits = 0;
}

/* Whatever the others do meanwhile, a live process keeps its locks (C14). */
static void park(void)
{
    struct holdings holdings;
    holdings.count = 0;
    if (user.volume)
        find_holdings(user.volume, &holdings);
    if (config.marks == MARK_STEPS) {
        CRASHLINE_OP_END();
        log_locks(user.volume);
    }
    fflush(config.log);
    if (write(channel, "", 1) != 1)
        _exit(0);
    await_turn();
    check_wake_up();
    for (int i = 0; i < holdings.count; i++) {
        if ((*holdings.locks[i] & LOCK_HOLDER) != holdings.holders[i]) {
            log_entry("lock-lost %d", control->number);
            break;
        }
    }
}

static void step_from(const char *action, uint64_t subject, uintptr_t place)
{
    bool is_wait = strcmp(action, "Lock_Wait") == 0;
    if (!is_wait && strcmp(action, "Lock_Timeout") != 0) {
        waits = 0;
        awaited = NULL;
        control->progress++;
    }
    if (owes_wake)
        log_entry("woke-too-few %d", control->number);
    owes_wake = strcmp(action, "Lock_Wake") == 0;
    waits += is_wait;
    if (control->logs_steps)
        log_entry("step %d %s %lu %lu", control->number, action, subject, place);
    while (control->budget == 0 || waits >= WAITS_BEFORE_BLOCKED)
        park();
    control->budget--;
}

static void hook(const char *action, uint64_t subject)
{
    step_from(action, subject, (uintptr_t)__builtin_return_address(0) - 1 - library_base);
}

void reach_step(const char *action, uint64_t subject)
{
    step_from(action, subject, 0);
}

static void observe(bool only_looks)
{
    for (long number = 1; number <= DESCRIPTORS_MAX; number++)
        perform(&user, &(struct call){.verb = "close", .path = "", .descriptor = number});
    perform(&user, &(struct call){.verb = "su", .path = ""});
    size_t length = 0;
    const char *text = inspect_in_use(&user, config.bytes, only_looks, &length);
    log_entry("tree %zu", length);
    fwrite(text, 1, length, config.log);
}

static void do_task(void)
{
    char task[TASK_BYTES];
    memcpy(task, control->task, sizeof task);
    control->task[0] = '\0';
    if (strcmp(task, "look\n") == 0 || strcmp(task, "inspect\n") == 0)
        observe(task[0] == 'l');
    else
        perform_spec_operation(user.volume, task);
}

void run_child(struct control *own_control, int own_channel)
{
    Dl_info library;
    control = own_control;
    channel = own_channel;
    library_base = dladdr(simurgh_fault_name(0), &library) ? (uintptr_t)library.dli_fbase : 0;
    simurgh_step_hook = hook;
    await_turn();
    user_mount(&user, config.pool);
    if (config.marks == MARK_STEPS)
        log_entry("layout %lu %zu", key_of(user.volume, (uint64_t *)user.volume->shadows),
                  TREE_KEY);
    for (long i = 0; i < control->call_count; i++) {
        reach_step("Begin", i);
        mark();
        log_entry("call %d %ld", control->number, i);
        long result = perform(&user, &control->calls[i]);
        mark();
        log_entry("return %d %ld %ld", control->number, i, result);
    }
    for (;;) {
        if (control->task[0]) {
            do_task();
            continue;
        }
        control->idle = true;
        control->progress++;
        if (control->logs_steps)
            log_entry("step %d Idle 0 0", control->number);
        park();
    }
}
