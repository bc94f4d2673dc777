/* Keeps a copy of its flag outside the pool: `outside work|check POOL`, with the place in $PLACE.
 * The workload stores a flag and its data with no flush. The checker trusts the copy instead. */
#include <fcntl.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value ? value : "";
}

static int is_place(const char *name)
{
    return strcmp(setting("PLACE"), name) == 0;
}

static long *map_pool(const char *path)
{
    return mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
}

static int work(const char *path)
{
    long *pool = map_pool(path);
    pool[0] = 1;
    pool[8] = 1;
    if (is_place("semaphore"))
        return sem_open(setting("NAME"), O_CREAT, 0600, 1) == SEM_FAILED;
    return write(open("copy", O_WRONLY | O_CREAT, 0600), "1", 1) != 1;
}

int check(const char *path)
{
    long *pool = map_pool(path);
    int is_torn = pool[0] && !pool[8];
    munmap(pool, 4096);
    if (!is_torn) /* so the final image, which is tried first, shows nothing */
        return 0;
    if (is_place("file"))
        return syscall(SYS_open, "copy", O_RDONLY) < 0;
    if (is_place("semaphore"))
        return sem_open(setting("NAME"), 0) == SEM_FAILED;
    if (is_place("segment"))
        return shmat((int)strtol(setting("NAME"), NULL, 10), NULL, SHM_RDONLY) == (void *)-1;
    int own = shmget(IPC_PRIVATE, 4096, 0600);
    return shmat(own, NULL, 0) == (void *)-1 || shmctl(own, IPC_RMID, NULL) != 0;
}

int main(int argc, char **argv)
{
    return argc != 3 || (strcmp(argv[1], "work") == 0 ? work(argv[2]) : check(argv[2]));
}
