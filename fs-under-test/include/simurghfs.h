/* libsimurghfs: a file system for persistent memory that runs inside its users' processes.
 * SPDX-License-Identifier: BSD-3-Clause
 *
 * An independent implementation from the paper "Simurgh: A Fully Decentralized and Secure NVMM
 * User Space File System" (Moti et al., SC '21). spec/fs-contract.md says what survives a crash.
 *
 * The calls are POSIX's *at calls with the volume in front. They return a negative errno on
 * failure and leave `errno` unspecified. `dir` is a descriptor of this volume, or AT_FDCWD for its
 * root. Any thread may call at any time, and a child of fork() keeps the volume and its
 * descriptors.
 */
#ifndef SIMURGHFS_H
#define SIMURGHFS_H

#include <fcntl.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/types.h>
#include <time.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define SIMURGH_OPEN_MAX 16384 /* descriptors of one process */
#define SIMURGH_CAUSE_BYTES 256

struct simurgh;
struct simurgh_stream;

/* Why a pool was refused, in words. Wherever one is asked for, NULL will do. */
struct simurgh_cause {
    char text[SIMURGH_CAUSE_BYTES];
};

/* Volumes */

#define SIMURGH_OVERWRITE 1

/* Makes an empty volume; a new file gets mode 600. A size of 0 keeps that of the file or device.
 * Gives EEXIST if the pool holds anything and SIMURGH_OVERWRITE is not set, and EBUSY if it is in
 * use. */
int simurgh_mkfs(const char *pool, uint64_t size_bytes, int flags, struct simurgh_cause *cause);

/* How to wait for a lock: see docs/waiting.md. Each process may choose its own. */
enum simurgh_policy { SIMURGH_ADAPTIVE, SIMURGH_SPIN, SIMURGH_SLEEP };

/* All zeros are the defaults. */
struct simurgh_options {
    /* Where the volume appears in a larger tree, for symbolic links with an absolute target.
     * Following one that points elsewhere gives EXDEV, as does `..` of the root. */
    const char *prefix;
    /* How long to wait for a lock before asking whether its holder is dead. Default: 100 us. */
    uint64_t lock_timeout_ns;
    /* Overwrites share the file's lock, so they may interleave with each other and with reads. */
    int relaxed_writes;
    /* The block allocator's segments, if this mount is the first. Default: two for each core. */
    unsigned segments;
    /* The time to stamp, in ns since 1970. With this and `segments` set, the same calls by one
     * thread on the same volume always make the same stores. */
    int64_t (*clock)(void);
    enum simurgh_policy wait;
    /* Denies this process the pool and the shared DRAM outside these calls: see docs/protection.md.
     * The mount gives ENOKEY if there is no memory protection key to be had. */
    int protect;
};

/* Joins the pool's users, or recovers the volume if there are none. Gives EMEDIUMTYPE for a foreign
 * pool, ENOTSUP for another format version, and EUCLEAN for a truncated or corrupt one. */
int simurgh_mount(const char *pool, const struct simurgh_options *options, struct simurgh **volume,
                  struct simurgh_cause *cause);

#define SIMURGH_POOL_ID_BYTES 144

/* A path can come to name another file. So a process that tells another the path `pool` of a
 * mounted volume gives it this text too, which identifies the file. */
void simurgh_get_pool_id(struct simurgh *volume, const char *pool, char id[SIMURGH_POOL_ID_BYTES]);
/* As simurgh_mount, but only of the file that `id` identifies. Finds a moved file while the process
 * that made the id has it mounted, and otherwise gives ESTALE. Ignores an id that is NULL or was
 * made for another path. */
int simurgh_mount_same(const char *pool, const char *id, const struct simurgh_options *options,
                       struct simurgh **volume, struct simurgh_cause *cause);

/* Closes all descriptors. No other call on the volume may be under way. */
void simurgh_unmount(struct simurgh *volume);

struct simurgh_census {
    uint64_t directories, files, symlinks, blocks, free_blocks;
    uint64_t damage;    /* problems that no crash can cause */
    uint64_t leftovers; /* problems that a crash can cause, and that recovery removes */
};

typedef void simurgh_complaint(void *context, int is_damage, const char *text);

/* Checks a pool that nobody uses, without changing it. 0 means that the check was made: the volume
 * is clean only if the census has neither damage nor leftovers. `complain` may be NULL. */
int simurgh_fsck(const char *pool, simurgh_complaint *complain, void *context,
                 struct simurgh_census *census, struct simurgh_cause *cause);

int simurgh_statvfs(struct simurgh *volume, struct statvfs *status);

enum simurgh_device { SIMURGH_VERY_FAST, SIMURGH_FAST, SIMURGH_MAINSTREAM };

