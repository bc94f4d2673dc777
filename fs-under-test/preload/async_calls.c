/* POSIX asynchronous I/O. The C library's threads would make their calls on the stand-in, so a
 * request on the volume is finished before the call that submits it returns. */
#include "numbers.h"

#include <aio.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>

static void *run_notification(void *copy)
{
    struct sigevent event = *(struct sigevent *)copy;
    free(copy);
    pthread_detach(pthread_self());
    event.sigev_notify_function(event.sigev_value);
    return NULL;
}

static int notify_in_thread(const struct sigevent *event)
{
    pthread_t thread;
    struct sigevent *copy = malloc(sizeof *copy);
    if (!copy)
        return libc_result(-EAGAIN);
    *copy = *event;
    int error = pthread_create(&thread, event->sigev_notify_attributes, run_notification, copy);
    if (error)
        free(copy);
    return libc_result(-error);
}

static int notify(const struct sigevent *event)
{
    if (event->sigev_notify == SIGEV_THREAD)
        return notify_in_thread(event);
    if (event->sigev_notify != SIGEV_SIGNAL || !event->sigev_signo)
        return 0;
    siginfo_t about = {.si_signo = event->sigev_signo, .si_code = SI_ASYNCIO};
    about.si_pid = getpid();
    about.si_uid = getuid();
    about.si_value = event->sigev_value;
    return (int)HOST(syscall)(SYS_rt_sigqueueinfo, about.si_pid, about.si_signo, &about);
}

enum operation { READ, WRITE, SYNC };

/* Stores the outcome where the C library's aio_error, aio_return and aio_suspend look for it. */
static int complete(struct aiocb *request, enum operation operation)
{
    int before = errno, fd = request->aio_fildes;
    void *buffer = (void *)request->aio_buf;
    ssize_t result = operation == READ ? pread(fd, buffer, request->aio_nbytes, request->aio_offset)
                     : operation == WRITE
                         ? pwrite(fd, buffer, request->aio_nbytes, request->aio_offset)
                         : fsync(fd);
    request->__return_value = result;
    STORE(request->__error_code, result < 0 ? errno : 0);
    errno = before;
    return notify(&request->aio_sigevent);
}

EXPORT int aio_read(struct aiocb *request)
{
    return is_volume_fd(request->aio_fildes) ? complete(request, READ) : HOST(aio_read)(request);
}

EXPORT int aio_write(struct aiocb *request)
{
    return is_volume_fd(request->aio_fildes) ? complete(request, WRITE) : HOST(aio_write)(request);
}

EXPORT int aio_fsync(int kind, struct aiocb *request)
{
    if (!is_volume_fd(request->aio_fildes))
        return HOST(aio_fsync)(kind, request);
    return kind == O_SYNC || kind == O_DSYNC ? complete(request, SYNC) : libc_result(-EINVAL);
}

ALSO_NAMED(aio_read64, aio_read);
ALSO_NAMED(aio_write64, aio_write);
ALSO_NAMED(aio_fsync64, aio_fsync);
