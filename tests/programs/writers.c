/* The less common ways to write a pool. Each case also makes one ordinary store, at the end. */
#include <errno.h>
#include <linux/aio_abi.h>
#include <linux/fs.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/ptrace.h>

#include "testing.h"

enum { NO_APPEND = 0x20 };

static const char TEXT[8] = "written";

static int finish(const char *path)
{
    map_pool(path)[0] = 1;
    return 0;
}

static int write_to_memory(pid_t pid, word *place)
{
    struct iovec from = {(void *)TEXT, 8};
    struct iovec to[] = {{(void *)place, 2}, {(void *)(place + 1), 6}};
    return process_vm_writev(pid, &from, 1, to, 2, 0) != 8;
}

static int own_memory(const char *path)
{
    word *pool = map_range(open_pool(path, O_RDWR), PAGE, PAGE, MAP_SHARED);
    MUST(write_to_memory(getpid(), pool) == 0);
    MUST(pwrite(open_pool("/proc/self/mem", O_RDWR), TEXT, 3, (off_t)(pool + 2)) == 3);
    int operation = FUTEX_OP(FUTEX_OP_SET, 'f', FUTEX_OP_CMP_EQ, 0);
    MUST(syscall(SYS_futex, &(int){0}, FUTEX_WAKE_OP, 1, 1, pool + 3, operation) == 0);
    struct iovec part = {(void *)TEXT, 4};
    /* Linux has had the flag since 6.9. */
    if (pwritev2(open_pool(path, O_RDWR | O_APPEND), &part, 1, 8, NO_APPEND) != 4)
        MUST(errno == EOPNOTSUPP && pwritev(open_pool(path, O_RDWR), &part, 1, 8) == 4);
    return finish(path);
}

/* Only the child has the pool mapped when the parent writes. */
static int childs_memory(const char *path)
{
    word *pool = map_range(open_pool(path, O_RDWR), PAGE, PAGE, MAP_SHARED);
    pid_t child = fork();
    if (child == 0)
        _exit(pause());
    munmap((void *)pool, PAGE);
    MUST(write_to_memory(child, pool) == 0);
    MUST(ptrace(PTRACE_ATTACH, child, 0, 0) == 0 && waitpid(child, NULL, 0) == child);
    MUST(ptrace(PTRACE_POKEDATA, child, pool + 2, 'p') == 0);
    MUST(kill(child, SIGKILL) == 0 && wait(NULL) == child);
    return finish(path);
}

static void *append_letters(void *fd)
{
    for (int i = 0; i < 200; i++)
        MUST(write(*(int *)fd, TEXT, 1 + i % 7) > 0);
    return NULL;
}

static int shared_position(const char *path)
{
    int fd = open_pool(path, O_WRONLY);
    pid_t child = fork();
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, append_letters, &fd) == 0);
    append_letters(&fd);
    pthread_join(thread, NULL);
    return child != 0 && wait(NULL) != child;
}

struct ring {
    int fd;
    struct io_uring_params params;
    char *queues;
    struct io_uring_sqe *requests;
};

static struct ring new_ring(unsigned flags)
{
    struct ring ring = {.params.flags = flags};
    ring.fd = (int)syscall(SYS_io_uring_setup, 2, &ring.params);
    MUST(ring.fd >= 0 && (ring.params.flags & flags) == flags);
    ring.queues = (char *)map_range(ring.fd, PAGE, IORING_OFF_SQ_RING, MAP_SHARED);
    ring.requests = (void *)map_range(ring.fd, PAGE, IORING_OFF_SQES, MAP_SHARED);
    return ring;
}

static volatile unsigned *field(const struct ring *ring, unsigned offset)
{
    return (unsigned *)(ring->queues + offset);
}

/* Returns the request's result. With a polling thread, it makes no call unless it is asked to. */
static int submit(const struct ring *ring, struct io_uring_sqe request)
{
    unsigned count = *field(ring, ring->params.sq_off.tail);
    ring->requests[1] = request;
    field(ring, ring->params.sq_off.array)[count % 2] = 1;
    __atomic_store_n(field(ring, ring->params.sq_off.tail), count + 1, __ATOMIC_SEQ_CST);
    if (!(ring->params.flags & IORING_SETUP_SQPOLL))
        syscall(SYS_io_uring_enter, ring->fd, 1, 0, 0, NULL, 0);
    else if (*field(ring, ring->params.sq_off.flags) & IORING_SQ_NEED_WAKEUP)
        syscall(SYS_io_uring_enter, ring->fd, 0, 0, IORING_ENTER_SQ_WAKEUP, NULL, 0);
    syscall(SYS_io_uring_enter, ring->fd, 0, 1, IORING_ENTER_GETEVENTS, NULL, 0);
    int result = ((struct io_uring_cqe *)(ring->queues + ring->params.cq_off.cqes))[count % 4].res;
    *field(ring, ring->params.cq_off.head) = count + 1;
    return result;
}

