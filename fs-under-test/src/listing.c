/* readdir. It copies one row of the directory's first hash block at a time, under that row's lock,
 * together with the hash blocks linked from the row. Entries never move, so a name that exists
 * throughout is listed exactly once. */
#include <dirent.h>
#include <stdlib.h>

#include "actors.h"
#include "descriptors.h"
#include "directory.h"
#include "locks.h"

struct record {
    uint64_t inode;
    uint16_t size;
    uint8_t type;
    char text[];
};

struct simurgh_stream {
    struct simurgh *volume;
    struct handle dir;
    int next_row; /* -1 for "." and ".." */
    char *records;
    size_t read, filled, capacity;
};

static bool append(struct simurgh_stream *stream, uint64_t inode, uint8_t type, const char *text,
                   size_t length)
{
    size_t size = (offsetof(struct record, text) + length + 1 + 7) / 8 * 8;
    if (stream->filled + size > stream->capacity) {
        char *larger = realloc(stream->records, 2 * stream->capacity + BLOCK_BYTES);
        if (!larger)
            return false;
        stream->records = larger;
        stream->capacity = 2 * stream->capacity + BLOCK_BYTES;
    }
    struct record *record = (struct record *)(stream->records + stream->filled);
    record->inode = inode;
    record->size = size;
    record->type = type;
    memcpy(record->text, text, length);
    record->text[length] = '\0';
    stream->filled += size;
    return true;
}

static bool append_row(struct simurgh_stream *stream, const struct row *row)
{
    for (int i = 0; i < SLOTS; i++) {
        const struct entry *entry = address_at(stream->volume, row->slots[i] & SLOT_ENTRY);
        if (row->slots[i] && !append(stream, entry->inode, entry->type, entry->name, entry->length))
            return false;
    }
    for (int i = 0; row->next && i < ROWS; i++)
        if (!append_row(stream,
                        &((struct directory *)address_at(stream->volume, row->next))->rows[i]))
            return false;
    return true;
}

static int refill(struct simurgh_stream *stream)
{
    struct simurgh *v = stream->volume;
    uint64_t dir = stream->dir.inode;
    struct handle parent;
    bool has_memory;
    stream->read = stream->filled = 0;
    if (stream->next_row < 0) {
        has_memory =
            dir_parent(v, stream->dir, &parent) != 0 ||
            (append(stream, dir, DT_DIR, ".", 1) && append(stream, parent.inode, DT_DIR, "..", 2));
    } else {
        struct actor *self = actor_begin(v);
        if (!self)
            return -EDEADLK;
        lock_take(v, self, row_key(v, dir, stream->next_row));
        has_memory =
            is_gone(v, stream->dir) ||
            append_row(stream, &((struct directory *)address_at(v, dir))->rows[stream->next_row]);
        lock_release_all(v, self);
        actor_end(self);
    }
    if (!has_memory) {
        stream->filled = 0;
        return -ENOMEM;
    }
    stream->next_row++;
    return 0;
}

int simurgh_opendir(struct simurgh *v, int dir, struct simurgh_stream **stream)
{
    ENTRY(v);
    struct file *file = file_get(v, dir);
    if (!file)
        return -EBADF;
    struct simurgh_stream start = {.volume = v, .dir = file->handle, .next_row = -1};
    int error = !S_ISDIR(file->mode) ? -ENOTDIR : LOAD(file->flags) & O_PATH ? -EBADF : 0;
    file_put(v, file);
    if (error)
        return error;
    *stream = malloc(sizeof start);
    if (!*stream)
        return -ENOMEM;
    **stream = start;
    return 0;
}

int simurgh_readdir(struct simurgh_stream *stream, struct simurgh_name *name)
{
    ENTRY(stream->volume);
    while (stream->read == stream->filled) {
        if (stream->next_row == ROWS)
            return 0;
        int error = refill(stream);
        if (error)
            return error;
    }
    const struct record *record = (struct record *)(stream->records + stream->read);
    stream->read += record->size;
    *name = (struct simurgh_name){record->inode, record->type, record->text};
    return 1;
}

void simurgh_rewinddir(struct simurgh_stream *stream)
{
    stream->next_row = -1;
    stream->read = stream->filled = 0;
}

void simurgh_closedir(struct simurgh_stream *stream)
{
    free(stream->records);
    free(stream);
}
