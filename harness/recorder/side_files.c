// SPDX-License-Identifier: GPL-2.0-or-later
/* A crash state says nothing of them, so a replay must refuse an oracle that depends on one. Paths
 * are reported as the kernel spells them: absolute, and with no symbolic link before the last part.
 */
#include "side_files.h"

#include "log.h"
#include "writes.h"

enum {
    DAX_PREFIX_BYTES = sizeof "/dev/dax" - 1,
    O_PATH_FLAG = 010000000,
    NO_FOLLOW_FLAG = 0x100, /* AT_SYMLINK_NOFOLLOW */
    FICLONE_REQUEST = 0x40049409,
    FICLONERANGE_REQUEST = 0x4020940d,
    NR_OPENAT2 = 437,
    NR_FCHMODAT2 = 452,
    RECENT_FILES = 256,
};

struct file_id {
    ULong device, inode;
};

/* A shared mapping that is read-only, until mprotect makes it writable. */
struct read_only_mapping {
    struct read_only_mapping *next;
    struct file_id file;
    HChar path[];
};

static struct read_only_mapping *read_only_mappings;

/* Spares a report for each write. Emptied whenever a name changes, since inodes are reused. */
static struct file_id recently_written[RECENT_FILES];

static Bool is_enabled(void)
{
    return session->recording && !tracking && !follows_registrations();
}

Bool path_of_fd(Int fd, HChar *path)
{
    HChar link[64];
    VG_(snprintf)(link, sizeof link, "/proc/self/fd/%d", fd);
    SSizeT length = VG_(readlink)(link, path, CL_PATH_BYTES - 1);
    path[length > 0 ? length : 0] = 0;
    return length > 0;
}

static void report(const HChar *path, UInt changes)
{
    if (changes & CL_CHANGED_NAME)
        VG_(memset)(recently_written, 0, sizeof recently_written);
    if (path[0] == '/')
        log_event(CL_SIDE_FILE, changes, 0, 0, path, VG_(strlen)(path));
}

/* A file with no name, such as a memfd, cannot outlive a power failure. */
static void report_fd(Int fd, UInt changes)
{
    static HChar path[CL_PATH_BYTES];
    struct vg_stat status;
    if (VG_(fstat)(fd, &status) != 0 || status.nlink == 0 || VKI_S_ISCHR(status.mode) ||
        VKI_S_ISFIFO(status.mode) || VKI_S_ISSOCK(status.mode))
        return;
    if (changes == CL_CHANGED_CONTENTS) {
        struct file_id *recent = &recently_written[status.ino % RECENT_FILES];
        if (recent->device == status.dev && recent->inode == status.ino)
            return;
        *recent = (struct file_id){status.dev, status.ino};
    }
    if (path_of_fd(fd, path))
        report(path, changes);
}

/* What one schedule takes from a stream, the next one does not get. */
static void report_consumed(Int fd)
{
    static HChar path[CL_PATH_BYTES];
    struct vg_stat status;
    if (VG_(fstat)(fd, &status) == 0 && !VKI_S_ISREG(status.mode) && path_of_fd(fd, path))
        log_event(CL_SIDE_FILE, CL_CONSUMED, 0, 0, path, VG_(strlen)(path));
}

/* Closing such a descriptor, unlike any other, keeps the program's POSIX locks on the file. */
static Int open_path(Int folder, const HChar *path)
{
    return (Int)raw_syscall(__NR_openat, folder, (UWord)path, O_PATH_FLAG, 0);
}

/* For a call that follows a symbolic link in the last part of its path. */
static void report_target(Int folder, UWord path, UInt changes)
{
    Int fd = path && *(const HChar *)path ? open_path(folder, (const HChar *)path) : folder;
    report_fd(fd, changes);
    if (fd >= 0 && fd != folder)
        VG_(close)(fd);
}

/* For a call that acts on the folder's entry itself, which may be gone by now. */
static void report_entry(Int folder, UWord path, UInt changes)
{
    static HChar given[CL_PATH_BYTES];
    static HChar whole[2 * CL_PATH_BYTES];
    VG_(strncpy)(given, (const HChar *)path, sizeof given - 1);
    for (SizeT end = VG_(strlen)(given); end > 1 && given[end - 1] == '/'; end--)
        given[end - 1] = 0;
    HChar *slash = VG_(strrchr)(given, '/');
    const HChar *parent = ".";
    if (slash) {
        *slash = 0;
        parent = slash == given ? "/" : given;
    }
    Int fd = open_path(folder, parent);
    if (fd < 0)
        return;
    if (path_of_fd(fd, whole)) {
        if (whole[1])
            VG_(strcat)(whole, "/");
        report(VG_(strcat)(whole, slash ? slash + 1 : given), changes);
    }
    VG_(close)(fd);
}

