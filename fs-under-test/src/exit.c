/* Keeping the library usable until the process is gone.
 *
 * libpmem2's destructor frees its table of mappings, after which making a mapping or flushing an
 * ordinary file crashes. But the destructors of other libraries can run later, and the C library
 * flushes its streams last of all. The loader has no call that defers a destructor, so this file
 * cancels libpmem2's, which only frees memory.
 */
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void cancel_destructors(ElfW(Dyn) * entry)
{
    while (entry->d_tag != DT_NULL && entry->d_tag != DT_FINI_ARRAYSZ)
        entry++;
    size_t page_bytes = getpagesize();
    char *page = (char *)&entry->d_un - (uintptr_t)&entry->d_un % page_bytes;
    if (entry->d_tag != DT_NULL && mprotect(page, page_bytes, PROT_READ | PROT_WRITE) == 0)
        entry->d_un.d_val = 0;
}

static int cancel_if_libpmem2(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)size, (void)unused;
    if (!strstr(object->dlpi_name, "/libpmem2.so"))
        return 0;
    for (int i = 0; i < object->dlpi_phnum; i++)
        if (object->dlpi_phdr[i].p_type == PT_DYNAMIC)
            cancel_destructors((ElfW(Dyn) *)(object->dlpi_addr + object->dlpi_phdr[i].p_vaddr));
    return 1;
}

/* Runs before libpmem2's destructor, because this library depends on libpmem2. */
__attribute__((destructor)) static void keep_libpmem2_usable(void)
{
    dl_iterate_phdr(cancel_if_libpmem2, NULL);
}
