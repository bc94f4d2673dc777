/* A working directory in the volume.
 *
 * Meanwhile the kernel's is a stand-in: a removed directory, in which a call that we do not carry
 * finds and makes nothing. Its name says which directory it stands for, so that lasts through exec.
 */
#include "preload.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int working_directory = -1;

static void set_working_directory(int file)
{
    int old = is_borrowing_memory()
                  ? file
                  : __atomic_exchange_n(&working_directory, file, __ATOMIC_SEQ_CST);
    if (old >= 0)
        simurgh_close(volume, old);
}

static int enter_stand_in(int file)
{
    static const char *const parents[] = {"/dev/shm", "/tmp"};
    char label[LABEL_BYTES], path[2 * LABEL_BYTES];
    int error = label_write(file, label);
    for (size_t i = 0; !error && i < sizeof parents / sizeof *parents; i++) {
        snprintf(path, sizeof path, "%s/%sXXXXXX", parents[i], label);
        if (!HOST(mkdtemp)(path))
            continue;
        error = HOST(chdir)(path) ? -errno : 0;
        HOST(rmdir)(path);
        return error;
    }
    return error ? error : -errno;
}

static int enter(int dir, const char *path)
{
    int file = CARRY(simurgh_open, dir, path, O_PATH | O_DIRECTORY, 0);
    if (file < 0)
        return -1;
    int error = simurgh_access(volume, file, "", X_OK, AT_EMPTY_PATH);
    if (!error)
        error = enter_stand_in(file);
    if (error)
        simurgh_close(volume, file);
    else
        set_working_directory(file);
    return answer(error);
}

static int left_unless(int failed)
{
    if (!failed && working_directory >= 0)
        set_working_directory(-1);
    return failed;
}

EXPORT int chdir(const char *path)
{
    int dir = AT_FDCWD;
    return locate(&dir, &path) ? enter(dir, path) : left_unless(HOST(chdir)(path));
}

EXPORT int fchdir(int fd)
{
    return is_ours(fd) ? enter(inner(fd), ".") : left_unless(HOST(fchdir)(fd));
}

void working_directory_inherit(void)
{
    int file = label_open(AT_FDCWD, "/proc/self/cwd");
    if (file >= 0)
        working_directory = file;
}

static int prepend(const char *buffer, char **start, const char *text, size_t length)
{
    if ((size_t)(*start - buffer) < length)
        return -ENAMETOOLONG;
    *start -= length;
    memcpy(*start, text, length);
    return 0;
}

static int prepend_name(const char *buffer, char **start, int parent, uint64_t inode)
{
    struct simurgh_stream *stream;
    struct simurgh_name name;
    int result = simurgh_opendir(volume, parent, &stream);
    if (result)
        return result;
    do
        result = simurgh_readdir(stream, &name);
    while (result > 0 && name.inode != inode);
    result = result > 0 ? prepend(buffer, start, name.text, strlen(name.text))
                        : (result ? result : -ENOENT);
    simurgh_closedir(stream);
    return result ? result : prepend(buffer, start, "/", 1);
}

/* A directory does not know its name, so each parent is searched for it. */
static int trace_path(const char *buffer, char **start)
{
    int dir = simurgh_dup(volume, working_directory), error = dir < 0 ? dir : 0;
    while (!error) {
        struct stat below, above;
        error = simurgh_stat(volume, dir, "", &below, AT_EMPTY_PATH);
        int parent = error ? error : simurgh_open(volume, dir, "..", O_RDONLY, 0);
        simurgh_close(volume, dir);
        dir = parent;
        error = dir < 0 ? dir : simurgh_stat(volume, dir, "", &above, AT_EMPTY_PATH);
        if (error || above.st_ino == below.st_ino)
            break;
        error = prepend_name(buffer, start, dir, below.st_ino);
    }
    simurgh_close(volume, dir);
    return error ? error : prepend(buffer, start, prefix, strlen(prefix));
}

EXPORT char *getcwd(char *result, size_t size)
{
    if (working_directory < 0)
        return HOST(getcwd)(result, size);
    char buffer[PATH_MAX];
    char *start = buffer + sizeof buffer;
    *--start = '\0';
    int error = result && !size ? -EINVAL : trace_path(buffer, &start);
    size_t needed = buffer + sizeof buffer - start;
    if (answer(!error && size && size < needed ? -ERANGE : error) != 0)
        return NULL;
    if (!result)
        result = malloc(size ? size : needed);
    return result ? memcpy(result, start, needed) : NULL;
}
