/* syscall(). A call that concerns the volume goes to the layer's function of the same meaning. One
 * that is not listed here fails with EBADF on a stand-in. */
#include "numbers.h"

#include <poll.h>
#include <stdarg.h>
#include <sys/epoll.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <utime.h>

#include "children.h"
#include "inheritance.h"
#include "mapping_calls.h"
#include "process_settings.h"
#include "routes.h"
#include "working_directory.h"

#define ARGUMENTS 6
#define NOT_HANDLED LONG_MIN

/* Too new for the oldest headers that the layer is built with. */
enum {
    CALL_FCHMODAT2 = 452,
    CALL_SETXATTRAT = 463,
    CALL_GETXATTRAT = 464,
    CALL_LISTXATTRAT = 465,
    CALL_REMOVEXATTRAT = 466,
    CALL_FILE_GETATTR = 468,
    CALL_FILE_SETATTR = 469,
};

/* An argument's register, to be read as the type that the call takes. */
union argument {
    long number;
    int integer;
    void *pointer;
    char *const *list;
};

static long on_host(long number, const union argument a[ARGUMENTS])
{
    return HOST(syscall)(number, a[0].number, a[1].number, a[2].number, a[3].number, a[4].number,
                         a[5].number);
}

/* Calls whose first argument is a descriptor, which may be the volume's. */
static long on_descriptor(long number, const union argument a[ARGUMENTS])
{
    int fd = a[0].integer;
    switch (number) {
    case SYS_read:
        return read(fd, a[1].pointer, a[2].number);
    case SYS_write:
        return write(fd, a[1].pointer, a[2].number);
    case SYS_pread64:
        return pread(fd, a[1].pointer, a[2].number, a[3].number);
    case SYS_pwrite64:
        return pwrite(fd, a[1].pointer, a[2].number, a[3].number);
    case SYS_readv:
        return readv(fd, a[1].pointer, a[2].integer);
    case SYS_writev:
        return writev(fd, a[1].pointer, a[2].integer);
    case SYS_preadv:
        return preadv(fd, a[1].pointer, a[2].integer, a[3].number);
    case SYS_pwritev:
        return pwritev(fd, a[1].pointer, a[2].integer, a[3].number);
    case SYS_preadv2:
        return preadv2(fd, a[1].pointer, a[2].integer, a[3].number, a[5].integer);
    case SYS_pwritev2:
        return pwritev2(fd, a[1].pointer, a[2].integer, a[3].number, a[5].integer);
    case SYS_lseek:
        return lseek(fd, a[1].number, a[2].integer);
    case SYS_ftruncate:
        return ftruncate(fd, a[1].number);
    case SYS_fallocate:
        return fallocate(fd, a[1].integer, a[2].number, a[3].number);
    case SYS_fsync:
    case SYS_fdatasync:
        return fsync(fd);
    case SYS_syncfs:
        return syncfs(fd);
    case SYS_sync_file_range:
        return sync_file_range(fd, a[1].number, a[2].number, a[3].integer);
    case SYS_fadvise64:
        return libc_result(-posix_fadvise(fd, a[1].number, a[2].number, a[3].integer));
    case SYS_readahead:
        return readahead(fd, a[1].number, a[2].number);
    case SYS_fstat:
        return fstat(fd, a[1].pointer);
    case SYS_fstatfs:
        return fstatfs(fd, a[1].pointer);
    case SYS_fchmod:
        return fchmod(fd, a[1].integer);
    case SYS_fchown:
        return fchown(fd, a[1].integer, a[2].integer);
    case SYS_flock:
        return flock(fd, a[1].integer);
    case SYS_fcntl:
        return fcntl(fd, a[1].integer, a[2].number);
    case SYS_ioctl:
        return ioctl(fd, (unsigned)a[1].integer, a[2].pointer);
    case SYS_fgetxattr:
    case SYS_fsetxattr:
    case SYS_flistxattr:
    case SYS_fremovexattr:
        return libc_result(-ENOTSUP);
    case SYS_getdents:
    case SYS_getdents64:
        return libc_result(-ENOSYS);
    default:
        return NOT_HANDLED;
    }
}