/* What a waiter chose, and the test that settled it. */
enum simurgh_decision {
    SIMURGH_SPUN_BY_POLICY,
    SIMURGH_SLEPT_BY_POLICY,
    SIMURGH_SPUN_FOR_DEVICE,
    SIMURGH_SLEPT_FOR_DEVICE,
    SIMURGH_SLEPT_FOR_SIZE,
    SIMURGH_SLEPT_FOR_CPU,
    SIMURGH_SPUN_FOR_CPU,
    SIMURGH_DECISIONS
};

/* Of all the volume's users, since the first of them mounted it. */
struct simurgh_waits {
    uint64_t decisions[SIMURGH_DECISIONS];
    uint64_t spun_out;         /* spins that reached their bound, and so went on to sleep */
    uint64_t sleeps, timeouts; /* one wait may have several */
    uint64_t device;           /* an enum simurgh_device */
    uint64_t threshold_bytes;
    uint64_t block_ns, switch_ns; /* to write 4 KiB, and to wake a sleeper; 0 until measured */
    uint64_t cpu_percent;         /* in the last window, without spinning */
};

void simurgh_get_waits(struct simurgh *volume, struct simurgh_waits *waits);

/* The effective user, the groups and the umask are read at mount. Call this after changing them,
 * while no other call is under way. */
int simurgh_refresh_identity(struct simurgh *volume);

/* Names */

int simurgh_mkdir(struct simurgh *volume, int dir, const char *path, mode_t mode);
/* Flags: AT_REMOVEDIR. */
int simurgh_unlink(struct simurgh *volume, int dir, const char *path, int flags);
/* Flags: RENAME_NOREPLACE. */
int simurgh_rename(struct simurgh *volume, int dir, const char *path, int new_dir,
                   const char *new_path, unsigned flags);
/* Flags: AT_SYMLINK_FOLLOW. */
int simurgh_link(struct simurgh *volume, int dir, const char *path, int new_dir,
                 const char *new_path, int flags);
int simurgh_symlink(struct simurgh *volume, const char *target, int dir, const char *path);
ssize_t simurgh_readlink(struct simurgh *volume, int dir, const char *path, char *buffer,
                         size_t size);

/* Attributes. Flags: AT_SYMLINK_NOFOLLOW, and AT_EMPTY_PATH to mean the descriptor itself. */

int simurgh_stat(struct simurgh *volume, int dir, const char *path, struct stat *status, int flags);
int simurgh_access(struct simurgh *volume, int dir, const char *path, int mode, int flags);
int simurgh_chmod(struct simurgh *volume, int dir, const char *path, mode_t mode, int flags);
int simurgh_chown(struct simurgh *volume, int dir, const char *path, uid_t user, gid_t group,
                  int flags);
int simurgh_utimens(struct simurgh *volume, int dir, const char *path,
                    const struct timespec times[2], int flags);

/* Descriptors */

int simurgh_open(struct simurgh *volume, int dir, const char *path, int flags, mode_t mode);
int simurgh_close(struct simurgh *volume, int file);
int simurgh_dup(struct simurgh *volume, int file);
/* F_GETFL and F_SETFL. */
int simurgh_get_flags(struct simurgh *volume, int file);
int simurgh_set_flags(struct simurgh *volume, int file, int flags);

#define SIMURGH_POSITION_BYTES 16

/* Keeps the file's position and its O_APPEND and O_NONBLOCK in `memory`, a memfd, where they are
 * shared with children of fork and with every process that passes the same memfd. An empty memfd
 * grows to SIMURGH_POSITION_BYTES and takes the present values. The caller may then close it.
 * After a write() to the memfd, reading, writing and seeking the file give EIO. */
int simurgh_share_position(struct simurgh *volume, int file, int memory);

/* Names a file to another process, for as long as the volume has users. */
struct simurgh_handle {
    uint64_t inode, generation;
};

int simurgh_get_handle(struct simurgh *volume, int file, struct simurgh_handle *handle);
/* Checks no permission, as with a descriptor that is inherited. ESTALE if the file is gone. */
int simurgh_open_handle(struct simurgh *volume, struct simurgh_handle handle, int flags);

/* Data. All is durable on return. */

ssize_t simurgh_read(struct simurgh *volume, int file, void *buffer, size_t size);
ssize_t simurgh_write(struct simurgh *volume, int file, const void *buffer, size_t size);
ssize_t simurgh_pread(struct simurgh *volume, int file, void *buffer, size_t size, off_t offset);
ssize_t simurgh_pwrite(struct simurgh *volume, int file, const void *buffer, size_t size,
                       off_t offset);
off_t simurgh_lseek(struct simurgh *volume, int file, off_t offset, int whence);
int simurgh_truncate(struct simurgh *volume, int dir, const char *path, off_t size);
int simurgh_ftruncate(struct simurgh *volume, int file, off_t size);
/* Modes: 0; FALLOC_FL_KEEP_SIZE within the file; that with FALLOC_FL_PUNCH_HOLE. */
int simurgh_fallocate(struct simurgh *volume, int file, int mode, off_t offset, off_t length);
/* As RLIMIT_FSIZE for this process, but with EFBIG alone and no signal. */
void simurgh_limit_file_size(struct simurgh *volume, uint64_t bytes);

