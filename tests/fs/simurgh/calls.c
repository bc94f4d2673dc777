/* Makes the C library's less common calls in a folder and prints what came of each, so that a
 * volume can be compared with the kernel's file system.
 *
 *     calls FOLDER
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <unistd.h>
#include <wchar.h>

/* Failures are what it is to show, and the shell is among the things tried. */
/* NOLINTBEGIN(clang-analyzer-unix.*,bugprone-command-processor) */

/* What programs built before glibc 2.33 call. */
int old_stat(int version, const char *path, struct stat *status);
int old_fstat(int version, int fd, struct stat *status);
__asm__(".symver old_stat, __xstat64@GLIBC_2.2.5\n.symver old_fstat, __fxstat@GLIBC_2.2.5");

static const char *root;
static volatile size_t unknown_size = 64; /* makes the compiler choose the fortified calls */
static volatile int unknown_flags = O_RDONLY;

static long shown(const char *call, long result)
{
    result < 0 ? printf("%s: %s\n", call, strerrorname_np(errno))
               : printf("%s = %ld\n", call, result);
    fflush(stdout);
    return result;
}

#define SHOW(call) shown(#call, (long)(call))

static const char *unrooted(const char *path)
{
    return !path ? strerrorname_np(errno) : strstr(path, root) ? path + strlen(root) : path;
}

static void show_file(const char *path)
{
    char text[256];
    int fd = open(path, unknown_flags);
    ssize_t size = read(fd, text, unknown_size);
    printf("%s holds %zd: ", path, size);
    for (ssize_t i = 0; i < size; i++)
        putchar(text[i] < ' ' ? '~' : text[i]);
    puts("");
    fflush(stdout);
    close(fd);
}

static int made(const char *path, const char *text)
{
    int fd = open64(path, O_RDWR | O_CREAT | O_TRUNC, 0644);
    SHOW(pwrite64(fd, text, strlen(text), 0));
    return fd;
}

static void names(void)
{
    struct stat status;
    struct statx extended;
    struct statfs volume;
    char path[PATH_MAX], pattern[] = "d/tXXXXXX.c", folder[] = "d/XXXXXX";
    SHOW(mkdir("d", 0755) | mkdir("d/e", 0755) | symlink("d/e", "link") |
         symlink("gone", "broken"));
    int fd = made("d/e/f", "0123456789"), dir = open("d", O_PATH);
    SHOW(old_stat(1, "link/f", &status) + status.st_size);
    SHOW(old_fstat(1, fd, &status) + status.st_size);
    SHOW(statx(dir, "e/f", 0, STATX_SIZE, &extended) + extended.stx_size);
    SHOW(syscall(SYS_statx, fd, "", AT_EMPTY_PATH, STATX_MODE, &extended) + extended.stx_mode);
    SHOW(mknod("d/plain", S_IFREG | 0600, 0));
    SHOW(renameat2(dir, "plain", dir, "e/f", RENAME_NOREPLACE));
    SHOW(syscall(SYS_renameat2, dir, "plain", dir, "other", RENAME_NOREPLACE));
    SHOW(lutimes("link", (struct timeval[]){{1, 0}, {2, 0}}) + lstat("link", &status));
    SHOW(status.st_mtime);
    SHOW(futimes(fd, (struct timeval[]){{3, 0}, {4, 5}}) + fstat(fd, &status));
    SHOW(status.st_mtim.tv_nsec);
    SHOW(readlink("link", path, unknown_size));
    SHOW(statfs("d", &volume) + fstatfs(fd, &volume) + volume.f_namelen);
    SHOW(statfs("gone", &volume));
    SHOW(pathconf("d", _PC_NAME_MAX) + fpathconf(fd, _PC_PATH_MAX));
    const char *paths[] = {"link/f", "link/../e/./", ".", "broken", "link/f/", "link/f/..", ""};
    for (size_t i = 0; i < sizeof paths / sizeof *paths; i++)
        printf("realpath '%s': %s\n", paths[i], unrooted(realpath(paths[i], path)));
    SHOW(fchdir(dir));
    puts(unrooted(getcwd(path, 4 * unknown_size)));
    puts(unrooted(get_current_dir_name()));
    SHOW(chdir(".."));
    int temporary = mkstemps(pattern, 2);
    SHOW(fstat(temporary, &status) + status.st_mode + unlink(pattern));
    SHOW(rmdir(mkdtemp(folder)));
    closefrom(3);
}

static char visits[64][128];
static size_t visit_count;