/* Calls that may take, replace or watch a descriptor of the volume in any argument. */
static long on_numbers(long number, const union argument a[ARGUMENTS])
{
    int fd = a[0].integer;
    switch (number) {
    case SYS_close:
        return close(fd);
    case SYS_close_range:
        return close_range(fd, a[1].integer, a[2].integer);
    case SYS_dup:
        return dup(fd);
    case SYS_dup2:
        return dup2(fd, a[1].integer);
    case SYS_dup3:
        return dup3(fd, a[1].integer, a[2].integer);
    case SYS_fchdir:
        return fchdir(fd);
    case SYS_sendfile:
        return sendfile(fd, a[1].integer, a[2].pointer, a[3].number);
    case SYS_copy_file_range:
        return copy_file_range(fd, a[1].pointer, a[2].integer, a[3].pointer, a[4].number,
                               a[5].integer);
    case SYS_splice:
        return splice(fd, a[1].pointer, a[2].integer, a[3].pointer, a[4].number, a[5].integer);
    case SYS_sendmsg:
        return sendmsg(fd, a[1].pointer, a[2].integer);
    case SYS_poll:
        return poll(a[0].pointer, (unsigned)a[1].integer, a[2].integer);
    case SYS_select:
        return select(a[0].integer, a[1].pointer, a[2].pointer, a[3].pointer, a[4].pointer);
    case SYS_epoll_ctl:
        return epoll_ctl(fd, a[1].integer, a[2].integer, a[3].pointer);
    default:
        return NOT_HANDLED;
    }
}

/* Calls whose first argument is a path. */
static long on_path(long number, const union argument a[ARGUMENTS])
{
    const char *path = a[0].pointer;
    switch (number) {
    case SYS_open:
        return open(path, a[1].integer, a[2].integer);
    case SYS_creat:
        return creat(path, a[1].integer);
    case SYS_mkdir:
        return mkdir(path, a[1].integer);
    case SYS_mknod:
        return mknod(path, a[1].integer, (unsigned)a[2].integer);
    case SYS_rmdir:
        return rmdir(path);
    case SYS_unlink:
        return unlink(path);
    case SYS_rename:
        return rename(path, a[1].pointer);
    case SYS_link:
        return link(path, a[1].pointer);
    case SYS_symlink:
        return symlink(path, a[1].pointer);
    case SYS_symlinkat:
        return symlinkat(path, a[1].integer, a[2].pointer);
    case SYS_readlink:
        return readlink(path, a[1].pointer, a[2].integer);
    case SYS_stat:
        return stat(path, a[1].pointer);
    case SYS_lstat:
        return lstat(path, a[1].pointer);
    case SYS_statfs:
        return statfs(path, a[1].pointer);
    case SYS_access:
        return access(path, a[1].integer);
    case SYS_chmod:
        return chmod(path, a[1].integer);
    case SYS_chown:
        return chown(path, a[1].integer, a[2].integer);
    case SYS_lchown:
        return lchown(path, a[1].integer, a[2].integer);
    case SYS_utime:
        return utime(path, a[1].pointer);
    case SYS_utimes:
        return utimes(path, a[1].pointer);
    case SYS_truncate:
        return truncate(path, a[1].number);
    case SYS_chdir:
        return chdir(path);
    case SYS_chroot:
        return chroot(path);
    case SYS_execve:
        return execve(path, a[1].list, a[2].list);
    case SYS_getxattr:
    case SYS_setxattr:
    case SYS_listxattr:
    case SYS_removexattr:
        return is_in_volume(AT_FDCWD, path, FOLLOWS) ? listxattr(path, NULL, 0) : NOT_HANDLED;
    case SYS_lgetxattr:
    case SYS_lsetxattr:
    case SYS_llistxattr:
    case SYS_lremovexattr:
        return is_in_volume(AT_FDCWD, path, EXAMINES) ? llistxattr(path, NULL, 0) : NOT_HANDLED;
    default:
        return NOT_HANDLED;
    }
}

