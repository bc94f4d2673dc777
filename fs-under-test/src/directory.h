/* Searching a directory. */
#ifndef SIMURGH_DIRECTORY_H
#define SIMURGH_DIRECTORY_H

#include "volume.h"

struct name {
    const char *text;
    size_t length;
    uint64_t hash;
};

/* Where a name is, or could go. */
struct search {
    uint64_t slot, entry; /* or 0 */
    uint64_t vacancy;     /* or 0 */
    uint64_t tail;        /* the last row's link, if the directory may grow there */
    unsigned next_row;    /* the name's row in a block linked there */
};

/* The next base-29 digit of the hash, read as a fraction. */
static inline unsigned next_row(uint64_t *hash)
{
    __extension__ unsigned __int128 product = (unsigned __int128)*hash * ROWS;
    *hash = (uint64_t)product;
    return (unsigned)(product >> 64);
}

static inline unsigned first_row(uint64_t hash)
{
    return next_row(&hash);
}

static inline enum kind entry_kind(size_t length)
{
    return length <= SHORT_NAME_BYTES ? SHORT_ENTRIES : LONG_ENTRIES;
}

/* What a lookup found, which holds as long as `*lock` is `version`. */
struct found {
    struct handle handle;
    uint32_t mode;
    const uint64_t *lock;
    uint64_t version;
};

struct name name_of(const char *text, size_t length);
struct search dir_search(const struct simurgh *v, uint64_t dir, const struct name *name,
                         uint64_t except_slot);
/* Speeds up later searches that end at this slot. */
void dir_note_inode(struct simurgh *v, uint64_t slot, uint64_t inode);
MODELLED int dir_lookup(struct simurgh *v, struct handle dir, const struct name *name,
                        struct found *found);
int dir_parent(const struct simurgh *v, struct handle dir, struct handle *parent);
bool dir_is_empty(const struct simurgh *v, uint64_t dir);
bool dir_is_within(const struct simurgh *v, uint64_t dir, uint64_t ancestor);

#endif
