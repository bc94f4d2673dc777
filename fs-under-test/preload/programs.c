/* exec: passing the volume on to the next program, which may itself lie in the volume. */
#include "programs.h"

#include <elf.h>
#include <paths.h>
#include <stdarg.h>

#include "inheritance.h"
#include "mapping_calls.h"
#include "numbers.h"
#include "routes.h"
#include "stand_ins.h"

#define HEAD_BYTES 256 /* what Linux reads of a script's first line */
#define MAX_INTERPRETERS 4
#define SETTING_BYTES (PATH_MAX + 32)

static const char *const setting_names[SETTINGS] = {
    [SETTING_PRELOAD] = "LD_PRELOAD=",
    [SETTING_POOL] = "SIMURGH_POOL=",
    [SETTING_AT] = "SIMURGH_AT=",
    [SETTING_POOL_ID] = "SIMURGH_POOL_ID=",
    [SETTING_RELAXED_WRITES] = "SIMURGH_RELAXED_WRITES=",
    [SETTING_WAIT] = "SIMURGH_WAIT=",
    [SETTING_PROTECT] = "SIMURGH_PROTECT=",
};

/* Each is NAME=VALUE as at the program's start, or only NAME= if it was not set. */
static char settings[SETTINGS][SETTING_BYTES];

static size_t count_of(char *const list[])
{
    size_t count = 0;
    while (!is_null((const void *)list) && list[count])
        count++;
    return count;
}

/* The index of the last entry for the same variable, which is the one that counts, or -1. */
static long find_setting(char *const environment[], enum setting setting)
{
    const char *name = setting_names[setting];
    long index = (long)count_of(environment) - 1;
    while (index >= 0 && strncmp(environment[index], name, strlen(name)) != 0)
        index--;
    return index;
}

void programs_configure(char *const environment[])
{
    for (enum setting setting = 0; setting < SETTINGS; setting++) {
        long index = find_setting(environment, setting);
        const char *entry = index >= 0 ? environment[index] : setting_names[setting];
        memcpy(settings[setting], entry, strnlen(entry, SETTING_BYTES - 1));
    }
}

char *programs_setting(enum setting setting)
{
    return settings[setting] + strlen(setting_names[setting]);
}

/* Without the variables, as under `env -i`, a program would look for the prefix on the host. */
int with_environment(char *const given[], int (*start)(char *const environment[], void *context),
                     void *context)
{
    size_t count = count_of(given);
    char *environment[count + SETTINGS + 1];
    char joined[2 * SETTING_BYTES];
    for (size_t i = 0; i < count; i++)
        environment[i] = given[i];
    bool has_pool = find_setting(given, SETTING_POOL) >= 0;
    for (enum setting setting = 0; setting < SETTINGS; setting++) {
        const char *value = programs_setting(setting);
        long index = find_setting(given, setting);
        bool is_optional = setting > SETTING_POOL_ID && has_pool;
        if (*value && index < 0 && !is_optional) {
            environment[count++] = settings[setting];
        } else if (*value && setting == SETTING_PRELOAD &&
                   !strstr(given[index], "libsimurghfs-preload") && !strstr(given[index], value)) {
            snprintf(joined, sizeof joined, "%s %s", given[index], value);
            environment[index] = joined;
        }
    }
    environment[count] = NULL;
    return start(environment, context);
}

/* Splits a script's first line in place. */
static bool parse_script(char head[HEAD_BYTES], char **interpreter, char **argument)
{
    if (strncmp(head, "#!", 2) != 0)
        return false;
    char *end = head + strcspn(head, "\n");
    while (end[-1] == ' ' || end[-1] == '\t')
        end--;
    *end = '\0';
    *interpreter = head + 2 + strspn(head + 2, " \t");
    end = *interpreter + strcspn(*interpreter, " \t");
    *argument = *end ? end + strspn(end, " \t") : NULL;
    *end = '\0';
    return **interpreter;
}

static bool names_loader(int fd, const Elf64_Ehdr *header)
{
    Elf64_Phdr segments[16];
    for (size_t first = 0; first < header->e_phnum; first += 16) {
        size_t count = MIN(header->e_phnum - first, 16);
        off_t offset = (off_t)(header->e_phoff + first * sizeof *segments);
        if (pread(fd, segments, count * sizeof *segments, offset) !=
            (long)(count * sizeof *segments))
            return true; /* exec will refuse it */
        for (size_t i = 0; i < count; i++)
            if (segments[i].p_type == PT_INTERP)
                return true;
    }
    return false;
}

