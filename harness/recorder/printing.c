// SPDX-License-Identifier: GPL-2.0-or-later
/* A recorded program's writes to the standard output that it was started with are logged. The
 * client of a server is not recorded, and prints to a file. There the file's size is logged before
 * each reply of the server: all that the client has printed by then follows from earlier replies.
 */
#include "printing.h"

#include "log.h"

enum { STANDARD_ERROR = 2 };

static Bool is_standard_output(UWord fd)
{
    struct vg_stat status;
    return fd != STANDARD_ERROR && VG_(fstat)((Int)fd, &status) == 0 &&
           status.dev == session->output_device && status.ino == session->output_inode;
}

static Bool is_socket(UWord fd)
{
    struct vg_stat status;
    return VG_(fstat)((Int)fd, &status) == 0 && VKI_S_ISSOCK(status.mode);
}

static Bool may_reply(UInt number, const UWord *args)
{
    switch (number) {
    case __NR_write:
    case __NR_writev:
    case __NR_pwritev2:
    case __NR_sendfile:
    case __NR_close:
        return is_socket(args[0]);
    case __NR_splice:
        return is_socket(args[2]);
    case __NR_sendto:
    case __NR_sendmsg:
    case __NR_sendmmsg:
    case __NR_shutdown:
    case __NR_exit_group:
    case __NR_io_uring_enter:
        return True;
    default:
        return False;
    }
}

void printing_before_syscall(UInt number, const UWord *args)
{
    if (!session->client_output[0] || !may_reply(number, args))
        return;
    struct vg_stat status;
    log_lock();
    if (!sr_isError(VG_(stat)(session->client_output, &status)))
        log_event(CL_REPLY, 0, 0, status.size, NULL, 0);
    log_unlock();
}

static void log_printed(const UChar *text, SizeT bytes)
{
    for (SizeT done = 0; done < bytes; done += CL_PAYLOAD_MAX_BYTES)
        log_event(CL_PRINTED, 0, 0, 0, text + done, min_of(bytes - done, CL_PAYLOAD_MAX_BYTES));
}

static void log_printed_parts(const struct vki_iovec *parts, SizeT bytes)
{
    for (; bytes > 0; parts++) {
        SizeT part_bytes = min_of(bytes, parts->iov_len);
        log_printed(parts->iov_base, part_bytes);
        bytes -= part_bytes;
    }
}

void printing_after_syscall(UInt number, const UWord *args, SysRes result)
{
    Bool writes = number == __NR_write || number == __NR_writev;
    Bool copies = number == __NR_splice || number == __NR_copy_file_range;
    if (!session->output_inode || sr_Res(result) == 0 ||
        !(writes || copies || number == __NR_sendfile) || !is_standard_output(args[copies ? 2 : 0]))
        return;
    log_lock();
    if (number == __NR_write)
        log_printed((const UChar *)args[1], sr_Res(result));
    else if (number == __NR_writev)
        log_printed_parts((const struct vki_iovec *)args[1], sr_Res(result));
    else
        log_event(CL_PRINTED, CL_PRINTED_UNSEEN, 0, 0, NULL, 0);
    log_unlock();
}
