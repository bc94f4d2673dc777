/* Logs how an oracle uses files and System V objects, for harness/crashline/sandbox/side_files.py
 * to judge.
 *
 * A seccomp filter pauses each system call that takes a path until this process has noted it. So
 * static programs, raw calls and every child are seen, and so is a look for a file that is absent.
 *
 * The log has an entry for each path that a run used: the sum of its `enum use` in decimal, a
 * space, the absolute path and a NUL. An entry that an earlier run gave is not repeated.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <search.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runner.h"

/* The first six concern the file as the run found it, before it put one of its own there. */
enum use {
    TESTED = 1 << 0, /* its existence or status */
    READ = 1 << 1,
    LISTED = 1 << 2,
    XATTRS_READ = 1 << 3,
    REMOVED = 1 << 4,
    CREATED_IF_ABSENT = 1 << 5, /* opened with O_CREAT, which hides whether it existed */
    WRITTEN = 1 << 6,           /* opened for writing */
    APPENDED = 1 << 7,          /* opened with O_RDWR and O_APPEND, as some logs are */
    REPLACED = 1 << 8,          /* created, truncated or removed: from now on it is the run's own */
    READ_BACK = 1 << 9,         /* read after it was replaced */
    REPEATED = 1 << 10,         /* read back by two runs in a row, so its name is a fixed one */
    SHARED_IPC = 1 << 11,       /* the entry names a kind of object instead of a path */
    UNWATCHED = 1 << 12,        /* the entry says why some uses cannot be seen */
};

enum action {
    OPEN,
    OPEN_HOW, /* openat2 */
    CREAT,
    TEST,
    EXECUTE,
    LIST,
    READ_XATTRS,
    WRITE,
    MAKE,
    REMOVE,
    RENAME,
    LINK,
    GET_IPC,
    ATTACH_SEGMENT,
    USE_IPC,
    OPEN_QUEUE,
    START_RING,
};

enum {
    NONE = -1,
    PAGE_BYTES = 4096,
    NR_GETXATTRAT = 464,
    NR_LISTXATTRAT = 465,
    IPC_CREATORS_MAX = 64,
    THREAD_SLOTS = 251,
    SYNCHRONOUS_WAKE_UP = 1,
    UNINTERRUPTIBLE_ONCE_RECEIVED = 1 << 5, /* SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV, Linux 5.19 */
};
#define SET_LISTENER_FLAGS _IOW('!', 4, __u64) /* Linux 6.6 */

/* `folder` and `path` are positions of arguments. Any flags, or a second path, come after them. */
static const struct call {
    int number;
    enum action action;
    int folder, path;
} calls[] = {
    /* clang-format off */
    {SYS_open, OPEN, NONE, 0},              {SYS_openat, OPEN, 0, 1},
    {SYS_openat2, OPEN_HOW, 0, 1},          {SYS_creat, CREAT, NONE, 0},
    {SYS_stat, TEST, NONE, 0},              {SYS_lstat, TEST, NONE, 0},
    {SYS_newfstatat, TEST, 0, 1},           {SYS_statx, TEST, 0, 1},
    {SYS_access, TEST, NONE, 0},            {SYS_faccessat, TEST, 0, 1},
    {SYS_faccessat2, TEST, 0, 1},           {SYS_chdir, TEST, NONE, 0},
    {SYS_readlink, TEST, NONE, 0},          {SYS_readlinkat, TEST, 0, 1},
    {SYS_statfs, TEST, NONE, 0},            {SYS_name_to_handle_at, EXECUTE, 0, 1},
    {SYS_execve, EXECUTE, NONE, 0},         {SYS_execveat, EXECUTE, 0, 1},
    {SYS_getdents, LIST, 0, NONE},          {SYS_getdents64, LIST, 0, NONE},
    {SYS_getxattr, READ_XATTRS, NONE, 0},   {SYS_listxattr, READ_XATTRS, NONE, 0},
    {SYS_lgetxattr, READ_XATTRS, NONE, 0},  {SYS_llistxattr, READ_XATTRS, NONE, 0},
    {SYS_fgetxattr, READ_XATTRS, 0, NONE},  {SYS_flistxattr, READ_XATTRS, 0, NONE},
    {NR_GETXATTRAT, READ_XATTRS, 0, 1},     {NR_LISTXATTRAT, READ_XATTRS, 0, 1},
    {SYS_setxattr, WRITE, NONE, 0},         {SYS_lsetxattr, WRITE, NONE, 0},
    {SYS_fsetxattr, WRITE, 0, NONE},        {SYS_truncate, WRITE, NONE, 0},
    {SYS_mkdir, MAKE, NONE, 0},             {SYS_mkdirat, MAKE, 0, 1},
    {SYS_mknod, MAKE, NONE, 0},             {SYS_mknodat, MAKE, 0, 1},
    {SYS_symlink, MAKE, NONE, 1},           {SYS_symlinkat, MAKE, 1, 2},
    {SYS_unlink, REMOVE, NONE, 0},          {SYS_unlinkat, REMOVE, 0, 1},
    {SYS_rmdir, REMOVE, NONE, 0},
    {SYS_rename, RENAME, NONE, 0},          {SYS_renameat, RENAME, 0, 1},
    {SYS_renameat2, RENAME, 0, 1},
    {SYS_link, LINK, NONE, 0},              {SYS_linkat, LINK, 0, 1},
    {SYS_shmget, GET_IPC, NONE, NONE},      {SYS_shmat, ATTACH_SEGMENT, NONE, NONE},
    {SYS_semget, GET_IPC, NONE, NONE},      {SYS_semctl, USE_IPC, NONE, NONE},
    {SYS_semop, USE_IPC, NONE, NONE},       {SYS_semtimedop, USE_IPC, NONE, NONE},
    {SYS_msgget, GET_IPC, NONE, NONE},      {SYS_msgrcv, USE_IPC, NONE, NONE},
    {SYS_mq_open, OPEN_QUEUE, NONE, NONE},  {SYS_io_uring_setup, START_RING, NONE, NONE},
    /* clang-format on */
};
enum { CALL_COUNT = sizeof calls / sizeof calls[0] };

