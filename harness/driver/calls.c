/* The calls of spec/fs-workloads.md, made on the library. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "driver.h"

static uid_t identity;

/* These take the place of the C library's, so that results do not depend on who runs the test. */
uid_t geteuid(void)
{
    return identity;
}

gid_t getegid(void)
{
    return identity;
}

int getgroups(int size __attribute__((unused)), gid_t list[] __attribute__((unused)))
{
    return 0;
}

static int64_t frozen_clock(void)
{
    return STAMP_SECONDS * 1000000000L;
}

void user_mount(struct user *user, const char *pool)
{
    const struct simurgh_options options = {
        .lock_timeout_ns = 1, .segments = 2, .clock = frozen_clock, .wait = SIMURGH_SLEEP};
    struct simurgh_cause cause;
    identity = 0;
    user->pool = pool;
    memset(user->descriptors, -1, sizeof user->descriptors);
    if (simurgh_mount(pool, &options, &user->volume, &cause) != 0)
        give_up("The volume cannot be mounted: %s.", cause.text);
}

void user_unmount(struct user *user)
{
    if (user->volume)
        simurgh_unmount(user->volume);
    user->volume = NULL;
}

static bool is(const struct call *call, const char *verb)
{
    return strcmp(call->verb, verb) == 0;
}

/* No byte is zero, or the one that free blocks are filled with. */
static long write_pattern(struct simurgh *v, int file, const struct call *call)
{
    bool appends = is(call, "append");
    size_t length = call->numbers[!appends];
    char *data = malloc(length + 1);
    if (!data)
        give_up("There is no memory for a write.");
    for (size_t i = 0; i < length; i++)
        data[i] = (char)(1 + (call->seed * 37 + i) % 223);
    simurgh_set_flags(v, file, appends ? O_APPEND : 0);
    long result = appends ? simurgh_write(v, file, data, length)
                          : simurgh_pwrite(v, file, data, length, call->numbers[0]);
    free(data);
    return result;
}

/* The Adler-32 of one read of the whole file. */
static long read_checksum(struct simurgh *v, int file)
{
    static unsigned char data[4 << 20];
    long length = simurgh_pread(v, file, data, sizeof data, 0);
    long low = 1, high = 0;
    for (long i = 0; i < length; i++) {
        low = (low + data[i]) % 65521;
        high = (high + low) % 65521;
    }
    return length < 0 ? length : high << 16 | low;
}

static long on_descriptor(struct simurgh *v, int file, const struct call *call)
{
    const long *numbers = call->numbers;
    if (is(call, "write") || is(call, "append"))
        return write_pattern(v, file, call);
    if (is(call, "read"))
        return read_checksum(v, file);
    if (is(call, "truncate"))
        return simurgh_ftruncate(v, file, numbers[0]);
    if (!is(call, "fallocate") && !is(call, "punch"))
        give_up("There is no call '%s'.", call->verb);
    int mode = is(call, "punch") ? FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE : 0;
    return simurgh_fallocate(v, file, mode, numbers[0], numbers[1]);
}

static long on_file(struct user *user, const struct call *call)
{
    struct simurgh *v = user->volume;
    int *held = &user->descriptors[call->descriptor];
    if (is(call, "close")) {
        int file = *held;
        *held = -1;
        return simurgh_close(v, file);
    }
    if (!*call->path)
        return on_descriptor(v, *held, call);
    int file = simurgh_open(v, AT_FDCWD, call->path,
                            is(call, "create") ? O_RDWR | O_CREAT | O_EXCL : O_RDWR, 0666);
    if (file < 0)
        return file;
    if (is(call, "open")) {
        simurgh_close(v, *held);
        *held = file;
        return 0;
    }
    long result = is(call, "create") ? 0 : on_descriptor(v, file, call);
    simurgh_close(v, file);
    return result;
}

long perform(struct user *user, const struct call *call)
{
    struct simurgh *v = user->volume;
    const char *path = call->path;
    const long *numbers = call->numbers;
    if (is(call, "mkdir"))
        return simurgh_mkdir(v, AT_FDCWD, path, 0777);
    if (is(call, "unlink") || is(call, "rmdir"))
        return simurgh_unlink(v, AT_FDCWD, path, is(call, "rmdir") ? AT_REMOVEDIR : 0);
    if (is(call, "rename"))
        return simurgh_rename(v, AT_FDCWD, path, AT_FDCWD, call->other, 0);
    if (is(call, "link"))
        return simurgh_link(v, AT_FDCWD, path, AT_FDCWD, call->other, 0);
    if (is(call, "symlink"))
        return simurgh_symlink(v, path, AT_FDCWD, call->other);
    if (is(call, "chmod"))
        return simurgh_chmod(v, AT_FDCWD, path, numbers[0], 0);
    if (is(call, "chown"))
        return simurgh_chown(v, AT_FDCWD, path, numbers[0], numbers[1], 0);
    if (is(call, "utimens"))
        return simurgh_utimens(v, AT_FDCWD, path,
                               (struct timespec[]){{0, UTIME_OMIT}, {numbers[0], 0}}, 0);
    if (is(call, "stat")) {
        struct stat status;
        int error = simurgh_stat(v, AT_FDCWD, path, &status, AT_SYMLINK_NOFOLLOW);
        return error ? error : S_ISDIR(status.st_mode) ? 0 : (long)status.st_nlink;
    }
    if (is(call, "fsync")) {
        struct stat status;
        return *path ? simurgh_stat(v, AT_FDCWD, path, &status, 0)
                     : simurgh_stat(v, user->descriptors[call->descriptor], "", &status,
                                    AT_EMPTY_PATH);
    }
    if (is(call, "su")) {
        identity = numbers[0];
        return simurgh_refresh_identity(v);
    }
    if (is(call, "remount")) {
        user_unmount(user);
        user_mount(user, user->pool);
        return 0;
    }
    return on_file(user, call);
}