static int visit(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    char here[PATH_MAX];
    snprintf(visits[visit_count++], sizeof *visits, "%s %d %d %s %d in %.40s", path, kind,
             place->level, path + place->base, S_ISDIR(status->st_mode),
             unrooted(getcwd(here, sizeof here)));
    return 0;
}

static int prune(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    visit(path, status, kind, place);
    return strcmp(path, "d/e") == 0 ? FTW_SKIP_SUBTREE : FTW_CONTINUE;
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void show_visits(void)
{
    qsort(visits, visit_count, sizeof *visits, compare_texts);
    for (size_t i = 0; i < visit_count; i++)
        puts(visits[i]);
    visit_count = 0;
}

static void walkers(void)
{
    struct dirent **entries;
    glob_t found;
    SHOW(symlink("..", "d/e/up") | symlink("gone", "d/broken"));
    const int flags[] = {0, FTW_PHYS, FTW_PHYS | FTW_DEPTH, FTW_CHDIR, FTW_CHDIR | FTW_DEPTH};
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++) {
        SHOW(nftw("d/", visit, 8, flags[i]));
        show_visits();
    }
    SHOW(nftw("d", prune, 8, FTW_ACTIONRETVAL));
    show_visits();
    SHOW(nftw("gone", visit, 8, 0));
    long count = SHOW(scandir("d", &entries, NULL, alphasort));
    for (int i = 0; i < count; i++)
        printf("%s %d\n", entries[i]->d_name, entries[i]->d_type);
    SHOW(scandir("d/e/f", &entries, NULL, NULL));
    SHOW(glob("*/[e-z]*", GLOB_MARK, NULL, &found));
    for (size_t i = 0; i < found.gl_pathc; i++)
        puts(found.gl_pathv[i]);
    SHOW(glob("d/*.none", 0, NULL, &found));
}

static void transfers(void)
{
    char a[4] = "", b[8] = "";
    struct iovec parts[] = {{a, 3}, {b, 7}};
    int from = made("from", "abcdefghijklmnop"), to = made("to", ""), ends[2], unread = 0;
    off_t at = 2, to_at = 20;
    SHOW(preadv(from, parts, 2, 1) + pwritev(to, parts, 2, 2));
    SHOW(preadv2(from, parts, 2, -1, 0) + pwritev2(to, parts, 1, -1, RWF_DSYNC));
    SHOW(ioctl(from, FIONREAD, &unread) + unread);
    SHOW(copy_file_range(from, &at, to, &to_at, 5, 0) + at + to_at);
    SHOW(copy_file_range(from, NULL, to, NULL, 100, 0));
    SHOW(copy_file_range(from, NULL, to, NULL, 100, 0));
    SHOW(copy_file_range(from, &at, from, &(off_t){8}, 4, 0));
    SHOW(copy_file_range(from, &at, from, &(off_t){16}, 100, 0));
    SHOW(sendfile(to, from, &(off_t){0}, 2) + lseek(to, 0, SEEK_CUR));
    SHOW(pipe(ends) + sendfile(ends[1], from, NULL, 3) + lseek(from, 0, SEEK_CUR));
    SHOW(sendfile(to, ends[0], NULL, 3));
    SHOW(sendfile(open("to", O_WRONLY | O_APPEND), from, NULL, 3));
    SHOW(dprintf(to, "%d", 42) + sync_file_range(to, 0, 0, 0) + syncfs(to));
    show_file("from");
    show_file("to");
    char *map = mmap(NULL, 10, PROT_READ | PROT_WRITE, MAP_SHARED, to, 0);
    map[0] = 'M';
    SHOW(msync(map, 10, MS_SYNC) + pwrite(to, "W", 1, 1));
    SHOW(map[1] + map[4000]);
    map = mmap(NULL, 10, PROT_READ, MAP_SHARED, open("from", O_RDONLY), 0);
    SHOW(mprotect(map, 10, PROT_WRITE));
    SHOW(mmap(NULL, 10, PROT_WRITE, MAP_SHARED, open("from", O_RDONLY), 0));
    SHOW(mmap(NULL, 10, PROT_READ, MAP_PRIVATE, open("from", O_WRONLY), 0));
    SHOW(mmap(NULL, 10, PROT_READ, MAP_SHARED, from, 1));
    SHOW(mmap(NULL, 10, PROT_READ, MAP_PRIVATE, open("d", O_RDONLY), 0));
    show_file("to");
    closefrom(3);
}

static FILE *must_open(const char *path, const char *mode)
{
    FILE *stream = fopen(path, mode);
    if (!stream)
        abort();
    return stream;
}

