/* Calls a --check-lib function again and again in one process.
 *
 * That is safe only if no call can leave anything for the next. So all writable memory is put back
 * after each call, and a seccomp filter allows only system calls whose effects we can see and undo.
 * A function that does more, crashes or leaks a mapping is handed to the fork server for good.
 */
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runner.h"

enum {
    REGIONS_MAX = 256,
    SNAPSHOT_MAX_BYTES = 2 << 20, /* past this a fork is cheaper */
    SIZE_FD = CL_CONTROL_FD + 1,
    FIRST_FREE_FD = SIZE_FD + 1,
};

struct snapshot {
    struct {
        char *start;
        size_t bytes;
    } regions[REGIONS_MAX];
    size_t count;
    char *copy;
};

static bool find_regions(struct snapshot *snapshot)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return false;
    char line[8192];
    size_t heap = REGIONS_MAX;
    while (fgets(line, sizeof line, maps) && snapshot->count < REGIONS_MAX) {
        char *rest;
        size_t start = strtoul(line, &rest, 16);
        size_t end = strtoul(rest + 1, &rest, 16);
        if (rest[2] != 'w' || rest[4] != 'p' || strstr(rest, "[stack]"))
            continue;
        if (strstr(rest, "[heap]"))
            heap = snapshot->count;
        snapshot->regions[snapshot->count].start = (char *)start;
        snapshot->regions[snapshot->count++].bytes = end - start;
    }
    fclose(maps);
    /* Of the heap's unused end, only malloc's header matters. */
    enum { CHUNK_HEADER_BYTES = 16 };
    size_t unused = mallinfo2().keepcost;
    if (heap < REGIONS_MAX && unused > CHUNK_HEADER_BYTES && unused < snapshot->regions[heap].bytes)
        snapshot->regions[heap].bytes -= unused - CHUNK_HEADER_BYTES;
    return snapshot->count < REGIONS_MAX;
}

static void copy_regions(const struct snapshot *snapshot, bool restore)
{
    char *copy = snapshot->copy;
    for (size_t i = 0; i < snapshot->count; copy += snapshot->regions[i++].bytes) {
        char *live = snapshot->regions[i].start;
        memcpy(restore ? live : copy, restore ? copy : live, snapshot->regions[i].bytes);
    }
}

static bool take_snapshot(struct snapshot *snapshot)
{
    if (!find_regions(snapshot))
        return false;
    size_t bytes = 0;
    for (size_t i = 0; i < snapshot->count; i++)
        bytes += snapshot->regions[i].bytes;
    if (bytes == 0 || bytes > SNAPSHOT_MAX_BYTES)
        return false;
    snapshot->copy = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (snapshot->copy == MAP_FAILED)
        return false;
    copy_regions(snapshot, false);
    return true;
}

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define ALLOW BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define DENY BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)
#define ALLOW_CALL(name) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), ALLOW
#define ALLOW_CALL_IF(name, argument, test, value, when)                                           \
    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 4), LOAD(args[argument]),                   \
        BPF_JUMP(BPF_JMP | (test) | BPF_K, value, !(when), when), ALLOW, DENY

static bool confine(void)
{
    /* clang-format off */
    struct sock_filter rules[] = {
        LOAD(arch), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, AUDIT_ARCH_X86_64, 1, 0), DENY,
        LOAD(nr),
        ALLOW_CALL_IF(mmap, 3, BPF_JSET, MAP_FIXED, false),
        ALLOW_CALL_IF(close, 0, BPF_JGE, FIRST_FREE_FD, true),
        ALLOW_CALL_IF(close_range, 0, BPF_JGE, FIRST_FREE_FD, true),
        ALLOW_CALL_IF(flock, 0, BPF_JGE, FIRST_FREE_FD, true),
        ALLOW_CALL(munmap), ALLOW_CALL(msync), ALLOW_CALL(open), ALLOW_CALL(openat),
        ALLOW_CALL(read), ALLOW_CALL(pread64), ALLOW_CALL(readv), ALLOW_CALL(lseek),
        ALLOW_CALL(write), ALLOW_CALL(pwrite64), ALLOW_CALL(writev),
        ALLOW_CALL(fsync), ALLOW_CALL(fdatasync), ALLOW_CALL(access), ALLOW_CALL(readlink),
        ALLOW_CALL(stat), ALLOW_CALL(fstat), ALLOW_CALL(newfstatat), ALLOW_CALL(statx),
        ALLOW_CALL(clock_gettime), ALLOW_CALL(exit_group),
        DENY,
    };
    /* clang-format on */
    struct sock_fprog program = {sizeof rules / sizeof rules[0], rules};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW,
                   &program) == 0;
}

static unsigned long mapped_pages(void)
{
    char text[32] = {0};
    return pread(SIZE_FD, text, sizeof text - 1, 0) > 0 ? strtoul(text, NULL, 10) : 0;
}

static bool close_leaked_descriptors(void)
{
    return syscall(SYS_close_range, FIRST_FREE_FD, ~0U, 0) == 0;
}

static _Noreturn void run_loop(check_function check, const char *path, volatile bool *started)
{
    struct snapshot snapshot = {0};
    setpgid(0, 0);
    if (open("/proc/self/statm", O_RDONLY | O_CLOEXEC) != SIZE_FD || !close_leaked_descriptors() ||
        !take_snapshot(&snapshot) || !confine())
        _exit(1);
    *started = true;
    const unsigned long pages = mapped_pages();
    for (;;) {
        accept_request();
        int result = check(path);
        fflush(NULL);
        if (!close_leaked_descriptors() || mapped_pages() != pages)
            _exit(1);
        copy_regions(&snapshot, true);
        send_reply(
            (struct cl_reply){.kind = CL_FINISHED_IN_LOOP, .status = exit_status_of(result) << 8});
    }
}

void serve_in_loop(check_function check, const char *path)
{
    /* The child writes here once it takes requests, since from then on its end owes a reply. */
    volatile bool *started =
        mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child = started == MAP_FAILED ? -1 : fork();
    if (child == 0)
        run_loop(check, path, started);
    if (child < 0)
        return;
    waitpid(child, NULL, 0);
    if (*started)
        send_reply((struct cl_reply){.kind = CL_RETRY});
}