/* Why the loader will not preload the layer into that file, or NULL. */
static const char *why_not_preloaded(int fd, const struct stat *status, const char head[HEAD_BYTES])
{
    Elf64_Ehdr header;
    memcpy(&header, head, sizeof header);
    if (memcmp(head, ELFMAG, SELFMAG) != 0)
        return NULL;
    if (head[EI_CLASS] != ELFCLASS64 || header.e_machine != EM_X86_64)
        return "is not an x86-64 program";
    if (!is_volume_fd(fd) && ((status->st_mode & S_ISUID && status->st_uid != getuid()) ||
                              (status->st_mode & S_ISGID && status->st_gid != getgid())))
        return "runs with other privileges";
    return names_loader(fd, &header) ? NULL : "is statically linked";
}

static void check(const char *path, int depth)
{
    char head[HEAD_BYTES] = "", *interpreter, *argument;
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode) || !(status.st_mode & 0111) ||
        strstr(path, "/ld-linux"))
        return;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    const char *reason =
        read(fd, head, sizeof head - 1) > 0 ? why_not_preloaded(fd, &status, head) : NULL;
    close(fd);
    if (reason)
        dprintf(STDERR_FILENO,
                "libsimurghfs: warning: %s %s, so under %s it sees the host and not the volume\n",
                path, reason, prefix);
    else if (depth < MAX_INTERPRETERS && parse_script(head, &interpreter, &argument))
        check(interpreter, depth + 1);
}

void program_check(const char *path)
{
    int before = errno;
    check(path, 0);
    errno = before;
}

struct launch {
    const char *path; /* or NULL for the descriptor's own file */
    int fd;
    char *const *arguments;
    int depth;
};

static int launch_on_host(char *const environment[], void *context)
{
    const struct launch *launch = context;
    int handover;
    if (handover_begin(true, &handover) != 0)
        return -1;
    if (launch->path)
        HOST(execve)(launch->path, launch->arguments, environment);
    else
        HOST(fexecve)(launch->fd, launch->arguments, environment);
    close_on_host(handover);
    return -1;
}

static int execute(const char *path, char *const arguments[], char *const environment[], int depth);

/* Runs INTERPRETER [ARGUMENT] PATH and the script's own arguments. */
static int interpret(const char *interpreter, const char *argument, const struct launch *script,
                     char *const environment[])
{
    size_t count = count_of(script->arguments), used = 0;
    const char *arguments[count + 4];
    arguments[used++] = interpreter;
    if (argument)
        arguments[used++] = argument;
    arguments[used++] = script->path;
    for (size_t i = 1; i < count; i++)
        arguments[used++] = script->arguments[i];
    arguments[used] = NULL;
    if (script->depth == MAX_INTERPRETERS)
        return libc_result(-ELOOP);
    return execute(interpreter, (char *const *)arguments, environment, script->depth + 1);
}

/* The kernel cannot read the volume, so it runs a copy of a program, or a script's interpreter. */
static int launch_from_volume(struct launch launch, char *const environment[])
{
    char head[HEAD_BYTES] = "", *interpreter, *argument;
    struct stat status;
    struct simurgh_handle handle = {0};
    if (fstat(launch.fd, &status) != 0 || faccessat(launch.fd, "", X_OK, AT_EMPTY_PATH) != 0 ||
        VOLUME_CALL(simurgh_get_handle, file_of(launch.fd), &handle) != 0)
        return -1;
    if (!S_ISREG(status.st_mode))
        return libc_result(-EACCES);
    int file = VOLUME_CALL(simurgh_open_handle, handle, O_RDONLY);
    if (file < 0)
        return -1;
    simurgh_pread(volume, file, head, sizeof head - 1, 0);
    bool is_script = parse_script(head, &interpreter, &argument);
    char name[LABEL_BYTES];
    snprintf(name, sizeof name, "%s", basename(launch.path));
    int copy = is_script ? -1 : copy_to_memory(file, 0, SIZE_MAX, name);
    simurgh_close(volume, file);
    if (is_script)
        return interpret(interpreter, argument, &launch, environment);
    if (copy < 0)
        return -1;
    with_environment(environment, launch_on_host,
                     &(struct launch){NULL, copy, launch.arguments, 0});
    close_on_host(copy);
    return -1;
}

/* The kernel says ENOENT of a script on the host whose interpreter lies in the volume. */
static int interpret_from_volume(const struct launch *script, char *const environment[])
{
    char head[HEAD_BYTES] = "", *interpreter, *argument;
    int fd = HOST(open)(script->path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        HOST(read)(fd, head, sizeof head - 1);
        HOST(close)(fd);
    }
    return parse_script(head, &interpreter, &argument) &&
                   is_in_volume(AT_FDCWD, interpreter, FOLLOWS)
               ? interpret(interpreter, argument, script, environment)
               : libc_result(-ENOENT);
}

