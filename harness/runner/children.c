/* Preparing a child, and ending a whole tree of them, even those that left their process group. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runner.h"

void reopen(int fd, const char *path, int flags)
{
    int opened = open(path, flags | O_CLOEXEC);
    if (opened < 0 || dup2(opened, fd) < 0) {
        perror(path);
        _exit(EXIT_CANNOT_START);
    }
}

static pid_t parent_of(pid_t pid)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return 0;
    ssize_t bytes = read(fd, text, sizeof text - 1);
    close(fd);
    text[bytes > 0 ? bytes : 0] = 0;
    const char *name_end = strrchr(text, ')');
    return name_end ? (pid_t)strtol(name_end + strlen(") S "), NULL, 10) : 0;
}

static int kill_children(void)
{
    int killed = 0;
    DIR *processes = opendir("/proc");
    if (!processes)
        return 0;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid <= 0 || parent_of(pid) != getpid())
            continue;
        if (getpgid(pid) == pid)
            kill(-pid, SIGKILL);
        killed += kill(pid, SIGKILL) == 0;
    }
    closedir(processes);
    return killed;
}

/* Each death hands its orphans to us, so the tree is ended a generation at a time. */
void end_descendants(void)
{
    for (;;) {
        pid_t reaped = waitpid(-1, NULL, WNOHANG | __WALL);
        if (reaped < 0 && errno != EINTR)
            return;
        if (reaped == 0) {
            if (kill_children() == 0)
                return;
            waitpid(-1, NULL, __WALL);
        }
    }
}
