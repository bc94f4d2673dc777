// SPDX-License-Identifier: GPL-2.0-or-later
/* Names the files, other than pools, that the workload maps shared and writable. */
#include "tool.h"

enum { DAX_PREFIX_BYTES = sizeof "/dev/dax" - 1 };

/* Shared mappings that mprotect may yet make writable. */
struct dormant {
    struct dormant *next;
    ULong device, inode;
    HChar path[];
};

static struct dormant *dormant;

Bool path_of_fd(Int fd, HChar *path)
{
    HChar link[64];
    VG_(snprintf)(link, sizeof link, "/proc/self/fd/%d", fd);
    SSizeT length = VG_(readlink)(link, path, CL_PATH_BYTES - 1);
    path[length > 0 ? length : 0] = 0;
    return length > 0;
}

static void report(const HChar *path)
{
    log_event(CL_SIDE_FILE, 0, 0, 0, path, VG_(strlen)(path));
}

static struct dormant *find_dormant(ULong device, ULong inode)
{
    struct dormant *each = dormant;
    while (each && (each->device != device || each->inode != inode))
        each = each->next;
    return each;
}

/* A file with no name, such as a memfd, cannot outlive the power. */
void side_files_after_mmap(const UWord *args)
{
    static HChar path[CL_PATH_BYTES];
    struct vg_stat status;
    Int fd = (Int)args[4];
    if ((raw_syscall(__NR_fcntl, fd, VKI_F_GETFL, 0, 0) & VKI_O_ACCMODE) != VKI_O_RDWR ||
        VG_(fstat)(fd, &status) != 0 || status.nlink == 0 || !path_of_fd(fd, path) ||
        (VKI_S_ISCHR(status.mode) && !VG_STREQN(DAX_PREFIX_BYTES, path, "/dev/dax")) ||
        path[0] != '/')
        return;
    if (args[2] & VKI_PROT_WRITE) {
        report(path);
    } else if (!find_dormant(status.dev, status.ino)) {
        struct dormant *fresh =
            VG_(malloc)("crashline.dormant", sizeof *fresh + VG_(strlen)(path) + 1);
        fresh->next = dormant;
        fresh->device = status.dev;
        fresh->inode = status.ino;
        VG_(strcpy)(fresh->path, path);
        dormant = fresh;
    }
}

void side_files_after_mprotect(const UWord *args)
{
    if (!dormant || !(args[2] & VKI_PROT_WRITE))
        return;
    for (Addr at = args[0]; at < args[0] + args[1];) {
        const NSegment *segment = VG_(am_find_nsegment)(at);
        if (!segment)
            return;
        at = segment->end + 1;
        const struct dormant *file = find_dormant(segment->dev, segment->ino);
        if (file && segment->kind == SkFileC)
            report(file->path);
    }
}
