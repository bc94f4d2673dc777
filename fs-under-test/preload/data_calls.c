/* Reading, writing, seeking and copying. */
#include "preload.h"

#include <sys/sendfile.h>
#include <sys/uio.h>

#define COPY_BYTES (128UL << 10)

/* Whether the library has the position. If so it keeps it until position_leave. */
static bool position_enter(int file, bool threaded)
{
    struct description *description = &descriptions[file];
    if (!threaded)
        return description->sharing == PRIVATE;
    for (;;) {
        __atomic_add_fetch(&description->movers, 1, __ATOMIC_SEQ_CST);
        enum sharing sharing = __atomic_load_n(&description->sharing, __ATOMIC_SEQ_CST);
        if (sharing == PRIVATE)
            return true;
        __atomic_sub_fetch(&description->movers, 1, __ATOMIC_SEQ_CST);
        if (sharing == SHARED)
            return false;
        GUARDED; /* which whoever shares it is holding */
    }
}

static long position_leave(int file, bool threaded, long result)
{
    if (threaded)
        __atomic_sub_fetch(&descriptions[file].movers, 1, __ATOMIC_SEQ_CST);
    return answer(result);
}

/* The position moves first, so that processes which share it get a range each. */
static ssize_t transfer_shared(int fd, void *buffer, size_t size, bool writes)
{
    size = MIN(size, MAX_TRANSFER_BYTES);
    off_t end = HOST(lseek)(fd, (off_t)size, SEEK_CUR);
    if (end < 0)
        return -1;
    ssize_t count = writes ? simurgh_pwrite(volume, inner(fd), buffer, size, end - (off_t)size)
                           : simurgh_pread(volume, inner(fd), buffer, size, end - (off_t)size);
    if (count != (ssize_t)size)
        HOST(lseek)(fd, (count > 0 ? count : 0) - (off_t)size, SEEK_CUR);
    return answer(count);
}

static ssize_t read_shared(int fd, void *buffer, size_t size)
{
    return transfer_shared(fd, buffer, size, false);
}

static ssize_t write_shared(int fd, const void *buffer, size_t size)
{
    int file = inner(fd);
    if (!(simurgh_get_flags(volume, file) & O_APPEND))
        return transfer_shared(fd, (void *)buffer, size, true);
    ssize_t count = simurgh_write(volume, file, buffer, size);
    if (count > 0)
        HOST(lseek)(fd, simurgh_lseek(volume, file, 0, SEEK_CUR), SEEK_SET);
    return answer(count);
}

static off_t lseek_shared(int fd, off_t offset, int whence)
{
    if (simurgh_get_flags(volume, inner(fd)) & O_PATH)
        return answer(-EBADF);
    if (whence == SEEK_SET || whence == SEEK_CUR)
        return HOST(lseek)(fd, offset, whence);
    off_t position = CARRY(simurgh_lseek, inner(fd), offset, whence);
    return position < 0 ? position : HOST(lseek)(fd, position, SEEK_SET);
}

