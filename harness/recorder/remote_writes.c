// SPDX-License-Identifier: GPL-2.0-or-later
#include "remote_writes.h"

#include "side_files.h"
#include "writes.h"

enum { PTRACE_POKE_TEXT = 4, PTRACE_POKE_DATA = 5 };

/* One line of /proc/PID/maps: `start-end rwxs offset major:minor inode path`. */
static void log_if_pool(const HChar *line, Addr start, Addr stop)
{
    HChar *rest;
    Addr first = VG_(strtoull16)(line, &rest);
    Addr end = VG_(strtoull16)(rest + 1, &rest);
    if (first >= stop || end <= start || rest[4] != 's')
        return;
    ULong offset = VG_(strtoull16)(rest + 6, &rest);
    /* The device is not compared, since on some file systems it differs from that of stat. */
    ULong inode = VG_(strtoull10)(VG_(strchr)(rest + 1, ' '), NULL);
    Addr from = max_of(first, start);
    for (UInt pool = 0; pool < max_of(session->pool_count, session->file_count); pool++)
        if (session->pools[pool].exists && session->pools[pool].inode == inode)
            writes_log_range(pool, offset + (from - first), min_of(end, stop) - from);
}

/* Logs the parts of the pools that the process has mapped within that range of its memory. */
static void log_remote_store(Int pid, Addr start, SizeT bytes)
{
    HChar line[128]; /* the path is not needed */
    HChar block[1024];
    VG_(snprintf)(line, sizeof line, "/proc/%d/maps", pid);
    Int fd = VG_(fd_open)(line, VKI_O_RDONLY, 0);
    if (fd < 0) {
        refuse("the workload wrote to the memory of process %d, whose mappings cannot be read. "
               "Have that process make its own stores",
               pid);
        return;
    }
    SizeT used = 0;
    for (Int got; (got = VG_(read)(fd, block, sizeof block)) > 0;) {
        for (Int i = 0; i < got; i++) {
            if (block[i] == '\n') {
                line[used] = 0;
                log_if_pool(line, start, start + bytes);
                used = 0;
            } else if (used + 1 < sizeof line) {
                line[used++] = block[i];
            }
        }
    }
    VG_(close)(fd);
}

void remote_writes_after_write(Int fd, Long offset, ULong bytes)
{
    static HChar path[CL_PATH_BYTES];
    struct vg_stat status;
    /* Only a file such as those in /proc is still empty after a write. */
    if (bytes == 0 || VG_(fstat)(fd, &status) != 0 || !VKI_S_ISREG(status.mode) || status.size > 0)
        return;
    if (!path_of_fd(fd, path) || !VG_STREQN(6, path, "/proc/") ||
        !VG_STREQ(VG_(strrchr)(path, '/'), "/mem"))
        return;
    if (offset == -1)
        offset = VG_(lseek)(fd, 0, VKI_SEEK_CUR) - (Long)bytes;
    log_remote_store((Int)VG_(strtoll10)(path + 6, NULL), offset, bytes);
}

void remote_writes_after_syscall(UInt number, const UWord *args, UWord result)
{
    if (number == __NR_process_vm_writev) {
        const struct vki_iovec *part = (const struct vki_iovec *)args[3];
        for (SizeT left = result; left > 0; part++) {
            SizeT bytes = min_of(left, part->iov_len);
            log_remote_store((Int)args[0], (Addr)part->iov_base, bytes);
            left -= bytes;
        }
    } else if (number == __NR_ptrace &&
               (args[0] == PTRACE_POKE_TEXT || args[0] == PTRACE_POKE_DATA)) {
        log_remote_store((Int)args[1], args[2], sizeof(UWord));
    }
}