/* ---- The log ---- */

struct path_use {
    unsigned uses;
    char *path;
    unsigned long last_run;
};

static int log_fd;
static unsigned long run_number;
static volatile struct access_status *access_status;
static int appended_files = -1; /* an inotify instance that reports reads of them */
static bool has_read_appended_file;
static void *logged;                         /* a tsearch tree of entries */
static void *this_run;                       /* another, with one for each path */
static pid_t ipc_creators[IPC_CREATORS_MAX]; /* the threads that made private objects in this run */
static unsigned ipc_creator_count;

static _Noreturn void give_up(void)
{
    perror("crashline-runner: cannot log the files that the checker uses");
    _exit(1);
}

static int by_path(const void *left, const void *right)
{
    return strcmp(((const struct path_use *)left)->path, ((const struct path_use *)right)->path);
}

static int by_uses_and_path(const void *left, const void *right)
{
    int order =
        (int)((const struct path_use *)left)->uses - (int)((const struct path_use *)right)->uses;
    return order ? order : by_path(left, right);
}

static void log_entry(unsigned uses, const char *path)
{
    if (dprintf(log_fd, "%u %s%c", uses, path, 0) < 0)
        give_up();
}

static void log_if_new(void *item)
{
    struct path_use *entry = item;
    if ((entry->uses & APPENDED) && has_read_appended_file)
        entry->uses |= READ;
    struct path_use **found = (struct path_use **)tsearch(entry, &logged, by_uses_and_path);
    if (!found)
        give_up();
    struct path_use *known = *found;
    if (known == entry) {
        log_entry(entry->uses, entry->path);
        known->last_run = run_number;
        return;
    }
    /* Once it has been logged as repeated, `last_run` stays out of reach. */
    if ((entry->uses & READ_BACK) && known->last_run + 1 == run_number) {
        log_entry(entry->uses | REPEATED, entry->path);
        known->last_run = ULONG_MAX;
    } else if (known->last_run != ULONG_MAX) {
        known->last_run = run_number;
    }
    free(entry);
}

static void end_run(void)
{
    char events[4096];
    has_read_appended_file = false;
    while (appended_files >= 0 && read(appended_files, events, sizeof events) > 0)
        has_read_appended_file = true;
    run_number++;
    access_status->run_has_accesses = false;
    tdestroy(this_run, log_if_new);
    this_run = NULL;
    ipc_creator_count = 0;
}

static void note(const char *path, unsigned uses)
{
    const struct path_use wanted = {.path = (char *)path};
    struct path_use **found = (struct path_use **)tfind(&wanted, &this_run, by_path);
    if (!found) {
        size_t path_bytes = strlen(path) + 1;
        struct path_use *added = calloc(1, sizeof *added + path_bytes);
        if (!added)
            give_up();
        added->path = memcpy(added + 1, path, path_bytes);
        found = (struct path_use **)tsearch(added, &this_run, by_path);
        if (!found)
            give_up();
    }
    if ((*found)->uses & REPLACED)
        uses = uses & READ ? READ_BACK : 0;
    (*found)->uses |= uses;
}

