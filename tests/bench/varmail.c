/* A mail server's mix, after Filebench's varmail: 1,000 files in one directory and appends of 16
 * KiB on average. Each thread has mailboxes of its own, and repeats: delete one; make it anew,
 * append and sync; read one, append and sync; read one.
 *
 *     varmail FOLDER THREADS ROUNDS
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILES 1000
#define MAX_THREADS 64
#define MAX_APPEND_BYTES (32 << 10)
#define READ_BYTES (1 << 20)
#define MUST(call) ((call) < 0 ? (perror(#call), _exit(1)) : (void)0)

static const char *folder;
static long threads, rounds;
static char message[MAX_APPEND_BYTES];

struct worker {
    _Alignas(64) pthread_t thread;
    long number;
    uint64_t seed;
    char path[300];
    char buffer[READ_BYTES];
};

static long random_below(struct worker *worker, long limit)
{
    worker->seed = worker->seed * 6364136223846793005UL + 1442695040888963407UL;
    return (long)((worker->seed >> 32) * limit >> 32);
}

static const char *mailbox(struct worker *worker, long index)
{
    snprintf(worker->path, sizeof worker->path, "%s/%08ld", folder,
             index * threads + worker->number);
    return worker->path;
}

static void visit(struct worker *worker, const char *path, int flags)
{
    int fd = open(path, flags, 0600);
    MUST(fd);
    for (ssize_t got = !(flags & O_CREAT); got;)
        MUST(got = read(fd, worker->buffer, READ_BYTES));
    if (flags & O_APPEND) {
        long size = 1 + random_below(worker, MAX_APPEND_BYTES);
        MUST(write(fd, message, size) - size);
        MUST(fsync(fd));
    }
    MUST(close(fd));
}

static void *serve(void *argument)
{
    struct worker *worker = argument;
    const int making = O_WRONLY | O_CREAT | O_EXCL | O_APPEND;
    long own = FILES / threads;
    for (long i = 0; i < own; i++)
        visit(worker, mailbox(worker, i), making);
    for (long i = 0; i < rounds / threads; i++) {
        MUST(unlink(mailbox(worker, random_below(worker, own))));
        visit(worker, worker->path, making);
        visit(worker, mailbox(worker, random_below(worker, own)), O_RDWR | O_APPEND);
        visit(worker, mailbox(worker, random_below(worker, own)), O_RDONLY);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    static struct worker workers[MAX_THREADS];
    if (argc != 4)
        return 2;
    folder = argv[1];
    threads = strtol(argv[2], NULL, 10);
    rounds = strtol(argv[3], NULL, 10);
    if (threads < 1 || threads > MAX_THREADS)
        return 2;
    memset(message, 'm', sizeof message);
    for (long i = 0; i < threads; i++) {
        workers[i].number = i;
        workers[i].seed = i + 1;
        MUST(-pthread_create(&workers[i].thread, NULL, serve, &workers[i]));
    }
    for (long i = 0; i < threads; i++)
        pthread_join(workers[i].thread, NULL);
    return 0;
}