/* Calls whose second argument is a path, after a descriptor. */
static long on_path_at(long number, const union argument a[ARGUMENTS])
{
    int dir = a[0].integer;
    const char *path = a[1].pointer;
    switch (number) {
    case SYS_openat:
        return openat(dir, path, a[2].integer, a[3].integer);
    case SYS_mkdirat:
        return mkdirat(dir, path, a[2].integer);
    case SYS_mknodat:
        return mknodat(dir, path, a[2].integer, (unsigned)a[3].integer);
    case SYS_unlinkat:
        return unlinkat(dir, path, a[2].integer);
    case SYS_renameat:
        return renameat(dir, path, a[2].integer, a[3].pointer);
    case SYS_renameat2:
        return renameat2(dir, path, a[2].integer, a[3].pointer, a[4].integer);
    case SYS_linkat:
        return linkat(dir, path, a[2].integer, a[3].pointer, a[4].integer);
    case SYS_readlinkat:
        return readlinkat(dir, path, a[2].pointer, a[3].integer);
    case SYS_newfstatat:
        return fstatat(dir, path, a[2].pointer, a[3].integer);
    case SYS_statx:
        return statx(dir, path, a[2].integer, a[3].integer, a[4].pointer);
    case SYS_faccessat:
        return faccessat(dir, path, a[2].integer, 0);
    case SYS_faccessat2:
        return faccessat(dir, path, a[2].integer, a[3].integer);
    case SYS_fchmodat:
        return fchmodat(dir, path, a[2].integer, 0);
    case SYS_fchownat:
        return fchownat(dir, path, a[2].integer, a[3].integer, a[4].integer);
    case SYS_futimesat:
        return futimesat(dir, path, a[2].pointer);
    case SYS_utimensat:
        return path ? utimensat(dir, path, a[2].pointer, a[3].integer)
                    : futimens(dir, a[2].pointer);
    case SYS_execveat:
        return execveat(dir, path, a[2].list, a[3].list, a[4].integer);
    case SYS_name_to_handle_at:
        return name_to_handle_at(dir, path, a[2].pointer, a[3].pointer, a[4].integer);
    case SYS_inotify_add_watch:
        return inotify_add_watch(dir, path, a[2].integer);
    case SYS_bind:
        return bind(dir, (const struct sockaddr *)path, a[2].integer);
    /* The callers of these are ready for a kernel that lacks them. */
    case SYS_openat2:
    case SYS_open_tree:
    case CALL_FCHMODAT2:
    case CALL_SETXATTRAT:
    case CALL_GETXATTRAT:
    case CALL_LISTXATTRAT:
    case CALL_REMOVEXATTRAT:
    case CALL_FILE_GETATTR:
    case CALL_FILE_SETATTR:
        return is_in_volume(dir, path ? path : "", CREATES) ? libc_result(-ENOSYS) : NOT_HANDLED;
    default:
        return NOT_HANDLED;
    }
}

