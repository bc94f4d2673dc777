/* Locks the pool, writes to it, and fails unless another process still finds it locked. */
#include "testing.h"

int main(int argc, char **argv)
{
    int fd = open_pool(argv[1], O_RDWR);
    MUST(lockf(fd, F_LOCK, 0) == 0);
    MUST(pwrite(fd, "x", 1, 0) == 1);
    if (fork() == 0)
        _exit(lockf(fd, F_TEST, 0) == 0);
    int status;
    MUST(wait(&status) > 0);
    return status != 0;
}
