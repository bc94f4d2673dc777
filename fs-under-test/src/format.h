/* The on-media format, version 1. spec/fs-format.md is its specification. */
#ifndef SIMURGH_FORMAT_H
#define SIMURGH_FORMAT_H

#include <stddef.h>
#include <stdint.h>

#define FORMAT_MAGIC "SIMURGFS"
#define FORMAT_VERSION 1

#define LINE_BYTES 64UL
#define BLOCK_BYTES 4096UL
#define MIN_POOL_BYTES (16 * BLOCK_BYTES)
#define MAX_POOL_BYTES (1UL << 44)

struct superblock {
    char magic[8];
    uint32_t version;
    uint32_t block_bytes;
    uint64_t pool_bytes;
    uint64_t root;
    uint64_t reserved[3];
    uint64_t checksum;
};

/* The slab table has one of these, as a byte, for each block of the pool. */
#define SLAB_TABLE BLOCK_BYTES
enum kind { NO_SLAB, INODES, DIRECTORIES, HASH_BLOCKS, SHORT_ENTRIES, LONG_ENTRIES, KINDS };

/* The head, the first word of every object. Its low half is the object's state. The valid bit has a
 * byte to itself: of an object that the root reaches, it is the one that no crash can change. */
#define HEAD_VALID 1UL
#define HEAD_DIRTY 0x100UL
#define HEAD_BITS (HEAD_VALID | HEAD_DIRTY)
#define HEAD_OWNER_SHIFT 16
#define HEAD_GENERATION_ONE (1UL << 32)
#define HEAD_GENERATION (~(HEAD_GENERATION_ONE - 1))

struct inode {
    uint64_t head;
    uint32_t mode;
    uint32_t links;
    uint64_t owner; /* the user in the low half and the group in the high: one store sets both */
    uint64_t size;
    uint64_t map;
    uint64_t parent;
    int64_t mtime_ns;
    int64_t ctime_ns;
    int64_t atime_ns;
    uint64_t blocks;
    uint64_t reserved[6];
};

#define MAX_LINKS 65000
#define MAX_NAME_BYTES 255
#define SHORT_NAME_BYTES 46
#define MAX_TARGET_BYTES 4095

struct entry {
    uint64_t head;
    uint64_t inode;
    uint8_t length;
    uint8_t type; /* the top four bits of the inode's mode */
    char name[];
};

#define ROWS 29
#define SLOTS 7
#define MAX_LEVELS 16

#define SLOT_RENAME 1UL
#define SLOT_MOVE 2UL
#define SLOT_MARKS 3UL
#define SLOT_TAG_SHIFT 48
#define SLOT_ENTRY (((1UL << SLOT_TAG_SHIFT) - 1) & ~SLOT_MARKS)

struct row {
    uint64_t slots[SLOTS];
    uint64_t next;
};

/* A directory, which is its inode and its first hash block. Further hash blocks have the same
 * shape, and use only the head and the rows. */
struct directory {
    struct inode inode;
    uint64_t log;
    uint64_t reserved[7];
    struct row rows[ROWS];
};

/* A word of a file's map. Only the one in the inode has a height. */
#define MAP_UNWRITTEN 1UL
#define MAP_HEIGHT_SHIFT 1
#define MAP_HEIGHT (7UL << MAP_HEIGHT_SHIFT)
#define MAP_BLOCK (~(BLOCK_BYTES - 1))
#define MAP_FANOUT_BITS 9
#define MAP_FANOUT (1UL << MAP_FANOUT_BITS)
#define MAX_HEIGHT 4
#define MAX_FILE_BYTES (BLOCK_BYTES << (MAP_FANOUT_BITS * MAX_HEIGHT))

static inline uint64_t object_bytes(enum kind kind)
{
    static const uint16_t sizes[KINDS] = {BLOCK_BYTES, 128, 2048, 2048, 64, 320};
    return sizes[kind];
}

/* The block after the slab table, which starts with the root directory. */
static inline uint64_t first_block(uint64_t blocks)
{
    return 1 + (blocks + BLOCK_BYTES - 1) / BLOCK_BYTES;
}

#define LIES_AT(type, field, offset)                                                               \
    _Static_assert(offsetof(struct type, field) == (offset), #type "." #field " has moved")

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian");
_Static_assert(sizeof(struct superblock) == LINE_BYTES, "the superblock is one line");
LIES_AT(superblock, version, 8);
LIES_AT(superblock, block_bytes, 12);
LIES_AT(superblock, pool_bytes, 16);
LIES_AT(superblock, root, 24);
LIES_AT(superblock, checksum, 56);
_Static_assert(sizeof(struct inode) == 128, "an inode is two lines");
LIES_AT(inode, mode, 8);
LIES_AT(inode, links, 12);
LIES_AT(inode, owner, 16);
LIES_AT(inode, size, 24);
LIES_AT(inode, map, 32);
LIES_AT(inode, parent, 40);
LIES_AT(inode, mtime_ns, 48);
LIES_AT(inode, ctime_ns, 56);
LIES_AT(inode, atime_ns, 64);
LIES_AT(inode, blocks, 72);
LIES_AT(entry, inode, 8);
LIES_AT(entry, length, 16);
LIES_AT(entry, type, 17);
LIES_AT(entry, name, LINE_BYTES - SHORT_NAME_BYTES);
_Static_assert(sizeof(struct row) == LINE_BYTES, "a row is one line");
LIES_AT(row, next, 56);
_Static_assert(sizeof(struct directory) == 2048, "two directories fill a block");
LIES_AT(directory, log, 128);
LIES_AT(directory, rows, 192);
_Static_assert(MAX_POOL_BYTES <= 1UL << SLOT_TAG_SHIFT, "an offset leaves room for the tag");

#endif
