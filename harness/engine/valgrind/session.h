/* The memory that the engine shares with every process under the Valgrind tool.
 *
 * It is private to one build and never stored, so it has no version. The file holds a cl_session,
 * and when reads are tracked it goes on with a cl_tracking and that structure's page table.
 */
#ifndef CRASHLINE_SESSION_H
#define CRASHLINE_SESSION_H

#include <stdint.h>

#include "event_kinds.h"
#include "lookups.h"

enum {
    CL_WORDS_PER_PAGE = CL_PAGE_BYTES / 8,
    CL_PATH_BYTES = 4096,
    CL_RING_BYTES = 4 << 20,
    CL_OP_FUNCTIONS_MAX = 64,
    CL_OP_FUNCTION_BYTES = 512,
    CL_SLOTS_MAX = 1 << 18,
    CL_TOUCHES_MAX = 1 << 24,
    CL_WRITTEN_PAGES_MAX = 1 << 14,
    CL_CACHE_STEPS_MAX = 1 << 16,
    CL_ENDED_PIDS_MAX = 1 << 14,
    CL_STORED_LINES_MAX = 1 << 14,
    CL_SPANS_MAX = 16384,
    CL_INODE_SLOTS = 2 * CL_FILES_MAX,
    CL_UNFENCED_THREADS_MAX = 1024,
    CL_PROCESSES_MAX = 4096,
    CL_WATCHED_MAX = 256, /* crashline/recording/deaths.py has this too */
};

/* Under CL_MODE_REGISTERED each file, and each process's other memory, has this many offsets. */
#define CL_SPAN_BYTES (1ULL << 48)

/* What the tool instruments for; fixed for the life of a session. */
enum {
    CL_MODE_RECORD = 1,
    CL_MODE_TRACK = 2,
    CL_MODE_ANNOTATIONS = 4,
    CL_MODE_REGISTERED = 8, /* there is no pool: follow the ranges that the program registers */
    CL_MODE_SCHEDULED = 16, /* `schedule_seed` decides which process and thread runs */
    CL_MODE_DISK = 32,      /* the pools are not made to look like persistent memory */
    CL_MODE_FILES = 64,     /* files are followed by their inodes, with their names and sizes */
    CL_MODE_DEATHS = 256,   /* scheduled, and a process is killed at `fatal_point` */
    CL_MODE_WATCH = 512, /* scheduled, and tells which pools an oracle reads and where it waits */
};

/* Records that are for the collector alone, and are not events. */
enum {
    CL_STACK = 100,       /* per frame: 8-byte address, object path, NUL, function name, NUL */
    CL_THREAD_END = 101,  /* the kernel may now reuse the thread's id */
    CL_SYNC_BEGINS = 102, /* the thread enters a call that may sync a pool */
    CL_NEW_FILE = 103,    /* the flags are its type, the offset its mode, the payload its target */
    CL_NEW_MODE = 104,    /* the offset within the file is its mode */
    CL_NAMES = 105,       /* the flags are a cl_change, and the payload one or two cl_binding */
    CL_SIDE_FILE = 106,   /* the path of a file that was changed; the flags say how */
    CL_PLACE = 110,       /* the flags are a cl_place, and the payload its cl_place_details */
    CL_PRINTED = 114,     /* bytes written to standard output */
    CL_REPLY = 115,  /* a server may be replying; the offset is the size of its client's output */
    CL_REMARK = 116, /* on what its stack did; the flags are a cl_remark */
};

/* crashline/trace/reading.py has all but the last too. */
enum cl_remark {
    CL_REMARK_STRAY_FLUSH,  /* the offset is the address, which is in no pool */
    CL_REMARK_ADDRESS,      /* it stored an address at the offset; see addresses.c */
    CL_REMARK_POOL_ADDRESS, /* likewise of one within a pool, and only the first time */
    CL_REMARK_NO_ADDRESS,   /* those were numbers after all */
};

/* The flag of a CL_PRINTED for bytes that the kernel copied from another file. */
enum { CL_PRINTED_UNSEEN = 1 };

/* What a thread does at the stack of a CL_PLACE. crashline/recording/deaths.py has these too. */
enum cl_place {
    CL_PLACE_DEATH_POINT,
    CL_PLACE_WAIT,
    CL_PLACE_SIGNAL,
    CL_PLACE_READ,
    CL_PLACE_WATCHED_READ,
};
enum cl_death_point {
    CL_BEFORE_STORE,
    CL_BEFORE_FLUSH,
    CL_BEFORE_FENCE,
    CL_BEFORE_CALL,
    CL_AFTER_CALL,
    CL_AFTER_STORE,
};

struct cl_place_details {
    uint32_t process; /* from 1, in the order of starting */
    uint32_t which;   /* a cl_death_point, or the pool that is read */
    uint32_t another_is_waiting;
};

