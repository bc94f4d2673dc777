/* The shared DRAM: what a pool's users have in common. It lasts until the last one is gone. */
#ifndef SIMURGH_SHARED_H
#define SIMURGH_SHARED_H

#include <pthread.h>
#include <stdbool.h>

#include "format.h"
#include "simurghfs.h"

#define SHARED_MAGIC 0x35304d4152444653UL /* changes with this file's layout */
#define MAX_ACTORS 1024
#define MAX_PROCESSES 512
#define THREAD_SLOTS 512 /* of each process: half for its calls, and half for helping */
#define MAX_SEGMENTS 512
#define MAX_HELD 80
#define MAX_ADVISORY 4096

#define OWN_LINE _Alignas(LINE_BYTES)

/* A lock is one word: the id of the actor that holds it, or 0, below a 48-bit version. */
#define LOCK_HOLDER 0xffffUL
#define LOCK_VERSION_ONE 0x10000UL

/* An inode's shadow is its state in the shared DRAM, at an eighth of its offset in the pool. Slabs
 * keep their kind as long as the shared DRAM lasts, so a lock stays a lock when its inode is freed
 * and used again. */
#define SHADOW_RATIO 8

struct shadow {
    uint64_t lock;         /* of a file: held to write, and to change its links or attributes */
    uint32_t pins;         /* never fewer than the descriptors that pin it */
    uint8_t read;          /* an actor may hold a reader's lock */
    uint8_t may_be_orphan; /* it may have lost its last name while pinned */
    uint8_t mapped;        /* MAPPED_TO_ bits of the mappings that it may have */
};

#define MAPPED_TO_READ 1
#define MAPPED_TO_WRITE 2

struct directory_shadow {
    struct shadow inode;
    uint64_t rows[ROWS];
    uint64_t log;
};

_Static_assert(sizeof(struct shadow) * SHADOW_RATIO == sizeof(struct inode), "shadows tile");
_Static_assert(sizeof(struct directory_shadow) * SHADOW_RATIO == sizeof(struct directory),
               "shadows tile");

enum change { CREATE, LINK, UNLINK, RMDIR, RENAME };

/* The objects of a job, in the order in which Cleanup frees them. VICTIM is the entry that is
 * deleted or replaced, and VICTIM_INODE the inode that it names. */
enum role { NEW_ENTRY, OLD_ENTRY, VICTIM, INODE, VICTIM_INODE, NEW_BLOCK, ROLES };

/* A change to a directory, with the fields of NoJob in Machine.tla. All places are pool offsets. */
struct job {
    uint64_t objects[ROLES];
    uint64_t dir, to_dir;
    uint64_t from, to; /* slots */
    uint64_t tail;     /* the word that will link to the new block */
    uint64_t tag;      /* of the new name, in place for its slot */
    uint32_t links;
    uint8_t change;
    bool pinned;      /* VICTIM_INODE is open, so it outlives its last name */
    bool initialised; /* the new inode's map and rows can be followed */
};

/* Blocks that are being allocated or freed. Block `first + i` is in use if word i at `referrers`
 * points to it or, with no referrers, if the slab table gives it a kind. */
struct loose {
    uint64_t referrers, first, count;
};

/* One call in progress: a process of the TLA+ models. Each lock, object and block is noted here
 * before the call tries to take it, so that a helper can finish the call if its thread dies. */
struct actor {
    OWN_LINE uint64_t holder; /* the thread that makes the call or helps it; 0 between calls */
    uint32_t id;
    uint32_t announced;
    uint32_t held_count;
    uint32_t segment; /* 1 plus the index of the last segment that it tried to lock */
    uint64_t editing; /* an inode whose data or attributes it changes */
    struct job job;
    struct loose loose;
    uint64_t freeing, freeing_link; /* a hash block being freed, and the word that links it */
    uint64_t cursors[KINDS];        /* the next object of each kind to try to allocate */
    uint64_t held[MAX_HELD];        /* keys of locks, ascending */
    OWN_LINE uint64_t reading;      /* the inode whose lock it shares */
    /* For waiters. An uncontended call only reads this line, unless its work_bytes change. */
    OWN_LINE uint32_t wake_word;
    uint64_t work_bytes, queued_bytes; /* of its call, and of the calls that sleep on it */
    uint64_t woken_ns;
};

struct segment {
    OWN_LINE uint64_t lock;
    uint64_t free_blocks;
    uint64_t lowest_free; /* no block below it is free */
};

/* A lock of fcntl or flock, on the bytes [first, last]. */
struct advisory {
    uint64_t inode, first, last;
    uint32_t owner; /* or 0 in an unused record */
    int32_t pid;
    uint8_t type;
    bool is_flock;
    bool is_awaited; /* the owner does not have this lock, but waits for it */
    bool is_closing; /* the owner's exec closes a descriptor of the file */
};

struct advisory_table {
    OWN_LINE uint64_t lock;
    uint32_t count;   /* no record beyond it is used */
    uint32_t owners;  /* how many were ever made */
    uint32_t awaited; /* a futex: 1 if someone waits for a change */
    struct advisory locks[MAX_ADVISORY];
};

struct monitors {
    OWN_LINE uint32_t wants_sample; /* the next write is to be timed */
    uint32_t cores;
    OWN_LINE uint64_t block_ns, switch_ns, asked_ns;
    uint64_t window_began_ns, cpu_percent;
    uint64_t busy_ticks, total_ticks, spun_before_ns; /* when the window began */
    OWN_LINE uint64_t decisions[SIMURGH_DECISIONS];
    uint64_t spun_out, spun_ns, sleeps, timeouts;
};

#define PIN_LEAVING 1UL /* in a pin that is being dropped: its inode may have to be freed */

struct process {
    uint32_t taken;
    uint32_t pin_count, thread_count; /* high-water marks */
    uint32_t is_protected;
};

/* See holders.c. Processors fetch cache lines in pairs, so each slot has a pair to itself. */
struct thread_slot {
    _Alignas(2 * LINE_BYTES) pthread_mutex_t mutex;
    uint32_t generation; /* counts the threads that died with the mutex */
};

struct shared {
    uint64_t magic, device, file, blocks;
    uint64_t segment_count, segment_blocks;
    uint32_t actor_count, process_count; /* high-water marks */
    uint64_t forks;
    OWN_LINE uint64_t slab_blocks; /* counted only in a large pool */
    OWN_LINE uint64_t tree_lock;
    struct process processes[MAX_PROCESSES];
    struct monitors monitors;
    struct segment segments[MAX_SEGMENTS];
    struct actor actors[MAX_ACTORS];
    struct advisory_table advisory;
    struct thread_slot threads[MAX_PROCESSES * THREAD_SLOTS];
    uint64_t pins[MAX_PROCESSES][SIMURGH_OPEN_MAX]; /* the inode of each descriptor */
    /* Then the bitmap of used blocks, the slabs' hints and the shadows. */
};

#endif