/* ---- Reading a paused call ---- */

/* Reads up to the end of the page, since the next one may not be mapped. */
static size_t read_memory(pid_t pid, uint64_t address, void *out, size_t room)
{
    size_t in_page = PAGE_BYTES - address % PAGE_BYTES;
    struct iovec ours = {out, room < in_page ? room : in_page};
    struct iovec theirs = {(void *)address, ours.iov_len};
    ssize_t got = process_vm_readv(pid, &ours, 1, &theirs, 1, 0);
    if (got < 0 && errno != EFAULT && errno != ESRCH)
        note("its memory cannot be read", UNWATCHED);
    return got < 0 ? 0 : (size_t)got;
}

static bool read_string(pid_t pid, uint64_t address, char text[PATH_MAX])
{
    for (size_t done = 0, got = 1; got > 0 && done < PATH_MAX; done += got) {
        got = read_memory(pid, address + done, text + done, PATH_MAX - done);
        if (memchr(text + done, 0, got))
            return true;
    }
    return false;
}

/* Makes the absolute path that those arguments name. Returns false if they name none. */
static bool read_path(const struct seccomp_notif *paused, int folder_position, int path_position,
                      char whole[2 * PATH_MAX])
{
    char given[PATH_MAX];
    given[0] = 0;
    pid_t pid = (pid_t)paused->pid;
    if (path_position != NONE && !read_string(pid, paused->data.args[path_position], given))
        return false;
    ssize_t length = 0;
    if (given[0] != '/') {
        int folder = folder_position == NONE ? AT_FDCWD : (int)paused->data.args[folder_position];
        char link[64];
        if (folder == AT_FDCWD)
            snprintf(link, sizeof link, "/proc/%d/cwd", pid);
        else
            snprintf(link, sizeof link, "/proc/%d/fd/%d", pid, folder);
        length = readlink(link, whole, PATH_MAX - 1);
        if (length <= 0 || whole[0] != '/')
            return false;
        if (given[0])
            whole[length++] = '/';
    }
    const char *rest = strncmp(given, "./", 2) == 0 ? given + 2 : given;
    memcpy(whole + length, rest, strlen(rest) + 1);
    return true;
}

static bool exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

static unsigned uses_of_making(const char *path)
{
    return exists(path) ? TESTED : TESTED | REPLACED;
}

static unsigned uses_of_removing(const char *path)
{
    return exists(path) ? REMOVED | REPLACED : 0;
}

/* A file that is opened to append counts as read only if the kernel then reports a read of it. */
static bool watch_for_reads(const char *path)
{
    if (appended_files < 0)
        appended_files = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    return inotify_add_watch(appended_files, path, IN_ACCESS) >= 0;
}

static void note_open(const char *path, uint64_t flags)
{
    unsigned read = (flags & O_ACCMODE) == O_WRONLY ? 0 : READ;
    unsigned written = (flags & O_ACCMODE) == O_RDONLY ? 0 : WRITTEN;
    if (read && written && (flags & O_APPEND) && (!exists(path) || watch_for_reads(path)))
        read = APPENDED;
    if (flags & (O_PATH | O_DIRECTORY)) {
        note(path, TESTED);
    } else if ((flags & O_CREAT) && (flags & O_EXCL)) {
        note(path, uses_of_making(path));
    } else if (flags & O_TRUNC) {
        note(path, flags & O_CREAT ? REPLACED : TESTED | REPLACED);
        note(path, read);
    } else if (flags & O_CREAT) {
        note(path, CREATED_IF_ABSENT | read | written | (exists(path) ? 0 : REPLACED));
    } else {
        note(path, (read || (flags & O_APPEND) ? read : TESTED) | written);
    }
}

/* Whether Python's `import` opened what this thread opened last. See imports.c. */
static bool is_importing(enum action action, pid_t thread, const char *path)
{
    static struct importer {
        bool has_announced, has_opened;
    } threads[THREAD_SLOTS];
    struct importer *self = &threads[thread % THREAD_SLOTS];
    if (action == OPEN)
        self->has_opened = self->has_announced;
    self->has_announced = action == TEST && strcmp(path, IMPORT_PATH) == 0;
    return self->has_opened;
}

