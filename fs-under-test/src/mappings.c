/* Shared mappings: a file's own blocks, mapped from the pool a second time.
 *
 * No process can take pages from another, so a mapped file must keep its blocks. Each mapping
 * holds the kernel's lock on a byte of the pool that stands for the file. The lock ends with the
 * last page that any process has mapped, and a call that would free blocks tests it first.
 */
#include <sys/mman.h>

#include "attributes.h"
#include "blocks.h"
#include "data.h"
#include "descriptors.h"
#include "filemap.h"
#include "lock_owners.h"
#include "mappings.h"
#include "processes.h"

static off_t mapped_byte(uint64_t inode)
{
    return MAPPED_BYTES + (off_t)(inode / sizeof(struct inode) % (OWNER_BYTES - MAPPED_BYTES));
}

/* The pool offset of a block of the file, or 0 for a hole or an unwritten block. */
static uint64_t written_block(const struct simurgh *v, const struct inode *inode, uint64_t index,
                              uint64_t *span)
{
    uint64_t word = map_find(v, inode, index, span);
    return word & MAP_UNWRITTEN ? 0 : word & MAP_BLOCK;
}

static void flush_blocks(struct simurgh *v, struct inode *inode, uint64_t first, uint64_t end)
{
    uint64_t start = 0, bytes = 0;
    for (uint64_t index = first, span; index < MIN(end, blocks_for(inode->size)); index += span) {
        uint64_t block = written_block(v, inode, index, &span);
        if (!block)
            continue;
        if (bytes && block != start + bytes) {
            pm_flush(&v->pool, address_at(v, start), bytes);
            bytes = 0;
        }
        start = bytes ? start : block;
        bytes += BLOCK_BYTES;
    }
    if (bytes)
        pm_flush(&v->pool, address_at(v, start), bytes);
    pm_fence(&v->pool);
}

/* If the last mapping has ended, makes its stores durable and clears the file's `mapped` flags. */
static bool is_mapped(struct simurgh *v, uint64_t object)
{
    struct shadow *shadow = shadow_of(v, object);
    if (!shadow->mapped)
        return false;
    if (pool_is_held(v, mapped_byte(object)))
        return true;
    if (shadow->mapped & MAPPED_TO_WRITE)
        flush_blocks(v, inode_at(v, object), 0, UINT64_MAX);
    STORE(shadow->mapped, 0);
    return false;
}

int mapping_permits_cut(struct simurgh *v, uint64_t object, uint64_t offset)
{
    bool frees = blocks_for(offset) < blocks_for(inode_at(v, object)->size);
    return frees && is_mapped(v, object) ? -EBUSY : 0;
}

void mapping_zero_tail(struct simurgh *v, const struct inode *inode)
{
    uint64_t used = inode->size % BLOCK_BYTES, span;
    uint64_t block = used ? written_block(v, inode, inode->size / BLOCK_BYTES, &span) : 0;
    if (!block)
        return;
    pm_zero(&v->pool, address_at(v, block + used), BLOCK_BYTES - used);
    /* The zeros need not be durable, but they must land before the next writer's bytes. */
    __builtin_ia32_sfence();
}

/* Gives each of the file blocks [first, end) a written block, and zeroes what lies beyond the size
 * in the last. Leaves mtime as it was. */
static int fill_holes(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t first,
                      uint64_t end)
{
    static const char zeros[BLOCK_BYTES];
    if (end - first > blocks_free(v) + inode->blocks)
        return -ENOMEM;
    int64_t mtime_ns = inode->mtime_ns;
    int error = 0;
    for (uint64_t index = first, span; !error && index < end; index++) {
        uint64_t offset = index * BLOCK_BYTES, size = MIN(BLOCK_BYTES, inode->size - offset);
        if (!written_block(v, inode, index, &span) &&
            data_write(v, self, inode, zeros, size, offset) < 0)
            error = -ENOMEM;
        else if (size < BLOCK_BYTES)
            pm_zero(&v->pool, address_at(v, written_block(v, inode, index, &span) + size),
                    BLOCK_BYTES - size);
    }
    STORE(inode->mtime_ns, mtime_ns);
    pm_persist(&v->pool, inode, LINE_BYTES);
    return error;
}

/* The arguments of mmap, with the range in file blocks. */
struct map_request {
    void *address;
    int protection, flags;
    uint64_t first, end;
};

/* Reserves the addresses, then maps each run of adjacent blocks into them. */
static int map_runs(const struct simurgh *v, const struct inode *inode, int fd,
                    struct map_request *request)
{
    const int placing = MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_32BIT;
    size_t bytes = (request->end - request->first) * BLOCK_BYTES;
    char *start = mmap(request->address, bytes, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | (request->flags & placing), -1, 0);
    if (start == MAP_FAILED)
        return -errno;
    for (uint64_t index = request->first, run, span; index < request->end; index += run) {
        uint64_t block = written_block(v, inode, index, &span);
        run = 1;
        while (index + run < request->end &&
               written_block(v, inode, index + run, &span) == block + run * BLOCK_BYTES)
            run++;
        if (mmap(start + (index - request->first) * BLOCK_BYTES, run * BLOCK_BYTES,
                 request->protection, (request->flags & ~placing) | MAP_FIXED, fd,
                 (off_t)block) == MAP_FAILED) {
            int error = errno;
            munmap(start, bytes);
            return -error;
        }
    }
    request->address = start;
    return 0;
}