static struct io_uring_sqe transfer(int opcode, int fd, const volatile void *buffer)
{
    return (struct io_uring_sqe){.opcode = opcode, .fd = fd, .addr = (uintptr_t)buffer, .len = 8};
}

static int submit_alone(const char *path, unsigned flags, struct io_uring_sqe request)
{
    struct ring ring = new_ring(flags);
    MUST(submit(&ring, request) >= 0);
    return finish(path);
}

static int uring_elsewhere(const char *path)
{
    char copy[8];
    int other = open_pool("other", O_RDWR | O_CREAT);
    MUST(close(new_ring(0).fd) == 0);
    for (unsigned flags = 0; flags <= IORING_SETUP_SQPOLL; flags += IORING_SETUP_SQPOLL) {
        struct ring ring = new_ring(flags);
        MUST(submit(&ring, transfer(IORING_OP_WRITE, other, TEXT)) == 8);
        MUST(submit(&ring, (struct io_uring_sqe){.opcode = IORING_OP_FSYNC, .fd = other}) == 0);
        MUST(submit(&ring, transfer(IORING_OP_READ, open_pool(path, O_RDWR), copy)) == 8);
    }
    return finish(path);
}

static int uring_write(const char *path)
{
    return submit_alone(path, 0, transfer(IORING_OP_WRITE, open_pool(path, O_RDWR), TEXT));
}

static int uring_polled_write(const char *path)
{
    return submit_alone(path, IORING_SETUP_SQPOLL,
                        transfer(IORING_OP_WRITE, open_pool(path, O_RDWR), TEXT));
}

static int uring_sync(const char *path)
{
    int fd = open_pool(path, O_RDONLY);
    return submit_alone(path, 0, (struct io_uring_sqe){.opcode = IORING_OP_FSYNC, .fd = fd});
}

static int uring_read_into_mapping(const char *path)
{
    int zeros = open_pool("/dev/zero", O_RDONLY);
    return submit_alone(path, 0, transfer(IORING_OP_READ, zeros, map_pool(path)));
}

static int uring_fixed_file(const char *path)
{
    struct ring ring = new_ring(0);
    int fd = open_pool(path, O_RDWR);
    MUST(syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_FILES, &fd, 1) == 0);
    close(fd);
    struct io_uring_sqe request = transfer(IORING_OP_WRITE, 0, TEXT);
    request.flags = IOSQE_FIXED_FILE;
    MUST(submit(&ring, request) == 8);
    return finish(path);
}

/* Linux has had rings of buffers since 5.19. */
static int read_into_offered_buffer(const char *path, const volatile void *buffer)
{
    struct ring ring = new_ring(0);
    struct io_uring_buf_ring *offered = (void *)map_range(-1, PAGE, 0, MAP_PRIVATE | MAP_ANONYMOUS);
    struct io_uring_buf_reg place = {.ring_addr = (uintptr_t)offered, .ring_entries = 2};
    MUST(syscall(SYS_io_uring_register, ring.fd, IORING_REGISTER_PBUF_RING, &place, 1) == 0);
    offered->bufs[0] = (struct io_uring_buf){.addr = (uintptr_t)buffer, .len = 8};
    offered->tail = 1;
    struct io_uring_sqe request = transfer(IORING_OP_READ, open_pool("/dev/zero", O_RDONLY), NULL);
    request.flags = IOSQE_BUFFER_SELECT;
    MUST(submit(&ring, request) == 8);
    return finish(path);
}

static int uring_offering_pool(const char *path)
{
    return read_into_offered_buffer(path, map_pool(path));
}

static int uring_offering_stack(const char *path)
{
    return read_into_offered_buffer(path, (char[8]){0});
}

static int uring_truncating_open(const char *path)
{
    struct ring ring = new_ring(0);
    int fd = submit(&ring, (struct io_uring_sqe){.opcode = IORING_OP_OPENAT,
                                                 .fd = AT_FDCWD,
                                                 .addr = (uintptr_t)path,
                                                 .open_flags = O_RDWR | O_TRUNC});
    MUST(ftruncate(fd, 2 * PAGE) == 0);
    return finish(path);
}

