// SPDX-License-Identifier: GPL-2.0-or-later
/* Nearly every checker calls stat on the image, and few look at the block count in the result. So
 * that field is given a placeholder, and gets its true value only when the checker is about to load
 * it. A field that no longer holds the placeholder has been overwritten, and is forgotten. */
#include "holes.h"

#include "mappings.h"
#include "pools.h"

#define PLACEHOLDER 0x7b10c5c0117e5a1dULL

enum {
    FIELDS_MAX = 16,
    LOAD_MAX_BYTES = 32,
    RED_ZONE_BYTES = 128,
    SEEK_DATA = 3,
    SEEK_HOLE = 4,
    IOCTL_FIBMAP = 1,
    IOCTL_FIOQSIZE = 0x5460,
    IOCTL_FIEMAP = 0x660b, /* the low half of the request */
    NR_CACHESTAT = 451,
};

Addr block_counts_start;
SizeT block_counts_bytes;

/* The fields that hold the placeholder, oldest first. */
static struct field {
    Addr address;
    ULong blocks;
    UInt pool;
} fields[FIELDS_MAX];
static UInt field_count;

static void note_read(Int pool)
{
    if (pool >= 0)
        __atomic_fetch_or(&tracking->holes_read, 1ULL << image_pool_of(pool), __ATOMIC_RELAXED);
}

static void update_range(void)
{
    Addr low = ~(Addr)0;
    Addr high = 0;
    for (UInt i = 0; i < field_count; i++) {
        low = min_of(low, fields[i].address - LOAD_MAX_BYTES);
        high = max_of(high, fields[i].address + sizeof(ULong));
    }
    block_counts_start = low;
    block_counts_bytes = field_count ? high - low : 0;
}

/* Whether the function whose variable the field was has returned. */
static Bool is_below_stack(Addr address)
{
    Addr stack_end = VG_(thread_get_stack_max)(self_tid);
    Addr stack_start = stack_end - VG_(thread_get_stack_size)(self_tid);
    Addr sp = VG_(get_SP)(self_tid);
    return stack_start <= address && address + RED_ZONE_BYTES < sp && sp <= stack_end;
}

/* Takes a field off the list. If it still holds the placeholder, it gets its true value. */
static void release(UInt index)
{
    struct field field = fields[index];
    VG_(memmove)(&fields[index], &fields[index + 1], (--field_count - index) * sizeof field);
    update_range();
    ULong *value = (ULong *)field.address;
    if (!VG_(am_is_valid_for_client)(field.address, sizeof *value, VKI_PROT_READ) ||
        *value != PLACEHOLDER)
        return;
    if (VG_(am_is_valid_for_client)(field.address, sizeof *value, VKI_PROT_WRITE))
        *value = field.blocks;
    if (!is_below_stack(field.address))
        __atomic_fetch_or(&tracking->block_counts_read, 1ULL << image_pool_of(field.pool),
                          __ATOMIC_RELAXED);
}

void holes_before_load(Addr address, SizeT bytes)
{
    for (UInt i = field_count; i-- > 0;)
        if (address < fields[i].address + sizeof(ULong) && fields[i].address < address + bytes)
            release(i);
}

static void hide_block_count(ULong device, ULong inode, ULong *blocks)
{
    /* The kernel has just overwritten any earlier field at this address. */
    holes_before_load((Addr)blocks, sizeof *blocks);
    Int pool = pool_of_file(device, inode);
    if (pool < 0)
        return;
    if (field_count == FIELDS_MAX)
        release(0);
    ULong count = tracking->false_block_count < 0 ? *blocks : (ULong)tracking->false_block_count;
    fields[field_count++] = (struct field){(Addr)blocks, count, pool};
    *blocks = PLACEHOLDER;
    update_range();
}

void holes_before_syscall(UInt number, const UWord *args)
{
    for (UInt i = field_count; i-- > 0;)
        if (is_below_stack(fields[i].address))
            release(i);

    UInt seek = args[2];
    UInt request = args[1];
    if ((number == __NR_lseek && (seek == SEEK_DATA || seek == SEEK_HOLE)) ||
        number == NR_CACHESTAT ||
        (number == __NR_ioctl && (request == IOCTL_FIBMAP || request == IOCTL_FIOQSIZE ||
                                  (request & 0xffff) == IOCTL_FIEMAP))) {
        note_read(pool_of_fd((Int)args[0]));
    } else if (number == __NR_mincore) {
        struct mapping *m;
        FOR_EACH_MAPPED_PART (m, at, part_end, args[0], args[0] + args[1]) {
            note_read((Int)m->pool);
        }
    }
}

void holes_after_syscall(UInt number, const UWord *args)
{
    if (number == __NR_stat || number == __NR_lstat || number == __NR_fstat ||
        number == __NR_newfstatat) {
        struct vki_stat *status = (struct vki_stat *)args[number == __NR_newfstatat ? 2 : 1];
        hide_block_count(status->st_dev, status->st_ino, (ULong *)&status->st_blocks);
    } else if (number == __NR_statx) {
        struct vki_statx *status = (struct vki_statx *)args[4];
        ULong minor = status->stx_dev_minor;
        ULong device = (minor & 0xff) | (ULong)status->stx_dev_major << 8 | (minor >> 8) << 20;
        hide_block_count(device, status->stx_ino, (ULong *)&status->stx_blocks);
    }
}
