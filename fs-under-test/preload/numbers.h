/* The numbers by which the program knows the volume's descriptors. */
#ifndef SIMURGH_PRELOAD_NUMBERS_H
#define SIMURGH_PRELOAD_NUMBERS_H

#include "process_state.h"

/* An entry of this_process->numbers. */
enum {
    ON_HOST,   /* the host's descriptor, or a free number */
    SPARE,     /* closed for the program, but its blank stand-in is kept for the next open */
    RESERVED,  /* for an open that is under way */
    INHERITED, /* may be a stand-in from before exec, which inherit_once has yet to look at */
    CLOSES_ON_EXEC = SIMURGH_OPEN_MAX,
    IN_USE = 2 * SIMURGH_OPEN_MAX, /* plus libsimurghfs's descriptor, and perhaps CLOSES_ON_EXEC */
};

enum sharing {
    PRIVATE,         /* its numbers have blank stand-ins */
    BECOMING_SHARED, /* only `first_number` has the labelled stand-in so far */
    SHARED,
};

/* What POSIX calls an open file description. There is one for each descriptor of libsimurghfs. */
struct description {
    uint32_t references; /* numbers and shared mappings */
    enum sharing sharing;
    int first_number;
    struct simurgh_owner owner; /* of its flock and F_OFD_* locks */
};

extern struct description descriptions[SIMURGH_OPEN_MAX];

static inline unsigned number_entry(int fd)
{
    return (unsigned)fd < MAX_NUMBERS ? LOAD(this_process->numbers[fd]) : ON_HOST;
}

bool inherits_volume_fd(int fd);

/* Also true of a spare number, on which libsimurghfs then gives EBADF. */
static inline bool is_volume_fd(int fd)
{
    unsigned entry = number_entry(fd);
    return entry != ON_HOST && (entry != INHERITED || inherits_volume_fd(fd));
}

/* libsimurghfs's descriptor for the number, or -1. */
static inline int file_of(int fd)
{
    unsigned entry = number_entry(fd);
    return entry & IN_USE ? (int)(entry % SIMURGH_OPEN_MAX) : -1;
}

static inline bool closes_on_exec(int fd)
{
    return number_entry(fd) & CLOSES_ON_EXEC;
}

/* The callers of these three hold the tables' lock. */
void number_set_entry(int fd, unsigned entry);
/* Records that the kernel's number stands for the file. */
void number_adopt(int fd, int file, bool cloexec);
/* Drops one reference, and closes the file with the last. */
void description_release(int file);

/* A number for an open, or -1 with errno set. */
int number_reserve(void);
/* Gives a reserved number to the file, and returns it. If `file` is an error, returns that. */
int number_install(int fd, int file, bool cloexec);
/* Records that the number is no longer the volume's, and leaves the kernel's descriptor as it is.
 */
void number_forget(int fd);
/* As F_DUPFD and F_DUPFD_CLOEXEC, for any descriptor. */
int number_duplicate(int fd, int lowest, bool cloexec);
int number_set_cloexec(int fd, bool cloexec);

/* A new descriptor gets the lowest free number. These keep that true in spite of spare numbers:
 * call them before and after the host opens a file, and when it closes one. */
void numbers_before_host_open(void);
void number_opened_on_host(int fd);
void number_closed_on_host(int fd);
/* Closes a descriptor of the kernel's, unless it is negative, and leaves errno alone. */
void close_on_host(int fd);

#endif
