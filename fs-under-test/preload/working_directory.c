/* While the working directory is in the volume, the kernel's is a stand-in: a removed directory, in
 * which a call that bypasses the layer finds and makes nothing. The stand-in's name is the label of
 * the real directory, by which the next program finds it after exec.
 */
#include "working_directory.h"

#include "numbers.h"
#include "routes.h"
#include "stand_ins.h"
#include "tables_lock.h"

/* Any negative `file` means the host. */
static void set_working_directory(int file)
{
    file = MAX(file, -1);
    int old =
        __atomic_exchange_n(&this_process->working_directory_plus_one, file + 1, __ATOMIC_SEQ_CST) -
        1;
    if (old >= 0)
        simurgh_close(volume, old);
}

static int enter_stand_in(int file)
{
    static const char *const parents[] = {"/dev/shm", "/tmp"};
    char label[LABEL_BYTES], path[2 * LABEL_BYTES];
    int error = label_write(file, 0, label);
    for (size_t i = 0; !error && i < sizeof parents / sizeof *parents; i++) {
        snprintf(path, sizeof path, "%s/%sXXXXXX", parents[i], label);
        if (strcmp(parents[i], prefix) == 0 || !HOST(mkdtemp)(path))
            continue;
        error = HOST(chdir)(path) ? -errno : 0;
        /* Even a removed directory has a way out through `..`, for whoever may search it. */
        if (!error)
            HOST(chmod)(".", 0);
        HOST(rmdir)(path);
        return error;
    }
    return error ? error : -errno;
}

static int enter(int dir, const char *path)
{
    int file = VOLUME_CALL(simurgh_open, dir, path, O_PATH | O_DIRECTORY, 0);
    if (file < 0)
        return -1;
    struct tables_lock lock = tables_lock();
    int error = simurgh_access(volume, file, "", X_OK, AT_EMPTY_PATH);
    if (!error)
        error = enter_stand_in(file);
    if (error)
        simurgh_close(volume, file);
    else
        set_working_directory(file);
    tables_unlock(lock);
    return libc_result(error);
}

void working_directory_left(void)
{
    if (working_directory() >= 0)
        set_working_directory(-1);
}

/* Passes on the result of the host's chdir or fchdir. */
static int left_if_done(int result)
{
    if (result == 0)
        working_directory_left();
    return result;
}

EXPORT int chdir(const char *path)
{
    inherit_once();
    struct route to;
    int result;
    route_start(&to, AT_FDCWD, path, FOLLOWS);
    do
        result = to.in_volume ? (enter(to.dir, to.flags ? "." : to.path))
                              : left_if_done(HOST(chdir)(to.path));
    while (route_again(&to, result < 0));
    return result;
}

EXPORT int fchdir(int fd)
{
    inherit_once();
    return is_volume_fd(fd) ? enter(file_of(fd), ".") : left_if_done(HOST(fchdir)(fd));
}

void working_directory_inherit(void)
{
    struct label label;
    if (label_read("/proc/self/cwd", &label))
        set_working_directory(simurgh_open_handle(volume, label.handle, label.flags));
}

void working_directory_duplicate(void)
{
    int copy = working_directory() < 0 ? -1 : simurgh_dup(volume, working_directory());
    this_process->working_directory_plus_one = MAX(copy, -1) + 1;
}

static int prepend(const char *buffer, char **start, const char *text, size_t length)
{
    if ((size_t)(*start - buffer) < length)
        return -ENAMETOOLONG;
    *start -= length;
    memcpy(*start, text, length);
    return 0;
}

/* Opens the parent by its handle, since getcwd needs no permission to read the directories above.
 */
static int prepend_name(const char *buffer, char **start, int parent, uint64_t inode)
{
    struct simurgh_handle handle;
    struct simurgh_stream *stream;
    struct simurgh_name name;
    int result = simurgh_get_handle(volume, parent, &handle);
    int dir = result ? result : simurgh_open_handle(volume, handle, O_RDONLY);
    result = dir < 0 ? dir : simurgh_opendir(volume, dir, &stream);
    if (result == 0) {
        do
            result = simurgh_readdir(stream, &name);
        while (result > 0 && name.inode != inode);
        result = result > 0 ? prepend(buffer, start, name.text, strlen(name.text))
                            : (result ? result : -ENOENT);
        simurgh_closedir(stream);
    }
    simurgh_close(volume, dir);
    return result ? result : prepend(buffer, start, "/", 1);
}

/* A directory does not store its own name, so each parent is searched for it. */
int directory_path(int file, char path[PATH_MAX])
{
    char *start = path + PATH_MAX;
    *--start = '\0';
    int dir = simurgh_dup(volume, file), error = MIN(dir, 0);
    while (!error) {
        struct simurgh_handle below = {0};
        simurgh_get_handle(volume, dir, &below);
        int parent = simurgh_open(volume, dir, "..", O_PATH, 0);
        simurgh_close(volume, dir);
        dir = parent;
        error = dir < 0 ? dir : prepend_name(path, &start, dir, below.inode);
    }
    simurgh_close(volume, dir);
    if (error == -EXDEV)
        error = prepend(path, &start, real_prefix(), strlen(real_prefix()));
    memmove(path, start, path + PATH_MAX - start);
    return error;
}

EXPORT char *getcwd(char *result, size_t size)
{
    inherit_once();
    if (working_directory() < 0)
        return HOST(getcwd)(result, size);
    char path[PATH_MAX] = "";
    int error = result && !size ? -EINVAL : directory_path(working_directory(), path);
    size_t needed = strlen(path) + 1;
    if (libc_result(!error && size && size < needed ? -ERANGE : error) != 0)
        return NULL;
    if (!result)
        result = malloc(size ? size : needed);
    return result ? memcpy(result, path, needed) : NULL;
}

EXPORT char *__getcwd_chk(char *result, size_t size, size_t room)
{
    if (size > room)
        __chk_fail();
    return getcwd(result, size);
}

EXPORT char *getwd(char *result)
{
    return getcwd(result, PATH_MAX);
}

EXPORT char *__getwd_chk(char *result, size_t room)
{
    return getcwd(result, room);
}

EXPORT char *get_current_dir_name(void)
{
    const char *named = getenv("PWD");
    struct stat here, there;
    if (named && stat(".", &here) == 0 && stat(named, &there) == 0 && here.st_dev == there.st_dev &&
        here.st_ino == there.st_ino)
        return strdup(named);
    return getcwd(NULL, 0);
}
