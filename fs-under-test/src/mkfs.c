/* Making an empty volume. */
#include <libgen.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "volume.h"

#define DEVICE_PROBE_BYTES (1UL << 20)
#define LARGE_VOLUME_BYTES (32UL << 20)
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif

static bool is_zero(const char *bytes, size_t size)
{
    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static int refuse_contents(const char *start, size_t size, struct simurgh_cause *cause)
{
    bool volume = size >= 8 && memcmp(start, FORMAT_MAGIC, 8) == 0;
    return refuse(cause, EEXIST, volume ? "it holds a volume already" : "it holds other data");
}

static int check_file_is_blank(int fd, struct simurgh_cause *cause)
{
    char buffer[4 * BLOCK_BYTES];
    for (off_t offset = 0; (offset = lseek(fd, offset, SEEK_DATA)) >= 0;) {
        ssize_t size = pread(fd, buffer, sizeof buffer, offset);
        if (size <= 0)
            return size ? refuse_errno(cause, "read it") : 0;
        if (!is_zero(buffer, size))
            return refuse_contents(buffer, offset ? 0 : size, cause);
        offset += size;
    }
    return errno == ENXIO ? 0 : refuse_errno(cause, "read it");
}

static int check_size(uint64_t size, struct simurgh_cause *cause)
{
    if (size >= MIN_POOL_BYTES && size <= MAX_POOL_BYTES && size % BLOCK_BYTES == 0)
        return 0;
    return refuse(cause, EINVAL,
                  "a volume's size is a multiple of 4 KiB from 64 KiB to 16 TiB, not %lu bytes",
                  size);
}

/* All blocks are reserved now, since a store to a mapping cannot report a full disk. */
static int size_file(int fd, uint64_t size, off_t old_size, struct simurgh_cause *cause)
{
    struct statvfs disk;
    if (fstatvfs(fd, &disk) == 0 && disk.f_blocks &&
        size > (uint64_t)old_size + disk.f_bfree * disk.f_frsize)
        return refuse(cause, ENOSPC, "its file system has no room for %lu bytes", size);
    errno = posix_fallocate(fd, 0, (off_t)size);
    int error = errno ? refuse_errno(cause, "reserve its space") : 0;
    if (ftruncate(fd, error ? old_size : (off_t)size) != 0 || fsync(fd) != 0)
        return error ? error : refuse_errno(cause, "set its size");
    return error;
}

/* The magic is cleared first and stored last, so a crash leaves no half-made volume (C20). */
static void format(const struct pool *pool, uint64_t size)
{
    struct superblock super = {.version = FORMAT_VERSION, .block_bytes = BLOCK_BYTES};
    struct superblock *stored = (struct superblock *)pool->base;
    uint64_t *magic = (uint64_t *)pool->base;
    super.pool_bytes = size;
    super.root = first_block(size / BLOCK_BYTES) * BLOCK_BYTES;
    STORE(*magic, 0);
    pm_persist(pool, magic, sizeof *magic);
    pm_zero(pool, pool->base, super.root + BLOCK_BYTES);
    pm_fence(pool);

    int64_t now = tick_ns();
    struct inode root = {.head = HEAD_VALID, .mode = S_IFDIR | 0755, .links = 1};
    root.owner = (uint64_t)getegid() << 32 | geteuid();
    root.atime_ns = root.mtime_ns = root.ctime_ns = now;
    pm_copy(pool, pool->base + super.root, &root, sizeof root);
    pm_copy(pool, pool->base + SLAB_TABLE + super.root / BLOCK_BYTES, &(uint8_t){DIRECTORIES}, 1);
    uint64_t magic_word;
    memcpy(&magic_word, FORMAT_MAGIC, sizeof magic_word);
    memcpy(super.magic, &magic_word, sizeof magic_word);
    super.checksum = superblock_checksum(&super);
    pm_copy(pool, &stored->version, &super.version, sizeof super - sizeof super.magic);
    pm_fence(pool);
    STORE(*magic, magic_word);
    pm_persist(pool, magic, sizeof *magic);
}

/* A DAX mapping has huge pages by itself. A file in memory keeps those that it is given once.
 * If the kernel refuses, only speed is lost. */
static void use_huge_pages(const struct pool *pool, int fd)
{
    if (pool->file_bytes >= LARGE_VOLUME_BYTES && is_tmpfs_file(fd))
        madvise(pool->base, pool->file_bytes, MADV_COLLAPSE);
}

/* Also of a file that existed, since whoever made it may not have synced its name. */
static int sync_name(const char *path, int fd, struct simurgh_cause *cause)
{
    char *resolved = realpath(path, NULL);
    int folder = resolved ? open(dirname(resolved), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    /* A folder that we cannot read, or that has no fsync, is synced with its whole file system. */
    bool synced =
        (folder >= 0 && fsync(folder) == 0) || ((folder < 0 || errno == EINVAL) && syncfs(fd) == 0);
    int error = synced ? 0 : refuse_errno(cause, "sync its folder");
    if (folder >= 0)
        close(folder);
    free(resolved);
    return error;
}

static int make(const char *path, int fd, uint64_t size, bool overwrite,
                struct simurgh_cause *cause)
{
    struct stat status;
    struct pool pool = {0};
    if (fstat(fd, &status) != 0)
        return refuse_errno(cause, "examine it");
    bool is_file = S_ISREG(status.st_mode);
    int error = is_file && !overwrite ? check_file_is_blank(fd, cause) : 0;
    if (!error && is_file) {
        size = size ? size : (uint64_t)status.st_size;
        error = check_size(size, cause);
        error = error ? error : size_file(fd, size, status.st_size, cause);
        error = error ? error : sync_name(path, fd, cause);
    }
    error = error ? error : pool_map(&pool, fd, true, cause);
    if (error)
        return error;
    size = size ? size : pool.file_bytes;
    if (size > pool.file_bytes)
        error = refuse(cause, ENOSPC, "the device has only %lu bytes", pool.file_bytes);
    else if (!is_file && !overwrite && !is_zero(pool.base, MIN(size, DEVICE_PROBE_BYTES)))
        error = refuse_contents(pool.base, size, cause);
    else
        error = check_size(size, cause);
    if (!error && is_file)
        use_huge_pages(&pool, fd);
    if (!error)
        format(&pool, size);
    pool_unmap(&pool);
    return error;
}

int simurgh_mkfs(const char *path, uint64_t size, int flags, struct simurgh_cause *cause)
{
    int shared_id;
    int fd = pool_enter(path, O_RDWR | O_CREAT | O_EXCL, &shared_id, cause);
    bool created = fd >= 0;
    if (fd == -EEXIST)
        fd = pool_enter(path, O_RDWR, &shared_id, cause);
    if (fd < 0)
        return fd;
    int error = shared_id >= 0 ? refuse(cause, EBUSY, "it is in use")
                               : make(path, fd, size, flags & SIMURGH_OVERWRITE, cause);
    if (error && error != -EEXIST && error != -EBUSY && created)
        unlink(path);
    pool_leave(fd);
    return error;
}
