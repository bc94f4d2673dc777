/* The open-file table of one process. It has no lock: a slot is taken by compare-and-swap, and is
 * free again when its descriptor is closed and the last call that uses it has returned. */
#include <sys/mman.h>
#include <sys/single_threaded.h>

#include "attributes.h"
#include "descriptors.h"
#include "pins.h"

#define FILE_OPEN (1U << 31)

_Static_assert(sizeof(struct shared_position) == SIMURGH_POSITION_BYTES, "the header says so");

static int index_of(const struct simurgh *v, const struct file *file)
{
    return (int)(file - v->files);
}

static uint32_t *slots_used(const struct simurgh *v, int process)
{
    return &v->shared->processes[process].pin_count;
}

/* A compare-and-swap. With one thread it omits the bus lock: only a signal handler could interfere,
 * and none runs in the middle of an instruction. */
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
            file->shared = NULL;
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
    if (file->shared)
        munmap(file->shared, sizeof *file->shared);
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
    int flags = file_flags(file);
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
    if (!(old & O_PATH)) {
        STORE(file->flags, (old & ~SETTABLE_FLAGS) | (flags & SETTABLE_FLAGS));
        if (LOAD(file->shared))
            STORE(file->shared->settable_flags, flags & SETTABLE_FLAGS);
    }
    file_put(v, file);
    return old & O_PATH ? -EBADF : 0;
}

/* Holds the file's lock, so that no other thread is moving the position while it is copied. */
static int switch_position(struct simurgh *v, struct file *file, struct shared_position *shared,
                           bool is_new)
{
    struct actor *self = NULL;
    int error = is_new ? edit_begin(v, file->handle, &self) : 0;
    if (error)
        return error;
    if (is_new)
        *shared =
            (struct shared_position){POSITION_GUARD, file->flags & SETTABLE_FLAGS, file->position};
    STORE(file->shared, shared);
    if (self)
        edit_end(v, self);
    return 0;
}

static int share_position(struct simurgh *v, struct file *file, int memory)
{
    struct shared_position *shared;
    off_t bytes = lseek(memory, 0, SEEK_END);
    if (bytes < 0 || (bytes == 0 && ftruncate(memory, sizeof *shared) != 0))
        return -errno;
    if (file->shared || (bytes != 0 && bytes != sizeof *shared))
        return -EINVAL;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (shared == MAP_FAILED)
        return -errno;
    int error = switch_position(v, file, shared, bytes == 0);
    if (error)
        munmap(shared, sizeof *shared);
    return error;
}

int simurgh_share_position(struct simurgh *v, int descriptor, int memory)
{
    ENTRY(v);
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    int error = share_position(v, file, memory);
    file_put(v, file);
    return error;
}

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
