/* The calls on a descriptor's data: their arguments, their locks and the file position. */
#include "actors.h"
#include "attributes.h"
#include "data.h"
#include "descriptors.h"
#include "filemap.h"
#include "locks.h"
#include "mappings.h"
#include "monitors.h"
#include "protection.h"

#define AT_POSITION (-1)
#define MAX_TRANSFER_BYTES 0x7ffff000UL /* as on Linux */

static bool allows(const struct file *file, int access)
{
    int granted = LOAD(file->flags) & (O_ACCMODE | O_PATH);
    return granted == access || granted == O_RDWR;
}

static ssize_t read_file(struct simurgh *v, struct file *file, char *buffer, uint64_t size,
                         off_t offset)
{
    if (!allows(file, O_RDONLY))
        return -EBADF;
    if (S_ISDIR(file->mode))
        return -EISDIR;
    const struct inode *inode = inode_at(v, file->handle.inode);
    struct actor *self = actor_begin_work(v, MIN(size, LOAD(inode->size)));
    if (!self)
        return -EDEADLK;
    lock_share(v, self, file->handle.inode);
    uint64_t start, count;
    do {
        start = offset == AT_POSITION ? LOAD(file->position) : (uint64_t)offset;
        count = start < inode->size ? MIN(size, inode->size - start) : 0;
    } while (offset == AT_POSITION && !SWAP_IF(file->position, start, start + count));
    data_read(v, inode, buffer, count, start);
    lock_unshare(self);
    actor_end(self);
    return (ssize_t)count;
}

/* An overwrite changes no metadata but the times, so it can do with a reader's lock. */
static bool write_relaxed(struct simurgh *v, struct file *file, const char *buffer, uint64_t size,
                          off_t offset)
{
    struct actor *self = actor_begin_work(v, size);
    if (!self)
        return false;
    struct inode *inode = inode_at(v, file->handle.inode);
    lock_share(v, self, file->handle.inode);
    uint64_t start = offset == AT_POSITION ? LOAD(file->position) : (uint64_t)offset;
    bool fits = data_is_written(v, inode, size, start) &&
                (offset != AT_POSITION || SWAP_IF(file->position, start, start + size));
    if (fits)
        data_write(v, self, inode, buffer, size, start);
    lock_unshare(self);
    actor_end(self);
    return fits;
}

static ssize_t write_file(struct simurgh *v, struct file *file, const char *buffer, uint64_t size,
                          off_t offset)
{
    if (!allows(file, O_WRONLY))
        return -EBADF;
    bool appends = LOAD(file->flags) & O_APPEND;
    if (size == 0 ||
        (v->options.relaxed_writes && !appends && write_relaxed(v, file, buffer, size, offset)))
        return (ssize_t)size;
    struct actor *self = NULL;
    ssize_t result = edit_begin_work(v, file->handle, size, &self);
    if (result)
        return result;
    struct inode *inode = inode_at(v, file->handle.inode);
    uint64_t start = appends                 ? inode->size
                     : offset == AT_POSITION ? LOAD(file->position)
                                             : (uint64_t)offset;
    if (FAULT(append_at_stale_end) && appends && file->position)
        start = file->position;
    uint64_t began_ns = LOAD(v->shared->monitors.wants_sample) ? monotonic_ns() : 0;
    result = start >= MAX_FILE_BYTES
                 ? -EFBIG
                 : data_write(v, self, inode, buffer, MIN(size, MAX_FILE_BYTES - start), start);
    if (result > 0 && began_ns)
        device_note_write(v, result, monotonic_ns() - began_ns);
    if (result > 0 && offset == AT_POSITION)
        STORE(file->position, start + result);
    edit_end(v, self);
    return result;
}

static ssize_t transfer(struct simurgh *v, int descriptor, bool writes, void *buffer, size_t size,
                        off_t offset)
{
    size = MIN(size, MAX_TRANSFER_BYTES);
    if (v->key_bits && keys_cover(v, buffer, size))
        return -EFAULT;
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    ssize_t result = writes ? write_file(v, file, buffer, size, offset)
                            : read_file(v, file, buffer, size, offset);
    if (result == -ENOSPC) {
        reap(v);
        result = write_file(v, file, buffer, size, offset);
    }
    file_put(v, file);
    return result;
}

ssize_t simurgh_read(struct simurgh *v, int file, void *buffer, size_t size)
{
    ENTRY(v);
    return transfer(v, file, false, buffer, size, AT_POSITION);
}

ssize_t simurgh_write(struct simurgh *v, int file, const void *buffer, size_t size)
{
    ENTRY(v);
    return transfer(v, file, true, (void *)buffer, size, AT_POSITION);
}