static struct read_only_mapping *find_read_only_mapping(ULong device, ULong inode)
{
    struct read_only_mapping *each = read_only_mappings;
    while (each && (each->file.device != device || each->file.inode != inode))
        each = each->next;
    return each;
}

static void after_shared_mmap(Int fd, Bool is_writable)
{
    static HChar path[CL_PATH_BYTES];
    struct vg_stat status;
    if ((raw_syscall(__NR_fcntl, fd, VKI_F_GETFL, 0, 0) & VKI_O_ACCMODE) != VKI_O_RDWR ||
        VG_(fstat)(fd, &status) != 0 || status.nlink == 0 || !path_of_fd(fd, path) ||
        (VKI_S_ISCHR(status.mode) && !VG_STREQN(DAX_PREFIX_BYTES, path, "/dev/dax")))
        return;
    if (is_writable) {
        report(path, CL_CHANGED_CONTENTS);
    } else if (!find_read_only_mapping(status.dev, status.ino)) {
        struct read_only_mapping *added =
            VG_(malloc)("crashline.side_file", sizeof *added + VG_(strlen)(path) + 1);
        added->next = read_only_mappings;
        added->file = (struct file_id){status.dev, status.ino};
        VG_(strcpy)(added->path, path);
        read_only_mappings = added;
    }
}

static void after_making_writable(Addr start, SizeT bytes)
{
    for (Addr at = start; read_only_mappings && at < start + bytes;) {
        const NSegment *segment = VG_(am_find_nsegment)(at);
        if (!segment)
            return;
        at = segment->end + 1;
        const struct read_only_mapping *found = find_read_only_mapping(segment->dev, segment->ino);
        if (found && segment->kind == SkFileC)
            report(found->path, CL_CHANGED_CONTENTS);
    }
}

/* -1 if there is no such file. `path` may be a bad pointer, so only the kernel reads it. */
static Long size_at(Int folder, UWord path, UWord flags)
{
    struct vki_stat status = {0};
    return raw_syscall(__NR_newfstatat, folder, path, (UWord)&status, flags) == 0
               ? (Long)status.st_size
               : -1;
}

void side_files_before_syscall(UInt number, const UWord *args)
{
    const UWord changing = VKI_O_CREAT | VKI_O_TRUNC;
    if (!is_enabled())
        return;
    if (number == __NR_creat || (number == __NR_open && (args[1] & changing)))
        self.size_before = size_at(VKI_AT_FDCWD, args[0], 0);
    else if (number == NR_OPENAT2 || (number == __NR_openat && (args[2] & changing)))
        self.size_before = size_at((Int)args[0], args[1], 0);
    else if (number == __NR_unlink)
        self.size_before = size_at(VKI_AT_FDCWD, args[0], NO_FOLLOW_FLAG);
    else if (number == __NR_unlinkat)
        self.size_before = size_at((Int)args[0], args[1], NO_FOLLOW_FLAG);
}

static void after_open(Int fd, UWord flags)
{
    if ((flags & VKI_O_CREAT) && self.size_before < 0)
        report_fd(fd, CL_CHANGED_NAME);
    else if ((flags & VKI_O_TRUNC) && self.size_before > 0)
        report_fd(fd, CL_CHANGED_CONTENTS);
}

static void after_unlink(Int folder, UWord path)
{
    report_entry(folder, path, CL_CHANGED_NAME | (self.size_before > 0 ? CL_CHANGED_CONTENTS : 0));
}

