// SPDX-License-Identifier: GPL-2.0-or-later
/* Each part of a path counts as a look-up of that name in every folder. No path is looked up
 * here, since the access log would take that for the oracle's doing. */
#include "name_reads.h"

#include "side_files.h"

enum { REMOVE_FOLDER_FLAG = 0x200 };

static void note_key(const void *key, SizeT bytes)
{
    UInt bit = cl_lookup_bit(key, bytes);
    __atomic_fetch_or(&tracking->lookups.bits[bit / 64], 1ULL << bit % 64, __ATOMIC_RELAXED);
}

static void note_parts(const HChar *path)
{
    for (const HChar *part = path, *at = path;; at++) {
        if (*at != '/' && *at)
            continue;
        note_key(part, at - part);
        if (!*at)
            return;
        part = at + 1;
    }
}

void name_reads_note_string(Addr address)
{
    static HChar path[CL_PATH_BYTES];
    if (follows_files() && copy_path(address, path))
        note_parts(path);
}

/* A link outside the image may have led to it. The engine knows the links inside. */
void name_reads_note_opened(Int fd)
{
    static HChar path[CL_PATH_BYTES];
    if (follows_files() && path_of_fd(fd, path))
        note_parts(path);
}

void name_reads_before_syscall(UInt number, const UWord *args)
{
    struct vg_stat status;
    if (!follows_files())
        return;
    if ((number == __NR_getdents || number == __NR_getdents64) &&
        VG_(fstat)((Int)args[0], &status) == 0)
        note_key(&status.ino, sizeof status.ino);
    else if (number == __NR_rmdir || number == __NR_rename || number == __NR_renameat ||
             number == __NR_renameat2 ||
             (number == __NR_unlinkat && (args[2] & REMOVE_FOLDER_FLAG)))
        tracking->lookups.may_remove_folders = 1;
    else if (number == __NR_open_by_handle_at)
        tracking->lookups.are_unknown = 1;
}
