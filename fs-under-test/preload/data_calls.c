/* Reading, writing, seeking and copying. */
#include "numbers.h"

#include <sys/sendfile.h>
#include <sys/uio.h>

#include "process_settings.h"
#include "session.h"

#define AT_POSITION (-1) /* in place of an offset */
#define COPY_BYTES (128UL << 10)
#define MAX_TRANSFER_BYTES 0x7ffff000UL /* as on Linux */
/* These ask for nothing that a write to the volume does not do anyway. */
#define VECTOR_FLAGS (RWF_HIPRI | RWF_DSYNC | RWF_SYNC)

static bool is_bad_buffer(const void *buffer, size_t size)
{
    return size && is_bad_address(buffer);
}

EXPORT ssize_t read(int fd, void *buffer, size_t size)
{
    if (!is_volume_fd(fd))
        return HOST(read)(fd, buffer, size);
    return libc_result(
        is_bad_buffer(buffer, size) ? -EFAULT : simurgh_read(volume, file_of(fd), buffer, size));
}

EXPORT ssize_t write(int fd, const void *buffer, size_t size)
{
    if (!is_volume_fd(fd))
        return HOST(write)(fd, buffer, size);
    if (is_bad_buffer(buffer, size))
        return libc_result(-EFAULT);
    return size_limit_check(libc_result(simurgh_write(volume, file_of(fd), buffer, size)));
}

EXPORT ssize_t pread(int fd, void *buffer, size_t size, off_t offset)
{
    if (!is_volume_fd(fd))
        return HOST(pread)(fd, buffer, size, offset);
    return libc_result(is_bad_buffer(buffer, size)
                           ? -EFAULT
                           : simurgh_pread(volume, file_of(fd), buffer, size, offset));
}

EXPORT ssize_t pwrite(int fd, const void *buffer, size_t size, off_t offset)
{
    if (!is_volume_fd(fd))
        return HOST(pwrite)(fd, buffer, size, offset);
    if (is_bad_buffer(buffer, size))
        return libc_result(-EFAULT);
    return size_limit_check(libc_result(simurgh_pwrite(volume, file_of(fd), buffer, size, offset)));
}

