/* A fork shares descriptors and shared memory with its siblings, and keeps only one thread. A
 * start-up that made any of those rules the fork server out. */
#include <dirent.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runner.h"

/* Counts a /proc folder's numbered entries below `limit`. */
static long count_entries(const char *path, unsigned long limit)
{
    long count = 0;
    DIR *folder = opendir(path);
    if (!folder)
        return -1;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.' && strtoul(entry->d_name, NULL, 10) < limit;
    closedir(folder);
    return count;
}

static bool shares_memory(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return true;
    bool shares = false;
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, maps) > 0)
        shares |= strstr(line, " rw-s ") && !strstr(line, "/crashline-session");
    free(line);
    fclose(maps);
    return shares;
}

bool startup_is_forkable(void)
{
    /* Valgrind keeps its own descriptors above the limit that it shows to the program. */
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    const long ours = CL_CONTROL_FD + 2; /* and the one that lists the folder */
    struct sigaction on_child;
    sigaction(SIGCHLD, NULL, &on_child);
    return count_entries("/proc/self/task", -1UL) == 1 &&
           count_entries("/proc/self/fd", files.rlim_cur) == ours && !shares_memory() &&
           lseek(STDIN_FILENO, 0, SEEK_CUR) == 0 && on_child.sa_handler == SIG_DFL &&
           waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD;
}
