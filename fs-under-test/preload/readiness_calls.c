/* poll, select and epoll. A regular file or directory is always ready, and cannot be waited for
 * with epoll. The kernel would call its stand-in invalid, so it is left out of the kernel's call.
 */
#include "numbers.h"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include "session.h"

/* Some versions of <poll.h> declare that poll only writes its entries. */
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

#define ALWAYS_READY (POLLIN | POLLOUT | POLLRDNORM | POLLWRNORM)
#define ENTRIES_ON_STACK 64

/* A spare number and an O_PATH descriptor are invalid to the program too. */
static bool is_always_ready(int fd)
{
    return is_volume_fd(fd) && file_of(fd) >= 0 &&
           !(simurgh_get_flags(volume, file_of(fd)) & O_PATH);
}

static bool polls_volume(const struct pollfd *entries, nfds_t count)
{
    if (!LOAD(this_process->numbers_end) || count > MAX_NUMBERS || is_bad_address(entries))
        return false;
    for (nfds_t i = 0; i < count; i++)
        if (is_always_ready(entries[i].fd))
            return true;
    return false;
}

EXPORT int ppoll(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
                 const sigset_t *mask)
{
    if (!polls_volume(entries, count))
        return HOST(ppoll)(entries, count, timeout, mask);
    struct pollfd few[ENTRIES_ON_STACK];
    struct pollfd *on_host = count <= ENTRIES_ON_STACK ? few : malloc(count * sizeof *on_host);
    if (!on_host)
        return -1;
    int ready = 0;
    for (nfds_t i = 0; i < count; i++) {
        on_host[i] = entries[i];
        entries[i].revents = 0;
        if (is_always_ready(entries[i].fd)) {
            on_host[i].fd = -1;
            entries[i].revents = (short)(entries[i].events & ALWAYS_READY);
            ready += entries[i].revents != 0;
        }
    }
    int result = ready ? HOST(poll)(on_host, count, 0) : HOST(ppoll)(on_host, count, timeout, mask);
    for (nfds_t i = 0; result > 0 && i < count; i++)
        entries[i].revents = (short)(entries[i].revents | on_host[i].revents);
    if (on_host != few)
        free(on_host);
    return result < 0 ? -1 : result + ready;
}

EXPORT int poll(struct pollfd *entries, nfds_t count, int timeout_ms)
{
    if (!polls_volume(entries, count))
        return HOST(poll)(entries, count, timeout_ms);
    struct timespec timeout = {timeout_ms / 1000, timeout_ms % 1000 * 1000000L};
    return ppoll(entries, count, timeout_ms < 0 ? NULL : &timeout, NULL);
}

EXPORT int __poll_chk(struct pollfd *entries, nfds_t count, int timeout_ms, size_t room)
{
    if (count > room / sizeof *entries)
        __chk_fail();
    return poll(entries, count, timeout_ms);
}

EXPORT int __ppoll_chk(struct pollfd *entries, nfds_t count, const struct timespec *timeout,
                       const sigset_t *mask, size_t room)
{
    if (count > room / sizeof *entries)
        __chk_fail();
    return ppoll(entries, count, timeout, mask);
}

enum { READING, WRITING, EXCEPTIONS, SETS };

struct selection {
    int end;
    fd_set *given[SETS];
    fd_set removed[SETS]; /* the volume's descriptors, while the kernel looks at the rest */
    int ready;
};

/* Returns false with EBADF if a set has a number that the program has closed. */
static bool remove_volume_fds(struct selection *selection)
{
    selection->end = MIN(selection->end, MIN(LOAD(this_process->numbers_end), FD_SETSIZE));
    for (int set = 0; set < SETS; set++) {
        if (is_bad_address(selection->given[set]))
            selection->given[set] = NULL;
        for (int fd = 0; selection->given[set] && fd < selection->end; fd++) {
            if (!FD_ISSET(fd, selection->given[set]) || !is_volume_fd(fd))
                continue;
            if (file_of(fd) < 0) {
                errno = EBADF;
                return false;
            }
            FD_SET(fd, &selection->removed[set]);
            selection->ready += set != EXCEPTIONS;
        }
    }
    for (int set = 0; set < SETS; set++)
        for (int fd = 0; fd < selection->end; fd++)
            if (FD_ISSET(fd, &selection->removed[set]))
                FD_CLR(fd, selection->given[set]);
    return true;
}

/* Takes the kernel's result. After a failure the sets have to be as they were given. */
static int add_volume_fds(const struct selection *selection, int result)
{
    for (int set = 0; set < (result < 0 ? SETS : EXCEPTIONS); set++)
        for (int fd = 0; fd < selection->end; fd++)
            if (FD_ISSET(fd, &selection->removed[set]))
                FD_SET(fd, selection->given[set]);
    return result < 0 ? -1 : result + selection->ready;
}

EXPORT int select(int end, fd_set *reading, fd_set *writing, fd_set *exceptions,
                  struct timeval *timeout)
{
    struct selection selection = {.end = end, .given = {reading, writing, exceptions}};
    struct timeval at_once = {0};
    if (!remove_volume_fds(&selection))
        return -1;
    int result =
        HOST(select)(end, reading, writing, exceptions, selection.ready ? &at_once : timeout);
    return add_volume_fds(&selection, result);
}

EXPORT int pselect(int end, fd_set *reading, fd_set *writing, fd_set *exceptions,
                   const struct timespec *timeout, const sigset_t *mask)
{
    struct selection selection = {.end = end, .given = {reading, writing, exceptions}};
    struct timespec at_once = {0};
    if (!remove_volume_fds(&selection))
        return -1;
    int result = selection.ready ? HOST(pselect)(end, reading, writing, exceptions, &at_once, NULL)
                                 : HOST(pselect)(end, reading, writing, exceptions, timeout, mask);
    return add_volume_fds(&selection, result);
}

EXPORT int epoll_ctl(int epoll, int operation, int fd, struct epoll_event *event)
{
    return is_always_ready(fd) ? libc_result(-EPERM) : HOST(epoll_ctl)(epoll, operation, fd, event);
}

ALSO_NAMED(__poll, poll);
ALSO_NAMED(__select, select);
