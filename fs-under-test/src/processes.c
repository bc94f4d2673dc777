/* Which processes use the volume, through fork, exec and death.
 *
 * A process holds the kernel's lock on the byte of its slot. A token keeps that lock: a mapping of
 * the pool whose descriptor is closed. So no close() by the program can drop the lock, no child
 * inherits it, and it ends exactly when the address space does.
 */
#include <stdio.h>
#include <sys/mman.h>

#include "descriptors.h"
#include "holders.h"
#include "pins.h"
#include "processes.h"

static pthread_mutex_t volumes_lock = PTHREAD_MUTEX_INITIALIZER;
static struct simurgh *volumes;

void pool_link(const struct simurgh *v, const char *process, char link[POOL_LINK_BYTES])
{
    uintptr_t start = (uintptr_t)v->token;
    snprintf(link, POOL_LINK_BYTES, "/proc/%s/map_files/%lx-%lx", process, start,
             start + v->pool.alignment);
}

static int open_if_pool(const struct simurgh *v, const char *path, int access)
{
    struct stat status;
    int fd = open(path, access | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0 || (fstat(fd, &status) == 0 && status.st_dev == v->shared->device &&
                   status.st_ino == v->shared->file))
        return fd;
    close(fd);
    errno = ESTALE;
    return -1;
}

/* Not inlined, so that only this rare case needs a path's room on the stack. */
static __attribute__((noinline)) int open_moved(const struct simurgh *v, int access)
{
    char link[POOL_LINK_BYTES], path[PATH_MAX] = "";
    pool_link(v, "self", link);
    int fd = readlink(link, path, sizeof path - 1) > 0 ? open_if_pool(v, path, access) : -1;
    if (fd < 0)
        errno = ESTALE;
    return fd;
}

int pool_reopen(const struct simurgh *v, int access)
{
    int fd = open_if_pool(v, v->path, access);
    bool is_elsewhere = fd < 0 && (errno == ESTALE || errno == ENOENT || errno == ENOTDIR);
    return is_elsewhere ? open_moved(v, access) : fd;
}

static void clear_slot(struct simurgh *v, int slot)
{
    for (uint32_t i = 0; i < v->shared->processes[slot].pin_count; i++)
        pin_drop(v, &v->shared->pins[slot][i]);
    STORE(v->shared->processes[slot].pin_count, 0);
    STORE(v->shared->processes[slot].taken, 0);
}

void processes_reap(struct simurgh *v)
{
    int fd = -1;
    for (int slot = 0; slot < (int)LOAD(v->shared->process_count); slot++) {
        if (slot == v->thread_process || !LOAD(v->shared->processes[slot].taken))
            continue;
        if (fd < 0)
            fd = pool_reopen(v, O_RDWR);
        if (fd < 0 || pool_lock(fd, F_OFD_SETLK, F_WRLCK, PROCESS_BYTES + slot) != 0)
            continue;
        holders_mark_dead(v, slot);
        clear_slot(v, slot);
        pool_lock(fd, F_OFD_SETLK, F_UNLCK, PROCESS_BYTES + slot);
    }
    if (fd >= 0)
        close(fd);
}

void process_check_holder(struct simurgh *v, uint64_t holder)
{
    int slot = holder ? holder_process(holder) : v->thread_process;
    if (slot == v->thread_process || !LOAD(v->shared->processes[slot].is_protected))
        return;
    int fd = pool_reopen(v, O_RDWR);
    if (fd < 0)
        return;
    if (pool_lock(fd, F_OFD_SETLK, F_WRLCK, PROCESS_BYTES + slot) == 0) {
        holders_mark_dead(v, slot);
        pool_lock(fd, F_OFD_SETLK, F_UNLCK, PROCESS_BYTES + slot);
    }
    close(fd);
}

