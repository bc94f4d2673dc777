/* stdio, on which C++'s streams are built too.
 *
 * Inside the C library a stream reaches the kernel through five entries of a table of functions,
 * which LD_PRELOAD does not touch. The layer puts its own there. So every FILE is the C library's
 * own, and stdout, freopen and wide characters work whatever becomes of a stream's descriptor.
 */
#include "streams.h"

#include <linux/futex.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "numbers.h"
#include "routes.h"
#include "working_directory.h"

/* Of glibc's FILE and its tables: part of its binary interface. */
#define TABLE_ENTRIES 21
#define NO_READS 0x4
#define NO_WRITES 0x8
#define APPENDING 0x1000

extern uintptr_t _IO_file_jumps[TABLE_ENTRIES], _IO_wfile_jumps[TABLE_ENTRIES];

ssize_t _IO_file_read(FILE *stream, void *buffer, ssize_t size);
ssize_t _IO_file_write(FILE *stream, const void *buffer, ssize_t size);
off_t _IO_file_seek(FILE *stream, off_t offset, int whence);
int _IO_file_stat(FILE *stream, void *status);
int _IO_file_close(FILE *stream);

static ssize_t stream_read(FILE *stream, void *buffer, ssize_t size)
{
    return is_volume_fd(stream->_fileno) ? read(stream->_fileno, buffer, size)
                                         : _IO_file_read(stream, buffer, size);
}

static ssize_t stream_write(FILE *stream, const void *buffer, ssize_t size)
{
    if (!is_volume_fd(stream->_fileno))
        return _IO_file_write(stream, buffer, size);
    ssize_t done = 0;
    for (ssize_t part; done < size; done += part) {
        part = write(stream->_fileno, (const char *)buffer + done, size - done);
        if (part < 0) {
            stream->_flags |= _IO_ERR_SEEN;
            break;
        }
    }
    if (stream->_offset >= 0)
        stream->_offset += done;
    return done;
}

static off_t stream_seek(FILE *stream, off_t offset, int whence)
{
    return lseek(stream->_fileno, offset, whence);
}

static int stream_stat(FILE *stream, void *status)
{
    return fstat(stream->_fileno, status);
}

static int stream_close(FILE *stream)
{
    if (is_volume_fd(stream->_fileno))
        return close(stream->_fileno);
    number_closed_on_host(stream->_fileno);
    return _IO_file_close(stream);
}

/* Asks the kernel to add 0 to the word, which fails if it is read-only. */
static bool is_writable(const void *word)
{
    return bare_system_call(SYS_futex, (long)word, FUTEX_WAKE_OP_PRIVATE, 0, 0, (long)word,
                            FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) >= 0;
}

static long protect_page(const void *address, int protection)
{
    long page = (long)((uintptr_t)address & ~(PAGE_BYTES - 1));
    return bare_system_call(SYS_mprotect, page, PAGE_BYTES, protection, 0, 0, 0);
}

static bool divert(uintptr_t table[TABLE_ENTRIES])
{
    const uintptr_t changes[][2] = {
        {(uintptr_t)_IO_file_read, (uintptr_t)stream_read},
        {(uintptr_t)_IO_file_write, (uintptr_t)stream_write},
        {(uintptr_t)_IO_file_seek, (uintptr_t)stream_seek},
        {(uintptr_t)_IO_file_stat, (uintptr_t)stream_stat},
        {(uintptr_t)_IO_file_close, (uintptr_t)stream_close},
    };
    const size_t count = sizeof changes / sizeof *changes;
    uintptr_t *ends[] = {table, table + TABLE_ENTRIES - 1}; /* the table may span two pages */
    bool was_writable[] = {is_writable(ends[0]), is_writable(ends[1])};
    for (int end = 0; end < 2; end++)
        if (!was_writable[end] && protect_page(ends[end], PROT_READ | PROT_WRITE) != 0)
            return false;
    size_t made = 0;
    for (int entry = 0; entry < TABLE_ENTRIES; entry++) {
        for (size_t i = 0; i < count; i++) {
            if (table[entry] == changes[i][0]) {
                STORE(table[entry], changes[i][1]);
                made++;
            }
        }
    }
    for (int end = 0; end < 2; end++)
        if (!was_writable[end])
            protect_page(ends[end], PROT_READ);
    return made == count;
}

void streams_divert(void)
{
    static bool done;
    if (done)
        return;
    done = true;
    if (!divert(_IO_file_jumps) || !divert(_IO_wfile_jumps))
        dprintf(STDERR_FILENO, "libsimurghfs: warning: with this C library, stdio will fail on the "
                               "volume's files\n");
}

/* The flags for open, or -1. A stream that converts from a character set is not supported. */
static int flags_of(const char *mode)
{
    if (!*mode || !strchr("rwa", *mode) || strchr(mode, ','))
        return libc_result(-EINVAL);
    int flags = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    if (*mode != 'r')
        flags |= O_CREAT | (*mode == 'a' ? O_APPEND : O_TRUNC) | (strchr(mode, 'x') ? O_EXCL : 0);
    return flags | (strchr(mode, 'e') ? O_CLOEXEC : 0);
}

/* The C library checks the mode against the stand-in, which passes only for "r". */
static FILE *stream_on(int fd, int flags)
{
    FILE *stream = HOST(fdopen)(fd, "r");
    if (!stream)
        return NULL;
    int access = flags & O_ACCMODE;
    stream->_flags &= ~NO_WRITES;
    stream->_flags |= (access == O_WRONLY ? NO_READS : 0) | (access == O_RDONLY ? NO_WRITES : 0) |
                      (flags & O_APPEND ? APPENDING : 0);
    return stream;
}