/* Shared mappings */

/* Maps the file's own blocks, after filling its holes. `*address` is mmap's hint, and the result.
 * Keep the file open until munmap has removed all of it, and never let mremap enlarge it. Gives
 * ENODEV for pages beyond the end of the file, and on a DAX device. While a file is mapped, a call
 * that would free blocks of it gives EBUSY. */
int simurgh_mmap(struct simurgh *volume, int file, void **address, size_t length, int protection,
                 int flags, off_t offset);
/* Makes durable what was stored to a range through mappings. A length of 0 means the whole file. */
int simurgh_sync(struct simurgh *volume, int file, uint64_t offset, uint64_t length);
/* The same for all files, whichever process mapped them. */
int simurgh_sync_volume(struct simurgh *volume);
/* Sets mtime and ctime, which stores through a mapping leave alone. A sync makes them durable. */
int simurgh_mark_modified(struct simurgh *volume, int file);

/* Advisory locks. They end with their owner, and not when a descriptor is closed. */

/* An owner lives while any process holds it. */
struct simurgh_owner {
    uint32_t id;
    pid_t pid; /* for F_GETLK to report. Unless it is positive, a child of fork holds it too */
    void *token;
};

/* Holds the owner with that id, or makes one if the id is 0. */
int simurgh_hold_owner(struct simurgh *volume, struct simurgh_owner *owner);
void simurgh_drop_owner(struct simurgh *volume, struct simurgh_owner *owner);
/* Commands: F_GETLK, F_SETLK and F_SETLKW, with SEEK_SET. Gives EDEADLK if owners with a
 * positive pid would wait for each other. */
int simurgh_lock(struct simurgh *volume, int file, const struct simurgh_owner *owner, int command,
                 struct flock *range);
int simurgh_flock(struct simurgh *volume, int file, const struct simurgh_owner *owner,
                  int operation);
/* Before exec: names the descriptors that it will close, in place of any named before. */
void simurgh_note_closing(struct simurgh *volume, const struct simurgh_owner *owner,
                          const int *files, size_t count);
/* After exec: releases the owner's locks on those files, and on all that this process does not have
 * open. */
void simurgh_unlock_closed(struct simurgh *volume, const struct simurgh_owner *owner);

/* Forking and running programs */

/* fork() calls these by itself. Call them around anything else that copies the address space. */
void simurgh_before_fork(void);
void simurgh_after_fork(int is_child);

/* A child of vfork makes its calls as its parent's thread. If that thread is in a call when it
 * resumes and was in none before, the child was killed. The thread must then abandon the call,
 * which others finish as they do a dead thread's. */
int simurgh_is_in_call(struct simurgh *volume);
void simurgh_abandon_call(struct simurgh *volume);

struct simurgh_legacy {
    int file;       /* or -1 */
    uint32_t owner; /* or 0 */
};

/* Makes an exec handover: a descriptor of the kernel's, with FD_CLOEXEC, that keeps these files and
 * owners alive while it is open. The next program opens and holds them itself, then closes it. */
int simurgh_bequeath(struct simurgh *volume, const struct simurgh_legacy *legacies, size_t count);

/* Listing. A stream is for one thread at a time. */

struct simurgh_name {
    uint64_t inode;
    unsigned char type; /* DT_DIR, DT_REG or DT_LNK */
    const char *text;   /* valid until the stream's next call */
};

/* The descriptor stays the caller's, and must stay open as long as the stream. */
int simurgh_opendir(struct simurgh *volume, int dir, struct simurgh_stream **stream);
/* 1 with the next name, "." and ".." among them; 0 at the end. */
int simurgh_readdir(struct simurgh_stream *stream, struct simurgh_name *name);
void simurgh_rewinddir(struct simurgh_stream *stream);
void simurgh_closedir(struct simurgh_stream *stream);

#ifdef SIMURGH_STEPS
/* Only in libsimurghfs-steps: called before each protocol step with the name of its action in
 * tla/, and the offset of the object, word or lock that it works on. */
extern void (*simurgh_step_hook)(const char *action, uint64_t subject);

/* Seeds faults of docs/faults.md in this process and its later children, in place of any others.
 * Commas part the names, and NULL or "" means none. An unknown name, or a second "drop-", gives
 * EINVAL. At the start they are those of the environment variable SIMURGH_FAULT. */
int simurgh_set_fault(const char *names);
/* NULL after the last. The names that start with "drop-" each leave out one flush or fence. */
const char *simurgh_fault_name(unsigned index);
/* For one of those, the place in the source, such as "data.c:74". Otherwise "". */
const char *simurgh_fault_place(unsigned index);
#endif

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
