// SPDX-License-Identifier: GPL-2.0-or-later
#include "written_pages.h"

#include "mappings.h"

enum { RECENT_PAGES = 512, NR_USERFAULTFD = 323 };

/* Page numbers plus 1. A fork server never has the image mapped, so each run starts with none. */
static ULong recent[RECENT_PAGES];

static void add(ULong page)
{
    if (recent[page % RECENT_PAGES] == page + 1 || tracking->has_unlisted_writes)
        return;
    recent[page % RECENT_PAGES] = page + 1;
    UInt at = __atomic_fetch_add(&tracking->written_page_count, 1, __ATOMIC_RELAXED);
    if (at < CL_WRITTEN_PAGES_MAX)
        tracking->written_pages[at] = page;
    else
        tracking->has_unlisted_writes = 1;
}

void written_pages_note(Addr start, UWord bytes)
{
    struct mapping *m;
    Addr stop = start + min_of(bytes, ~start);
    FOR_EACH_MAPPED_PART (m, at, part_end, start, stop) {
        ULong last = offset_in(m, part_end - 1) / CL_PAGE_BYTES;
        for (ULong page = offset_in(m, at) / CL_PAGE_BYTES; m->shared && page <= last; page++)
            add(page);
    }
}

/* The other ways to change a mapping without a store count as reading everything. A write to the
 * file shows in inotify, but on older kernels a splice does not. */
void written_pages_before_syscall(UInt number)
{
    if (number == __NR_process_vm_writev || number == NR_USERFAULTFD || number == __NR_splice)
        tracking->has_unlisted_writes = 1;
}
