/* Joining a volume's users, or becoming the first.
 *
 * The shared DRAM is a System V segment that is marked for removal at once, so the kernel frees it
 * with its last user, however that one ends. Its id is known only from the users' lock on the pool
 * file, which neither a copy of the file nor a reboot preserves.
 */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>

#include "actors.h"
#include "blocks.h"
#include "directory.h"
#include "huge_pages.h"
#include "processes.h"
#include "protection.h"
#include "recovery.h"

#define DEFAULT_LOCK_TIMEOUT_NS 100000
#define JOIN_ATTEMPTS 2000 /* a millisecond apart */
#define FILE_TABLE_BYTES (SIMURGH_OPEN_MAX * sizeof(struct file))

static uint64_t bitmap_bytes(uint64_t bits)
{
    return (bits / (8 * LINE_BYTES) + 1) * LINE_BYTES;
}

static uint64_t shared_bytes(uint64_t blocks)
{
    return sizeof(struct shared) + (KINDS + 1) * bitmap_bytes(blocks) +
           KINDS * bitmap_bytes(blocks / 64) + blocks * BLOCK_BYTES / SHADOW_RATIO;
}

static uint64_t *next_part(char **next, uint64_t bytes)
{
    *next += bytes;
    return (uint64_t *)(*next - bytes);
}

static bool attach(struct simurgh *v, int id)
{
    void *address = shared_attach(v, id);
    if (address == (void *)-1)
        return false;
    v->shared = address;
    v->shared_bytes = shared_bytes(v->pool.blocks);
    char *next = (char *)(v->shared + 1);
    v->used = next_part(&next, bitmap_bytes(v->pool.blocks));
    for (int kind = 0; kind < KINDS; kind++) {
        v->hints[kind] = next_part(&next, bitmap_bytes(v->pool.blocks));
        v->summary[kind] = next_part(&next, bitmap_bytes(v->pool.blocks / 64));
    }
    v->shadows = next;
    return true;
}

/* Cached, since sysconf costs as much as recovering a small volume. */
static uint32_t core_count(void)
{
    static long count;
    if (!LOAD(count))
        STORE(count, sysconf(_SC_NPROCESSORS_ONLN));
    return MAX(LOAD(count), 1);
}

/* Returns the id of new shared DRAM, open to those who may write to the pool. */
static int create_shared(struct simurgh *v, const struct stat *pool, struct simurgh_cause *cause)
{
    int id = shmget(IPC_PRIVATE, shared_bytes(v->pool.blocks), IPC_CREAT | SHM_NORESERVE | 0600);
    if (id < 0)
        return refuse_errno(cause, "make its shared memory");
    int error = attach(v, id) ? 0 : refuse_errno(cause, "attach its shared memory");
    shmctl(id, IPC_RMID, NULL);
    if (error)
        return error;
    mode_t writers = pool->st_mode & 0222;
    struct shmid_ds access = {
        .shm_perm = {.uid = pool->st_uid, .gid = pool->st_gid, .mode = 0600 | writers * 3}};
    shmctl(id, IPC_SET, &access);
    v->shared->magic = SHARED_MAGIC;
    v->shared->device = pool->st_dev;
    v->shared->file = pool->st_ino;
    v->shared->blocks = v->pool.blocks;
    v->shared->monitors.cores = core_count();
    error = recover(v, cause);
    if (!error)
        shadows_use_huge_pages(v, 0, v->pool.blocks);
    return error ? error : id;
}

static int join(struct simurgh *v, int id, const struct stat *pool, struct simurgh_cause *cause)
{
    if (!attach(v, id))
        return errno == EINVAL || errno == EIDRM ? -EAGAIN
                                                 : refuse_errno(cause, "attach its shared memory");
    const struct shared *shared = v->shared;
    if (shared->magic != SHARED_MAGIC || shared->device != pool->st_dev ||
        shared->file != pool->st_ino || shared->blocks != v->pool.blocks)
        return -EAGAIN;
    return id;
}