/* An allocator may build its own mmap on syscall(), so only the volume's mappings are diverted. */
static long on_mapping(long number, const union argument a[ARGUMENTS])
{
    void *start = a[0].pointer;
    size_t length = a[1].number;
    int third = a[2].integer, flags = a[3].integer;
    switch (number) {
    case SYS_mmap:
        if ((flags & MAP_ANONYMOUS || !is_volume_fd(a[4].integer)) &&
            !(flags & MAP_FIXED && is_volume_mapping(start, length)))
            return NOT_HANDLED;
        return (long)mmap(start, length, third, flags, a[4].integer, a[5].number);
    case SYS_mremap:
        if (!is_volume_mapping(start, MAX(length, 1)) && !has_private_mappings() &&
            !(flags & MREMAP_FIXED && is_volume_mapping(a[4].pointer, a[2].number)))
            return NOT_HANDLED;
        return (long)mremap(start, length, a[2].number, flags, a[4].pointer);
    case SYS_munmap:
        return is_volume_mapping(start, length) ? munmap(start, length) : NOT_HANDLED;
    case SYS_msync:
        return is_volume_mapping(start, length) ? msync(start, length, third) : NOT_HANDLED;
    case SYS_madvise:
        return is_volume_mapping(start, length) ? madvise(start, length, third) : NOT_HANDLED;
    case SYS_mprotect:
        return is_volume_mapping(start, length) ? mprotect(start, length, third) : NOT_HANDLED;
    case SYS_remap_file_pages:
        return is_volume_mapping(start, length) ? libc_result(-EINVAL) : NOT_HANDLED;
    default:
        return NOT_HANDLED;
    }
}

/* The system call returns the path's size, where the function returns its address. */
static long raw_getcwd(char *path, size_t room)
{
    inherit_once();
    if (working_directory() < 0)
        return NOT_HANDLED;
    if (!room || is_bad_address(path))
        return libc_result(room ? -EFAULT : -ERANGE);
    const char *written = getcwd(path, room);
    return written ? (long)strlen(written) + 1 : -1;
}

static long on_process(long number, const union argument a[ARGUMENTS])
{
    long result;
    switch (number) {
    case SYS_fork:
    case SYS_vfork: /* the child cannot return from syscall() on the parent's stack */
        return children_system_call(SYS_fork, &a->number);
    case SYS_clone:
    case SYS_clone3:
        return children_system_call(number, &a->number);
    case SYS_getcwd:
        return raw_getcwd(a[0].pointer, a[1].number);
    case SYS_sync:
        sync();
        return 0;
    case SYS_setrlimit:
        return setrlimit(a[0].integer, a[1].pointer);
    case SYS_prlimit64:
        return prlimit(a[0].integer, a[1].integer, a[2].pointer, a[3].pointer);
    /* Not the functions: they change every thread, and these change the caller alone. */
    case SYS_umask:
    case SYS_setuid:
    case SYS_setgid:
    case SYS_setreuid:
    case SYS_setregid:
    case SYS_setresuid:
    case SYS_setresgid:
    case SYS_setgroups:
        result = on_host(number, a);
        process_settings_changed();
        return result;
    default:
        return NOT_HANDLED;
    }
}

static long on_volume(long number, const union argument a[ARGUMENTS])
{
    long result = on_numbers(number, a);
    if (result == NOT_HANDLED)
        result = on_path(number, a);
    if (result == NOT_HANDLED)
        result = on_path_at(number, a);
    if (result == NOT_HANDLED)
        result = on_mapping(number, a);
    if (result == NOT_HANDLED)
        result = on_process(number, a);
    /* Not is_volume_fd, which could start a mount for an argument that is no descriptor. */
    if (result == NOT_HANDLED && number_entry(a[0].integer) != ON_HOST)
        result = on_descriptor(number, a);
    return result;
}

/* Like the C library's, it reads six arguments however many there are. */
EXPORT __attribute__((no_sanitize_address)) long syscall(long number, ...)
{
    union argument arguments[ARGUMENTS];
    va_list rest;
    va_start(rest, number);
    for (int i = 0; i < ARGUMENTS; i++)
        arguments[i].number = va_arg(rest, long);
    va_end(rest);
    /* Sanitizers can come here before the layer is set up. */
    bool is_set_up = prefix_length || has_inherited_descriptors;
    long result = is_set_up && number != SYS_futex ? on_volume(number, arguments) : NOT_HANDLED;
    return result == NOT_HANDLED ? on_host(number, arguments) : result;
}
