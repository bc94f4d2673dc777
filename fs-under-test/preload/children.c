/* Before any child is made, every description is shared. The rest depends on the child's memory:
 *
 * - A copy (fork, _Fork, clone without CLONE_VM): the child has a copy of the layer's tables, and
 *   libsimurghfs gives it a process slot.
 * - The parent's, while the parent waits (vfork, CLONE_VM with CLONE_VFORK): the child works on a
 *   copy of the process_state, and in the parent's slot. The parent releases that copy afterwards.
 * - Any other sharing with the parent would leave one side with wrong tables, and gives EINVAL.
 */
#include "children.h"

#include <linux/futex.h>
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "inheritance.h"
#include "numbers.h"
#include "process_settings.h"
#include "session.h"
#include "tables_lock.h"
#include "working_directory.h"

/* NOLINTBEGIN(bugprone-unsafe-functions): this file defines vfork. */

#define TEXT_OF(number) #number
#define VALUE_AS_TEXT(macro) TEXT_OF(macro)

/* Children with a copy of the memory */

static struct tables_lock lock_over_fork;

static void before_fork(void)
{
    struct tables_lock lock = tables_lock();
    lock_over_fork = lock;
    descriptions_share_all();
}

static void after_fork_in_parent(void)
{
    tables_unlock(lock_over_fork);
}

static void after_fork_in_child(void)
{
    this_process->is_vfork_child = false;
    this_process->lock_owner = (struct simurgh_owner){0};
    descriptions_drop_unshared();
    tables_unlock(lock_over_fork);
}

void children_watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* A fork that bypasses the C library's fork(), and so its handlers. */
struct bare_fork {
    bool is_mounted;
    /* The C library's record of the thread, by which the kernel finds the robust mutexes of a
     * thread that dies. libsimurghfs relies on those. */
    pid_t *thread_id;
    struct robust_list_head *robust_list;
};

static struct bare_fork bare_fork_begin(void)
{
    struct bare_fork fork = {.is_mounted = LOAD(volume)};
    /* Exported for debuggers: the size, count and offset of the field. */
    static const uint32_t *field;
    if (!field)
        field = dlsym(RTLD_NEXT, "_thread_db_pthread_tid");
    size_t bytes;
    if (field && HOST(syscall)(SYS_get_robust_list, 0, &fork.robust_list, &bytes) == 0)
        fork.thread_id = (pid_t *)((char *)pthread_self() + field[2]);
    if (fork.is_mounted) {
        before_fork();
        simurgh_before_fork();
    }
    return fork;
}

static long bare_fork_end(const struct bare_fork *fork, long result)
{
    int error = errno;
    bool is_child = result == 0;
    if (is_child && fork->thread_id && fork->robust_list) {
        *fork->thread_id = gettid();
        fork->robust_list->list.next = &fork->robust_list->list;
        HOST(syscall)(SYS_set_robust_list, fork->robust_list, sizeof *fork->robust_list);
    }
    if (fork->is_mounted) {
        simurgh_after_fork(is_child);
        if (is_child)
            after_fork_in_child();
        else
            after_fork_in_parent();
    }
    errno = error;
    return result;
}

EXPORT pid_t _Fork(void)
{
    struct bare_fork fork = bare_fork_begin();
    return bare_fork_end(&fork, HOST(_Fork)());
}

/* Children in the parent's memory */

struct vfork_child {
    struct process_state *parent;
    struct simurgh *volume_before;
    sigset_t mask;
    struct tables_lock lock; /* held until the kernel has copied the descriptors */
    unsigned lock_depth;
    bool parent_is_in_call; /* as in a signal handler */
    struct process_state state;
};

static struct vfork_child *current_vfork_child(void)
{
    return (struct vfork_child *)((char *)this_process - offsetof(struct vfork_child, state));
}

static void copy_state(struct process_state *child)
{
    memcpy(child, this_process, offsetof(struct process_state, numbers));
    memcpy(child->numbers, this_process->numbers, child->numbers_end * sizeof *child->numbers);
    child->is_vfork_child = true;
    child->has_changed_settings = false;
    child->lock_owner = (struct simurgh_owner){0};
    for (int fd = 0; fd < child->numbers_end; fd++)
        if (file_of(fd) >= 0)
            descriptions[file_of(fd)].references++;
}

/* Makes this thread use the child's state. Signals stay blocked until it has the right one again.
 */
static int vfork_begin(void)
{
    inherit_once();
    struct vfork_child *child = HOST(mmap)(NULL, sizeof *child, PROT_READ | PROT_WRITE,
                                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (child == MAP_FAILED)
        return -1;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &child->mask);
    child->lock = tables_lock();
    child->lock_depth = tables_lock_depth;
    child->parent_is_in_call = volume && simurgh_is_in_call(volume);
    child->parent = this_process;
    child->volume_before = volume;
    descriptions_share_all();
    copy_state(&child->state);
    this_process = &child->state;
    working_directory_duplicate();
    return 0;
}

static void vfork_start_child(void)
{
    struct vfork_child *child = current_vfork_child();
    descriptions_drop_unshared();
    tables_unlock(child->lock);
    pthread_sigmask(SIG_SETMASK, &child->mask, NULL);
}

/* Leaves this thread as vfork_begin did, with the tables' lock, wherever the child was killed. */
static void take_over_from(const struct vfork_child *child)
{
    if (volume && !child->parent_is_in_call && simurgh_is_in_call(volume))
        simurgh_abandon_call(volume);
    tables_lock();
    tables_lock_depth = child->lock_depth;
}