static void seek_if_only_appending(int fd, int flags)
{
    if (flags & O_APPEND && (flags & O_ACCMODE) == O_WRONLY)
        lseek(fd, 0, SEEK_END);
}

EXPORT FILE *fdopen(int fd, const char *mode)
{
    if (!is_volume_fd(fd))
        return HOST(fdopen)(fd, mode);
    int wanted = flags_of(mode), flags = wanted < 0 ? -1 : fcntl(fd, F_GETFL, 0L);
    if (flags < 0)
        return NULL;
    if ((flags & O_ACCMODE) != O_RDWR && (flags & O_ACCMODE) != (wanted & O_ACCMODE)) {
        errno = EINVAL;
        return NULL;
    }
    if (wanted & O_APPEND && !(flags & O_APPEND)) {
        if (fcntl(fd, F_SETFL, (long)flags | O_APPEND) != 0)
            return NULL;
        seek_if_only_appending(fd, wanted);
    }
    return stream_on(fd, wanted);
}

static int open_for(const char *path, const char *mode)
{
    int flags = flags_of(mode), fd = flags < 0 ? -1 : open(path, flags, 0666);
    if (fd >= 0)
        seek_if_only_appending(fd, flags);
    return fd;
}

/* The path may yet turn out to lead back to the host. */
static FILE *open_stream(const char *path, const char *mode)
{
    int fd = open_for(path, mode);
    FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);
    if (fd >= 0 && !stream)
        close(fd);
    return stream;
}

static FILE *open_on_host(const struct route *to, const char *mode)
{
    numbers_before_host_open();
    FILE *stream = HOST(fopen)(to->path, mode);
    int fd = stream ? stream->_fileno : -1;
    number_opened_on_host(fd);
    if (!route_reached_stand_in(fd))
        return stream;
    fclose(stream);
    return NULL;
}

static enum ending ending_for(const char *mode)
{
    return *mode == 'r' ? FOLLOWS : CREATES;
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
    struct route to;
    FILE *stream;
    route_start(&to, AT_FDCWD, path, ending_for(mode));
    do
        stream = to.in_volume ? open_stream(path, mode) : open_on_host(&to, mode);
    while (route_again(&to, !stream));
    return stream;
}

/* Lets the C library reset the stream by reopening it on /dev/null, which keeps its number. Then
 * puts the volume's file at that number. */
EXPORT FILE *freopen(const char *path, const char *mode, FILE *stream)
{
    int number = stream->_fileno;
    char link[FD_LINK_BYTES];
    fd_link(number, link);
    if (is_null(path) && is_volume_fd(number))
        path = link;
    bool is_relative = !is_bad_address(path) && *path != '/' && working_directory() >= 0;
    bool in_volume =
        is_relative || is_in_volume(AT_FDCWD, path, ending_for(mode)) ||
        (!is_bad_address(path) && prefix_length && strncmp(path, prefix, prefix_length) == 0);
    if (!in_volume && !is_volume_fd(number))
        return HOST(freopen)(path, mode, stream);
    fflush(stream);
    int fd = in_volume ? open_for(path, mode) : -1, error = errno;
    if (fd != number)
        number_forget(number);
    if (!in_volume)
        return HOST(freopen)(path, mode, stream);
    /* If its number was closed, the new file may have it. */
    if (fd == number)
        stream->_fileno = -1;
    const char plain[] = {*mode, strchr(mode, '+') ? '+' : '\0', '\0'};
    stream = HOST(freopen)(fd < 0 ? "" : "/dev/null", plain, stream);
    if (stream && fd == number) {
        HOST(close)(stream->_fileno);
        stream->_fileno = fd;
    } else if (stream && dup3(fd, stream->_fileno, flags_of(mode) & O_CLOEXEC) < 0) {
        stream = NULL;
    }
    if (stream)
        stream->_offset = -1; /* unknown */
    error = fd < 0 ? error : errno;
    if (fd >= 0 && (fd != number || !stream))
        close(fd);
    errno = error;
    return stream;
}

/* From glibc 2.37 on, dprintf and its variants use no stream, and so need replacing. */
int __vasprintf_chk(char **text, int flag, const char *format, va_list arguments);

EXPORT int __vdprintf_chk(int fd, int flag, const char *format, va_list arguments)
{
    if (!is_volume_fd(fd))
        return HOST(__vdprintf_chk)(fd, flag, format, arguments);
    char *text;
    int length = __vasprintf_chk(&text, flag, format, arguments);
    if (length < 0)
        return -1;
    ssize_t done = 0, part = 0;
    while (done < length && (part = write(fd, text + done, length - done)) >= 0)
        done += part;
    free(text);
    return part < 0 ? -1 : length;
}

EXPORT int vdprintf(int fd, const char *format, va_list arguments)
{
    return __vdprintf_chk(fd, 0, format, arguments);
}

EXPORT int __dprintf_chk(int fd, int flag, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = __vdprintf_chk(fd, flag, format, arguments);
    va_end(arguments);
    return length;
}

EXPORT int dprintf(int fd, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = __vdprintf_chk(fd, 0, format, arguments);
    va_end(arguments);
    return length;
}

ALSO_NAMED(fopen64, fopen);
ALSO_NAMED(freopen64, freopen);
