#include "stand_ins.h"

#include <sys/mman.h>

#include "numbers.h"
#include "process_settings.h"
#include "session.h"

#define BLANK_NAME "simurghfs"
#define LABEL_START "simurghfs-"
#define MAX_JOIN_ATTEMPTS 1000
#define SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW)

static uint64_t volume_number(void)
{
    struct stat root = {0};
    simurgh_stat(volume, AT_FDCWD, "/", &root, 0);
    return root.st_dev;
}

int label_write(int file, uint32_t owner, char text[LABEL_BYTES])
{
    struct simurgh_handle handle;
    int error = simurgh_get_handle(volume, file, &handle);
    if (!error)
        snprintf(text, LABEL_BYTES, LABEL_START "%lx-%lx-%lx-%x-%x-", volume_number(), handle.inode,
                 handle.generation, simurgh_get_flags(volume, file), owner);
    return error;
}

bool label_read(const char *link, struct label *label)
{
    enum { VOLUME, INODE, GENERATION, FLAGS, OWNER, FIELDS };
    char target[2 * LABEL_BYTES] = "";
    if (HOST(readlink)(link, target, sizeof target - 1) < 0 || !strstr(target, " (deleted)"))
        return false;
    char *next = strstr(target, LABEL_START);
    if (!next)
        return false;
    next += strlen(LABEL_START);
    uint64_t fields[FIELDS];
    for (int i = 0; i < FIELDS; i++) {
        fields[i] = strtoul(next, &next, 16);
        if (*next++ != '-')
            return false;
    }
    *label = (struct label){{fields[INODE], fields[GENERATION]}, (int)fields[FLAGS], fields[OWNER]};
    mount_once();
    return volume && fields[VOLUME] == volume_number();
}

static int reopen(int fd, int flags)
{
    char link[FD_LINK_BYTES];
    fd_link(fd, link);
    return HOST(open)(link, flags | O_CLOEXEC);
}

/* The stand-in takes the memfd's number, which is the lowest free one. If there is no second number
 * for a moment, the memfd itself has to do: it is empty and cannot grow. */
int stand_in_blank(void)
{
    int fd = memfd_create(BLANK_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return -1;
    HOST(fcntl)(fd, F_ADD_SEALS, SEALS);
    int path_only = reopen(fd, O_PATH);
    if (path_only >= 0)
        HOST(dup3)(path_only, fd, O_CLOEXEC);
    close_on_host(path_only);
    return fd;
}

static int move_position(int file, int memory)
{
    struct lifted_limit lifted;
    if (!size_limit_lift(SIMURGH_POSITION_BYTES, &lifted))
        return libc_result(-EFBIG);
    int error = simurgh_share_position(volume, file, memory);
    size_limit_restore(&lifted);
    HOST(fcntl)(memory, F_ADD_SEALS, SEALS);
    return libc_result(error);
}

int stand_in_labelled(int file, uint32_t owner)
{
    char label[LABEL_BYTES];
    if (libc_result(label_write(file, owner, label)) != 0)
        return -1;
    int memory = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    int stand_in = memory < 0 ? -1 : reopen(memory, O_PATH);
    if (stand_in >= 0 && move_position(file, memory) != 0) {
        close_on_host(stand_in);
        stand_in = -1;
    }
    /* Keeps a program that bypasses the layer from opening the memfd, as through /dev/stdout. That
     * would not stop root, whose children may also become users who cannot undo it. */
    if (stand_in >= 0 && geteuid() != 0)
        HOST(fchmod)(memory, 0);
    close_on_host(memory);
    return stand_in;
}

/* Gives the memfd its permissions for a moment. Another process that does the same may take them
 * away too early. */
static int open_memory(int fd)
{
    char link[FD_LINK_BYTES];
    fd_link(fd, link);
    int memory = reopen(fd, O_RDWR);
    for (int attempt = 0; memory < 0 && errno == EACCES && attempt < MAX_JOIN_ATTEMPTS; attempt++) {
        if (HOST(chmod)(link, S_IRUSR | S_IWUSR) != 0)
            break;
        memory = reopen(fd, O_RDWR);
        if (memory >= 0)
            HOST(fchmod)(memory, 0);
    }
    return memory;
}

bool stand_in_join(int fd, int file)
{
    int memory = open_memory(fd);
    bool joined = memory >= 0 && simurgh_share_position(volume, file, memory) == 0;
    close_on_host(memory);
    return joined;
}

bool is_stand_in_name(const char *target)
{
    const char labelled[] = "/memfd:" LABEL_START;
    return strncmp(target, labelled, strlen(labelled)) == 0 ||
           strcmp(target, "/memfd:" BLANK_NAME " (deleted)") == 0;
}

bool is_reopened_stand_in(int fd)
{
    int seals = HOST(fcntl)(fd, F_GET_SEALS);
    if (seals < 0 || (seals & SEALS) != SEALS)
        return false;
    char link[FD_LINK_BYTES], target[2 * LABEL_BYTES] = "";
    fd_link(fd, link);
    return HOST(readlink)(link, target, sizeof target - 1) > 0 && is_stand_in_name(target);
}