EXPORT off_t lseek(int fd, off_t offset, int whence)
{
    return is_volume_fd(fd) ? libc_result(simurgh_lseek(volume, file_of(fd), offset, whence))
                            : HOST(lseek)(fd, offset, whence);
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

static ssize_t transfer(int fd, void *buffer, size_t size, off_t offset, bool writes)
{
    if (offset == AT_POSITION)
        return writes ? write(fd, buffer, size) : read(fd, buffer, size);
    return writes ? pwrite(fd, buffer, size, offset) : pread(fd, buffer, size, offset);
}

/* The buffers are joined, so that the call is as atomic as a plain one. */
static ssize_t transfer_vector(int fd, const struct iovec *parts, int count, off_t offset,
                               bool writes)
{
    char small[PAGE_BYTES];
    ssize_t total = 0;
    if (count < 0 || count > UIO_MAXIOV)
        return libc_result(-EINVAL);
    if (is_bad_buffer(parts, count))
        return libc_result(-EFAULT);
    for (int i = 0; i < count; i++) {
        if (__builtin_add_overflow(total, parts[i].iov_len, &total))
            return libc_result(-EINVAL);
        if (is_bad_buffer(parts[i].iov_base, parts[i].iov_len))
            return libc_result(-EFAULT);
    }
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

EXPORT ssize_t readv(int fd, const struct iovec *parts, int count)
{
    return is_volume_fd(fd) ? transfer_vector(fd, parts, count, AT_POSITION, false)
                            : HOST(readv)(fd, parts, count);
}

EXPORT ssize_t preadv(int fd, const struct iovec *parts, int count, off_t offset)
{
    if (!is_volume_fd(fd))
        return HOST(preadv)(fd, parts, count, offset);
    return offset < 0 ? libc_result(-EINVAL) : transfer_vector(fd, parts, count, offset, false);
}

EXPORT ssize_t preadv2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    if (!is_volume_fd(fd))
        return HOST(preadv2)(fd, parts, count, offset, flags);
    return flags & ~VECTOR_FLAGS ? libc_result(-EOPNOTSUPP)
                                 : transfer_vector(fd, parts, count, offset, false);
}

EXPORT ssize_t writev(int fd, const struct iovec *parts, int count)
{
    return is_volume_fd(fd) ? transfer_vector(fd, parts, count, AT_POSITION, true)
                            : HOST(writev)(fd, parts, count);
}

EXPORT ssize_t pwritev(int fd, const struct iovec *parts, int count, off_t offset)
{
    if (!is_volume_fd(fd))
        return HOST(pwritev)(fd, parts, count, offset);
    return offset < 0 ? libc_result(-EINVAL) : transfer_vector(fd, parts, count, offset, true);
}

EXPORT ssize_t pwritev2(int fd, const struct iovec *parts, int count, off_t offset, int flags)
{
    if (!is_volume_fd(fd))
        return HOST(pwritev2)(fd, parts, count, offset, flags);
    return flags & ~VECTOR_FLAGS ? libc_result(-EOPNOTSUPP)
                                 : transfer_vector(fd, parts, count, offset, true);
}

/* Reads at an offset, so that the source's position moves only by what was written. */
static ssize_t copy(int from, off_t *from_at, int to, off_t *to_at, size_t size)
{
    if ((from_at && *from_at < 0) || (to_at && *to_at < 0))
        return libc_result(-EINVAL);
    off_t start = from_at ? *from_at : lseek(from, 0, SEEK_CUR);
    if (start < 0)
        return errno == ESPIPE ? libc_result(-EINVAL) : -1;
    size = MIN(size, MAX_TRANSFER_BYTES);
    char *buffer = malloc(MIN(size, COPY_BYTES) + 1);
    if (!buffer)
        return -1;
    ssize_t done = 0, got, put;
    do {
        got = pread(from, buffer, MIN(size - done, COPY_BYTES), start + done);
        put = got <= 0 ? got : transfer(to, buffer, got, to_at ? *to_at + done : AT_POSITION, true);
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
    if (!is_volume_fd(from) && !is_volume_fd(to))
        return HOST(sendfile)(to, from, from_at, size);
    int flags = fcntl(to, F_GETFL, 0L);
    if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
        return libc_result(-EBADF);
    return flags & O_APPEND ? libc_result(-EINVAL) : copy(from, from_at, to, NULL, size);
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

/* Between two file systems Linux gives EXDEV too, and programs then read and write instead. */
EXPORT ssize_t copy_file_range(int from, off_t *from_at, int to, off_t *to_at, size_t size,
                               unsigned flags)
{
    if (!is_volume_fd(from) && !is_volume_fd(to))
        return HOST(copy_file_range)(from, from_at, to, to_at, size, flags);
    struct stat source, target;
    if (fstat(from, &source) != 0 || fstat(to, &target) != 0)
        return -1;
    if (S_ISDIR(source.st_mode) || S_ISDIR(target.st_mode))
        return libc_result(-EISDIR);
    if (flags || !S_ISREG(source.st_mode) || !S_ISREG(target.st_mode))
        return libc_result(-EINVAL);
    int target_flags = fcntl(to, F_GETFL, 0L);
    if (target_flags & O_APPEND || (target_flags & O_ACCMODE) == O_RDONLY)
        return libc_result(-EBADF);
    if (source.st_dev != target.st_dev)
        return libc_result(-EXDEV);
    if (source.st_ino == target.st_ino &&
        ranges_overlap(from, from_at, to, to_at, size, source.st_size))
        return libc_result(-EINVAL);
    /* Stops at the source's present end, which a copy within one file would keep moving. */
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
