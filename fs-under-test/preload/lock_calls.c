/* Advisory locks. Those of POSIX belong to the process; flock's and F_OFD_*'s to a description. */
#include "preload.h"

#include <sys/file.h>

struct simurgh_owner process_owner;

static int own(struct simurgh_owner *owner, bool is_process)
{
    if (LOAD(owner->id))
        return 0;
    GUARDED;
    owner->pid = is_process ? getpid() : -1;
    return owner->id ? 0 : simurgh_hold_owner(volume, owner);
}

int description_own(int file)
{
    return file < 0 ? -EBADF : own(&descriptions[file].owner, false);
}

void locks_release(int file)
{
    simurgh_lock(volume, file, &process_owner, F_SETLK, &(struct flock){.l_type = F_UNLCK});
}

static off_t origin(int fd, int whence)
{
    struct stat status;
    if (whence == SEEK_END)
        return fstat(fd, &status) ? -1 : status.st_size;
    return whence == SEEK_CUR ? lseek(fd, 0, SEEK_CUR) : whence == SEEK_SET ? 0 : answer(-EINVAL);
}

int lock_range(int fd, int command, struct flock *range)
{
    int file = inner(fd);
    bool of_process = command == F_GETLK || command == F_SETLK || command == F_SETLKW;
    if (!range || file < 0)
        return answer(range ? -EBADF : -EFAULT);
    if (!of_process && range->l_pid)
        return answer(-EINVAL);
    struct flock absolute = *range;
    off_t start = origin(fd, range->l_whence);
    if (start < 0)
        return -1;
    absolute.l_whence = SEEK_SET;
    if (__builtin_add_overflow(start, range->l_start, &absolute.l_start))
        return answer(-EOVERFLOW);
    if (!of_process)
        command = command == F_OFD_GETLK ? F_GETLK : command == F_OFD_SETLK ? F_SETLK : F_SETLKW;
    struct simurgh_owner *owner = of_process ? &process_owner : &descriptions[file].owner;
    int error = own(owner, of_process);
    if (!error)
        error = simurgh_lock(volume, file, owner, command, &absolute);
    if (!error && command == F_GETLK && absolute.l_type != F_UNLCK)
        *range = absolute;
    else if (!error && command == F_GETLK)
        range->l_type = F_UNLCK;
    return answer(error);
}

EXPORT int flock(int fd, int operation)
{
    if (!is_ours(fd))
        return HOST(flock)(fd, operation);
    int file = inner(fd), error = description_own(file);
    return answer(error ? error
                        : simurgh_flock(volume, file, &descriptions[file].owner, operation));
}

EXPORT int lockf(int fd, int command, off_t length)
{
    if (!is_ours(fd))
        return HOST(lockf)(fd, command, length);
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_CUR, .l_len = length};
    switch (command) {
    case F_TEST:
        range.l_type = F_RDLCK;
        if (lock_range(fd, F_GETLK, &range) != 0)
            return -1;
        return range.l_type == F_UNLCK ? 0 : answer(-EACCES);
    case F_ULOCK:
        range.l_type = F_UNLCK;
        return lock_range(fd, F_SETLK, &range);
    case F_LOCK:
    case F_TLOCK:
        return lock_range(fd, command == F_LOCK ? F_SETLKW : F_SETLK, &range);
    default:
        return answer(-EINVAL);
    }
}

ALSO_NAMED(lockf64, lockf);
