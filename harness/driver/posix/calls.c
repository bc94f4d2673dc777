/* The calls of spec/fs-workloads.md, as POSIX calls. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#include "posix.h"

enum { DESCRIPTORS_MAX = 16, FILE_BYTES_MAX = 4 << 20 };

static char *fields[FIELDS];
static int descriptors[DESCRIPTORS_MAX + 1] = {[0 ... DESCRIPTORS_MAX] = -1};
static unsigned char data[FILE_BYTES_MAX];

const char *call_field(enum field field)
{
    return fields[field];
}

bool call_is(const char *verb)
{
    return strcmp(fields[VERB], verb) == 0;
}

static long number(int field)
{
    return strtol(fields[field], NULL, 10);
}

static long checked(long result)
{
    return result < 0 ? -errno : result;
}

static long write_pattern(int file, long offset, int whence, long length)
{
    for (long i = 0, seed = number(SEED); i < length; i++)
        data[i] = 1 + (seed * 37 + i) % 223;
    return lseek(file, offset, whence) < 0 ? -errno : checked(write(file, data, length));
}

static long read_checksum(int file)
{
    long length = lseek(file, 0, SEEK_SET) < 0 ? -errno : checked(read(file, data, sizeof data));
    long low = 1, high = 0;
    for (long i = 0; i < length; i++) {
        low = (low + data[i]) % 65521;
        high = (high + low) % 65521;
    }
    return length < 0 ? length : high << 16 | low;
}

static long on_descriptor(int file)
{
    if (call_is("write"))
        return write_pattern(file, number(FIRST), SEEK_SET, number(SECOND));
    if (call_is("append"))
        return write_pattern(file, 0, SEEK_END, number(FIRST));
    if (call_is("read"))
        return read_checksum(file);
    if (call_is("truncate"))
        return checked(ftruncate(file, number(FIRST)));
    if (call_is("fsync"))
        return checked(fsync(file));
    if (!call_is("fallocate") && !call_is("punch"))
        give_up("There is no call '%s'.", fields[VERB]);
    int mode = call_is("punch") ? FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE : 0;
    return checked(fallocate(file, mode, number(FIRST), number(SECOND)));
}

static long replace_descriptor(int *held, int file)
{
    long result = *held < 0 ? -EBADF : checked(close(*held));
    *held = file;
    return file < 0 ? result : 0;
}

static long on_file(const char *path)
{
    int *held = &descriptors[number(DESCRIPTOR)];
    if (call_is("close"))
        return replace_descriptor(held, -1);
    if (!*fields[PATH])
        return *held < 0 ? -EBADF : on_descriptor(*held);
    int flags = call_is("create")  ? O_RDWR | O_CREAT | O_EXCL
                : call_is("fsync") ? O_RDONLY
                                   : O_RDWR;
    int file = open(path, flags, 0666);
    if (file < 0)
        return -errno;
    if (call_is("open"))
        return replace_descriptor(held, file);
    long result = call_is("create") ? 0 : on_descriptor(file);
    on_returned();
    close(file);
    return result;
}

static long link_count(const char *path)
{
    struct stat status;
    if (status_of(path, &status) != 0)
        return -errno;
    return S_ISDIR(status.st_mode) ? 0 : (long)status.st_nlink;
}

static long clone_file(const char *path, const char *other)
{
    int source = open(path, O_RDWR);
    if (source < 0)
        return -errno;
    int target = open(other, O_RDWR | O_CREAT | O_NOFOLLOW, 0666);
    long result = target < 0 ? -errno : checked(ioctl(target, FICLONE, source));
    on_returned();
    if (target >= 0)
        close(target);
    close(source);
    return result;
}

static long perform(const char *path, const char *other)
{
    struct stat status;
    if (call_is("reset")) {
        status_of(path, &status); /* a file system that mounts on first use does so now */
        return 0;
    }
    if (call_is("mkdir"))
        return checked(mkdir(path, 0777));
    if (call_is("unlink"))
        return checked(unlink(path));
    if (call_is("rmdir"))
        return checked(rmdir(path));
    if (call_is("rename"))
        return checked(rename(path, other));
    if (call_is("link"))
        return checked(link(path, other));
    if (call_is("clone"))
        return clone_file(path, other);
    if (call_is("symlink"))
        return checked(symlink(fields[PATH], other));
    if (call_is("chmod"))
        return checked(chmod(path, number(FIRST)));
    if (call_is("stat"))
        return link_count(path);
    return on_file(path);
}

static char *under(const char *prefix, const char *path)
{
    char *whole = NULL;
    bool is_root = !*path || strcmp(path, ".") == 0;
    if (asprintf(&whole, "%s%s%s", prefix, is_root ? "" : "/", is_root ? "" : path) < 0)
        give_up("There is no memory for a path.");
    return whole;
}

bool read_call(FILE *plan)
{
    static size_t room[FIELDS];
    for (int field = 0; field < FIELDS; field++)
        if (getdelim(&fields[field], &room[field], 0, plan) < 0)
            return false;
    return true;
}

long perform_call(const char *prefix)
{
    char *path = under(prefix, fields[PATH]);
    char *other = under(prefix, fields[OTHER]);
    long result = perform(path, other);
    free(path);
    free(other);
    return result;
}

void close_descriptors(void)
{
    for (int i = 0; i <= DESCRIPTORS_MAX; i++)
        replace_descriptor(&descriptors[i], -1);
}
