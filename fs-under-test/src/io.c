/* The calls on a descriptor's data: their arguments, their locks and the file position. */
#include "io.h"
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
    uint64_t start, count, *position = file_position(file);
    do {
        start = offset == AT_POSITION ? LOAD(*position) : (uint64_t)offset;
        count = start < inode->size ? MIN(size, inode->size - start) : 0;
    } while (offset == AT_POSITION && !SWAP_IF(*position, start, start + count));
    data_read(v, inode, buffer, count, start);
    lock_unshare(self);
    actor_end(self);
    return (ssize_t)count;
}

/* An overwrite changes no metadata but the times, so a reader's lock is enough. */
static bool write_relaxed(struct simurgh *v, struct file *file, const char *buffer, uint64_t size,
                          off_t offset)
{
    struct actor *self = actor_begin_work(v, size);
    if (!self)
        return false;
    struct inode *inode = inode_at(v, file->handle.inode);
    lock_share(v, self, file->handle.inode);
    uint64_t *position = file_position(file);
    uint64_t start = offset == AT_POSITION ? LOAD(*position) : (uint64_t)offset;
    bool fits = start + size <= LOAD(v->max_file_bytes) && data_is_written(v, inode, size, start) &&
                (offset != AT_POSITION || SWAP_IF(*position, start, start + size));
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
    bool appends = file_flags(file) & O_APPEND;
    if (size == 0 ||
        (v->options.relaxed_writes && !appends && write_relaxed(v, file, buffer, size, offset)))
        return (ssize_t)size;
    struct actor *self = NULL;
    ssize_t result = edit_begin_work(v, file->handle, size, &self);
    if (result)
        return result;
    struct inode *inode = inode_at(v, file->handle.inode);
    uint64_t *position = file_position(file), limit = LOAD(v->max_file_bytes);
    uint64_t start = appends                 ? inode->size
                     : offset == AT_POSITION ? LOAD(*position)
                                             : (uint64_t)offset;
    uint64_t began_ns = LOAD(v->shared->monitors.wants_sample) ? monotonic_ns() : 0;
    result = start >= limit ? -EFBIG
                            : data_write(v, self, inode, buffer, MIN(size, limit - start), start);
    if (result > 0 && began_ns)
        device_note_write(v, result, monotonic_ns() - began_ns);
    if (result > 0 && offset == AT_POSITION)
        STORE(*position, start + result);
    edit_end(v, self);
    return result;
}

static ssize_t transfer(struct simurgh *v, int descriptor, bool writes, void *buffer, size_t size,
                        off_t offset)
{
    size = MIN(size, MAX_TRANSFER_BYTES);
    if (v->pkru_bits && protection_covers(v, buffer, size))
        return -EFAULT;
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    ssize_t result = position_is_overwritten(file) ? -EIO
                     : writes                      ? write_file(v, file, buffer, size, offset)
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

static off_t add_offset(uint64_t base, off_t distance)
{
    off_t sum;
    return __builtin_add_overflow((off_t)base, distance, &sum) || sum < 0 ? -EINVAL : sum;
}

static off_t seek_target(const struct simurgh *v, const struct inode *inode, uint64_t position,
                         off_t offset, int whence)
{
    if (whence == SEEK_SET || whence == SEEK_CUR)
        return add_offset(whence == SEEK_CUR ? position : 0, offset);
    if (!S_ISREG(inode->mode))
        return -EINVAL;
    if (whence == SEEK_DATA || whence == SEEK_HOLE)
        return seek_in_map(v, inode, offset, whence == SEEK_DATA);
    return whence == SEEK_END ? add_offset(inode->size, offset) : -EINVAL;
}

/* Takes a reader's lock, since a write holds the position from its start to its end. */
static off_t seek(struct simurgh *v, struct file *file, off_t offset, int whence)
{
    if (position_is_overwritten(file))
        return -EIO;
    if (whence == SEEK_CUR && offset == 0)
        return (off_t)LOAD(*file_position(file));
    struct actor *self = actor_begin(v);
    if (!self)
        return -EDEADLK;
    lock_share(v, self, file->handle.inode);
    uint64_t before, *position = file_position(file);
    off_t result;
    do {
        before = LOAD(*position);
        result = seek_target(v, inode_at(v, file->handle.inode), before, offset, whence);
    } while (result >= 0 && !SWAP_IF(*position, before, result));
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

void simurgh_limit_file_size(struct simurgh *v, uint64_t bytes)
{
    ENTRY(v);
    STORE(v->max_file_bytes, MIN(bytes, MAX_FILE_BYTES));
}

int file_resize(struct simurgh *v, struct actor *self, uint64_t object, uint64_t size)
{
    struct inode *inode = inode_at(v, object);
    uint64_t old_size = inode->size;
    if (size > MAX(old_size, LOAD(v->max_file_bytes)))
        return -EFBIG;
    int error = mapping_permits_cut(v, object, size);
    if (error)
        return error;
    data_truncate(v, self, inode, size);
    if (size < old_size && shadow_of(v, object)->mapped)
        mapping_zero_tail(v, inode);
    return 0;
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
    int error = LOAD(file->flags) & O_PATH ? -EBADF
                : !allows(file, O_WRONLY)  ? -EINVAL
                                           : edit_begin(v, file->handle, &self);
    if (!error) {
        error = file_resize(v, self, file->handle.inode, size);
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
    else if (end > MAX(inode->size, LOAD(v->max_file_bytes)))
        error = -EFBIG;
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