static void note_call_on_path(const struct call *call, const struct seccomp_notif *paused)
{
    char path[2 * PATH_MAX];
    if (!read_path(paused, call->folder, call->path, path))
        return;
    uint64_t flags = paused->data.args[call->path + 1];
    bool is_for_import = is_importing(call->action, (pid_t)paused->pid, path);
    switch (call->action) {
    case OPEN_HOW: /* the flags are the first field of its open_how */
        if (read_memory((pid_t)paused->pid, flags, &flags, sizeof flags))
            note_open(path, flags);
        break;
    case OPEN:
        note_open(path, flags);
        break;
    case CREAT:
        note_open(path, O_WRONLY | O_CREAT | O_TRUNC);
        break;
    case TEST:
        if (strcmp(path, END_OF_RUN_PATH) == 0)
            end_run();
        else
            note(path, TESTED);
        break;
    case LIST:
        if (!is_for_import)
            note(path, LISTED);
        break;
    case READ_XATTRS:
        note(path, XATTRS_READ);
        break;
    case WRITE:
        note(path, WRITTEN);
        break;
    case MAKE:
        note(path, uses_of_making(path));
        break;
    case REMOVE:
        note(path, uses_of_removing(path));
        break;
    case RENAME:
    case LINK: {
        /* The old file can be read by its new name. */
        note(path, READ | (call->action == RENAME ? uses_of_removing(path) : 0));
        int folder = call->folder == NONE ? NONE : call->path + 1;
        if (read_path(paused, folder, call->folder == NONE ? 1 : folder + 1, path))
            note(path, call->action == RENAME ? REPLACED : uses_of_making(path));
        break;
    }
    default:
        note(path, READ);
        break;
    }
}

static bool has_own_ipc_namespace(pid_t pid)
{
    char link[64];
    struct stat ours;
    struct stat theirs;
    snprintf(link, sizeof link, "/proc/%d/ns/ipc", pid);
    return stat("/proc/self/ns/ipc", &ours) == 0 && stat(link, &theirs) == 0 &&
           ours.st_ino != theirs.st_ino;
}

/* A segment that is gone, as after a power failure, holds nothing. */
static bool is_older_segment(int id)
{
    struct shmid_ds status;
    if (shmctl(id, IPC_STAT, &status) != 0)
        return false;
    for (unsigned i = 0; i < ipc_creator_count && i < IPC_CREATORS_MAX; i++) {
        char thread[64];
        snprintf(thread, sizeof thread, "/proc/%d/task/%d", status.shm_cpid, ipc_creators[i]);
        if (status.shm_cpid == ipc_creators[i] || exists(thread))
            return false;
    }
    return true;
}

/* An IPC_PRIVATE object that this run made is its own. */
static void note_call_on_ipc(const struct call *call, const struct seccomp_notif *paused)
{
    int key_or_id = (int)paused->data.args[0];
    if (call->action == GET_IPC && key_or_id == IPC_PRIVATE) {
        ipc_creators[ipc_creator_count++ % IPC_CREATORS_MAX] = (pid_t)paused->pid;
        return;
    }
    if ((call->action == ATTACH_SEGMENT && !is_older_segment(key_or_id)) ||
        (call->action == USE_IPC && ipc_creator_count > 0) ||
        has_own_ipc_namespace((pid_t)paused->pid))
        return;
    if (call->number == SYS_shmget || call->number == SYS_shmat)
        note("a System V segment", SHARED_IPC);
    else if (call->number == SYS_mq_open)
        note("a POSIX message queue", SHARED_IPC);
    else
        note("a System V semaphore or queue", SHARED_IPC);
}

static void note_call(const struct seccomp_notif *paused)
{
    const struct call *call = calls;
    while (call < calls + CALL_COUNT && call->number != paused->data.nr)
        call++;
    if (paused->data.arch != AUDIT_ARCH_X86_64 || call == calls + CALL_COUNT)
        note("it is a 32-bit program", UNWATCHED);
    else if (call->action == START_RING)
        note("it uses io_uring", UNWATCHED);
    else if (call->folder == NONE && call->path == NONE)
        note_call_on_ipc(call, paused);
    else
        note_call_on_path(call, paused);
}

/* ---- The two processes ---- */

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define PAUSE BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF)
#define PAUSE_UNLESS(name, flags_position, flag)                                                   \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 4), LOAD(args[flags_position]),             \
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, flag, 0, 1), ALLOW, PAUSE

static int set_filter(const struct sock_fprog *program, unsigned flags)
{
    long listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, program);
    if (listener < 0 && errno == EACCES && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
        listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, program);
    return (int)listener;
}