static void detach(struct simurgh *v)
{
    if (v->shared)
        shmdt(v->shared);
    v->shared = NULL;
    pool_unmap(&v->pool);
}

/* What simurgh_get_pool_id says of a pool. */
struct pool_id {
    uint64_t path_hash, device, file;
    char link[POOL_LINK_BYTES];
};

static uint64_t hash_of_path(const char *path)
{
    return name_of(path, strlen(path)).hash;
}

void simurgh_get_pool_id(struct simurgh *v, const char *pool, char id[SIMURGH_POOL_ID_BYTES])
{
    ENTRY(v);
    char process[16] = "", link[POOL_LINK_BYTES];
    /* Not getpid(), since /proc may be that of an outer PID namespace. */
    pool_link(v, readlink("/proc/self", process, sizeof process - 1) > 0 ? process : "self", link);
    snprintf(id, SIMURGH_POOL_ID_BYTES, "%lx:%lx:%lx:%s", hash_of_path(pool), v->shared->device,
             v->shared->file, link);
}

/* False unless the text is an id that was made for that path. */
static bool parse_id(const char *text, const char *pool, struct pool_id *id)
{
    uint64_t *numbers[] = {&id->path_hash, &id->device, &id->file};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        char *end;
        *numbers[i] = strtoul(text, &end, 16);
        if (*end != ':')
            return false;
        text = end + 1;
    }
    snprintf(id->link, sizeof id->link, "%s", text);
    return id->path_hash == hash_of_path(pool);
}

static bool is_file_of(const struct pool_id *id, const struct stat *status)
{
    return status->st_dev == id->device && status->st_ino == id->file;
}

static int refuse_other_file(struct simurgh_cause *cause)
{
    return refuse(cause, ESTALE,
                  "the pool was replaced, moved or removed while the program that started this "
                  "one used it. End that program and start it again");
}

/* Sets the path of the pool's file, wherever that is now. */
static int find_pool(struct simurgh *v, const char *pool, const struct pool_id *id,
                     struct simurgh_cause *cause)
{
    struct stat status;
    char moved[PATH_MAX] = "";
    if (id && (stat(pool, &status) == 0 ? !is_file_of(id, &status) : errno != EACCES)) {
        if (readlink(id->link, moved, sizeof moved - 1) < 0 || stat(moved, &status) != 0 ||
            !is_file_of(id, &status))
            return refuse_other_file(cause);
        pool = moved;
    }
    v->path = realpath(pool, NULL);
    return v->path ? 0 : refuse_errno(cause, "open it");
}

/* Which files have unsynced stores through mappings was forgotten with the last shared DRAM, so a
 * later fsync would not flush them. On a DAX mount the kernel still knows the pages. On a disk
 * recovery syncs the whole pool, and a DAX device has no mappings. */
static int sync_earlier_mappings(int fd, struct simurgh_cause *cause)
{
    struct statx status;
    bool is_dax = statx(fd, "", AT_EMPTY_PATH, STATX_TYPE, &status) == 0 &&
                  S_ISREG(status.stx_mode) && status.stx_attributes & STATX_ATTR_DAX;
    return is_dax && fdatasync(fd) != 0 ? refuse_errno(cause, "sync it") : 0;
}

/* Returns -EAGAIN if the pool has users but their shared DRAM cannot be attached. */
static int try_to_mount(struct simurgh *v, const struct pool_id *expected,
                        struct simurgh_cause *cause)
{
    int id;
    int fd = pool_enter(v->path, O_RDWR, &id, cause);
    if (fd < 0)
        return fd;
    struct stat pool;
    int error = fstat(fd, &pool) ? refuse_errno(cause, "examine it") : 0;
    if (!error && expected && !is_file_of(expected, &pool))
        error = refuse_other_file(cause);
    if (!error)
        error = pool_map(&v->pool, fd, true, cause);
    if (!error)
        error = protection_apply(v, v->pool.base, v->pool.file_bytes, cause);
    if (!error)
        error = pool_identify(&v->pool, cause);
    if (!error && id < 0)
        error = sync_earlier_mappings(fd, cause);
    if (!error) {
        id = id < 0 ? create_shared(v, &pool, cause) : join(v, id, &pool, cause);
        error = MIN(id, 0);
    }
    if (!error)
        error = protection_apply(v, v->shared, v->shared_bytes, cause);
    /* The mapping keeps this lock, in children too, after the descriptor is closed. */
    if (!error && pool_lock(fd, F_OFD_SETLK, F_RDLCK, USER_BYTES + id) != 0)
        error = refuse_errno(cause, "lock it");
    if (error)
        detach(v);
    pool_leave(fd);
    return error;
}

