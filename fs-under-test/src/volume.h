/* A mounted volume, and what the library's files offer each other. */
#ifndef SIMURGH_VOLUME_H
#define SIMURGH_VOLUME_H

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "keys.h"
#include "shared.h"

/* An inode as it was found. The generation gives it away if it is freed and used again. */
struct handle {
    uint64_t inode, generation;
};

/* A slot of the open-file table. A duplicate has only `state` and `original`. */
struct file {
    OWN_LINE uint32_t state; /* FILE_OPEN, and a count of references */
    int original;
    int flags;
    uint32_t mode;
    struct handle handle;
    uint64_t position;
};

struct identity {
    uid_t user;
    gid_t group;
    mode_t umask;
    int group_count;
    gid_t *groups;
};

struct simurgh {
    struct pool pool;
    uint32_t key_bits; /* see keys.h */
    struct shared *shared;
    uint64_t shared_bytes;
    uint64_t *used;           /* a bit for each block */
    uint64_t *hints[KINDS];   /* a bit for each block that may have a free object */
    uint64_t *summary[KINDS]; /* a bit for each word of hints that may have a bit */
    char *shadows;
    struct identity identity;
    struct simurgh_options options;
    char *path;
    int process, child; /* slots; -1 for none */
    void *token, *child_token;
    struct file *files;
    uint32_t lowest_closed; /* a hint */
    uint32_t slots_touched;
    struct simurgh *next;
};

static inline void *at(const struct simurgh *v, uint64_t offset)
{
    return v->pool.base + offset;
}

static inline uint64_t offset_of(const struct simurgh *v, const void *address)
{
    return (const char *)address - v->pool.base;
}

static inline uint64_t *word_at(const struct simurgh *v, uint64_t offset)
{
    return at(v, offset);
}

static inline struct inode *inode_at(const struct simurgh *v, uint64_t offset)
{
    return at(v, offset);
}

static inline uint8_t *slab_byte(const struct simurgh *v, uint64_t block)
{
    return at(v, SLAB_TABLE + block);
}

static inline enum kind kind_of(const struct simurgh *v, uint64_t object)
{
    return LOAD(*slab_byte(v, object / BLOCK_BYTES));
}

static inline struct shadow *shadow_of(const struct simurgh *v, uint64_t inode)
{
    return (struct shadow *)(v->shadows + inode / SHADOW_RATIO);
}

static inline bool is_current(const struct simurgh *v, struct handle handle)
{
    uint64_t head = LOAD(*word_at(v, handle.inode));
    return (head & (HEAD_GENERATION | HEAD_VALID)) == (handle.generation | HEAD_VALID);
}

static inline bool is_gone(const struct simurgh *v, struct handle dir)
{
    return LOAD(inode_at(v, dir.inode)->links) == 0 || !is_current(v, dir);
}

static inline uint64_t blocks_for(uint64_t bytes)
{
    return (bytes + BLOCK_BYTES - 1) / BLOCK_BYTES;
}

/* The clock of the kernel's file systems: cheap, and it moves once a tick. */
static inline int64_t tick_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static inline uint64_t monotonic_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000UL + now.tv_nsec;
}

static inline int64_t now_ns(const struct simurgh *v)
{
    return v->options.clock ? v->options.clock() : tick_ns();
}

static inline void raise_mark(uint32_t *mark, uint32_t value)
{
    for (uint32_t seen = LOAD(*mark); seen < value; seen = LOAD(*mark))
        (void)SWAP_IF(*mark, seen, value);
}

/* locks.c. A lock's key is its place in the shared DRAM, and sorts in the order of LockList. */

#define KEY_OF_FILE (1UL << 63)
#define TREE_KEY offsetof(struct shared, tree_lock)

static inline uint64_t key_of(const struct simurgh *v, const uint64_t *lock)
{
    return (const char *)lock - (const char *)v->shared;
}

static inline uint64_t *lock_at(const struct simurgh *v, uint64_t key)
{
    return (uint64_t *)((char *)v->shared + (key & ~KEY_OF_FILE));
}

static inline uint64_t row_key(const struct simurgh *v, uint64_t dir, unsigned row)
{
    return key_of(v, &((struct directory_shadow *)shadow_of(v, dir))->rows[row]);
}

static inline uint64_t file_key(const struct simurgh *v, uint64_t inode)
{
    return key_of(v, &shadow_of(v, inode)->lock) | KEY_OF_FILE;
}

