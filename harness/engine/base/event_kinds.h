/* The kinds of event and their flags, as in spec/trace-format.md. This header is C, so that every
 * source of events can include it. */
#ifndef CRASHLINE_EVENT_KINDS_H
#define CRASHLINE_EVENT_KINDS_H

enum { CL_PAGE_BYTES = 4096, CL_POOLS_MAX = 64, CL_PAYLOAD_MAX_BYTES = 32768 };

/* The first CL_POOLS_MAX numbers are kept for the files that the pools' paths first lead to. */
enum { CL_FILES_MAX = 1 << 17, CL_NAME_BYTES = 256 };

/* Loads are logged only among so many operations that overlap without a pause. */
enum { CL_GROUP_MAX = 256 };

/* All pools share one range of offsets, in which each has this many. */
#define CL_POOL_SPAN_BYTES (1ULL << 41)

/* Kinds 100 to 119 belong to session.h. */
enum cl_kind {
    CL_STORE = 1,
    CL_FLUSH = 2,
    CL_FENCE = 3,
    CL_SYNC = 4,
    CL_RESIZE = 5,
    CL_THREAD = 6,
    CL_MARKER = 7,
    CL_DEATH = 8,
    CL_MAP = 9,
    CL_UNMAP = 10,

    /* These five serve `crashline pmemcheck`, and are never in a trace. */
    CL_BASE = 120,       /* its offset is what turns later offsets into addresses */
    CL_LOG_RECORD = 121, /* text for the store log */
    CL_MESSAGE = 122,    /* a line for the report */
    CL_REPORT_NOW = 123,
    CL_RANGE_FLUSH = 124, /* a claimed flush that is believed; it has a length, as a sync does */

    CL_ANNOTATION = 128,
    CL_UNFENCED_END = 129, /* the thread ended with non-temporal stores that it had not fenced */
    CL_LOAD = 130,         /* of bytes that an overlapping operation may have stored */
    CL_LEFT_OPEN = 131,    /* a thread or a program ends itself within an operation */
    CL_STEP = 140,         /* of CRASHLINE_STEP */
};

/* Each kind's flags. */
enum { CL_STORE_NON_TEMPORAL = 1, CL_STORE_KERNEL = 2, CL_STORE_ATOMIC = 4, CL_STORE_JOINED = 8 };
enum { CL_CLFLUSH, CL_CLFLUSHOPT, CL_CLWB };
enum { CL_SFENCE, CL_MFENCE, CL_LOCKED };
/* In the high bits of a store's flags: what it stands for, unless that is bytes of a file. */
enum {
    CL_STORE_ROLE = 0x70,
    CL_STORE_COUNT = 0x10, /* of the changes to names, sizes and modes */
    CL_STORE_NAME = 0x20,
    CL_STORE_SIZE = 0x30,
    CL_STORE_APPENDED = 0x40, /* bytes past the file's size */
    CL_STORE_CLEARED = 0x50,  /* zeros over bytes that were cut off */
};
enum { CL_MSYNC, CL_FSYNC, CL_SYNC_WRITE, CL_SYNC_ALL };
enum { CL_RESIZED, CL_CREATED, CL_REMOVED };
enum { CL_MARK_TEXT, CL_MARK_BEGIN, CL_MARK_END };
enum { CL_EXITED, CL_KILLED };
enum { CL_BY_THREAD, CL_BY_PROCESS };
enum {
    CL_REGISTERED,
    CL_VOLATILE,
    CL_SET_CLEAN,
    CL_TX_BEGIN,
    CL_TX_END,
    CL_TX_ADD,
    CL_TX_REMOVE,
    CL_TX_JOIN,
    CL_TX_LEAVE,
    CL_TX_IGNORE,
    CL_CLAIMED_FLUSH = 254, /* these two serve `crashline pmemcheck`, and are never in a trace */
    CL_CLAIMED_FENCE = 255,
};

enum cl_file_type {
    CL_REGULAR_FILE,
    CL_FOLDER,
    CL_SYMBOLIC_LINK,
    CL_OUTER_FOLDER, /* it holds a pool, and its other names are not followed */
};

/* The calls that change a name, a size or a mode. */
enum cl_change {
    CL_CREATE,
    CL_MKDIR,
    CL_SYMLINK,
    CL_LINK,
    CL_UNLINK,
    CL_RMDIR,
    CL_RENAME,
    CL_EXCHANGE,
    CL_SET_SIZE,
    CL_SET_MODE,
};

/* A bit of the third word of a map event's payload. */
enum { CL_MAP_SPARSE_WITHOUT_MAP_SYNC = 1 };

#endif