static void after_call_on_name(UInt number, const UWord *args)
{
    const UInt replaced = CL_CHANGED_NAME | CL_CHANGED_CONTENTS | CL_CHANGED_TREE;
    switch (number) {
    case __NR_unlink:
        after_unlink(VKI_AT_FDCWD, args[0]);
        break;
    case __NR_unlinkat:
        after_unlink((Int)args[0], args[1]);
        break;
    case __NR_mkdir:
    case __NR_rmdir:
    case __NR_mknod:
        report_entry(VKI_AT_FDCWD, args[0], CL_CHANGED_NAME);
        break;
    case __NR_mkdirat:
    case __NR_mknodat:
        report_entry((Int)args[0], args[1], CL_CHANGED_NAME);
        break;
    case __NR_rename:
        report_entry(VKI_AT_FDCWD, args[0], replaced);
        report_entry(VKI_AT_FDCWD, args[1], replaced);
        break;
    case __NR_renameat:
    case __NR_renameat2:
        report_entry((Int)args[0], args[1], replaced);
        report_entry((Int)args[2], args[3], replaced);
        break;
    case __NR_link:
    case __NR_symlink:
        report_entry(VKI_AT_FDCWD, args[1], replaced);
        break;
    case __NR_linkat:
        report_entry((Int)args[2], args[3], replaced);
        break;
    case __NR_symlinkat:
        report_entry((Int)args[1], args[2], replaced);
        break;
    default:
        break;
    }
}

static void after_call_on_attributes(UInt number, const UWord *args)
{
    switch (number) {
    case __NR_chmod:
    case __NR_chown:
    case __NR_utime:
    case __NR_utimes:
        report_target(VKI_AT_FDCWD, args[0], CL_CHANGED_STATUS);
        break;
    case __NR_lchown:
        report_entry(VKI_AT_FDCWD, args[0], CL_CHANGED_STATUS);
        break;
    case __NR_fchmodat:
    case NR_FCHMODAT2:
    case __NR_fchownat:
    case __NR_futimesat:
    case __NR_utimensat:
        report_target((Int)args[0], args[1], CL_CHANGED_STATUS);
        break;
    case __NR_fchmod:
    case __NR_fchown:
        report_fd((Int)args[0], CL_CHANGED_STATUS);
        break;
    case __NR_setxattr:
    case __NR_lsetxattr:
    case __NR_removexattr:
    case __NR_lremovexattr:
        report_target(VKI_AT_FDCWD, args[0], CL_CHANGED_XATTRS);
        break;
    case __NR_fsetxattr:
    case __NR_fremovexattr:
        report_fd((Int)args[0], CL_CHANGED_XATTRS);
        break;
    default:
        break;
    }
}

void side_files_after_syscall(UInt number, const UWord *args, SysRes result)
{
    if (!is_enabled() || sr_isError(result))
        return;
    if (is_scheduled() && sr_Res(result) > 0 &&
        (number == __NR_read || number == __NR_readv || number == __NR_splice))
        report_consumed((Int)args[0]);
    if (written_fd(number, args) >= 0)
        report_fd(written_fd(number, args), CL_CHANGED_CONTENTS);
    switch (number) {
    case __NR_ioctl:
        if ((UInt)args[1] == FICLONE_REQUEST || (UInt)args[1] == FICLONERANGE_REQUEST)
            report_fd((Int)args[0], CL_CHANGED_CONTENTS);
        break;
    case __NR_io_submit:
        for (UWord i = 0; i < sr_Res(result); i++) {
            const struct vki_iocb *request = ((const struct vki_iocb *const *)args[2])[i];
            if (request->aio_lio_opcode == VKI_IOCB_CMD_PWRITE ||
                request->aio_lio_opcode == VKI_IOCB_CMD_PWRITEV)
                report_fd((Int)request->aio_fildes, CL_CHANGED_CONTENTS);
        }
        break;
    case __NR_truncate:
        report_target(VKI_AT_FDCWD, args[0], CL_CHANGED_CONTENTS);
        break;
    case __NR_mmap:
        if ((args[3] & VKI_MAP_SHARED) && !(args[3] & VKI_MAP_ANONYMOUS))
            after_shared_mmap((Int)args[4], (args[2] & VKI_PROT_WRITE) != 0);
        break;
    case __NR_mprotect:
    case __NR_pkey_mprotect:
        if (args[2] & VKI_PROT_WRITE)
            after_making_writable(args[0], args[1]);
        break;
    case __NR_creat:
        after_open((Int)sr_Res(result), VKI_O_CREAT | VKI_O_TRUNC);
        break;
    case __NR_open:
        after_open((Int)sr_Res(result), args[1]);
        break;
    case __NR_openat:
        after_open((Int)sr_Res(result), args[2]);
        break;
    case NR_OPENAT2: /* the flags are the first field of its open_how */
        after_open((Int)sr_Res(result), *(const UWord *)args[2]);
        break;
    default:
        after_call_on_name(number, args);
        after_call_on_attributes(number, args);
        break;
    }
}
