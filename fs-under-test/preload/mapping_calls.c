/* mmap and its family.
 *
 * A shared mapping is of the file's own blocks. A private one is of a copy that is made at once,
 * since POSIX does not promise that it shows later writes. So only a shared one stops a truncation.
 */
#include "mapping_calls.h"

#include <stdarg.h>
#include <sys/mman.h>

#include "kernel_mappings.h"
#include "numbers.h"
#include "process_settings.h"
#include "session.h"
#include "tables_lock.h"

#define MAX_MAPPINGS 8192
#define COPY_BYTES (1UL << 20)
#define COPY_NAME "simurghfs copy"

/* A shared mapping. */
struct mapping {
    uintptr_t start, end; /* an unused record has no end */
    off_t offset;
    int file; /* the mapping holds a reference to its description */
    int flags;
    bool may_have_stores;  /* it has been writable */
    struct timespec mtime; /* the file's, when it was last set for this mapping */
};

static struct mapping mappings[MAX_MAPPINGS];
static int mappings_end;
static bool made_private_mapping;

static uintptr_t end_of(const void *start, size_t length)
{
    return ((uintptr_t)start + length + PAGE_BYTES - 1) & ~(PAGE_BYTES - 1);
}

static bool overlaps(const struct mapping *mapping, uintptr_t start, uintptr_t end)
{
    return start < LOAD(mapping->end) && LOAD(mapping->start) < end;
}

/* Takes no lock: allocators come here while they hold their own, and could deadlock with it. */
static struct mapping *mapping_in(const void *start, size_t length)
{
    for (int i = 0; i < LOAD(mappings_end); i++)
        if (overlaps(&mappings[i], (uintptr_t)start, end_of(start, length)))
            return &mappings[i];
    return NULL;
}

bool is_volume_mapping(const void *start, size_t length)
{
    return mapping_in(start, length);
}

bool has_private_mappings(void)
{
    return LOAD(made_private_mapping);
}

static struct mapping *unused_record(void)
{
    for (int i = 0; i < mappings_end; i++)
        if (!mappings[i].end)
            return &mappings[i];
    if (mappings_end == MAX_MAPPINGS)
        return NULL;
    STORE(mappings_end, mappings_end + 1);
    return &mappings[mappings_end - 1];
}

/* Stores the end last, since mapping_in may be reading the record. */
static void record(struct mapping *place, struct mapping mapping)
{
    uintptr_t end = mapping.end;
    mapping.end = 0;
    *place = mapping;
    descriptions[mapping.file].references++;
    STORE(place->end, end);
}

static struct stat status_of(int file)
{
    struct stat status = {0};
    simurgh_stat(volume, file, "", &status, AT_EMPTY_PATH);
    return status;
}

/* The layer cannot see stores. It takes a writable mapping to have some when it becomes writable,
 * at each msync, and when it is unmapped. */
static void mark_modified(struct mapping *mapping)
{
    simurgh_mark_modified(volume, mapping->file);
    mapping->may_have_stores = true;
    mapping->mtime = status_of(mapping->file).st_mtim;
}