/* Returns the descriptor on which paused calls arrive, or -1. */
static int install_filter(void)
{
    /* clang-format off */
    const struct sock_filter head[] = {
        LOAD(arch), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0), PAUSE,
        LOAD(nr), PAUSE_UNLESS(openat, 2, OPENS_IMAGE_FLAG),
        PAUSE_UNLESS(newfstatat, 3, AT_EMPTY_PATH), PAUSE_UNLESS(statx, 2, AT_EMPTY_PATH),
    };
    /* clang-format on */
    struct sock_filter rules[sizeof head / sizeof head[0] + CALL_COUNT + 2];
    struct sock_filter *next = mempcpy(rules, head, sizeof head);
    for (int i = 0; i < CALL_COUNT; i++)
        *next++ = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[i].number,
                                               CALL_COUNT - i, 0);
    *next++ = (struct sock_filter)ALLOW;
    *next = (struct sock_filter)PAUSE;
    struct sock_fprog program = {sizeof rules / sizeof rules[0], rules};

    /* TSYNC_ESRCH has no effect here, but kernels that cannot resume a paused call reject it. */
    const unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_SPEC_ALLOW |
                           SECCOMP_FILTER_FLAG_TSYNC_ESRCH;
    int listener = set_filter(&program, flags | UNINTERRUPTIBLE_ONCE_RECEIVED);
    return listener < 0 && errno == EINVAL ? set_filter(&program, flags) : listener;
}

/* Sends `*fd` over the socket, or receives a descriptor there if it is -1. */
static bool pass_descriptor(int socket, int *fd)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof *fd)];
    } control = {.header = {CMSG_LEN(sizeof *fd), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){&(char){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    memcpy(CMSG_DATA(&control.header), fd, sizeof *fd);
    ssize_t passed = *fd < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0);
    memcpy(fd, CMSG_DATA(&control.header), sizeof *fd);
    return passed > 0;
}

/* While a call is being noted, the log cannot be written, so the child's end must wait. */
static volatile sig_atomic_t is_noting, has_child_ended;

/* Logs the last run, and ends as the child did. */
static void exit_with_child(int signal_number)
{
    (void)signal_number;
    int status = 0;
    has_child_ended = true;
    if (is_noting || waitpid(-1, &status, WNOHANG) == 0)
        return;
    end_run();
    if (WIFSIGNALED(status)) {
        sigset_t none;
        sigemptyset(&none);
        signal(WTERMSIG(status), SIG_DFL);
        sigprocmask(SIG_SETMASK, &none, NULL);
        raise(WTERMSIG(status));
    }
    _exit(WEXITSTATUS(status));
}

static _Noreturn void log_calls(int listener)
{
    ioctl(listener, SET_LISTENER_FLAGS, SYNCHRONOUS_WAKE_UP);
    /* The kernel numbers paused calls in order, so a gap shows those that a signal withdrew. */
    for (uint64_t next_id = 0;;) {
        struct seccomp_notif paused = {0};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &paused) != 0) {
            if (errno != ENOENT && errno != EINTR) /* ENOENT: a signal interrupted the call */
                give_up();
            continue;
        }
        if (next_id != 0)
            access_status->interrupted_calls += paused.id - next_id;
        next_id = paused.id + 1;
        access_status->run_has_accesses = true;
        is_noting = true;
        note_call(&paused);
        is_noting = false;
        if (has_child_ended)
            exit_with_child(SIGCHLD);
        struct seccomp_notif_resp resume = {.id = paused.id,
                                            .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
        if (ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &resume) != 0)
            access_status->interrupted_calls++;
    }
}

static void share_access_status(const char *log_path)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s-status-XXXXXX", log_path);
    int fd = mkostemp(path, O_CLOEXEC);
    const struct access_status blank = {0};
    if (fd < 0 || write(fd, &blank, sizeof blank) != sizeof blank ||
        setenv(ACCESS_STATUS_VARIABLE, path, 1) != 0)
        give_up();
    access_status = mmap(NULL, sizeof blank, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (access_status == MAP_FAILED)
        give_up();
    close(fd);
}

void log_accesses(const char *log_path)
{
    int ends[2];
    int listener = -1;
    log_fd = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (log_fd < 0 || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        give_up();
    share_access_status(log_path);
    pid_t child = fork();
    if (child < 0)
        give_up();
    if (child == 0) {
        listener = install_filter();
        if (listener < 0)
            log_entry(UNWATCHED, "this kernel or container gives no seccomp notifications");
        else if (!pass_descriptor(ends[1], &listener))
            give_up();
        return;
    }
    close(CL_CONTROL_FD);
    close(ends[1]);
    sigset_t children;
    sigemptyset(&children);
    sigaddset(&children, SIGCHLD);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = exit_with_child, .sa_flags = SA_NOCLDSTOP},
              NULL);
    sigprocmask(SIG_UNBLOCK, &children, NULL);
    if (pass_descriptor(ends[0], &listener))
        log_calls(listener);
    for (;;)
        pause();
}