/* The flags of CL_SIDE_FILE, as in `side_files` of spec/trace-format.md. */
enum {
    CL_CHANGED_CONTENTS = 1,
    CL_CHANGED_NAME = 2, /* it was created or removed */
    CL_CHANGED_TREE = 4, /* it was renamed or linked, and so was all beneath it */
    CL_CHANGED_STATUS = 8,
    CL_CHANGED_XATTRS = 16,
    CL_CONSUMED = 32, /* under CL_MODE_SCHEDULED: a pipe, socket or terminal was read */
};

/* One entry of the ring, followed by its payload padded to 8 bytes. SYNC has a length as its
 * payload, and MAP and UNMAP a length and an address. THREAD has `pid << 32 | tid` as its offset.
 */
struct cl_record {
    uint8_t kind;
    uint8_t flags;
    uint16_t payload_bytes;
    uint32_t stack;
    uint64_t offset;
};

/* The store that the lock's holder is making. If the holder is killed, the engine logs these bytes
 * as they then stand and frees the lock. */
struct cl_intent {
    uint64_t offset;
    uint64_t bytes;
    uint64_t thread;
    uint32_t stack;
    uint32_t flags;
};

/* What a name now leads to. */
struct cl_binding {
    int32_t folder, file; /* -1 for none */
    int32_t pool;         /* whose own path this is, or -1 for a name within a pool */
    char name[CL_NAME_BYTES];
};

/* The file at a pool's path, and the folder that holds it. -1 for none. */
struct cl_pool_place {
    int32_t file, folder;
};

/* Under CL_MODE_FILES there is one for each file and folder. */
struct cl_pool {
    uint32_t exists;
    uint16_t type, mode;
    uint32_t is_unlinked;
    uint32_t generation;    /* counts removals: older mappings show another file */
    uint32_t is_dax_device; /* some process has reached it by a DAX device's path */
    uint64_t device, inode, bytes;
    uint64_t table_start, table_pages; /* its part of the page table */
    uint64_t image_start;              /* the offset by which its reads are reported */
};

/* Who stored to the lines with one hash. */
struct cl_stored_line {
    uint32_t group, thread, stores;
};

/* See overlaps.c. */
struct cl_overlaps {
    uint64_t logs_loads; /* generated code tests this */
    uint32_t has_several_threads, has_own_markers;
    uint32_t open_operations, operations_begun;
    uint32_t group_start; /* `operations_begun` as it was before the present group */
    struct cl_stored_line lines[CL_STORED_LINES_MAX];
};

/* For these three see turns.c. */
union cl_turn {
    struct {
        uint32_t changes; /* counts processes that start, or become active or inactive */
        uint16_t moves;
        uint16_t holder; /* a slot of `processes` */
    };
    uint64_t word;
};

struct cl_process {
    volatile int32_t pid; /* 0 in a free slot */
    uint32_t number;
    volatile uint32_t is_active; /* some thread is not in a system call that may sleep */
    uint32_t is_waiting, is_told_to_end;
    uint32_t wakeups; /* a futex */
};

struct cl_turns {
    union cl_turn turn;
    volatile uint32_t previous; /* the slot that last gave the turn up */
    volatile uint32_t slots_used;
    uint32_t started, live;
    int32_t supervisor_pid;
    struct cl_process processes[CL_PROCESSES_MAX];
};

struct cl_session {
    uint32_t mode;
    int32_t engine_pid;
    uint64_t schedule_seed;
    uint64_t death_points; /* so far */
    uint64_t fatal_point;  /* from 1, or 0 for none */
    struct {
        uint64_t start, end;
    } watched[CL_WATCHED_MAX]; /* under CL_MODE_WATCH: what the workload stored to */
    uint32_t watched_count;
    uint32_t pool_count;
    uint32_t op_function_count;
    char op_functions[CL_OP_FUNCTIONS_MAX][CL_OP_FUNCTION_BYTES];
    uint8_t op_function_entered[CL_OP_FUNCTIONS_MAX];
    /* For printing.c: the workload's standard output, or else the file that a client prints to. */
    uint64_t output_device, output_inode;
    char client_output[CL_PATH_BYTES];

    uint32_t recording;
    uint32_t fence_awaited; /* some thread has made a weak flush or a non-temporal store */
    uint32_t refused;       /* the tool met what it cannot follow; `refusal` says what */
    char refusal[1024];

