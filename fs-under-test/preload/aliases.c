/* Our files under the kernel's small numbers, as dup2 and so a shell's redirections want them.
 *
 * The number is held in the kernel by a stand-in: an empty, sealed, write-only memfd, on which a
 * call that we do not carry fails. Its name says which file it stands for, and its offset is the
 * file's position. So the kernel itself shares both through dup, fork and exec.
 */
#include "preload.h"

#include <dirent.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)

struct alias aliases[MAX_ALIASES];

/* So that dup2(fd, 1) and dup2(fd, 2) share one position. */
int last_aliased;
static int last_alias;
static ino_t last_stand_in;

static ino_t stand_in_at(int fd)
{
    struct stat status;
    return HOST(fstat)(fd, &status) == 0 && status.st_nlink == 0 ? status.st_ino : 0;
}

void alias_forget(int fd)
{
    if ((unsigned)fd < MAX_ALIASES && aliases[fd].stand_in && !is_borrowing_memory() &&
        __atomic_exchange_n(&aliases[fd].stand_in, 0, __ATOMIC_SEQ_CST))
        simurgh_close(volume, aliases[fd].file);
}

/* The number may have been closed and used again behind our back, as by close_range. */
bool alias_holds(int fd)
{
    int error = errno;
    bool holds = stand_in_at(fd) == aliases[fd].stand_in;
    if (!holds)
        alias_forget(fd);
    errno = error;
    return holds;
}

/* The C library's own streams would write to the stand-in. */
static void replace_standard_stream(int fd)
{
    static bool replaced[3];
    if (fd > STDERR_FILENO || replaced[fd])
        return;
    FILE **standard = fd == STDIN_FILENO ? &stdin : fd == STDOUT_FILENO ? &stdout : &stderr;
    FILE *stream = stream_on(fd, fd == STDIN_FILENO ? "r" : "w");
    if (!stream)
        return;
    if (fd == STDERR_FILENO || __flbf(*standard))
        setvbuf(stream, NULL, fd == STDERR_FILENO ? _IONBF : _IOLBF, 0);
    *standard = stream;
    replaced[fd] = true;
}

/* Takes over the library's descriptor `file`. */
static int remember(int fd, int file)
{
    if (file < 0 || fd >= MAX_ALIASES) {
        simurgh_close(volume, file);
        return file < 0 ? file : -EMFILE;
    }
    aliases[fd].file = file;
    __atomic_store_n(&aliases[fd].stand_in, stand_in_at(fd), __ATOMIC_RELEASE);
    replace_standard_stream(fd);
    return fd;
}

int alias_copied(int fd, int copy)
{
    if (copy < 0 || copy == fd || is_borrowing_memory())
        return copy;
    alias_forget(copy);
    int result = remember(copy, simurgh_dup(volume, inner(fd)));
    if (result < 0)
        HOST(close)(copy);
    return answer(result);
}

static int new_stand_in(int file)
{
    char name[LABEL_BYTES];
    if (answer(label_write(file, name)) != 0)
        return -1;
    int memory = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (memory < 0)
        return -1;
    snprintf(name, sizeof name, "/proc/self/fd/%d", memory);
    int fd = HOST(fcntl)(memory, F_ADD_SEALS, SEALS) ? -1 : HOST(open)(name, O_WRONLY | O_CLOEXEC);
    HOST(close)(memory);
    off_t position = simurgh_lseek(volume, file, 0, SEEK_CUR);
    if (fd >= 0 && position > 0)
        HOST(lseek)(fd, position, SEEK_SET);
    return fd;
}

static int put_stand_in(int fd, int number, int flags)
{
    if (is_alias(fd))
        return HOST(dup3)(fd, number, flags);
    if (fd == last_aliased && number != last_alias && stand_in_at(last_alias) == last_stand_in)
        return HOST(dup3)(last_alias, number, flags);
    int stand_in = new_stand_in(inner(fd));
    if (stand_in < 0)
        return -1;
    last_aliased = fd;
    last_alias = number;
    last_stand_in = stand_in_at(stand_in);
    if (stand_in == number)
        return HOST(fcntl)(number, F_SETFD, flags ? FD_CLOEXEC : 0) ? -1 : number;
    int result = HOST(dup3)(stand_in, number, flags);
    HOST(close)(stand_in);
    return result;
}

EXPORT int dup3(int fd, int number, int flags)
{
    if (!is_ours(fd))
        return HOST(dup3)(fd, number, flags);
    if (fd == number || flags & ~O_CLOEXEC)
        return answer(-EINVAL);
    if ((unsigned)number >= MAX_ALIASES)
        return answer(-EBADF);
    if (number == STDOUT_FILENO && !is_borrowing_memory())
        fflush(stdout);
    return alias_copied(fd, put_stand_in(fd, number, flags));
}

EXPORT int dup2(int fd, int number)
{
    if (!is_ours(fd))
        return HOST(dup2)(fd, number);
    if (fd == number)
        return fcntl(fd, F_GETFL, 0L) < 0 ? -1 : fd;
    return dup3(fd, number, 0);
}

ssize_t alias_read(int fd, void *buffer, size_t size)
{
    ssize_t count = pread(fd, buffer, size, HOST(lseek)(fd, 0, SEEK_CUR));
    if (count > 0)
        HOST(lseek)(fd, count, SEEK_CUR);
    return count;
}

/* The position moves first, so that processes which write at once get a range each. */
ssize_t alias_write(int fd, const void *buffer, size_t size)
{
    int file = inner(fd);
    if (simurgh_get_flags(volume, file) & O_APPEND) {
        ssize_t count = simurgh_write(volume, file, buffer, size);
        if (count > 0)
            HOST(lseek)(fd, simurgh_lseek(volume, file, 0, SEEK_CUR), SEEK_SET);
        return answer(count);
    }
    off_t end = HOST(lseek)(fd, (off_t)size, SEEK_CUR);
    if (end < 0)
        return -1;
    ssize_t count = simurgh_pwrite(volume, file, buffer, size, end - (off_t)size);
    if (count != (ssize_t)size)
        HOST(lseek)(fd, (count > 0 ? count : 0) - (off_t)size, SEEK_CUR);
    return answer(count);
}

off_t alias_seek(int fd, off_t offset, int whence)
{
    simurgh_lseek(volume, inner(fd), HOST(lseek)(fd, 0, SEEK_CUR), SEEK_SET);
    off_t position = answer(simurgh_lseek(volume, inner(fd), offset, whence));
    return position < 0 ? position : HOST(lseek)(fd, position, SEEK_SET);
}

void aliases_inherit(void)
{
    DIR *listing = HOST(opendir)("/proc/self/fd");
    if (!listing)
        return;
    for (const struct dirent *entry; (entry = HOST(readdir)(listing));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (entry->d_name[0] != '.' && HOST(fcntl)(fd, F_GET_SEALS) == SEALS) {
            int file = label_open(HOST(dirfd)(listing), entry->d_name);
            if (file >= 0)
                remember(fd, file);
        }
    }
    HOST(closedir)(listing);
}