static bool same_time(struct timespec a, struct timespec b)
{
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* A write sets mtime and ctime alike, and utimensat does not. */
static bool mtime_was_chosen(const struct mapping *mapping)
{
    struct stat status = status_of(mapping->file);
    return !same_time(status.st_mtim, mapping->mtime) && !same_time(status.st_mtim, status.st_ctim);
}

/* Removes [start, end) from the record. If that splits it and the table is full, the record stays
 * whole, which only keeps the file open for longer. */
static void cut(struct mapping *mapping, uintptr_t start, uintptr_t end)
{
    if (mapping->may_have_stores && !mtime_was_chosen(mapping))
        mark_modified(mapping);
    struct mapping rest = *mapping;
    rest.offset += (off_t)(end - rest.start);
    rest.start = end;
    if (mapping->start < start && end < mapping->end) {
        struct mapping *place = unused_record();
        if (!place)
            return;
        record(place, rest);
    }
    if (mapping->start < start) {
        STORE(mapping->end, start);
    } else if (end < mapping->end) {
        mapping->offset = rest.offset;
        STORE(mapping->start, end);
    } else {
        STORE(mapping->end, 0);
        description_release(mapping->file);
    }
}

/* With MAP_FIXED, simurgh_mmap replaces mappings while it holds a file's lock. Forgetting them
 * takes such locks too, so it waits until that call has returned. */
static struct replaced_range {
    bool is_deferred;
    const void *start;
    size_t length;
} replaced;

/* For addresses that the kernel has unmapped or replaced. The caller holds the tables' lock. */
static void forget(const void *start, size_t length)
{
    if (replaced.is_deferred) {
        if (length > replaced.length)
            replaced = (struct replaced_range){true, start, length};
        return;
    }
    for (int i = 0; i < mappings_end; i++)
        if (overlaps(&mappings[i], (uintptr_t)start, end_of(start, length)))
            cut(&mappings[i], (uintptr_t)start, end_of(start, length));
}

static void *fail_with(int error)
{
    errno = -error;
    return MAP_FAILED;
}

static void *map_on_host(void *hint, size_t length, int protection, int flags, int fd, off_t offset)
{
    if (!(flags & MAP_FIXED) || !mapping_in(hint, length))
        return HOST(mmap)(hint, length, protection, flags, fd, offset);
    struct tables_lock lock = tables_lock();
    void *start = HOST(mmap)(hint, length, protection, flags, fd, offset);
    if (start != MAP_FAILED)
        forget(start, length);
    tables_unlock(lock);
    return start;
}

/* The caller holds the tables' lock. */
static void *map_shared(void *start, size_t length, int protection, int flags, int file,
                        off_t offset)
{
    if (file < 0)
        return fail_with(-EBADF);
    replaced = (struct replaced_range){.is_deferred = true};
    int error = simurgh_mmap(volume, file, &start, length, protection, flags, offset);
    replaced.is_deferred = false;
    if (replaced.length)
        forget(replaced.start, replaced.length);
    if (error)
        return fail_with(error);
    struct mapping *place = unused_record();
    if (!place) {
        HOST(munmap)(start, length);
        return fail_with(-ENOMEM);
    }
    record(place, (struct mapping){(uintptr_t)start, end_of(start, length), offset, file,
                                   flags & ~(MAP_FIXED | MAP_FIXED_NOREPLACE),
                                   protection & PROT_WRITE, status_of(file).st_mtim});
    return start;
}

/* Uses write, which reports a lack of memory where a store would raise a signal. */
static int copy_range(int file, off_t offset, size_t size, int copy)
{
    char small[4 * PAGE_BYTES];
    size_t room = size <= sizeof small ? sizeof small : COPY_BYTES;
    char *buffer = size <= sizeof small ? small : malloc(room);
    struct lifted_limit lifted;
    bool may_write = buffer && size_limit_lift(size, &lifted);
    int error = may_write ? 0 : -ENOMEM;
    for (size_t done = 0; !error && done < size; done += room) {
        ssize_t got = simurgh_pread(volume, file, buffer, MIN(room, size - done), offset + done);
        error = got < 0 ? (int)got : HOST(write)(copy, buffer, got) == got ? 0 : -ENOMEM;
    }
    if (may_write)
        size_limit_restore(&lifted);
    if (buffer != small)
        free(buffer);
    return error;
}

int copy_to_memory(int file, off_t offset, size_t length, const char *name)
{
    struct stat status;
    if (VOLUME_CALL(simurgh_stat, file, "", &status, AT_EMPTY_PATH) != 0)
        return -1;
    if (!S_ISREG(status.st_mode))
        return libc_result(-ENODEV);
    int copy = memfd_create(name, MFD_CLOEXEC);
    if (copy < 0)
        return -1;
    size_t size = offset < status.st_size ? MIN(length, (size_t)(status.st_size - offset)) : 0;
    int error = copy_range(file, offset, size, copy);
    if (error)
        close_on_host(copy);
    return error ? libc_result(error) : copy;
}

static void *map_private(void *hint, size_t length, int protection, int flags, int file,
                         off_t offset)
{
    int access = simurgh_get_flags(volume, file);
    if (access < 0 || access & O_PATH)
        return fail_with(-EBADF);
    if (!length || offset < 0 || offset % PAGE_BYTES)
        return fail_with(-EINVAL);
    if ((access & O_ACCMODE) == O_WRONLY)
        return fail_with(-EACCES);
    int copy = copy_to_memory(file, offset, end_of(NULL, length), COPY_NAME);
    if (copy < 0)
        return MAP_FAILED;
    STORE(made_private_mapping, true);
    /* The pages are there already, so mapping them now only saves faults. */
    flags |= protection == PROT_READ ? MAP_POPULATE : 0;
    void *start = map_on_host(hint, length, protection, flags, copy, 0);
    close_on_host(copy);
    return start;
}

EXPORT void *mmap(void *hint, size_t length, int protection, int flags, int fd, off_t offset)
{
    if (flags & MAP_ANONYMOUS || !is_volume_fd(fd))
        return map_on_host(hint, length, protection, flags, fd, offset);
    if ((flags & MAP_TYPE) == MAP_PRIVATE)
        return map_private(hint, length, protection, flags, file_of(fd), offset);
    struct tables_lock lock = tables_lock();
    void *start = map_shared(hint, length, protection, flags, file_of(fd), offset);
    tables_unlock(lock);
    return start;
}

EXPORT int munmap(void *start, size_t length)
{
    if (!mapping_in(start, length))
        return HOST(munmap)(start, length);
    struct tables_lock lock = tables_lock();
    int result = HOST(munmap)(start, length);
    if (result == 0)
        forget(start, length);
    tables_unlock(lock);
    return result;
}

EXPORT int mprotect(void *start, size_t length, int protection)
{
    if (HOST(mprotect)(start, length, protection) != 0)
        return -1;
    if (!(protection & PROT_WRITE) || !mapping_in(start, length))
        return 0;
    struct tables_lock lock = tables_lock();
    for (int i = 0; i < mappings_end; i++)
        if (overlaps(&mappings[i], (uintptr_t)start, end_of(start, length)))
            mark_modified(&mappings[i]);
    tables_unlock(lock);
    return 0;
}

EXPORT int msync(void *address, size_t length, int flags)
{
    if (HOST(msync)(address, length, flags) != 0)
        return -1;
    if (!mapping_in(address, length))
        return 0;
    struct tables_lock lock = tables_lock();
    int error = 0;
    for (int i = 0; !error && i < mappings_end; i++) {
        struct mapping *mapping = &mappings[i];
        uintptr_t start = MAX((uintptr_t)address, mapping->start);
        uintptr_t end = MIN(end_of(address, length), mapping->end);
        if (start >= end)
            continue;
        if (mapping->may_have_stores)
            mark_modified(mapping);
        error = simurgh_sync(volume, mapping->file, mapping->offset + (start - mapping->start),
                             end - start);
    }
    tables_unlock(lock);
    return libc_result(error);
}

/* Maps the file anew, since the kernel would enlarge the mapping with whatever blocks come next in
 * the pool. `target` is NULL without MREMAP_FIXED. The caller holds the tables' lock. */
static void *remap_shared(char *old, size_t length, size_t new_length, int flags, char *target)
{
    const struct mapping *mapping = mapping_in(old, MAX(length, 1));
    if ((uintptr_t)old % PAGE_BYTES || !new_length || flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED))
        return fail_with(-EINVAL);
    if (!mapping || (uintptr_t)old < mapping->start || end_of(old, length) > mapping->end)
        return fail_with(-EFAULT);
    size_t kept = end_of(NULL, new_length), had = end_of(NULL, length);
    if (!(flags & MREMAP_FIXED) && kept <= had)
        return kept < had && munmap(old + kept, had - kept) != 0 ? MAP_FAILED : old;
    if (!(flags & MREMAP_MAYMOVE))
        return fail_with(flags & MREMAP_FIXED ? -EINVAL : -ENOMEM);
    if (target && target < old + had && old < target + kept)
        return fail_with(-EINVAL);
    struct kernel_mapping now;
    if (!kernel_mapping_find(old, MAX(had, 1), &now))
        return fail_with(-EFAULT);
    void *start =
        map_shared(target, new_length, now.protection, mapping->flags | (target ? MAP_FIXED : 0),
                   mapping->file, mapping->offset + (off_t)((uintptr_t)old - mapping->start));
    if (start != MAP_FAILED && length)
        munmap(old, length);
    return start;
}