/* A lock that whoever removes the inode's last name must hold. */
static inline uint64_t guard_key(const struct simurgh *v, uint64_t inode)
{
    return kind_of(v, inode) == DIRECTORIES ? row_key(v, inode, 0) : file_key(v, inode);
}

uint64_t lock_await(struct simurgh *v, const uint64_t *lock);

/* The lock's word, once nobody holds it. */
static inline uint64_t lock_watch(struct simurgh *v, const uint64_t *lock)
{
    uint64_t word = LOAD(*lock);
    return word & LOCK_HOLDER ? lock_await(v, lock) : word;
}

static inline bool lock_unchanged(const uint64_t *lock, uint64_t word)
{
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return LOAD(*lock) == word;
}

bool lock_try(const struct actor *self, uint64_t *lock);
void lock_take(struct simurgh *v, struct actor *self, uint64_t key);
void lock_release_all(struct simurgh *v, struct actor *self);
void lock_share(struct simurgh *v, struct actor *self, uint64_t inode);
void lock_unshare(struct actor *self);
void lock_drain_readers(struct simurgh *v, uint64_t inode);

/* waiting.c */

struct waiting {
    uint64_t since_ns, decided_ns, spin_ns, sleep_ns;
    uint32_t pauses;
    bool queued;
};

/* One round of waiting for an actor to change `*word` from `seen`. Start with all zeros. */
void wait_for(struct simurgh *v, struct waiting *waiting, uint32_t holder, const uint64_t *word,
              uint64_t seen);
void wait_end(struct simurgh *v, struct waiting *waiting);
/* Wakes those who wait for the actor. It must come after a barrier that follows the unlocking. */
void ring(struct actor *actor);
/* With that barrier, for an actor that has unlocked and may now wait itself. */
void ring_early(struct actor *actor);

/* monitors.c */

uint64_t device_threshold(struct simurgh *v, uint64_t now);
enum simurgh_device device_class(uint64_t threshold);
uint64_t device_switch_ns(const struct simurgh *v);
void device_note_switch(struct simurgh *v, uint64_t ns);
void device_note_write(struct simurgh *v, uint64_t bytes, uint64_t ns);
bool system_is_busy(struct simurgh *v, uint64_t now);

/* actors.c */

/* NULL if this thread is in a call already, as in a signal handler. `bytes` is what the call will
 * read or write, for those who wait for it. A call counts as one block at least. */
struct actor *actor_begin_work(struct simurgh *v, uint64_t bytes);
uint64_t actor_own_work(void);

static inline struct actor *actor_begin(struct simurgh *v)
{
    return actor_begin_work(v, 0);
}

void actor_end(struct actor *self);
void actor_clean_up(struct simurgh *v, struct actor *self);
void actor_help_if_dead(struct simurgh *v, uint32_t id);
/* Cleans up after all dead threads and processes. */
MODELLED void reap(struct simurgh *v);

/* keys.c */

int keys_obtain(struct simurgh *v, struct simurgh_cause *cause);
/* Does nothing for a volume without a key. */
int keys_protect(const struct simurgh *v, void *start, size_t bytes, struct simurgh_cause *cause);
/* Whether a caller's buffer lies in what the key protects. */
bool keys_cover(const struct simurgh *v, const void *buffer, size_t size);
void keys_sign(const struct simurgh *v, struct actor *actor);
/* The caller holds the lock of that process's slot. */
void keys_mark_dead(struct simurgh *v, int process);
void keys_check_signer(struct simurgh *v, const struct actor *actor);

/* blocks.c */

void blocks_init(struct simurgh *v);
uint64_t blocks_free(const struct simurgh *v);
/* Takes up to `wanted` adjacent blocks into self->loose, and returns how many. */
uint64_t blocks_take(struct simurgh *v, struct actor *self, uint64_t affinity, uint64_t wanted,
                     uint64_t referrers);
void blocks_note(struct actor *self, uint64_t referrers, uint64_t first, uint64_t count);
void blocks_keep(struct actor *self);
/* Frees the loose blocks that nothing refers to. */
void blocks_settle(struct simurgh *v, struct actor *self);
void blocks_repair(struct simurgh *v, struct actor *dead);

/* slabs.c */