static void streams(void)
{
    char line[64];
    FILE *stream = must_open("text", "w+");
    SHOW(fprintf(stream, "one\ntwo\n") + fseek(stream, 4, SEEK_SET));
    printf("%s", fgets(line, (int)unknown_size, stream));
    SHOW(fseek(stream, -2, SEEK_END) + fputs("!!!", stream) + ftell(stream));
    SHOW(freopen(NULL, "r", stream) == stream);
    SHOW(fread(line, 1, unknown_size, stream) + feof(stream));
    SHOW(fputc('x', stream));
    SHOW(freopen("text", "a", stream) == stream);
    SHOW(ftell(stream));
    SHOW(fwprintf(stream, L"%ls", L"wide") + fclose(stream));
    SHOW(fopen("text", "wx") ? 0 : -1);
    SHOW(fdopen(open("text", O_RDONLY), "w") ? 0 : -1);
    stream = must_open("text", "a+e");
    SHOW(fgetc(stream) + fcntl(fileno(stream), F_GETFD));
    SHOW(freopen("gone/text", "r", stream) ? 0 : -1);
    show_file("text");
    if (fork() == 0) {
        FILE *before = stdout;
        if (freopen("out", "w", stdout) != before || fileno(stdout) != 1 || dup2(1, 2) != 2)
            _exit(1);
        errno = ENOENT;
        perror("first");
        printf("at exit");
        exit(system("echo child"));
    }
    wait(NULL);
    show_file("out");
    closefrom(3);
}

static void descriptors(void)
{
    fd_set set;
    int fd = made("shared", ""), host = open("/dev/null", O_RDONLY);
    SHOW(fd * 100 + host);
    FD_ZERO(&set);
    FD_SET(fd, &set);
    SHOW(select(fd + 1, &set, NULL, NULL, NULL));
    int high = (int)SHOW(fcntl(fd, F_DUPFD, 50));
    SHOW(write(high, "a", 1) + lseek(fd, 0, SEEK_CUR));
    SHOW(close(high));
    SHOW(close(high));
    SHOW(fcntl(high, F_GETFD));
    SHOW(dup2(high, 9));
    SHOW(dup2(host, high) + read(high, &set, 1));
    SHOW(dup3(fd, 7, O_CLOEXEC) + fcntl(7, F_GETFD) + dup2(fd, 8));
    SHOW(system("printf b >&8; exec 2>&-; printf lost >&7"));
    SHOW(write(fd, "c", 1));
    SHOW(pclose(popen("printf d >&8", "r")));
    if (fork() == 0)
        _exit(write(7, "e", 1) != 1);
    wait(NULL);
    SHOW(write(fd, "f", 1));
    show_file("shared");
    SHOW(close(0) + open("shared", O_RDONLY));
    SHOW(syscall(SYS_close_range, 3, ~0U, 0) + open("/dev/null", O_RDONLY));
    SHOW(write(3, "x", 1));
    closefrom(3);
}

static void spawn(const char *program, const posix_spawn_file_actions_t *actions)
{
    char *arguments[] = {"sh", "-c", "cat; ls f >&2; echo five >&5; echo 9 >&9", NULL};
    pid_t child;
    int status = 0;
    errno = posix_spawnp(&child, program, actions, NULL, arguments, environ);
    SHOW(errno ? -1 : waitpid(child, &status, 0) * 0);
    SHOW(status);
}

static void spawning(void)
{
    posix_spawn_file_actions_t actions;
    int fd = made("five", "");
    SHOW(dup2(fd, 9) + unlink("five"));
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 1, "spawned", O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, 1, 2);
    posix_spawn_file_actions_adddup2(&actions, fd, 5);
    posix_spawn_file_actions_addclosefrom_np(&actions, 6);
    posix_spawn_file_actions_addchdir_np(&actions, "link");
    posix_spawn_file_actions_addopen(&actions, 0, "f", O_RDONLY, 0);
    spawn("sh", &actions);
    spawn("no such program", &actions);
    spawn("./f", &actions);
    posix_spawn_file_actions_addopen(&actions, 4, "gone", O_RDONLY, 0);
    spawn("sh", &actions);
    posix_spawn_file_actions_destroy(&actions);
    show_file("spawned");
    show_file("/dev/fd/9");
}

int main(int argc, char **argv)
{
    root = argv[argc - 1];
    closefrom(3);
    if (chdir(root) != 0)
        return 1;
    names();
    walkers();
    transfers();
    streams();
    descriptors();
    spawning();
    puts("done");
    return 0;
}

/* NOLINTEND(clang-analyzer-unix.*,bugprone-command-processor) */
