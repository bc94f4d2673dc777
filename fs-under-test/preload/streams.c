/* Directory streams and stdio, which inside the C library would go straight to the kernel. */
#include "preload.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Starts with the descriptor, as glibc's DIR does, which tells the two apart. */
struct listing {
    int fd;
    long position;
    struct simurgh_stream *stream;
    struct dirent entry;
};

static struct listing *listing_of(DIR *dir)
{
    __asm__("" : "+r"(dir)); /* it may be NULL, whatever the headers promise */
    return dir && is_ours(*(int *)dir) ? (struct listing *)dir : NULL;
}

EXPORT DIR *fdopendir(int fd)
{
    if (!is_ours(fd))
        return HOST(fdopendir)(fd);
    struct listing *listing = calloc(1, sizeof *listing);
    if (!listing || answer(simurgh_opendir(volume, inner(fd), &listing->stream)) != 0) {
        free(listing);
        return NULL;
    }
    listing->fd = fd;
    return (DIR *)listing;
}

EXPORT DIR *opendir(const char *path)
{
    if (!is_in_volume(path))
        return HOST(opendir)(path);
    int fd = open(path, O_RDONLY | O_DIRECTORY);
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (fd >= 0 && !dir)
        close(fd);
    return dir;
}

EXPORT struct dirent *readdir(DIR *dir)
{
    struct listing *listing = listing_of(dir);
    if (!listing)
        return HOST(readdir)(dir);
    struct simurgh_name name;
    int error = errno; /* at the end it has to be as it was */
    int result = simurgh_readdir(listing->stream, &name);
    errno = result < 0 ? -result : error;
    if (result <= 0)
        return NULL;
    listing->entry.d_ino = name.inode;
    listing->entry.d_off = ++listing->position;
    listing->entry.d_reclen = sizeof listing->entry;
    listing->entry.d_type = name.type;
    memcpy(listing->entry.d_name, name.text, strlen(name.text) + 1);
    return &listing->entry;
}

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
EXPORT int readdir_r(DIR *dir, struct dirent *entry, struct dirent **result)
{
    if (!listing_of(dir))
        return HOST(readdir_r)(dir, entry, result);
    errno = 0;
    const struct dirent *next = readdir(dir);
    *result = next ? memcpy(entry, next, offsetof(struct dirent, d_name) + strlen(next->d_name) + 1)
                   : NULL;
    return errno;
}

EXPORT void seekdir(DIR *dir, long position)
{
    struct listing *listing = listing_of(dir);
    if (!listing) {
        HOST(seekdir)(dir, position);
        return;
    }
    simurgh_rewinddir(listing->stream);
    for (listing->position = 0; listing->position < position && readdir(dir);)
        continue;
}

EXPORT void rewinddir(DIR *dir)
{
    listing_of(dir) ? seekdir(dir, 0) : HOST(rewinddir)(dir);
}

EXPORT long telldir(DIR *dir)
{
    struct listing *listing = listing_of(dir);
    return listing ? listing->position : HOST(telldir)(dir);
}

EXPORT int dirfd(DIR *dir)
{
    struct listing *listing = listing_of(dir);
    return listing ? listing->fd : HOST(dirfd)(dir);
}

EXPORT int closedir(DIR *dir)
{
    struct listing *listing = listing_of(dir);
    if (!listing)
        return HOST(closedir)(dir);
    int fd = listing->fd;
    simurgh_closedir(listing->stream);
    free(listing);
    return close(fd);
}

static ssize_t read_cookie(void *fd, char *buffer, size_t size)
{
    return read((int)(intptr_t)fd, buffer, size);
}

/* stdio takes a short count for an error, and wants errno to say which. */
static ssize_t write_cookie(void *fd, const char *buffer, size_t size)
{
    size_t done = 0;
    for (ssize_t part; done < size; done += part) {
        part = write((int)(intptr_t)fd, buffer + done, size - done);
        if (part <= 0)
            break;
    }
    return (ssize_t)done;
}

static int seek_cookie(void *fd, off64_t *offset, int whence)
{
    *offset = lseek((int)(intptr_t)fd, *offset, whence);
    return *offset < 0 ? -1 : 0;
}

static int close_cookie(void *fd)
{
    return close((int)(intptr_t)fd);
}

FILE *stream_on(int fd, const char *mode)
{
    cookie_io_functions_t calls = {read_cookie, write_cookie, seek_cookie, close_cookie};
    FILE *stream = fopencookie((void *)(intptr_t)fd, mode, calls);
    if (stream)
        stream->_fileno = fd; /* for fileno() */
    return stream;
}

EXPORT FILE *fdopen(int fd, const char *mode)
{
    if (!is_ours(fd))
        return HOST(fdopen)(fd, mode);
    int flags = fcntl(fd, F_GETFL, 0L);
    if (flags < 0 || (*mode == 'a' && fcntl(fd, F_SETFL, (long)flags | O_APPEND) != 0))
        return NULL;
    return stream_on(fd, mode);
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
    if (!is_in_volume(path))
        return HOST(fopen)(path, mode);
    if (!*mode || !strchr("rwa", *mode)) {
        errno = EINVAL;
        return NULL;
    }
    int flags = strchr(mode, '+') ? O_RDWR : *mode == 'r' ? O_RDONLY : O_WRONLY;
    if (*mode != 'r')
        flags |= O_CREAT | (*mode == 'a' ? O_APPEND : O_TRUNC) | (strchr(mode, 'x') ? O_EXCL : 0);
    int fd = open(path, flags, 0666);
    if (fd >= 0 && *mode == 'a' && !strchr(mode, '+'))
        lseek(fd, 0, SEEK_END);
    FILE *stream = fd < 0 ? NULL : fdopen(fd, mode);
    if (fd >= 0 && !stream)
        close(fd);
    return stream;
}

ALSO_NAMED(readdir64, readdir);
ALSO_NAMED(readdir64_r, readdir_r);
ALSO_NAMED(fopen64, fopen);