static int launch_routed(const struct route *to, struct launch launch, char *const environment[])
{
    if (!to->in_volume) {
        launch.path = to->path;
        with_environment(environment, launch_on_host, &launch);
        return errno == ENOENT ? interpret_from_volume(&launch, environment) : -1;
    }
    /* A link may yet lead back to the host. */
    if (VOLUME_CALL(simurgh_access, to->dir, to->path, F_OK, to->flags) != 0)
        return -1;
    launch.fd = open(launch.path, O_PATH | O_CLOEXEC);
    if (launch.fd < 0)
        return -1;
    if (is_volume_fd(launch.fd))
        launch_from_volume(launch, environment);
    int error = is_volume_fd(launch.fd) ? errno : EAGAIN;
    close(launch.fd);
    return libc_result(-error);
}

static int execute(const char *path, char *const arguments[], char *const environment[], int depth)
{
    if (!is_configured() || is_bad_address(path))
        return HOST(execve)(path, arguments, environment);
    if (is_bad_unless_null((const void *)arguments) ||
        is_bad_unless_null((const void *)environment))
        return libc_result(-EFAULT);
    if (depth == 0)
        program_check(path);
    struct launch launch = {path, -1, arguments, depth};
    struct route to;
    route_start(&to, AT_FDCWD, path, FOLLOWS);
    do
        launch_routed(&to, launch, environment);
    while (route_again(&to, true));
    return -1;
}

EXPORT int execve(const char *path, char *const arguments[], char *const environment[])
{
    return execute(path, arguments, environment, 0);
}

EXPORT int execveat(int dir, const char *path, char *const arguments[], char *const environment[],
                    int flags)
{
    char full[PATH_MAX];
    struct stat status;
    if (!is_configured() || is_bad_address(path))
        return HOST(execveat)(dir, path, arguments, environment, flags);
    if (fstatat(dir, path, &status, flags) != 0)
        return -1;
    if (S_ISLNK(status.st_mode))
        return libc_result(-ELOOP);
    if (*path == '/' || dir == AT_FDCWD)
        return execve(path, arguments, environment);
    if (snprintf(full, sizeof full, "/proc/self/fd/%d%s%s", dir, *path ? "/" : "", path) >=
        PATH_MAX)
        return libc_result(-ENAMETOOLONG);
    return execve(full, arguments, environment);
}

EXPORT int fexecve(int fd, char *const arguments[], char *const environment[])
{
    return execveat(fd, "", arguments, environment, AT_EMPTY_PATH);
}

int program_find(const char *name, char path[PATH_MAX])
{
    if (strchr(name, '/') || !*name)
        return snprintf(path, PATH_MAX, "%s", name) < PATH_MAX ? 0 : libc_result(-ENAMETOOLONG);
    const char *folders = getenv("PATH");
    int error = ENOENT;
    for (folders = folders ? folders : "/bin:/usr/bin";; folders++) {
        int length = (int)strcspn(folders, ":");
        struct stat status;
        if (snprintf(path, PATH_MAX, "%.*s%s%s", length, folders, length ? "/" : "", name) <
                PATH_MAX &&
            stat(path, &status) == 0) {
            if (S_ISREG(status.st_mode) && faccessat(AT_FDCWD, path, X_OK, AT_EACCESS) == 0)
                return 0;
            error = EACCES;
        }
        folders += length;
        if (!*folders)
            return libc_result(-error);
    }
}

EXPORT int execvpe(const char *name, char *const arguments[], char *const environment[])
{
    char path[PATH_MAX];
    if (!is_configured())
        return HOST(execvpe)(name, arguments, environment);
    if (program_find(name, path) == 0 && execve(path, arguments, environment) != 0 &&
        errno == ENOEXEC)
        interpret(_PATH_BSHELL, NULL, &(struct launch){path, -1, arguments, 0}, environment);
    return -1;
}

EXPORT int execv(const char *path, char *const arguments[])
{
    return execve(path, arguments, environ);
}

EXPORT int execvp(const char *name, char *const arguments[])
{
    return execvpe(name, arguments, environ);
}

typedef int executor(const char *, char *const[], char *const[]);

static int execute_list(executor *run, const char *path, const char *first, va_list rest,
                        bool has_environment)
{
    va_list counting;
    size_t count = 1;
    va_copy(counting, rest);
    for (const char *next = first; !is_null(next); next = va_arg(counting, const char *))
        count++;
    va_end(counting);
    char *arguments[count];
    arguments[0] = (char *)first;
    for (size_t i = 1; i < count; i++)
        arguments[i] = va_arg(rest, char *);
    return run(path, arguments, has_environment ? va_arg(rest, char **) : environ);
}

EXPORT int execl(const char *path, const char *first, ...)
{
    va_list rest;
    va_start(rest, first);
    execute_list(execve, path, first, rest, false);
    va_end(rest);
    return -1;
}

EXPORT int execle(const char *path, const char *first, ...)
{
    va_list rest;
    va_start(rest, first);
    execute_list(execve, path, first, rest, true);
    va_end(rest);
    return -1;
}

EXPORT int execlp(const char *path, const char *first, ...)
{
    va_list rest;
    va_start(rest, first);
    execute_list(execvpe, path, first, rest, false);
    va_end(rest);
    return -1;
}