static int aio(const char *path, int opcode, int fd, const volatile void *buffer)
{
    aio_context_t context = 0;
    struct iocb request = {
        .aio_lio_opcode = opcode, .aio_fildes = fd, .aio_buf = (uintptr_t)buffer, .aio_nbytes = 8};
    MUST(syscall(SYS_io_setup, 1, &context) == 0);
    MUST(syscall(SYS_io_submit, context, 1, &(struct iocb *){&request}) == 1);
    MUST(syscall(SYS_io_destroy, context) == 0);
    return finish(path);
}

static int aio_elsewhere(const char *path)
{
    return aio(path, IOCB_CMD_PWRITE, open_pool("other", O_RDWR | O_CREAT), TEXT);
}

static int aio_write(const char *path)
{
    return aio(path, IOCB_CMD_PWRITE, open_pool(path, O_RDWR), TEXT);
}

static int aio_read_into_mapping(const char *path)
{
    return aio(path, IOCB_CMD_PREAD, open_pool(path, O_RDONLY), map_pool(path));
}

/* The request is refused before it reaches a device, so any file can stand for one. */
static int loop_device(const char *path)
{
    struct loop_config config = {.fd = open_pool(path, O_RDWR)};
    ioctl(open_pool("other", O_RDWR | O_CREAT), LOOP_CONFIGURE, &config);
    return finish(path);
}

static int harmless_ioctls(const char *path)
{
    int fd = open_pool(path, O_RDWR);
    MUST(ioctl(fd, FIONREAD, &(int){0}) == 0 && ioctl(fd, FIGETBSZ, &(int){0}) == 0);
    MUST(!isatty(fd));
    return finish(path);
}

/* FS_IOC_UNRESVSP, which punches a hole in any file system's file. */
static int punching_ioctl(const char *path)
{
    int64_t range[6] = {0, 0, PAGE};
    MUST(ioctl(open_pool(path, O_RDWR), _IOW('X', 41, int64_t[6]), range) == 0);
    return finish(path);
}

static int second_mapping(const char *path)
{
    return mremap((void *)map_pool(path), 0, PAGE, MREMAP_MAYMOVE) == MAP_FAILED;
}

static int clzero(const char *path)
{
    __asm__ volatile("clzero" : : "a"(map_pool(path)) : "memory");
    return 0;
}

static int movdiri(const char *path)
{
    __asm__ volatile("movdiri %1, %0" : "=m"(*map_pool(path)) : "r"(1UL));
    return 0;
}

static int failing_syncs(const char *path)
{
    word *pool = map_pool(path);
    pool[0] = 1;
    MUST(msync((void *)pool, PAGE, MS_SYNC) == -1 && errno == EINVAL);
    MUST(fsync(open_pool(path, O_RDWR)) == -1 && errno == EINVAL);
    return syncfs(open_pool(path, O_RDWR));
}

/* A checker whose recovery sets a value, syncs it, and then sets its flag. */
static int recover_with_msync(const char *path)
{
    word *pool = map_pool(path);
    if (pool[2 * LINE])
        return !pool[LINE];
    pool[LINE] = 1;
    msync((void *)pool, PAGE, MS_SYNC);
    pool[2 * LINE] = 1;
    return 0;
}

static void *idle(void *unused)
{
    pause();
    return unused;
}

static int with_threads(const char *path, int count)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 16 * PAGE);
    for (int i = 1; i < count; i++)
        MUST(pthread_create(&(pthread_t){0}, &attributes, idle, NULL) == 0);
    return finish(path);
}

static int many_threads(const char *path)
{
    return with_threads(path, 600);
}

static int most_threads(const char *path)
{
    return with_threads(path, 4096);
}

static int too_many_threads(const char *path)
{
    return with_threads(path, 4097);
}

MAIN(CASE(own_memory), CASE(childs_memory), CASE(shared_position), CASE(uring_elsewhere),
     CASE(uring_write), CASE(uring_polled_write), CASE(uring_sync), CASE(uring_read_into_mapping),
     CASE(uring_fixed_file), CASE(uring_offering_pool), CASE(uring_offering_stack),
     CASE(uring_truncating_open), CASE(aio_elsewhere), CASE(aio_write), CASE(aio_read_into_mapping),
     CASE(loop_device), CASE(harmless_ioctls), CASE(punching_ioctl), CASE(second_mapping),
     CASE(clzero), CASE(movdiri), CASE(failing_syncs), CASE(recover_with_msync), CASE(many_threads),
     CASE(most_threads), CASE(too_many_threads))
