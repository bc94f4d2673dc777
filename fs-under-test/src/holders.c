/* The death test, which tla/holders/Holders.tla models.
 *
 * For the length of a call, a thread holds the robust mutex of a thread slot, which the kernel
 * marks if the thread dies. The kernel goes by thread ids, and it also looks at a mutex that the
 * dying thread was only about to lock, or had just unlocked. So a thread of another PID namespace
 * with the same id could mark the mutex of a live holder. Each process therefore locks only thread
 * slots of its own, and other processes only read them. No thread id is compared between them.
 */
#include <linux/futex.h>
#include <sys/syscall.h>

#include "holders.h"

static _Thread_local __attribute__((tls_model("initial-exec"))) uint32_t last_index;

/* Slots are set up on first use, so that a mount touches few pages. Several threads may do it at
 * once or late, so pthread_mutex_init would not do: this copies the only word that it sets. */
static void set_up_slot(struct process *process, struct thread_slot *slot, uint32_t index)
{
    pthread_mutex_t pattern;
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&pattern, &attributes);
    raise_mark(&process->thread_count, index + 1);
    STORE(slot->mutex.__data.__kind, pattern.__data.__kind);
    pthread_mutex_destroy(&pattern);
    pthread_mutexattr_destroy(&attributes);
}

static inline uint64_t try_slot(struct simurgh *v, uint32_t index)
{
    uint32_t number = v->thread_process * THREAD_SLOTS + index;
    struct thread_slot *slot = &v->shared->threads[number];
    if (!LOAD(slot->mutex.__data.__kind))
        set_up_slot(&v->shared->processes[v->thread_process], slot, index);
    int result = pthread_mutex_trylock(&slot->mutex);
    if (result == EOWNERDEAD) {
        /* The kernel's mark is gone now. The new generation keeps the last holder dead. */
        STORE(slot->generation, slot->generation + 1);
        result = pthread_mutex_consistent(&slot->mutex);
    }
    return result == 0 ? (uint64_t)slot->generation << 32 | (number + 1) : 0;
}

uint64_t holder_begin(struct simurgh *v, uint32_t limit)
{
    if (v->thread_process < 0)
        return 0;
    uint64_t holder = last_index < limit ? try_slot(v, last_index) : 0;
    for (uint32_t index = 0; !holder && index < limit; index++) {
        last_index = index;
        holder = try_slot(v, index);
    }
    return holder;
}

void holder_end(struct simurgh *v, uint64_t holder)
{
    pthread_mutex_unlock(&v->shared->threads[holder_slot(holder)].mutex);
}

bool holder_is_dead(const struct simurgh *v, uint64_t holder)
{
    const struct thread_slot *slot = &v->shared->threads[holder_slot(holder)];
    return LOAD(slot->mutex.__data.__lock) & FUTEX_OWNER_DIED ||
           LOAD(slot->generation) != holder >> 32;
}

/* The kernel marks a mutex with the dying thread's access rights. A thread of a protected process
 * that dies in a signal handler has none, so its mutex stays as if it lived. */
void holders_mark_dead(struct simurgh *v, int process)
{
    const struct process *record = &v->shared->processes[process];
    for (uint32_t index = 0; LOAD(record->is_protected) && index < record->thread_count; index++) {
        int *word = &v->shared->threads[process * THREAD_SLOTS + index].mutex.__data.__lock;
        if (LOAD(*word))
            STORE(*word, FUTEX_OWNER_DIED);
    }
}

/* The lock word of a thread slot that this thread holds, or NULL. */
static int *own_lock_word(const struct simurgh *v)
{
    int process = v->thread_process, thread = gettid();
    for (uint32_t i = 0; process >= 0 && i < LOAD(v->shared->processes[process].thread_count);
         i++) {
        int *word = &v->shared->threads[process * THREAD_SLOTS + i].mutex.__data.__lock;
        if ((LOAD(*word) & FUTEX_TID_MASK) == thread)
            return word;
    }
    return NULL;
}

bool holder_is_this_thread(const struct simurgh *v)
{
    return own_lock_word(v);
}

/* Takes the thread slots off the C library's list of the robust mutexes that this thread holds.
 * pthread_mutex_unlock would not do, since a slot may be only half linked. */
static void unlink_own_slots(const struct simurgh *v)
{
    struct robust_list_head *head;
    size_t bytes;
    if (syscall(SYS_get_robust_list, 0, &head, &bytes) != 0 || !head)
        return;
    const size_t slots_bytes = sizeof v->shared->threads;
    while ((uintptr_t)head->list.next - (uintptr_t)v->shared->threads < slots_bytes)
        head->list.next = head->list.next->next;
    /* The link back lies just before each entry, whose lowest address bit is a flag. */
    struct robust_list **first = (struct robust_list **)((uintptr_t)head->list.next & ~1UL);
    first[-1] = &head->list;
    head->list_op_pending = NULL;
}

void holders_mark_own_dead(struct simurgh *v)
{
    for (int *word; (word = own_lock_word(v));) {
        unlink_own_slots(v);
        STORE(*word, FUTEX_OWNER_DIED);
    }
}
