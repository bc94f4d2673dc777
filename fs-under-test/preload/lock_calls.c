#include "lock_calls.h"

#include <sys/file.h>

#include "numbers.h"
#include "session.h"
#include "tables_lock.h"

static int hold_owner(struct simurgh_owner *owner, bool is_process)
{
    if (LOAD(owner->id))
        return 0;
    struct tables_lock lock = tables_lock();
    owner->pid = is_process ? getpid() : -1;
    int error = owner->id ? 0 : simurgh_hold_owner(volume, owner);
    tables_unlock(lock);
    return error;
}

int description_hold_owner(int file)
{
    return file < 0 ? -EBADF : hold_owner(&descriptions[file].owner, false);
}

void process_locks_release(int file)
{
    struct flock all = {.l_type = F_UNLCK};
    simurgh_lock(volume, file, &this_process->lock_owner, F_SETLK, &all);
}

static off_t origin(int fd, int whence)
{
    struct stat status;
    if (whence == SEEK_END)
        return fstat(fd, &status) ? -1 : status.st_size;
    return whence == SEEK_CUR   ? lseek(fd, 0, SEEK_CUR)
           : whence == SEEK_SET ? 0
                                : libc_result(-EINVAL);
}

int lock_range(int fd, int command, struct flock *range)
{
    int file = file_of(fd);
    bool of_process = command == F_GETLK || command == F_SETLK || command == F_SETLKW;
    if (file < 0 || is_bad_address(range))
        return libc_result(file < 0 ? -EBADF : -EFAULT);
    if (!of_process && range->l_pid)
        return libc_result(-EINVAL);
    struct flock absolute = *range;
    off_t start = origin(fd, range->l_whence);
    if (start < 0)
        return -1;
    absolute.l_whence = SEEK_SET;
    if (__builtin_add_overflow(start, range->l_start, &absolute.l_start))
        return libc_result(-EOVERFLOW);
    if (!of_process)
        command = command == F_OFD_GETLK ? F_GETLK : command == F_OFD_SETLK ? F_SETLK : F_SETLKW;
    struct simurgh_owner *owner =
        of_process ? &this_process->lock_owner : &descriptions[file].owner;
    int error = hold_owner(owner, of_process);
    if (!error)
        error = simurgh_lock(volume, file, owner, command, &absolute);
    if (!error && command == F_GETLK && absolute.l_type != F_UNLCK)
        *range = absolute;
    else if (!error && command == F_GETLK)
        range->l_type = F_UNLCK;
    return libc_result(error);
}

EXPORT int flock(int fd, int operation)
{
    if (!is_volume_fd(fd))
        return HOST(flock)(fd, operation);
    int file = file_of(fd), error = description_hold_owner(file);
    return libc_result(error ? error
                             : simurgh_flock(volume, file, &descriptions[file].owner, operation));
}

EXPORT int lockf(int fd, int command, off_t length)
{
    if (!is_volume_fd(fd))
        return HOST(lockf)(fd, command, length);
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_CUR, .l_len = length};
    switch (command) {
    case F_TEST:
        range.l_type = F_RDLCK;
        if (lock_range(fd, F_GETLK, &range) != 0)
            return -1;
        return range.l_type == F_UNLCK ? 0 : libc_result(-EACCES);
    case F_ULOCK:
        range.l_type = F_UNLCK;
        return lock_range(fd, F_SETLK, &range);
    case F_LOCK:
    case F_TLOCK:
        return lock_range(fd, command == F_LOCK ? F_SETLKW : F_SETLK, &range);
    default:
        return libc_result(-EINVAL);
    }
}

ALSO_NAMED(lockf64, lockf);
