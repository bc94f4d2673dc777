/* The table of open files. */
#ifndef SIMURGH_DESCRIPTORS_H
#define SIMURGH_DESCRIPTORS_H

#include "volume.h"

/* The flags that F_SETFL changes. */
#define SETTABLE_FLAGS (O_APPEND | O_NONBLOCK)

/* The content of the memfd of simurgh_share_position. */
struct shared_position {
    uint32_t guard; /* POSITION_GUARD, which a write() to the memfd overwrites first */
    int settable_flags;
    uint64_t position;
};

#define POSITION_GUARD 0xf9fbfdf5U /* bytes that no UTF-8 text has */

static inline bool position_is_overwritten(const struct file *file)
{
    const struct shared_position *shared = LOAD(file->shared);
    return shared && LOAD(shared->guard) != POSITION_GUARD;
}

/* The caller holds the file's lock, shared or not, which keeps the position from being moved to a
 * memfd meanwhile. */
static inline uint64_t *file_position(struct file *file)
{
    struct shared_position *shared = LOAD(file->shared);
    return shared ? &shared->position : &file->position;
}

static inline int file_flags(const struct file *file)
{
    const struct shared_position *shared = LOAD(file->shared);
    int flags = LOAD(file->flags);
    return shared ? (flags & ~SETTABLE_FLAGS) | (LOAD(shared->settable_flags) & SETTABLE_FLAGS)
                  : flags;
}

/* Takes a free slot, or returns NULL. Follow it with file_install, or with file_put to give up. */
struct file *file_reserve(struct simurgh *v);
void file_pin(struct simurgh *v, struct file *file, struct handle handle);
void file_unpin(struct simurgh *v, struct file *file);
/* Makes a reserved slot an open file, and returns its descriptor. */
int file_install(struct simurgh *v, struct file *file);
/* A reference to the open file, for file_put to drop. NULL unless the descriptor is open. */
struct file *file_get(struct simurgh *v, int descriptor);
void file_put(struct simurgh *v, struct file *file);
/* Before a fork: pins every open file in the child's process slot, so that the parent cannot free a
 * file before the child runs. */
void files_copy_pins(struct simurgh *v, int child);
/* In the child of a fork, which has none of the parent's other threads: drops their references, and
 * the files that they opened or closed after the pins were copied. */
void files_adopt(struct simurgh *v);

#endif