    /* The lock holds a pid. It orders pool stores with their records, and guards all down to
     * `head`. */
    __attribute__((aligned(64))) uint32_t lock;
    uint32_t stack_count;
    uint64_t last_thread;
    uint64_t last_base;
    struct cl_intent intent;
    uint32_t span_count;
    /* The threads, as `pid << 32 | tid`, that have non-temporal stores and no fence after them. */
    uint32_t unfenced_count;
    uint64_t unfenced[CL_UNFENCED_THREADS_MAX];
    uint32_t file_count;
    struct cl_pool_place pool_places[CL_POOLS_MAX];
    char pool_paths[CL_POOLS_MAX][CL_PATH_BYTES];
    __attribute__((aligned(64))) uint64_t head;
    __attribute__((aligned(64))) uint64_t tail;
    __attribute__((aligned(64))) uint8_t ring[CL_RING_BYTES];
    struct cl_turns turns;
    struct cl_overlaps overlaps; /* guarded by the lock too */
    struct {
        uint64_t device, inode;
    } spans[CL_SPANS_MAX];                   /* guarded by the lock too */
    struct cl_pool pools[CL_FILES_MAX];      /* likewise */
    uint32_t files_by_inode[CL_INODE_SLOTS]; /* a hash table of their numbers plus 1 */
};

/* Where `files_by_inode` has that inode, or would have it. */
static inline uint32_t *cl_inode_slot(struct cl_session *session, uint64_t device, uint64_t inode)
{
    for (uint64_t at = inode * 0x9e3779b97f4a7c15ULL >> 32;; at++) {
        uint32_t *slot = &session->files_by_inode[at % CL_INODE_SLOTS];
        const uint32_t entry = __atomic_load_n(slot, __ATOMIC_ACQUIRE);
        if (entry == 0 || (session->pools[entry - 1].device == device &&
                           session->pools[entry - 1].inode == inode))
            return slot;
    }
}

static inline void cl_index_file(struct cl_session *session, uint32_t number)
{
    const struct cl_pool *file = &session->pools[number];
    __atomic_store_n(cl_inode_slot(session, file->device, file->inode), number + 1,
                     __ATOMIC_RELEASE);
}

/* Its number, or -1. */
static inline int32_t cl_file_of_inode(struct cl_session *session, uint64_t device, uint64_t inode)
{
    const uint32_t entry = *cl_inode_slot(session, device, inode);
    if (entry == 0)
        return -1;
    const struct cl_pool *file = &session->pools[entry - 1];
    return file->exists && file->device == device && file->inode == inode ? (int32_t)entry - 1 : -1;
}

/* One bit per byte, so one array element per word, of a page that differs between crash states. */
struct cl_slot {
    uint8_t watched[CL_WORDS_PER_PAGE];
    uint8_t read[CL_WORDS_PER_PAGE];
    uint8_t written[CL_WORDS_PER_PAGE];
};

/* A touch is `word number << 9 | CL_TOUCH_WRITE or 0 | byte mask`. */
enum { CL_TOUCH_WRITE = 0x100, CL_TOUCH_WORD_SHIFT = 9 };

/* Page table entries: 0 is not watched, CL_SLOT_NONE is watched but found no free slot. */
#define CL_SLOT_NONE 0xffffffffU

/* A change that a forked run made to Valgrind's translation cache, for the server to repeat. */
struct cl_cache_step {
    uint64_t address; /* guest code to translate, or with `chain` host code to patch */
    uint16_t chain;
    uint16_t sector;
    uint16_t entry;
    uint16_t fast;
};

struct cl_cache_steps {
    uint32_t count;
    struct cl_cache_step steps[CL_CACHE_STEPS_MAX];
};

/* Addresses are told apart by regions of 16 MiB. The last has all that Valgrind does not give out.
 */
enum { CL_REGION_SHIFT = 24, CL_REGIONS = (1 << 13) + 1 };

static inline uint64_t cl_address_region(uint64_t address)
{
    return address >> CL_REGION_SHIFT < CL_REGIONS ? address >> CL_REGION_SHIFT : CL_REGIONS - 1;
}

struct cl_tracking {
    uint32_t unfollowed; /* the run must be taken to have read everything */
    uint32_t opens;      /* of the image, to compare with what the kernel saw */
    uint32_t touch_count;
    uint32_t first_call_touches; /* those of a system call that made the run's first read */
    uint64_t holes_read;         /* a bit for each pool; see holes.h */
    uint64_t block_counts_read;
    int64_t false_block_count; /* unless it is negative, stat gives this for an image */
    uint64_t code_path;        /* the sum of each process's; see code_path.h */
    int64_t open_code_paths;   /* processes that have begun, less those that have added theirs */
    uint64_t program_end;      /* the highest of any process: where its own file's memory ends */
    uint8_t used_regions[CL_REGIONS]; /* see used_addresses.h */
    uint32_t has_unlisted_writes, written_page_count;
    uint64_t written_pages[CL_WRITTEN_PAGES_MAX]; /* see written_pages.h; some may repeat */
    uint32_t ended_pids[CL_ENDED_PIDS_MAX]; /* by their low bits: processes that the tool saw end */
    struct cl_cache_steps cache_steps[2];   /* for each fork server; see CL_SECOND_PROGRAM */
    struct cl_lookups lookups;
    uint64_t touches[CL_TOUCHES_MAX];
    struct cl_slot slots[CL_SLOTS_MAX];
};

#endif
