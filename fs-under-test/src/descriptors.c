/* The open-file table of one process. It has no lock: a slot is taken by compare-and-swap, and is
 * free again when its descriptor is closed and the last call that uses it has returned. */
#include <sys/single_threaded.h>

#include "descriptors.h"
#include "pins.h"

#define FILE_OPEN (1U << 31)
#define SETTABLE_FLAGS (O_APPEND | O_NONBLOCK)

static int index_of(const struct simurgh *v, const struct file *file)
{
    return (int)(file - v->files);
}

static uint32_t *slots_used(const struct simurgh *v, int process)
{
    return &v->shared->processes[process].pin_count;
}

/* Without other threads only a signal handler can come between, and one instruction keeps it out.
 */
static bool swap_state(struct file *file, uint32_t expected, uint32_t state)
{
    if (!__libc_single_threaded)
        return SWAP_IF(file->state, expected, state);
    bool swapped;
    __asm__ volatile("cmpxchgl %3, %1"
                     : "=@ccz"(swapped), "+m"(file->state), "+a"(expected)
                     : "r"(state)
                     : "memory");
    return swapped;
}

struct file *file_reserve(struct simurgh *v)
{
    uint32_t first = LOAD(v->lowest_closed);
    for (uint32_t tried = 0; v->process >= 0 && tried < SIMURGH_OPEN_MAX; tried++) {
        uint32_t index = (first + tried) % SIMURGH_OPEN_MAX;
        struct file *file = &v->files[index];
        if (LOAD(file->state) == 0 && swap_state(file, 0, 1)) {
            raise_mark(slots_used(v, v->process), index + 1);
            raise_mark(&v->slots_touched, index + 1);
            STORE(v->lowest_closed, index + 1);
            file->original = (int)index;
            file->position = 0;
            return file;
        }
    }
    return NULL;
}

void file_pin(struct simurgh *v, struct file *file, struct handle handle)
{
    file->handle = handle;
    pin_set(v, v->process, index_of(v, file), handle.inode);
}

void file_unpin(struct simurgh *v, struct file *file)
{
    pin_drop(v, &v->shared->pins[v->process][index_of(v, file)]);
}

int file_install(struct simurgh *v, struct file *file)
{
    STORE(file->state, FILE_OPEN | 1);
    return index_of(v, file);
}

static struct file *slot_of(struct simurgh *v, int descriptor)
{
    return descriptor >= 0 && descriptor < SIMURGH_OPEN_MAX ? &v->files[descriptor] : NULL;
}

static bool hold_if_open(struct file *file)
{
    for (uint32_t state = LOAD(file->state); state & FILE_OPEN; state = LOAD(file->state))
        if (SWAP_IF(file->state, state, state + 1))
            return true;
    return false;
}

struct file *file_get(struct simurgh *v, int descriptor)
{
    struct file *file = slot_of(v, descriptor);
    if (!file || !hold_if_open(file))
        return NULL;
    if (file->original == descriptor)
        return file;
    struct file *original = &v->files[file->original];
    ADD(original->state, 1);
    file_put(v, file);
    return original;
}

void file_put(struct simurgh *v, struct file *file)
{
    /* The last reference keeps the slot taken until it is ready for the next user. */
    for (uint32_t state = LOAD(file->state); state != 1; state = LOAD(file->state))
        if (SWAP_IF(file->state, state, state - 1))
            return;
    uint32_t index = index_of(v, file);
    if (file->original == (int)index)
        file_unpin(v, file);
    else
        file_put(v, &v->files[file->original]);
    STORE(file->state, 0);
    if (index < LOAD(v->lowest_closed))
        STORE(v->lowest_closed, index);
}

int simurgh_close(struct simurgh *v, int descriptor)
{
    ENTRY(v);
    struct file *file = slot_of(v, descriptor);
    uint32_t state;
    do {
        state = file ? LOAD(file->state) : 0;
        if (!(state & FILE_OPEN))
            return -EBADF;
    } while (!swap_state(file, state, state & ~FILE_OPEN));
    file_put(v, file);
    return 0;
}

int simurgh_dup(struct simurgh *v, int descriptor)
{
    ENTRY(v);
    struct file *original = file_get(v, descriptor);
    if (!original)
        return -EBADF;
    struct file *copy = file_reserve(v);
    if (!copy) {
        file_put(v, original);
        return -EMFILE;
    }
    copy->original = index_of(v, original);
    return file_install(v, copy);
}

int simurgh_get_flags(struct simurgh *v, int descriptor)
{
    ENTRY(v);
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    int flags = LOAD(file->flags);
    file_put(v, file);
    return flags;
}

int simurgh_set_flags(struct simurgh *v, int descriptor, int flags)
{
    ENTRY(v);
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    int old = LOAD(file->flags);
    if (!(old & O_PATH))
        STORE(file->flags, (old & ~SETTABLE_FLAGS) | (flags & SETTABLE_FLAGS));
    file_put(v, file);
    return old & O_PATH ? -EBADF : 0;
}

/* Before a fork, so that the parent cannot free what the child has yet to pin. */
void files_copy_pins(struct simurgh *v, int child)
{
    for (uint32_t i = 0; i < LOAD(*slots_used(v, v->process)); i++) {
        struct file *file = file_get(v, (int)i);
        if (!file)
            continue;
        uint32_t index = index_of(v, file);
        raise_mark(slots_used(v, child), MAX(i, index) + 1);
        if (!v->shared->pins[child][index])
            pin_set(v, child, index, file->handle.inode);
        ADD(v->shared->forks, 1);
        file_put(v, file);
    }
}

/* In the child, which has none of the parent's other threads: drops their references, and what
 * they opened or closed after the pins were copied. */
void files_adopt(struct simurgh *v)
{
    uint32_t count = v->child < 0 ? 0 : *slots_used(v, v->child);
    uint64_t *pins = v->shared->pins[MAX(v->child, 0)];
    for (uint32_t i = 0; i < v->slots_touched; i++) {
        struct file *file = &v->files[i];
        bool kept = file->state & FILE_OPEN && i < count &&
                    pins[file->original] == v->files[file->original].handle.inode;
        file->state = kept ? FILE_OPEN : 0;
    }
    for (uint32_t i = 0; i < count; i++) {
        struct file *file = &v->files[i];
        if (!(file->state & FILE_OPEN))
            continue;
        file->state++;
        if (file->original != (int)i)
            v->files[file->original].state++;
    }
    for (uint32_t i = 0; i < count; i++)
        if (!v->files[i].state || v->files[i].original != (int)i)
            pin_drop(v, &pins[i]);
    v->lowest_closed = 0;
}