int process_take_slot(struct simurgh *v, int fd)
{
    int slot = 0;
    while (slot < MAX_PROCESSES && pool_lock(fd, F_OFD_SETLK, F_WRLCK, PROCESS_BYTES + slot) != 0)
        slot++;
    if (slot == MAX_PROCESSES)
        return -1;
    holders_mark_dead(v, slot);
    STORE(v->shared->processes[slot].is_protected, v->pkru_bits != 0);
    if (!v->token) /* this process is joining, and clear_slot may have to make calls */
        v->thread_process = slot;
    clear_slot(v, slot);
    raise_mark(&v->shared->process_count, slot + 1);
    STORE(v->shared->processes[slot].taken, 1);
    return slot;
}

/* Returns a slot, or -1 with errno set. */
static int take_slot(struct simurgh *v, void **token)
{
    int fd = pool_reopen(v, O_RDWR);
    if (fd < 0)
        return -1;
    int slot = process_take_slot(v, fd);
    errno = EUSERS;
    *token = slot >= 0 ? mmap(NULL, v->pool.alignment, PROT_NONE, MAP_SHARED, fd, 0) : MAP_FAILED;
    int error = errno;
    close(fd);
    errno = error;
    return *token == MAP_FAILED ? -1 : slot;
}

void simurgh_before_fork(void)
{
    pthread_mutex_lock(&volumes_lock);
    for (struct simurgh *v = volumes; v; v = v->next) {
        ENTRY(v);
        v->child = take_slot(v, &v->child_token);
        if (v->child >= 0 && v->process >= 0)
            files_copy_pins(v, v->child);
        madvise(v->token, v->pool.alignment, v->child < 0 ? MADV_DOFORK : MADV_DONTFORK);
    }
}

static void after_fork_in_parent(void)
{
    for (struct simurgh *v = volumes; v; v = v->next)
        if (v->child >= 0)
            munmap(v->child_token, v->pool.alignment);
    pthread_mutex_unlock(&volumes_lock);
}

/* A child for which there was no slot has no descriptors, and can open none. It keeps its parent's
 * token and shares its thread slots. That is safe only within one PID namespace, so a child that
 * cannot see its parent gets none, and can change nothing. */
static void after_fork_in_child(void)
{
    for (struct simurgh *v = volumes; v; v = v->next) {
        ENTRY(v);
        v->process = v->child;
        if (v->child >= 0) {
            v->thread_process = v->child;
            v->token = v->child_token;
            madvise(v->token, v->pool.alignment, MADV_DONTFORK);
        } else if (getppid() == 0) {
            v->thread_process = -1;
        }
        files_adopt(v);
    }
    pthread_mutex_unlock(&volumes_lock);
}

void simurgh_after_fork(int is_child)
{
    if (is_child)
        after_fork_in_child();
    else
        after_fork_in_parent();
}

static void watch_forks(void)
{
    pthread_atfork(simurgh_before_fork, after_fork_in_parent, after_fork_in_child);
}

int process_join(struct simurgh *v, struct simurgh_cause *cause)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    int error = 0;
    pthread_mutex_lock(&volumes_lock);
    v->process = take_slot(v, &v->token);
    if (v->process >= 0) {
        madvise(v->token, v->pool.alignment, MADV_DONTFORK);
        v->next = volumes;
        volumes = v;
    } else if (errno == EUSERS) {
        error = refuse(cause, EUSERS, "%d processes use it, which is the limit", MAX_PROCESSES);
    } else {
        error = refuse_errno(cause, "register this process");
    }
    pthread_mutex_unlock(&volumes_lock);
    return error;
}

void process_leave(struct simurgh *v)
{
    pthread_mutex_lock(&volumes_lock);
    struct simurgh **link = &volumes;
    while (*link != v)
        link = &(*link)->next;
    *link = v->next;
    pthread_mutex_unlock(&volumes_lock);
    if (v->process >= 0)
        clear_slot(v, v->process);
    munmap(v->token, v->pool.alignment);
    v->process = -1;
}