#define AT_POSITION(type, name, parameters, ...)                                                   \
    EXPORT type name parameters                                                                    \
    {                                                                                              \
        if (!is_ours(fd))                                                                          \
            return HOST(name)(fd, __VA_ARGS__);                                                    \
        int file = inner(fd);                                                                      \
        bool threaded = !__libc_single_threaded;                                                   \
        if (file < 0)                                                                              \
            return answer(-EBADF);                                                                 \
        if (!position_enter(file, threaded))                                                       \
            return name##_shared(fd, __VA_ARGS__);                                                 \
        return position_leave(file, threaded, simurgh_##name(volume, file, __VA_ARGS__));          \
    }

AT_POSITION(ssize_t, read, (int fd, void *buffer, size_t size), buffer, size)
AT_POSITION(ssize_t, write, (int fd, const void *buffer, size_t size), buffer, size)
AT_POSITION(off_t, lseek, (int fd, off_t offset, int whence), offset, whence)

EXPORT ssize_t pread(int fd, void *buffer, size_t size, off_t offset)
{
    return is_ours(fd) ? CARRY(simurgh_pread, inner(fd), buffer, size, offset)
                       : HOST(pread)(fd, buffer, size, offset);
}

EXPORT ssize_t pwrite(int fd, const void *buffer, size_t size, off_t offset)
{
    return is_ours(fd) ? CARRY(simurgh_pwrite, inner(fd), buffer, size, offset)
                       : HOST(pwrite)(fd, buffer, size, offset);
}

EXPORT ssize_t __read_chk(int fd, void *buffer, size_t size, size_t room)
{
    if (size > room)
        __chk_fail();
    return read(fd, buffer, size);
}

EXPORT ssize_t __pread_chk(int fd, void *buffer, size_t size, off_t offset, size_t room)
{
    if (size > room)
        __chk_fail();
    return pread(fd, buffer, size, offset);
}

/* An offset of -1 means the position. */
static ssize_t transfer(int fd, void *buffer, size_t size, off_t offset, bool writes)
{
    if (offset == -1)
        return writes ? write(fd, buffer, size) : read(fd, buffer, size);
    return writes ? pwrite(fd, buffer, size, offset) : pread(fd, buffer, size, offset);
}

/* The buffers are joined, so that the call is as atomic as a plain one. */
static ssize_t transfer_vector(int fd, const struct iovec *parts, int count, off_t offset,
                               bool writes)
{
    char small[PAGE_BYTES];
    ssize_t total = 0;
    bool valid = count >= 0 && count <= UIO_MAXIOV;
    for (int i = 0; valid && i < count; i++)
        valid = !__builtin_add_overflow(total, parts[i].iov_len, &total);
    if (!valid)
        return answer(-EINVAL);
    if (count == 1)
        return transfer(fd, parts->iov_base, total, offset, writes);
    total = MIN(total, (ssize_t)MAX_TRANSFER_BYTES);
    char *joined = total <= (ssize_t)sizeof small ? small : malloc(total);
    if (!joined)
        return -1;
    ssize_t size = writes ? total : transfer(fd, joined, total, offset, false);
    for (ssize_t done = 0, part; done < size; done += part, parts++) {
        part = MIN((ssize_t)parts->iov_len, size - done);
        if (part)
            writes ? memcpy(joined + done, parts->iov_base, part)
                   : memcpy(parts->iov_base, joined + done, part);
    }
    if (writes)
        size = transfer(fd, joined, total, offset, true);
    if (joined != small)
        free(joined);
    return size;
}

#define VECTORED(name, writes)                                                                     \
    EXPORT ssize_t name(int fd, const struct iovec *parts, int count)                              \
    {                                                                                              \
        return is_ours(fd) ? transfer_vector(fd, parts, count, -1, writes)                         \
                           : HOST(name)(fd, parts, count);                                         \
    }                                                                                              \
    EXPORT ssize_t p##name(int fd, const struct iovec *parts, int count, off_t offset)             \
    {                                                                                              \
        if (!is_ours(fd))                                                                          \
            return HOST(p##name)(fd, parts, count, offset);                                        \
        return offset < 0 ? answer(-EINVAL) : transfer_vector(fd, parts, count, offset, writes);   \
    }                                                                                              \
    EXPORT ssize_t p##name##2(int fd, const struct iovec *parts, int count, off_t at, int flags)   \
    {                                                                                              \
        if (!is_ours(fd))                                                                          \
            return HOST(p##name##2)(fd, parts, count, at, flags);                                  \
        return flags & ~(RWF_HIPRI | RWF_DSYNC | RWF_SYNC)                                         \
                   ? answer(-EOPNOTSUPP)                                                           \
                   : transfer_vector(fd, parts, count, at, writes);                                \
    }

VECTORED(readv, false)
VECTORED(writev, true)

/* Reads at an offset, so that the source moves only by what the target has taken. */
static ssize_t copy(int from, off_t *from_at, int to, off_t *to_at, size_t size)
{
    if ((from_at && *from_at < 0) || (to_at && *to_at < 0))
        return answer(-EINVAL);
    off_t start = from_at ? *from_at : lseek(from, 0, SEEK_CUR);
    if (start < 0)
        return errno == ESPIPE ? answer(-EINVAL) : -1;
    size = MIN(size, MAX_TRANSFER_BYTES);
    char *buffer = malloc(MIN(size, COPY_BYTES) + 1);
    if (!buffer)
        return -1;
    ssize_t done = 0, got, put;
    do {
        got = pread(from, buffer, MIN(size - done, COPY_BYTES), start + done);
        put = got <= 0 ? got : transfer(to, buffer, got, to_at ? *to_at + done : -1, true);
        done += put > 0 ? put : 0;
    } while (got > 0 && put == got);
    free(buffer);
    if (done <= 0)
        return put;
    if (from_at)
        *from_at += done;
    else
        lseek(from, done, SEEK_CUR);
    if (to_at)
        *to_at += done;
    return done;
}

EXPORT ssize_t sendfile(int to, int from, off_t *from_at, size_t size)
{
    if (!is_ours(from) && !is_ours(to))
        return HOST(sendfile)(to, from, from_at, size);
    int flags = fcntl(to, F_GETFL, 0L);
    if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
        return answer(-EBADF);
    return flags & O_APPEND ? answer(-EINVAL) : copy(from, from_at, to, NULL, size);
}

static bool ranges_overlap(int from, const off_t *from_at, int to, const off_t *to_at, size_t size,
                           off_t file_bytes)
{
    off_t source = from_at ? *from_at : lseek(from, 0, SEEK_CUR);
    off_t target = to_at ? *to_at : lseek(to, 0, SEEK_CUR);
    if (source < 0 || target < 0 || source >= file_bytes)
        return false;
    return (size_t)labs(source - target) < MIN(size, (size_t)(file_bytes - source));
}

/* Between two file systems Linux gives EXDEV too, on which programs read and write instead. */
EXPORT ssize_t copy_file_range(int from, off_t *from_at, int to, off_t *to_at, size_t size,
                               unsigned flags)
{
    if (!is_ours(from) && !is_ours(to))
        return HOST(copy_file_range)(from, from_at, to, to_at, size, flags);
    struct stat source, target;
    if (fstat(from, &source) != 0 || fstat(to, &target) != 0)
        return -1;
    if (S_ISDIR(source.st_mode) || S_ISDIR(target.st_mode))
        return answer(-EISDIR);
    if (flags || !S_ISREG(source.st_mode) || !S_ISREG(target.st_mode))
        return answer(-EINVAL);
    int target_flags = fcntl(to, F_GETFL, 0L);
    if (target_flags & O_APPEND || (target_flags & O_ACCMODE) == O_RDONLY)
        return answer(-EBADF);
    if (source.st_dev != target.st_dev)
        return answer(-EXDEV);
    if (source.st_ino == target.st_ino &&
        ranges_overlap(from, from_at, to, to_at, size, source.st_size))
        return answer(-EINVAL);
    /* No further than the present end, which a copy within the file moves. */
    off_t start = from_at ? *from_at : lseek(from, 0, SEEK_CUR);
    size_t left = start >= 0 && start < source.st_size ? source.st_size - start : 0;
    return copy(from, from_at, to, to_at, MIN(size, left));
}

ALSO_NAMED(__read, read);
ALSO_NAMED(__write, write);
ALSO_NAMED(__lseek, lseek);
ALSO_NAMED(lseek64, lseek);
ALSO_NAMED(pread64, pread);
ALSO_NAMED(__pread64, pread);
ALSO_NAMED(__pread64_chk, __pread_chk);
ALSO_NAMED(pwrite64, pwrite);
ALSO_NAMED(__pwrite64, pwrite);
ALSO_NAMED(preadv64, preadv);
ALSO_NAMED(pwritev64, pwritev);
ALSO_NAMED(preadv64v2, preadv2);
ALSO_NAMED(pwritev64v2, pwritev2);
ALSO_NAMED(sendfile64, sendfile);
