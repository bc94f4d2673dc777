/* A program with stray accesses, to run under the preload layer.
 *
 *     stray POOL PREFIX overwrite|look|die-in-handler
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PAGE_BYTES = 4096, OVERWRITTEN_BYTES = 4 * PAGE_BYTES, PATIENCE_SECONDS = 120 };

static char *pool, *shared_dram, *trap;
static int ends[2], file;
static pthread_barrier_t mounted;

static long must(long result, const char *what)
{
    if (result < 0) {
        perror(what);
        _exit(1);
    }
    return result;
}

static char *mapping_of(const char *name)
{
    char line[1000];
    unsigned long start = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (maps && !start && fgets(line, sizeof line, maps))
        if (strstr(line, " rw-s ") && strstr(line, name))
            start = strtoul(line, NULL, 16);
    must(maps && start ? fclose(maps) : -1, name);
    return (char *)start;
}

/* The kernel reads with this thread's rights, and says EFAULT where a load would fault. */
static const char *rights_to(const char *address)
{
    return write(ends[1], address, 1) == 1 ? "open" : errno == EFAULT ? "denied" : "?";
}

static void look(const char *where)
{
    dprintf(STDOUT_FILENO, "%s: %s %s\n", where, rights_to(pool), rights_to(shared_dram));
}

static void *look_from_thread(void *where)
{
    pthread_barrier_wait(&mounted);
    look(where);
    must(pwrite(file, "t", 1, 0), "write from a thread");
    return NULL;
}

static void look_from_handler(int number __attribute__((unused)))
{
    look("a handler that interrupts a call");
    mprotect(trap, PAGE_BYTES, PROT_READ | PROT_WRITE);
}

static void leave(int number __attribute__((unused)))
{
    _exit(0);
}

/* The library faults on the buffer, with the file's lock held. */
static void interrupt_a_write(void (*handler)(int))
{
    trap = mmap(NULL, PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    signal(SIGSEGV, handler);
    must(pwrite(file, trap, PAGE_BYTES, 0), "interrupted write");
    signal(SIGSEGV, SIG_DFL);
}

static void await_child(void)
{
    int status = 1;
    wait(&status);
    must(-status, "child");
}

static void look_everywhere(pthread_t earlier)
{
    pthread_t later;
    look("after a call");
    pthread_barrier_wait(&mounted);
    pthread_join(earlier, NULL);
    pthread_create(&later, NULL, look_from_thread, "a later thread");
    pthread_barrier_wait(&mounted);
    pthread_join(later, NULL);
    interrupt_a_write(look_from_handler);
    look("after that call");
    if (fork() == 0) {
        must(pwrite(file, "c", 1, 0), "write from a child");
        look("a child");
        _exit(0);
    }
    await_child();
    printf("as a buffer: %s\n", pwrite(file, pool, 1, 0) == 1 ? "open" : strerror(errno));
    char *own = mmap(NULL, PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), seen = 0;
    must(own == MAP_FAILED ? -1 : 0, "mmap");
    own[1] = 'm';
    must(pread(file, &seen, 1, 1), "read");
    printf("its own mapping: %c\n", seen);
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    pthread_t earlier;
    bool looks = strcmp(argv[3], "look") == 0;
    alarm(PATIENCE_SECONDS);
    must(pipe(ends), "pipe");
    pthread_barrier_init(&mounted, NULL, 2);
    if (looks)
        pthread_create(&earlier, NULL, look_from_thread, "an earlier thread");
    must(chdir(argv[2]), argv[2]);
    file = (int)must(open("f", O_CREAT | O_RDWR, 0600), "open");
    pool = mapping_of(argv[1]);
    shared_dram = mapping_of("/SYSV");
    if (looks) {
        look_everywhere(earlier);
    } else if (strcmp(argv[3], "overwrite") == 0) {
        memset(pool + PAGE_BYTES, 'A', OVERWRITTEN_BYTES);
        _exit(0);
    } else {
        if (fork() == 0)
            interrupt_a_write(leave);
        await_child();
        must(pwrite(file, "p", 1, 0), "write after the death");
        puts("goes on");
    }
    return 0;
}