static void destroy(struct simurgh *v)
{
    detach(v);
    if (v->files != MAP_FAILED)
        munmap(v->files, FILE_TABLE_BYTES);
    free(v->identity.groups);
    free((char *)v->options.prefix);
    free(v->path);
    free(v);
}

static int set_up(struct simurgh *v, const char *pool, const struct pool_id *id,
                  const struct simurgh_options *options, struct simurgh_cause *cause)
{
    v->files =
        mmap(NULL, FILE_TABLE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    v->options = *options;
    v->options.prefix = options->prefix ? strdup(options->prefix) : NULL;
    if (!options->lock_timeout_ns)
        v->options.lock_timeout_ns = DEFAULT_LOCK_TIMEOUT_NS;
    if (v->files == MAP_FAILED || (options->prefix && !v->options.prefix) ||
        simurgh_refresh_identity(v) != 0)
        return refuse(cause, ENOMEM, "there is not enough memory");
    if (options->wait > SIMURGH_SLEEP)
        return refuse(cause, EINVAL, "the policy for waiting is not adaptive, spin or sleep");
    v->process = v->thread_process = -1;
    v->max_file_bytes = MAX_FILE_BYTES;
    if (options->protect && protection_obtain_key(v, cause) != 0)
        return -ENOKEY;
    ENTRY(v);
    int error = find_pool(v, pool, id, cause);
    if (error)
        return error;
    /* A last user that exits detaches the shared DRAM a moment before it releases its lock. */
    for (int attempt = 0; attempt < JOIN_ATTEMPTS; attempt++) {
        error = try_to_mount(v, id, cause);
        if (error != -EAGAIN)
            return error ? error : process_join(v, cause);
        usleep(1000);
    }
    return refuse(cause, EBUSY, "it is in use in another IPC namespace, or by another version");
}

int simurgh_mount_same(const char *pool, const char *id, const struct simurgh_options *options,
                       struct simurgh **volume, struct simurgh_cause *cause)
{
    static const struct simurgh_options defaults;
    struct simurgh *v = calloc(1, sizeof *v);
    if (!v)
        return refuse(cause, ENOMEM, "there is not enough memory");
    struct pool_id parsed;
    bool has_id = id && parse_id(id, pool, &parsed);
    int error = set_up(v, pool, has_id ? &parsed : NULL, options ? options : &defaults, cause);
    if (error) {
        destroy(v);
        return error;
    }
    *volume = v;
    return 0;
}

int simurgh_mount(const char *pool, const struct simurgh_options *options, struct simurgh **volume,
                  struct simurgh_cause *cause)
{
    return simurgh_mount_same(pool, NULL, options, volume, cause);
}

void simurgh_unmount(struct simurgh *v)
{
    ENTRY(v);
    reap(v);
    process_leave(v);
    destroy(v);
}

int simurgh_statvfs(struct simurgh *v, struct statvfs *status)
{
    ENTRY(v);
    reap(v);
    uint64_t free_blocks = blocks_free(v);
    *status = (struct statvfs){
        .f_bsize = BLOCK_BYTES,
        .f_frsize = BLOCK_BYTES,
        .f_blocks = v->pool.blocks,
        .f_bfree = free_blocks,
        .f_bavail = free_blocks,
        .f_flag = ST_NOATIME | ST_NODEV | ST_SYNCHRONOUS,
        .f_namemax = MAX_NAME_BYTES,
    };
    return 0;
}