void slab_hint(struct simurgh *v, enum kind kind, uint64_t block);
/* Sets the job's object of that role, or returns false. */
bool object_allocate(struct simurgh *v, struct actor *self, enum kind kind, enum role role);
/* All but its head. */
void object_zero(struct simurgh *v, uint64_t object, enum kind kind);
void object_clear_dirty(struct simurgh *v, uint64_t object);
void object_invalidate(struct simurgh *v, const struct actor *self, uint64_t object);
void object_release(struct simurgh *v, uint64_t object);
void objects_free_owned(struct simurgh *v, struct actor *self);

/* directory.c */

struct name {
    const char *text;
    size_t length;
    uint64_t hash;
};

/* Where a name is, or could go. */
struct search {
    uint64_t slot, entry; /* or 0 */
    uint64_t vacancy;     /* or 0 */
    uint64_t tail;        /* the last row's link, if the directory may grow there */
    unsigned next_row;    /* the name's row in a block linked there */
};

/* The next base-29 digit of the hash, read as a fraction. */
static inline unsigned next_row(uint64_t *hash)
{
    __extension__ unsigned __int128 product = (unsigned __int128)*hash * ROWS;
    *hash = (uint64_t)product;
    return (unsigned)(product >> 64);
}

static inline unsigned first_row(uint64_t hash)
{
    return next_row(&hash);
}

static inline enum kind entry_kind(size_t length)
{
    return length <= SHORT_NAME_BYTES ? SHORT_ENTRIES : LONG_ENTRIES;
}

/* What a lookup found, which holds as long as `*lock` is `version`. */
struct found {
    struct handle handle;
    uint32_t mode;
    const uint64_t *lock;
    uint64_t version;
};

struct name name_of(const char *text, size_t length);
struct search dir_search(const struct simurgh *v, uint64_t dir, const struct name *name,
                         uint64_t except_slot);
/* Speeds up later searches that end at this slot. */
void dir_note_inode(struct simurgh *v, uint64_t slot, uint64_t inode);
MODELLED int dir_lookup(struct simurgh *v, struct handle dir, const struct name *name,
                        struct found *found);
int dir_parent(const struct simurgh *v, struct handle dir, struct handle *parent);
bool dir_is_empty(const struct simurgh *v, uint64_t dir);
bool dir_is_within(const struct simurgh *v, uint64_t dir, uint64_t ancestor);

/* paths.c */

enum last { LAST_NAME, LAST_DOT, LAST_DOTDOT, LAST_ROOT };

/* A path's last component, and the directory that it is to be looked up in. */
struct place {
    struct handle dir;
    struct name name;
    enum last last;
    bool slash; /* it had a trailing one */
    bool cut;   /* links made the path longer than `spliced` */
    int links_followed;
    char spliced[2 * PATH_MAX];
};

int path_walk(struct simurgh *v, int dir, const char *path, struct place *place);
int path_look(struct simurgh *v, const struct place *place, struct found *found);
/* Moves the place to where the symbolic link at it points. */
int path_follow(struct simurgh *v, struct place *place, const struct found *link);
int path_finish(struct simurgh *v, struct place *place, bool follow, struct found *found);
/* Takes AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH. */
int path_resolve(struct simurgh *v, int dir, const char *path, int flags, struct found *found);
/* The target's length, or -ESTALE if the link is gone. */
int symlink_read(struct simurgh *v, struct handle link, char target[PATH_MAX]);

/* permissions.c */

bool in_group(const struct identity *who, gid_t group);
bool is_owner(const struct simurgh *v, const struct inode *inode);
bool may(const struct simurgh *v, const struct inode *inode, int access);
int may_remove(const struct simurgh *v, uint64_t dir, uint64_t inode);
uint32_t mode_without_privilege(const struct simurgh *v, const struct inode *inode);

/* survey.c and protocol.c */

struct request {
    enum change change;
    const struct place *from, *to; /* either may be NULL */
    uint32_t mode;                 /* CREATE */
    const char *target;            /* CREATE of a symbolic link */
    struct file *opener;           /* CREATE: pins the new file */
    bool no_replace;               /* RENAME */
};

#define NOTHING_TO_DO 1

/* Fills in the job, and returns the verdict: 0, NOTHING_TO_DO or an error. */
int survey(struct simurgh *v, const struct request *request, struct job *job, unsigned *new_row);
MODELLED int change_directory(struct simurgh *v, const struct request *request);
/* A helper commits `again`. */
void commit(struct simurgh *v, struct actor *self, bool again);
void finish_rename(struct simurgh *v, uint64_t from, uint64_t to, uint64_t slot);

/* filemap.c */