static int map_locked(struct simurgh *v, struct actor *self, uint64_t object, bool writable,
                      struct map_request *request)
{
    struct inode *inode = inode_at(v, object);
    struct shadow *shadow = shadow_of(v, object);
    if (request->end > blocks_for(inode->size))
        return -ENODEV;
    int error = fill_holes(v, self, inode, request->first, request->end);
    if (error)
        return error;
    /* A read-only descriptor makes the kernel refuse a later mprotect to PROT_WRITE. */
    int fd = pool_reopen(v, writable ? O_RDWR : O_RDONLY);
    if (fd < 0)
        return -errno;
    STORE(shadow->mapped, shadow->mapped | MAPPED_TO_READ | (writable ? MAPPED_TO_WRITE : 0));
    error = pool_lock(fd, F_OFD_SETLK, F_RDLCK, mapped_byte(object))
                ? -errno
                : map_runs(v, inode, fd, request);
    close(fd);
    if (!error && request->protection & PROT_WRITE) {
        inode_stamp(v, inode, true, false);
        pm_fence(&v->pool);
    }
    return error;
}

static int check_request(const struct simurgh *v, const struct file *file, int protection)
{
    int flags = LOAD(file->flags), access = flags & O_ACCMODE;
    if (flags & O_PATH)
        return -EBADF;
    if (access != O_RDWR && (access != O_RDONLY || protection & PROT_WRITE))
        return -EACCES;
    return S_ISREG(file->mode) && v->pool.alignment == BLOCK_BYTES ? 0 : -ENODEV;
}

int simurgh_mmap(struct simurgh *v, int descriptor, void **address, size_t length, int protection,
                 int flags, off_t offset)
{
    ENTRY(v);
    int type = flags & MAP_TYPE;
    if (!length || offset < 0 || offset % BLOCK_BYTES ||
        (type != MAP_SHARED && type != MAP_SHARED_VALIDATE))
        return -EINVAL;
    if (length > MAX_FILE_BYTES)
        return -ENOMEM;
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    struct map_request request = {*address, protection, flags, offset / BLOCK_BYTES,
                                  blocks_for(offset + length)};
    struct actor *self = NULL;
    int error = check_request(v, file, protection);
    if (!error)
        error = edit_begin(v, file->handle, &self);
    if (!error) {
        bool writable = (LOAD(file->flags) & O_ACCMODE) == O_RDWR;
        error = map_locked(v, self, file->handle.inode, writable, &request);
        edit_end(v, self);
    }
    file_put(v, file);
    *address = request.address;
    return error;
}

int simurgh_sync(struct simurgh *v, int descriptor, uint64_t offset, uint64_t length)
{
    ENTRY(v);
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    uint64_t object = file->handle.inode;
    struct actor *self = NULL;
    int error = LOAD(file->flags) & O_PATH ? -EBADF : 0;
    if (!error && S_ISREG(file->mode) && LOAD(shadow_of(v, object)->mapped) & MAPPED_TO_WRITE)
        error = edit_begin(v, file->handle, &self);
    if (self) {
        uint64_t end = MIN(offset, MAX_FILE_BYTES) + MIN(length, MAX_FILE_BYTES);
        if (length)
            flush_blocks(v, inode_at(v, object), offset / BLOCK_BYTES, blocks_for(end));
        else if (is_mapped(v, object))
            flush_blocks(v, inode_at(v, object), 0, UINT64_MAX);
        edit_end(v, self);
    }
    file_put(v, file);
    return error;
}

static int sync_if_mapped(struct simurgh *v, uint64_t object)
{
    struct inode *inode = inode_at(v, object);
    uint64_t head = LOAD(inode->head);
    if (!(LOAD(shadow_of(v, object)->mapped) & MAPPED_TO_WRITE) || (head & HEAD_BITS) != HEAD_VALID)
        return 0;
    struct actor *self = NULL;
    int error = edit_begin(v, (struct handle){object, head & HEAD_GENERATION}, &self);
    if (error)
        return error == -ESTALE ? 0 : error;
    if (S_ISREG(inode->mode) && is_mapped(v, object))
        flush_blocks(v, inode, 0, UINT64_MAX);
    edit_end(v, self);
    return 0;
}

int simurgh_sync_volume(struct simurgh *v)
{
    ENTRY(v);
    int error = 0;
    for (uint64_t block = 0; !error && block < v->pool.blocks; block++) {
        if (LOAD(*slab_byte(v, block)) != INODES)
            continue;
        for (uint64_t offset = 0; !error && offset < BLOCK_BYTES; offset += sizeof(struct inode))
            error = sync_if_mapped(v, block * BLOCK_BYTES + offset);
    }
    return error;
}

int simurgh_mark_modified(struct simurgh *v, int descriptor)
{
    ENTRY(v);
    struct file *file = file_get(v, descriptor);
    if (!file)
        return -EBADF;
    struct actor *self = NULL;
    int error =
        (LOAD(file->flags) & O_ACCMODE) == O_RDWR ? edit_begin(v, file->handle, &self) : -EBADF;
    if (!error) {
        inode_stamp(v, inode_at(v, file->handle.inode), true, false);
        edit_end(v, self);
    }
    file_put(v, file);
    return error;
}
