#include "pool_locks.h"

#include <errno.h>
#include <unistd.h>

int pool_lock(int fd, int command, short type, off_t byte)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = byte, .l_len = 1};
    int result;
    do
        result = fcntl(fd, command, &range);
    while (result != 0 && errno == EINTR);
    return result;
}

int pool_enter(const char *path, int flags, int *shared_id, struct simurgh_cause *cause)
{
    /* Without O_NONBLOCK, opening a named pipe would block. */
    int fd = open(path, flags | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0600);
    if (fd < 0)
        return refuse_errno(cause, "open it");
    struct stat status;
    struct flock users = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = USER_BYTES};
    int error = 0;
    if (fstat(fd, &status) != 0 || !(S_ISREG(status.st_mode) || S_ISCHR(status.st_mode)))
        error = refuse(cause, EMEDIUMTYPE, "it is neither a regular file nor a DAX device");
    else if (pool_lock(fd, F_OFD_SETLKW, flags == O_RDONLY ? F_RDLCK : F_WRLCK, MOUNT_BYTE) != 0 ||
             fcntl(fd, F_OFD_GETLK, &users) != 0)
        error = refuse_errno(cause, "lock it");
    else if (users.l_type != F_UNLCK && users.l_start < USER_BYTES)
        error = refuse(cause, EBUSY, "another program has locked it");
    if (error) {
        close(fd);
        return error;
    }
    *shared_id = users.l_type == F_UNLCK ? -1 : (int)(users.l_start - USER_BYTES);
    return fd;
}

void pool_leave(int fd)
{
    pool_lock(fd, F_OFD_SETLK, F_UNLCK, MOUNT_BYTE);
    close(fd);
}