static inline unsigned map_height(uint64_t root)
{
    return (root & MAP_HEIGHT) >> MAP_HEIGHT_SHIFT;
}

/* The file blocks below one word at that height. */
static inline uint64_t map_span(unsigned height)
{
    return 1UL << (MAP_FANOUT_BITS * height);
}

/* The word for a file block, or 0; `*span` blocks from there are sure to be the same. */
uint64_t map_find(const struct simurgh *v, const struct inode *inode, uint64_t index,
                  uint64_t *span);
/* The word for a file block, made if need be, and how many lie in a row there. NULL when full. */
uint64_t *map_reach(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t index,
                    uint64_t *adjacent);
/* Frees the file blocks [first, end). */
void map_remove(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t first,
                uint64_t end);
uint64_t map_count(const struct simurgh *v, uint64_t word, unsigned height);

/* data.c. The caller holds the file's lock. */

void data_read(const struct simurgh *v, const struct inode *inode, char *to, uint64_t size,
               uint64_t offset);
bool data_is_written(const struct simurgh *v, const struct inode *inode, uint64_t size,
                     uint64_t offset);
ssize_t data_write(struct simurgh *v, struct actor *self, struct inode *inode, const char *from,
                   uint64_t size, uint64_t offset);
void data_truncate(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t size);
int data_allocate(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t offset,
                  uint64_t end);
void data_punch(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t offset,
                uint64_t end);
void data_repair(struct simurgh *v, struct actor *dead);

/* attributes.c */

/* Sets ctime, and mtime if the content changed, and flushes them. A helper does it `again` even if
 * they are set, since the dead may have left them unflushed. */
void inode_stamp(struct simurgh *v, struct inode *inode, bool content, bool again);
/* Locks the inode against all others, or returns an error: -ESTALE if it is gone. */
int edit_begin_work(struct simurgh *v, struct handle handle, uint64_t bytes, struct actor **self);

static inline int edit_begin(struct simurgh *v, struct handle handle, struct actor **self)
{
    return edit_begin_work(v, handle, 0, self);
}

void edit_end(struct simurgh *v, struct actor *self);

/* descriptors.c */

struct file *file_reserve(struct simurgh *v);
void file_pin(struct simurgh *v, struct file *file, struct handle handle);
void file_unpin(struct simurgh *v, struct file *file);
int file_install(struct simurgh *v, struct file *file);
/* NULL unless the descriptor is open. */
struct file *file_get(struct simurgh *v, int descriptor);
void file_put(struct simurgh *v, struct file *file);
void files_copy_pins(struct simurgh *v, int child);
void files_adopt(struct simurgh *v);

/* pins.c */

void pin_set(struct simurgh *v, int process, uint32_t index, uint64_t inode);
void pin_drop(struct simurgh *v, uint64_t *pin);
/* Whether an inode that is losing its last name has to stay. The caller holds its guard. */
bool pin_outlives(struct simurgh *v, uint64_t inode);

/* processes.c */

/* Another descriptor of the pool, or -1 with errno set. */
int pool_reopen(const struct simurgh *v, int access);
/* A slot that lasts as long as the descriptor's open file, or -1. */
int process_take_slot(struct simurgh *v, int fd);
int process_join(struct simurgh *v, struct simurgh_cause *cause);
void process_leave(struct simurgh *v);
void processes_reap(struct simurgh *v);

/* mappings.c, file_locks.c and bequests.c. These bytes lie between those of pool.h. */

#define MAPPED_BYTES (1L << 20) /* plus an inode's number: held by each mapping of it */
#define OWNER_BYTES                                                                                \
    (1L << 31) /* plus the id of an owner of advisory locks: held while it lives                   \
                */

/* Whether the kernel has a lock on that byte, or cannot be asked. */
bool pool_is_held(const struct simurgh *v, off_t byte);
/* -EBUSY if the file is mapped and has blocks from `offset` on. The caller holds its lock. */
int mapping_permits_cut(struct simurgh *v, uint64_t inode, uint64_t offset);
void advisory_owner_left(struct simurgh *v, uint32_t owner);

/* huge_pages.c */

/* As shmat. */
void *shared_attach(const struct simurgh *v, int id);
/* Call once for each range of blocks in which slabs have appeared. */
void shadows_enlarge(const struct simurgh *v, uint64_t first, uint64_t count);

/* recovery.c */

int recover(struct simurgh *v, struct simurgh_cause *cause);

#endif
