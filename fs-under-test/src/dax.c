/* Mapping a pool on DAX. libpmem2 can do that too, but for each mapping it walks the sysfs folders
 * of the NVDIMMs, in some 400 system calls for a file and 1,400 for a device. */
#include "dax.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SETTING_BYTES = 32 };

/* A file that cannot be read counts as empty. */
static const char *read_setting(const char *path, char text[SETTING_BYTES])
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = fd < 0 ? 0 : read(fd, text, SETTING_BYTES - 1);
    if (fd >= 0)
        close(fd);
    text[MAX(length, 0)] = '\0';
    return text;
}

static uint64_t device_setting(const struct statx *device, const char *name)
{
    char path[64];
    char text[SETTING_BYTES];
    snprintf(path, sizeof path, "/sys/dev/char/%u:%u/%s", device->stx_rdev_major,
             device->stx_rdev_minor, name);
    return strtoull(read_setting(path, text), NULL, 0);
}

bool dax_map(struct pool *pool, int fd, bool writable)
{
    struct statx status;
    if (statx(fd, "", AT_EMPTY_PATH, STATX_TYPE | STATX_SIZE, &status) != 0)
        return false;
    bool is_device = S_ISCHR(status.stx_mode);
    if (!is_device && !(status.stx_attributes & STATX_ATTR_DAX))
        return false;
    uint64_t bytes = is_device ? device_setting(&status, "size") : status.stx_size;
    pool->alignment = is_device ? device_setting(&status, "align") : BLOCK_BYTES;
    if (pool->alignment == 0)
        return false;
    pool->file_bytes = bytes - bytes % pool->alignment;
    char *base = mmap(NULL, pool->file_bytes, PROT_READ | (writable ? PROT_WRITE : 0),
                      MAP_SHARED_VALIDATE | MAP_SYNC, fd, 0);
    pool->base = base == MAP_FAILED ? NULL : base;
    return pool->base != NULL;
}

bool caches_are_persistent(void)
{
    glob_t regions;
    bool all = glob("/sys/bus/nd/devices/region*", GLOB_NOSORT, NULL, &regions) == 0;
    for (size_t i = 0; all && i < regions.gl_pathc; i++) {
        char path[96];
        char text[SETTING_BYTES];
        snprintf(path, sizeof path, "%s/persistence_domain", regions.gl_pathv[i]);
        all = strcmp(read_setting(path, text), "cpu_cache\n") == 0;
    }
    globfree(&regions);
    return all;
}