static bool is_private_copy(const void *address)
{
    struct kernel_mapping mapping;
    return has_private_mappings() && kernel_mapping_find(address, 1, &mapping) &&
           strcmp(mapping.name, "/memfd:" COPY_NAME " (deleted)") == 0;
}

EXPORT void *mremap(void *old, size_t length, size_t new_length, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    void *target = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL;
    va_end(rest);
    bool is_shared = mapping_in(old, MAX(length, 1));
    /* The copy holds only the range that was mapped. */
    if (!is_shared && end_of(NULL, new_length) > end_of(NULL, length) && is_private_copy(old))
        return fail_with(-ENOMEM);
    if (!is_shared && (!target || !mapping_in(target, new_length)))
        return HOST(mremap)(old, length, new_length, flags, target);
    struct tables_lock lock = tables_lock();
    void *start = is_shared ? remap_shared(old, length, new_length, flags, target)
                            : HOST(mremap)(old, length, new_length, flags, target);
    if (!is_shared && start != MAP_FAILED)
        forget(start, new_length);
    tables_unlock(lock);
    return start;
}

/* On the pool, remap_file_pages would reach other files' blocks, and MADV_REMOVE punch a hole. */
EXPORT int remap_file_pages(void *start, size_t length, int protection, size_t page, int flags)
{
    return mapping_in(start, length)
               ? libc_result(-EINVAL)
               : HOST(remap_file_pages)(start, length, protection, page, flags);
}

EXPORT int madvise(void *start, size_t length, int advice)
{
    return advice == MADV_REMOVE && mapping_in(start, length)
               ? libc_result(-EOPNOTSUPP)
               : HOST(madvise)(start, length, advice);
}

ALSO_NAMED(mmap64, mmap);