ssize_t simurgh_pread(struct simurgh *v, int file, void *buffer, size_t size, off_t offset)
{
    ENTRY(v);
    return offset < 0 ? -EINVAL : transfer(v, file, false, buffer, size, offset);
}

ssize_t simurgh_pwrite(struct simurgh *v, int file, const void *buffer, size_t size, off_t offset)
{
    ENTRY(v);
    return offset < 0 ? -EINVAL : transfer(v, file, true, (void *)buffer, size, offset);
}

static off_t seek_in_map(const struct simurgh *v, const struct inode *inode, off_t offset,
                         bool wants_data)
{
    if (offset < 0 || (uint64_t)offset >= inode->size)
        return -ENXIO;
    for (uint64_t index = offset / BLOCK_BYTES, span; index < blocks_for(inode->size);
         index += span) {
        uint64_t word = map_find(v, inode, index, &span);
        if ((word && !(word & MAP_UNWRITTEN)) == wants_data)
            return MAX(offset, (off_t)(index * BLOCK_BYTES));
    }
    return wants_data ? -ENXIO : (off_t)inode->size;
}

static off_t moved(uint64_t base, off_t distance)
{
    off_t sum;
    return __builtin_add_overflow((off_t)base, distance, &sum) || sum < 0 ? -EINVAL : sum;
}

static off_t seek(struct simurgh *v, struct file *file, off_t offset, int whence)
{
    off_t result;
    if (whence == SEEK_SET || whence == SEEK_CUR) {
        uint64_t position;
        do {
            position = LOAD(file->position);
            result = moved(whence == SEEK_CUR ? position : 0, offset);
        } while (result >= 0 && !SWAP_IF(file->position, position, result));
        return result;
    }
    if (!S_ISREG(file->mode) || (whence != SEEK_END && whence != SEEK_DATA && whence != SEEK_HOLE))
        return -EINVAL;
    struct actor *self = actor_begin(v);
    if (!self)
        return -EDEADLK;
    const struct inode *inode = inode_at(v, file->handle.inode);
    lock_share(v, self, file->handle.inode);
    result = whence == SEEK_END ? moved(inode->size, offset)
                                : seek_in_map(v, inode, offset, whence == SEEK_DATA);
    if (result >= 0)
        STORE(file->position, result);
    lock_unshare(self);
    actor_end(self);
    return result;
}

off_t simurgh_lseek(struct simurgh *v, int descriptor, off_t offset, int whence)
{
    ENTRY(v);
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    off_t result = LOAD(file->flags) & O_PATH ? -EBADF : seek(v, file, offset, whence);
    file_put(v, file);
    return result;
}

int simurgh_ftruncate(struct simurgh *v, int descriptor, off_t size)
{
    ENTRY(v);
    if (size < 0)
        return -EINVAL;
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    struct actor *self = NULL;
    int error = LOAD(file->flags) & O_PATH        ? -EBADF
                : !allows(file, O_WRONLY)         ? -EINVAL
                : (uint64_t)size > MAX_FILE_BYTES ? -EFBIG
                                                  : edit_begin(v, file->handle, &self);
    if (!error) {
        error = mapping_permits_cut(v, file->handle.inode, size);
        if (!error)
            data_truncate(v, self, at(v, file->handle.inode), size);
        edit_end(v, self);
    }
    file_put(v, file);
    return error;
}

static int allocate(struct simurgh *v, struct file *file, int mode, off_t offset, off_t length)
{
    const int punch = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;
    uint64_t end = (uint64_t)offset + (uint64_t)length;
    if (LOAD(file->flags) & O_PATH)
        return -EBADF;
    if (offset < 0 || length <= 0)
        return -EINVAL;
    if (mode != 0 && mode != FALLOC_FL_KEEP_SIZE && mode != punch)
        return -EOPNOTSUPP;
    if (!allows(file, O_WRONLY))
        return -EBADF;
    if (end > MAX_FILE_BYTES)
        return -EFBIG;
    struct actor *self = NULL;
    int error = edit_begin(v, file->handle, &self);
    if (error)
        return error;
    struct inode *inode = inode_at(v, file->handle.inode);
    if (mode == punch && mapping_permits_cut(v, file->handle.inode, offset) != 0)
        error = -EBUSY;
    else if (mode == punch)
        data_punch(v, self, inode, offset, end);
    else if (mode == FALLOC_FL_KEEP_SIZE && end > inode->size)
        error = -EOPNOTSUPP;
    else
        error = data_allocate(v, self, inode, offset, end);
    edit_end(v, self);
    return error;
}

int simurgh_fallocate(struct simurgh *v, int descriptor, int mode, off_t offset, off_t length)
{
    ENTRY(v);
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    int error = allocate(v, file, mode, offset, length);
    if (error == -ENOSPC) {
        reap(v);
        error = allocate(v, file, mode, offset, length);
    }
    file_put(v, file);
    return error;
}