/* The child has run exec or ended. Whatever its next program needs is kept by a handover. */
static void vfork_resume_parent(void)
{
    int error = errno;
    struct vfork_child *child = current_vfork_child();
    take_over_from(child);
    if (child->state.lock_owner.id)
        simurgh_drop_owner(volume, &child->state.lock_owner);
    for (int fd = 0; fd < child->state.numbers_end; fd++)
        if (file_of(fd) >= 0)
            description_release(file_of(fd));
    working_directory_left();
    this_process = child->parent;
    tables_unlock(child->lock);
    if (child->state.has_changed_settings || volume != child->volume_before)
        process_settings_changed();
    sigset_t mask = child->mask;
    HOST(munmap)(child, sizeof *child);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    errno = error;
}

static pid_t fail(void)
{
    return -1;
}

/* Returns a function for vfork to jump to, or NULL if it is to make the system call. */
__attribute__((used)) pid_t (*vfork_before_call(void))(void)
{
    if (!is_configured())
        return HOST(vfork);
    if (is_under_valgrind())
        return fork;
    return vfork_begin() == 0 ? NULL : fail;
}

__attribute__((used)) pid_t vfork_after_call(long result)
{
#ifdef __SANITIZE_ADDRESS__
    /* Clears what the child's frames have left in the stack's shadow. */
    extern void __asan_handle_vfork(void *stack);
    if (result > 0)
        __asan_handle_vfork(__builtin_frame_address(0));
#endif
    if (result == 0)
        vfork_start_child();
    else
        vfork_resume_parent();
    return libc_result(result);
}

/* The child overwrites the stack below its caller, so the return address waits in a register. */
EXPORT __attribute__((naked)) pid_t vfork(void)
{
    __asm__("    sub $8, %rsp\n"
            "    call vfork_before_call\n"
            "    add $8, %rsp\n"
            "    test %rax, %rax\n"
            "    jz 1f\n"
            "    jmp *%rax\n"
            "1:  pop %rdx\n"
            "    mov $" VALUE_AS_TEXT(SYS_vfork) ", %eax\n"
                                                 "    syscall\n"
                                                 "    push %rdx\n"
                                                 "    mov %rax, %rdi\n"
                                                 "    jmp vfork_after_call\n");
}

/* clone */

enum child_kind { COPIES_MEMORY, BORROWS_MEMORY, UNSUPPORTED };

static enum child_kind kind_of_child(uint64_t flags)
{
    if (flags & (CLONE_FILES | CLONE_FS | CLONE_SETTLS | CLONE_THREAD))
        return UNSUPPORTED;
    if (!(flags & CLONE_VM))
        return COPIES_MEMORY;
    if (!(flags & CLONE_VFORK))
        return UNSUPPORTED;
    return is_under_valgrind() ? COPIES_MEMORY : BORROWS_MEMORY;
}

struct clone_start {
    int (*function)(void *);
    void *argument;
    enum child_kind kind;
    struct bare_fork fork;
};

static int start_clone(void *context)
{
    const struct clone_start *start = context;
    if (start->kind == COPIES_MEMORY)
        bare_fork_end(&start->fork, 0);
    else
        vfork_start_child();
    return start->function(start->argument);
}

EXPORT int clone(int (*function)(void *), void *stack, int flags, void *argument, ...)
{
    va_list rest;
    va_start(rest, argument);
    pid_t *parent_id = va_arg(rest, pid_t *);
    void *tls = va_arg(rest, void *);
    pid_t *child_id = va_arg(rest, pid_t *);
    va_end(rest);
    struct clone_start start = {function, argument, .kind = kind_of_child((unsigned)flags)};
    if (start.kind == UNSUPPORTED && volume)
        return libc_result(-EINVAL);
    if (start.kind == UNSUPPORTED || !function || !is_configured())
        return HOST(clone)(function, stack, flags, argument, parent_id, tls, child_id);
    if (start.kind == COPIES_MEMORY)
        start.fork = bare_fork_begin();
    else if (vfork_begin() != 0)
        return -1;
    int child = HOST(clone)(start_clone, stack, flags, &start, parent_id, tls, child_id);
    if (start.kind == COPIES_MEMORY)
        bare_fork_end(&start.fork, child);
    else
        vfork_resume_parent();
    return child;
}

/* syscall() has to return in the child too, which it can only do on a copy of its own stack. */
static bool returns_on_copy(long number, const long arguments[5])
{
    const struct clone_args *request = (const struct clone_args *)arguments[0];
    if (number == SYS_fork)
        return true;
    if (number == SYS_clone3 && (is_bad_address(request) || arguments[1] < CLONE_ARGS_SIZE_VER0))
        return false;
    uint64_t flags = number == SYS_clone ? (uint64_t)arguments[0] : request->flags;
    uint64_t stack = number == SYS_clone ? (uint64_t)arguments[1] : request->stack;
    return !stack && kind_of_child(flags) == COPIES_MEMORY;
}

long children_system_call(long number, const long a[5])
{
    if (!returns_on_copy(number, a))
        return volume ? libc_result(-EINVAL) : HOST(syscall)(number, a[0], a[1], a[2], a[3], a[4]);
    struct bare_fork fork = bare_fork_begin();
    return bare_fork_end(&fork, HOST(syscall)(number, a[0], a[1], a[2], a[3], a[4]));
}

ALSO_NAMED(__clone, clone);
ALSO_NAMED(__vfork, vfork);

/* NOLINTEND(bugprone-unsafe-functions) */
