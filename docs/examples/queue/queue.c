/* A queue in persistent memory that several processes share, with three bugs to choose from.
 *
 *   queue create POOL
 *   queue work POOL PROCESSES ROUNDS [BUG]   each process pushes ROUNDS items, and pops all but one
 *   queue check POOL                         exits 0 if every item in the queue is whole
 *
 *   BUG         The mistake                                               It shows after
 *   unordered   a push moves the tail before its slot is durable          a power failure
 *   unchecked   a survivor finishes a push that never filled its slot     a death
 *   unflushed   a survivor finishes a push whose slot is not yet durable  a death, then a power
 *                                                                         failure
 *
 * The lock is the kernel's lock on the file, so it ends with its holder. `busy` then tells the next
 * holder that an operation was cut short.
 *
 * Build it with: cc -O1 -g -mclwb -I"$(crashline --include-dir)" queue.c -o queue
 */
#include <crashline.h>
#include <fcntl.h>
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SLOTS = 2, LINE_BYTES = 64 };

struct slot {
    _Alignas(LINE_BYTES) volatile long value;
    volatile long seq; /* N + 1, once the slot holds item N */
};

/* The items from `head` up to `tail` are in the queue. Each member has a cache line of its own. */
struct queue {
    _Alignas(LINE_BYTES) volatile long busy;
    _Alignas(LINE_BYTES) volatile long head;
    _Alignas(LINE_BYTES) volatile long tail;
    struct slot slot[SLOTS];
};

static struct queue *queue;
static int pool_fd;
static const char *bug = "";

static int has_bug(const char *name)
{
    return strcmp(bug, name) == 0;
}

static void must(int succeeded, const char *what)
{
    if (!succeeded) {
        perror(what);
        exit(2);
    }
}

static void persist(const volatile void *line)
{
    _mm_clwb((void *)line);
    _mm_sfence();
}

/* Finishes the dead holder's push if it had filled its slot, and makes its stores durable. */
static void take_over(void)
{
    long tail = queue->tail;
    struct slot *slot = &queue->slot[tail % SLOTS];
    if (slot->seq == tail + 1 || has_bug("unchecked")) {
        if (!has_bug("unflushed"))
            persist(slot);
        queue->tail = tail + 1;
    }
    persist(&queue->tail);
    persist(&queue->head);
}

static void lock(void)
{
    must(lockf(pool_fd, F_LOCK, 0) == 0, "lockf");
    if (queue->busy)
        take_over();
    queue->busy = 1;
}

static void unlock(void)
{
    queue->busy = 0;
    must(lockf(pool_fd, F_ULOCK, 0) == 0, "lockf");
}

/* A full queue drops the value. */
static void push(long value)
{
    CRASHLINE_OP_BEGIN("push", value);
    lock();
    long tail = queue->tail;
    if (tail - queue->head < SLOTS) {
        struct slot *slot = &queue->slot[tail % SLOTS];
        slot->value = value;
        slot->seq = tail + 1;
        _mm_clwb(slot);
        if (!has_bug("unordered"))
            _mm_sfence();
        queue->tail = tail + 1;
        persist(&queue->tail);
    }
    unlock();
    CRASHLINE_OP_END();
}

/* Returns 0 if the queue is empty. */
static long pop(void)
{
    CRASHLINE_OP_BEGIN("pop");
    lock();
    long head = queue->head;
    long value = 0;
    if (head < queue->tail) {
        value = queue->slot[head % SLOTS].value;
        queue->head = head + 1;
        persist(&queue->head);
    }
    unlock();
    CRASHLINE_OP_END();
    return value;
}

static int work(long processes, long rounds)
{
    /* No process is running yet, so this was left by a power failure, which needs no repair. */
    if (queue->busy)
        queue->busy = 0;
    for (long process = 1; process <= processes; process++) {
        pid_t child = fork();
        must(child >= 0, "fork");
        if (child > 0)
            continue;
        for (long round = 0; round < rounds; round++) {
            push(process);
            if (round > 0)
                pop();
        }
        _exit(0);
    }
    while (wait(NULL) > 0)
        continue;
    return 0;
}

static int check(void)
{
    long head = queue->head;
    long tail = queue->tail;
    if (tail < head || tail - head > SLOTS) {
        printf("the head is %ld and the tail %ld\n", head, tail);
        return 1;
    }
    for (long item = head; item < tail; item++) {
        const struct slot *slot = &queue->slot[item % SLOTS];
        if (slot->seq != item + 1 || slot->value == 0) {
            printf("item %ld is in the queue, but not in its slot\n", item);
            return 1;
        }
    }
    return 0;
}

int main(int argc, char **argv)
{
    int creates = argc == 3 && strcmp(argv[1], "create") == 0;
    int checks = argc == 3 && strcmp(argv[1], "check") == 0;
    int works = (argc == 5 || argc == 6) && strcmp(argv[1], "work") == 0;
    if (argc == 6)
        bug = argv[5];
    int is_known = argc < 6 || has_bug("unordered") || has_bug("unchecked") || has_bug("unflushed");
    if (!(creates || checks || works) || !is_known) {
        fputs("usage: queue create|check POOL\n"
              "       queue work POOL PROCESSES ROUNDS [unordered|unchecked|unflushed]\n",
              stderr);
        return 2;
    }
    pool_fd = open(argv[2], creates ? O_RDWR | O_CREAT | O_TRUNC : O_RDWR, 0644);
    must(pool_fd >= 0, argv[2]);
    if (creates)
        return posix_fallocate(pool_fd, 0, sizeof *queue) != 0;
    queue = mmap(NULL, sizeof *queue, PROT_READ | PROT_WRITE, MAP_SHARED, pool_fd, 0);
    must(queue != MAP_FAILED, "mmap");
    return checks ? check() : work(strtol(argv[3], NULL, 10), strtol(argv[4], NULL, 10));
}
