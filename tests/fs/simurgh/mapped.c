/* A store through a mapping that is to be durable before a name says so. Runs under the layer.
 *
 *     mapped FOLDER msync|fsync|none      stores, syncs in that way, and makes the name
 *     mapped FOLDER check                 fails if the name is there and the store is not
 */
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define BYTES 8192
#define PLACE 5000

int main(int argc, char **argv)
{
    if (argc != 3 || chdir(argv[1]) != 0)
        return 2;
    int fd = open("data", O_RDWR);
    if (fd < 0)
        return 2;
    char byte = 0;
    if (strcmp(argv[2], "check") == 0)
        return pread(fd, &byte, 1, PLACE) != 1 || (access("done", F_OK) == 0 && byte != 'x');
    char *map = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (map == MAP_FAILED)
        return 2;
    map[PLACE] = 'x';
    if ((strcmp(argv[2], "msync") == 0 && msync(map + BYTES / 2, BYTES / 2, MS_SYNC) != 0) ||
        (strcmp(argv[2], "fsync") == 0 && (munmap(map, BYTES) != 0 || fsync(fd) != 0)))
        return 2;
    return symlink("data", "done") ? 2 : 0;
}
