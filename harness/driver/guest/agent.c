/* The only process of the guest in which `crashline fs test --mount` uses a kernel's file system.
 * harness/crashline/fs/kernel/guest.py is its other half.
 *
 * A request is a call of a plan. Its reply is a line with the result and a length, and then so many
 * bytes of text. Beside the calls of workloads there are these:
 *
 *   mount TYPE OPTIONS     `remount` then uses the same
 *   unmount
 *   inspect TYPE OPTIONS   mounts, gives the listing of tree.c as its text, and unmounts
 *   show FILE              gives one of the guest's own files
 *   locate                 writes the first sector again, for the plugin
 *
 * If one of these fails, the result is an `enum failure`, and the text ends with the kernel's log.
 */
#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/klog.h>
#include <sys/mount.h>
#include <unistd.h>

#include "boundary.h"
#include "posix.h"
#include "start.h"

#define TEXT_OF(...) #__VA_ARGS__
#define ASSEMBLY_OF(...) ".byte " TEXT_OF(__VA_ARGS__)

enum failure { MOUNT_FAILED = -10001, USE_FAILED = -10002, STILL_MOUNTED = -10003 };
enum { SECTOR_BYTES = 512, LOG_BYTES = 1 << 14, DESCRIPTORS_END = 64 };
enum { LOG_READ_ALL = 3, LOG_CLEAR = 5 };

static int channel;
static FILE *text;
static jmp_buf failed;
static enum failure failure;
static char *type, *options;

void give_up(const char *format, ...)
{
    static char log[LOG_BYTES];
    fseek(text, 0, SEEK_SET);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(text, format, arguments);
    va_end(arguments);
    fprintf(text, "\n%.*s", klogctl(LOG_READ_ALL, log, sizeof log), log);
    longjmp(failed, 1);
}

static void set_in_request(bool is_in_request)
{
    static bool was_in_request;
    if (is_in_request != was_in_request)
        __asm__ volatile(ASSEMBLY_OF(BOUNDARY_BYTES) : : : "memory");
    was_in_request = is_in_request;
}

/* Closing a file takes locks, which would stand in for a fence that the call lacks. */
void on_returned(void)
{
    set_in_request(false);
}

int status_of(const char *path, struct stat *status)
{
    return lstat(path, status);
}

/* The system call takes these options as flags, and the rest as text. */
static unsigned long take_flags(char *rest, const char *given)
{
    static const struct {
        const char *name;
        unsigned long flag;
    } known[] = {{"defaults", 0},           {"rw", 0},
                 {"noatime", MS_NOATIME},   {"nodiratime", MS_NODIRATIME},
                 {"relatime", MS_RELATIME}, {"strictatime", MS_STRICTATIME},
                 {"lazytime", MS_LAZYTIME}, {"sync", MS_SYNCHRONOUS},
                 {"dirsync", MS_DIRSYNC},   {"nodev", MS_NODEV},
                 {"noexec", MS_NOEXEC},     {"nosuid", MS_NOSUID}};
    unsigned long flags = 0;
    const char *separator = "";
    char *words = strdupa(given);
    for (const char *word; (word = strsep(&words, ","));) {
        size_t i = 0;
        while (i < sizeof known / sizeof *known && strcmp(word, known[i].name) != 0)
            i++;
        if (i < sizeof known / sizeof *known) {
            flags |= known[i].flag;
        } else {
            rest = stpcpy(stpcpy(rest, separator), word);
            separator = ",";
        }
    }
    *rest = 0;
    return flags;
}

static void mount_volume(void)
{
    char *rest = strdupa(options);
    const unsigned long flags = take_flags(rest, options);
    failure = MOUNT_FAILED;
    if (mount(DEVICE, MOUNT_POINT, type, flags, rest) != 0)
        give_up("The mount fails: %s.", strerror(errno));
    failure = USE_FAILED;
}

static void mount_as_requested(void)
{
    free(type);
    free(options);
    type = strdup(call_field(PATH));
    options = strdup(call_field(OTHER));
    klogctl(LOG_CLEAR, NULL, 0);
    mount_volume();
}

static void unmount_volume(void)
{
    close_descriptors();
    if (umount(MOUNT_POINT) != 0)
        give_up("Unmounting fails: %s.", strerror(errno));
}

static void show(const char *path)
{
    char block[1 << 16];
    const int file = open(path, O_RDONLY);
    for (ssize_t length; (length = read(file, block, sizeof block)) > 0;)
        fwrite(block, 1, length, text);
    close(file);
}

static void locate(void)
{
    static _Alignas(SECTOR_BYTES) char sector[SECTOR_BYTES];
    const int device = open(DEVICE, O_RDWR | O_DIRECT);
    if (pread(device, sector, sizeof sector, 0) < 0 || pwrite(device, sector, sizeof sector, 0) < 0)
        give_up("The NVDIMM cannot be written: %s.", strerror(errno));
    close(device);
}

static long serve(void)
{
    if (call_is("mount")) {
        mount_as_requested();
    } else if (call_is("unmount")) {
        unmount_volume();
    } else if (call_is("remount")) {
        unmount_volume();
        mount_volume();
    } else if (call_is("inspect")) {
        mount_as_requested();
        print_tree(MOUNT_POINT, "lost+found", text);
        unmount_volume();
    } else if (call_is("show")) {
        show(call_field(PATH));
    } else if (call_is("locate")) {
        locate();
    } else {
        return perform_call(MOUNT_POINT);
    }
    return 0;
}

static long serve_or_recover(void)
{
    failure = USE_FAILED;
    if (setjmp(failed) == 0)
        return serve();
    close_descriptors();
    for (int file = channel + 1; file < DESCRIPTORS_END; file++)
        close(file);
    return umount(MOUNT_POINT) == 0 || errno == EINVAL ? failure : STILL_MOUNTED;
}

int main(void)
{
    static char buffer[1 << 15];
    umask(022);
    channel = start_guest();
    FILE *requests = fdopen(channel, "r");
    FILE *replies = fdopen(channel, "w");
    if (!requests || !replies)
        abort();
    setvbuf(replies, buffer, _IOFBF, sizeof buffer);
    for (;;) {
        /* The channel seems closed for a moment when a snapshot is restored. */
        if (!read_call(requests)) {
            clearerr(requests);
            continue;
        }
        char *bytes = NULL;
        size_t length = 0;
        text = open_memstream(&bytes, &length);
        set_in_request(true);
        const long result = serve_or_recover();
        set_in_request(false);
        fclose(text);
        fprintf(replies, "%ld %zu\n", result, length);
        fwrite(bytes, 1, length, replies);
        fflush(replies);
        free(bytes);
    }
}
