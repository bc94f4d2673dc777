// SPDX-License-Identifier: GPL-2.0-or-later
#include "files.h"

#include "call_control.h"
#include "log.h"
#include "stacks.h"

enum { NR_FCHMODAT2 = 452, MODE_BITS = 07777 };

static Bool holds_lock;

Int file_of_status(const struct vki_stat *status)
{
    Int number = cl_file_of_inode(session, status->st_dev, status->st_ino);
    /* A file that has lost its last name gets a new one only by a call that names.c sees. */
    return number >= 0 && session->pools[number].is_unlinked && status->st_nlink > 0 ? -1 : number;
}

Int file_of_fd(Int fd)
{
    struct vki_stat status = {0};
    return raw_syscall(__NR_fstat, fd, (UWord)&status, 0, 0) == 0 ? file_of_status(&status) : -1;
}

void files_forget_inode(const struct vki_stat *status)
{
    Int number = cl_file_of_inode(session, status->st_dev, status->st_ino);
    if (number >= 0) {
        session->pools[number].exists = 0;
        session->pools[number].generation++;
    }
}

Int files_add(const struct vki_stat *status, enum cl_file_type type, const HChar *target)
{
    if (session->file_count == CL_FILES_MAX) {
        refuse("the pools have had more than %d files and folders, which is the limit. Use a "
               "smaller workload",
               CL_FILES_MAX - CL_POOLS_MAX);
        return -1;
    }
    files_forget_inode(status);
    UInt number = session->file_count++;
    session->pools[number] = (struct cl_pool){.exists = 1,
                                              .type = type,
                                              .mode = status->st_mode & MODE_BITS,
                                              .is_unlinked = status->st_nlink == 0,
                                              .device = status->st_dev,
                                              .inode = status->st_ino};
    cl_index_file(session, number);
    log_event(CL_NEW_FILE, type, 0, pool_start(number) + session->pools[number].mode, target,
              VG_(strlen)(target));
    return (Int)number;
}

static void refresh(const struct vki_stat *status)
{
    Int number = file_of_status(status);
    if (number < 0 || session->pools[number].type == CL_OUTER_FOLDER)
        return;
    struct cl_pool *file = &session->pools[number];
    if (file->type == CL_REGULAR_FILE && file->bytes != (ULong)status->st_size) {
        file->bytes = min_of(status->st_size, CL_POOL_SPAN_BYTES - 1);
        log_event(CL_RESIZE, CL_RESIZED, stack_here(), pool_end(number), NULL, 0);
    }
    if (file->mode != (status->st_mode & MODE_BITS)) {
        file->mode = status->st_mode & MODE_BITS;
        log_event(CL_NEW_MODE, 0, stack_here(), pool_start(number) + file->mode, NULL, 0);
    }
}

void files_refresh(Int fd)
{
    struct vki_stat status = {0};
    log_lock();
    if (raw_syscall(__NR_fstat, fd, (UWord)&status, 0, 0) == 0)
        refresh(&status);
    log_unlock();
}

/* Of the file whose size or mode the call sets. Returns false for any other call. */
static Bool status_of_subject(UInt number, const UWord *args, struct vki_stat *status)
{
    switch (number) {
    case __NR_ftruncate:
    case __NR_fchmod:
    case __NR_fsetxattr: /* an access control list sets the mode too */
        return raw_syscall(__NR_fstat, args[0], (UWord)status, 0, 0) == 0;
    case __NR_truncate:
    case __NR_chmod:
    case __NR_setxattr:
    case __NR_lsetxattr:
        return raw_syscall(__NR_stat, args[0], (UWord)status, 0, 0) == 0;
    case __NR_fchmodat:
    case NR_FCHMODAT2:
        return raw_syscall(__NR_newfstatat, args[0], args[1], (UWord)status, 0) == 0;
    default:
        return False;
    }
}

/* The lock keeps other writers of the file out until the new size is logged. */
void files_before_syscall(UInt number, const UWord *args)
{
    struct vki_stat status = {0};
    if (!status_of_subject(number, args, &status) || file_of_status(&status) < 0)
        return;
    log_lock();
    call_control_exclude_threads();
    holds_lock = True;
}

void files_after_syscall(UInt number, const UWord *args, SysRes result)
{
    struct vki_stat status = {0};
    if (!holds_lock)
        return;
    if (!sr_isError(result) && status_of_subject(number, args, &status))
        refresh(&status);
    holds_lock = False;
    log_unlock();
}
