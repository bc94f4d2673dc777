/* file_loop FOLDER ROUNDS: each round creates, writes, stats, renames and unlinks a file. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static int one_round(const char *first, const char *second)
{
    static const char data[1000];
    struct stat status;
    int fd = open(first, O_WRONLY | O_CREAT | O_EXCL, 0644);
    return fd < 0 || write(fd, data, sizeof data) != sizeof data || close(fd) ||
           stat(first, &status) || status.st_size != sizeof data || rename(first, second) ||
           unlink(second);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    char first[4096];
    char second[4096];
    snprintf(first, sizeof first, "%s/first", argv[1]);
    snprintf(second, sizeof second, "%s/second", argv[1]);
    for (long round = strtol(argv[2], NULL, 10); round > 0; round--)
        if (one_round(first, second))
            return 1;
    return 0;
}
