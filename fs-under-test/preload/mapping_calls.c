/* mmap and its family.
 *
 * A shared mapping is of the file's own blocks. A private one is of a copy, made at once, since
 * POSIX does not promise that it shows later writes. So only shared ones stop a truncation.
 */
#include "preload.h"

#include <stdarg.h>
#include <sys/mman.h>

#define MAX_MAPPINGS 8192
#define COPY_BYTES (1UL << 20)

struct mapping {
    uintptr_t start, end; /* an unused record has no end */
    off_t offset;
    int file; /* a descriptor of its own, which keeps the file alive */
    int protection, flags;
};

static struct mapping mappings[MAX_MAPPINGS];
static int mappings_end;

static uintptr_t end_of(const void *start, size_t length)
{
    return ((uintptr_t)start + length + PAGE_BYTES - 1) & ~(PAGE_BYTES - 1);
}

static bool overlaps(const struct mapping *mapping, uintptr_t start, uintptr_t end)
{
    return start < LOAD(mapping->end) && LOAD(mapping->start) < end;
}

/* Takes no lock, since allocators come here with their own. */
static struct mapping *mapping_in(const void *start, size_t length)
{
    for (int i = 0; i < LOAD(mappings_end); i++)
        if (overlaps(&mappings[i], (uintptr_t)start, end_of(start, length)))
            return &mappings[i];
    return NULL;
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

static void record(struct mapping *place, struct mapping mapping)
{
    uintptr_t end = mapping.end;
    mapping.end = 0;
    *place = mapping;
    STORE(place->end, end);
}

/* Without room for the piece after a gap, the record stays whole: the file is only kept longer. */
static void cut(struct mapping *mapping, uintptr_t start, uintptr_t end)
{
    struct mapping rest = *mapping;
    rest.offset += (off_t)(end - rest.start);
    rest.start = end;
    if (mapping->start < start && end < mapping->end) {
        struct mapping *place = unused_record();
        rest.file = place ? simurgh_dup(volume, rest.file) : -1;
        if (rest.file < 0)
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
        simurgh_close(volume, mapping->file);
    }
}

/* Call under the guard, once the kernel has nothing of ours there. */
static void forget(const void *start, size_t length)
{
    for (int i = 0; i < mappings_end; i++)
        if (overlaps(&mappings[i], (uintptr_t)start, end_of(start, length)))
            cut(&mappings[i], (uintptr_t)start, end_of(start, length));
}

static void *refuse(int error)
{
    answer(error);
    return MAP_FAILED;
}

static void *map_on_host(void *hint, size_t length, int protection, int flags, int fd, off_t offset)
{
    if (!(flags & MAP_FIXED) || !mapping_in(hint, length))
        return HOST(mmap)(hint, length, protection, flags, fd, offset);
    GUARDED;
    void *start = HOST(mmap)(hint, length, protection, flags, fd, offset);
    if (start != MAP_FAILED)
        forget(start, length);
    return start;
}

static void *map_shared(void *start, size_t length, int protection, int flags, int file,
                        off_t offset)
{
    GUARDED;
    file = simurgh_dup(volume, file);
    if (file < 0)
        return refuse(file == -EMFILE ? -ENOMEM : file);
    int error = simurgh_mmap(volume, file, &start, length, protection, flags, offset);
    struct mapping *place = error ? NULL : unused_record();
    if (!place) {
        if (!error)
            HOST(munmap)(start, length);
        simurgh_close(volume, file);
        return refuse(error ? error : -ENOMEM);
    }
    record(place, (struct mapping){(uintptr_t)start, end_of(start, length), offset, file,
                                   protection, flags & ~(MAP_FIXED | MAP_FIXED_NOREPLACE)});
    return start;
}

/* With write, which reports a want of memory where a store would raise a signal. */
static int copy_range(int file, off_t offset, size_t size, int copy)
{
    char small[4 * PAGE_BYTES];
    size_t room = size <= sizeof small ? sizeof small : COPY_BYTES;
    char *buffer = size <= sizeof small ? small : malloc(room);
    int error = buffer ? 0 : -ENOMEM;
    for (size_t done = 0; !error && done < size; done += room) {
        ssize_t got = simurgh_pread(volume, file, buffer, MIN(room, size - done), offset + done);
        error = got < 0 ? (int)got : HOST(write)(copy, buffer, got) == got ? 0 : -ENOMEM;
    }
    if (buffer != small)
        free(buffer);
    return error;
}

int copy_to_memory(int file, off_t offset, size_t length, const char *name)
{
    struct stat status;
    if (CARRY(simurgh_stat, file, "", &status, AT_EMPTY_PATH) != 0)
        return -1;
    if (!S_ISREG(status.st_mode))
        return answer(-ENODEV);
    int copy = memfd_create(name, MFD_CLOEXEC);
    if (copy < 0)
        return -1;
    size_t size = offset < status.st_size ? MIN(length, (size_t)(status.st_size - offset)) : 0;
    int error = copy_range(file, offset, size, copy);
    if (error)
        HOST(close)(copy);
    return error ? answer(error) : copy;
}

static void *map_private(void *hint, size_t length, int protection, int flags, int file,
                         off_t offset)
{
    int access = simurgh_get_flags(volume, file);
    if (access < 0 || access & O_PATH)
        return refuse(-EBADF);
    if (!length || offset < 0 || offset % PAGE_BYTES)
        return refuse(-EINVAL);
    if ((access & O_ACCMODE) == O_WRONLY)
        return refuse(-EACCES);
    int copy = copy_to_memory(file, offset, end_of(NULL, length), "simurghfs copy");
    if (copy < 0)
        return MAP_FAILED;
    /* The pages are there already, so mapping them now only saves faults. */
    flags |= protection == PROT_READ ? MAP_POPULATE : 0;
    void *start = map_on_host(hint, length, protection, flags, copy, 0);
    HOST(close)(copy);
    return start;
}

EXPORT void *mmap(void *hint, size_t length, int protection, int flags, int fd, off_t offset)
{
    if (flags & MAP_ANONYMOUS || !is_ours(fd))
        return map_on_host(hint, length, protection, flags, fd, offset);
    return (flags & MAP_TYPE) == MAP_PRIVATE
               ? map_private(hint, length, protection, flags, inner(fd), offset)
               : map_shared(hint, length, protection, flags, inner(fd), offset);
}

EXPORT int munmap(void *start, size_t length)
{
    if (!mapping_in(start, length))
        return HOST(munmap)(start, length);
    GUARDED;
    int result = HOST(munmap)(start, length);
    if (result == 0)
        forget(start, length);
    return result;
}

EXPORT int msync(void *address, size_t length, int flags)
{
    if (HOST(msync)(address, length, flags) != 0)
        return -1;
    if (!mapping_in(address, length))
        return 0;
    GUARDED;
    int error = 0;
    for (int i = 0; !error && i < mappings_end; i++) {
        const struct mapping *mapping = &mappings[i];
        uintptr_t start = (uintptr_t)address, end = MIN(end_of(address, length), mapping->end);
        start = start > mapping->start ? start : mapping->start;
        if (start < end)
            error = simurgh_sync(volume, mapping->file, mapping->offset + (start - mapping->start),
                                 end - start);
    }
    return answer(error);
}

/* The kernel would enlarge a mapping with whatever blocks come next in the pool. */
static void *remap(char *old, size_t length, size_t new_length, int flags, void *wanted)
{
    GUARDED;
    const struct mapping *mapping = mapping_in(old, length ? length : 1);
    if ((uintptr_t)old % PAGE_BYTES || !new_length || flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED))
        return refuse(-EINVAL);
    if (!mapping || (uintptr_t)old < mapping->start || end_of(old, length) > mapping->end)
        return refuse(-EFAULT);
    size_t kept = end_of(NULL, new_length), had = end_of(NULL, length);
    if (!(flags & MREMAP_FIXED) && kept <= had)
        return kept < had && munmap(old + kept, had - kept) != 0 ? MAP_FAILED : old;
    if (!(flags & MREMAP_MAYMOVE))
        return refuse(-ENOMEM);
    if (wanted && (char *)wanted < old + had && old < (char *)wanted + kept)
        return refuse(-EINVAL);
    void *start = map_shared(wanted, new_length, mapping->protection,
                             mapping->flags | (wanted ? MAP_FIXED : 0), mapping->file,
                             mapping->offset + (off_t)((uintptr_t)old - mapping->start));
    if (start != MAP_FAILED && length)
        munmap(old, length);
    return start;
}

EXPORT void *mremap(void *old, size_t length, size_t new_length, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    void *wanted = flags & MREMAP_FIXED ? va_arg(rest, void *) : NULL;
    va_end(rest);
    if (mapping_in(old, length ? length : 1))
        return remap(old, length, new_length, flags, wanted);
    if (!wanted || !mapping_in(wanted, new_length))
        return HOST(mremap)(old, length, new_length, flags, wanted);
    GUARDED;
    void *start = HOST(mremap)(old, length, new_length, flags, wanted);
    if (start != MAP_FAILED)
        forget(start, new_length);
    return start;
}

/* These two would reach other files' blocks, or punch a hole in the pool. */
EXPORT int remap_file_pages(void *start, size_t length, int protection, size_t page, int flags)
{
    return mapping_in(start, length)
               ? answer(-EINVAL)
               : HOST(remap_file_pages)(start, length, protection, page, flags);
}

EXPORT int madvise(void *start, size_t length, int advice)
{
    return advice == MADV_REMOVE && mapping_in(start, length)
               ? answer(-EOPNOTSUPP)
               : HOST(madvise)(start, length, advice);
}

ALSO_NAMED(mmap64, mmap);
