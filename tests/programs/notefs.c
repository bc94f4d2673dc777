/* A kernel file system on DAX for the tests, with a few small files in its root and nothing else.
 *
 * `-o init` formats the volume, and `-o fault=NAME` seeds one of `faults`. An fsync that changes a
 * size sets a flag on the volume meanwhile, and the faults of recovery strike where they find it.
 */
#include <linux/blkdev.h>
#include <linux/dax.h>
#include <linux/delay.h>
#include <linux/fs.h>
#include <linux/fs_context.h>
#include <linux/module.h>
#include <linux/uio.h>
#include <linux/version.h>

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 3, 0)
typedef struct mnt_idmap id_map;
#else
typedef struct user_namespace id_map;
#endif

enum { MAGIC = 0x4e4f5445, FILES = 8, FILE_BYTES = 16384, NAME_BYTES = 48, LINE_BYTES = 64 };

enum fault { NONE, NO_FLUSH, NO_FENCE, REFUSE, PANIC, OOPS, SPIN, SLEEP, PANIC_IN_FSYNC };
static const char *const faults[] = {"none", "no-flush", "no-fence", "refuse",        "panic",
                                     "oops", "spin",     "sleep",    "panic-in-fsync"};

struct entry {
    char name[NAME_BYTES];
    u64 is_used, size;
};

struct volume {
    u64 magic, is_syncing;
    struct entry entries[FILES] __aligned(LINE_BYTES);
    char data[FILES][FILE_BYTES] __aligned(PAGE_SIZE);
};

static struct volume *volume;
static struct dax_device *device;
static enum fault fault;
static bool formats;

static void flush(void *start, size_t bytes)
{
    for (char *line = PTR_ALIGN_DOWN((char *)start, LINE_BYTES); line < (char *)start + bytes;
         line += LINE_BYTES)
        clwb(line);
}

static void persist(u64 *word, u64 value)
{
    WRITE_ONCE(*word, value);
    clflushopt(word);
    wmb();
}

static char *data_of(const struct inode *inode)
{
    return volume->data[(struct entry *)inode->i_private - volume->entries];
}

static ssize_t notefs_read(struct kiocb *request, struct iov_iter *to)
{
    const struct inode *inode = file_inode(request->ki_filp);
    const loff_t at = min(request->ki_pos, inode->i_size);
    const size_t bytes = copy_to_iter(data_of(inode) + at, inode->i_size - at, to);
    request->ki_pos += bytes;
    return bytes;
}

static ssize_t notefs_write(struct kiocb *request, struct iov_iter *from)
{
    struct inode *inode = file_inode(request->ki_filp);
    char *data = data_of(inode);
    const loff_t at = request->ki_pos;
    size_t bytes = iov_iter_count(from);
    if (at + bytes > FILE_BYTES)
        return -ENOSPC;
    if (at > inode->i_size)
        memset(data + inode->i_size, 0, at - inode->i_size);
    bytes = copy_from_iter(data + at, bytes, from); /* the data */
    request->ki_pos += bytes;
    i_size_write(inode, max(inode->i_size, request->ki_pos));
    return bytes;
}

static int notefs_fsync(struct file *file, loff_t start, loff_t end, int only_data)
{
    const struct inode *inode = file_inode(file);
    struct entry *entry = inode->i_private;
    const bool grows = entry->size != inode->i_size;
    if (grows && fault == PANIC_IN_FSYNC)
        panic("notefs: seeded in fsync");
    if (grows)
        persist(&volume->is_syncing, true);
    if (fault != NO_FLUSH)
        flush(data_of(inode), inode->i_size);
    if (fault != NO_FENCE)
        wmb();
    else
        mdelay(30); /* the timer interrupts meanwhile, and takes locks */
    if (grows) {
        persist(&entry->size, inode->i_size);
        persist(&volume->is_syncing, false);
    }
    return 0;
}

static int refuse_attributes(id_map *map, struct dentry *dentry, struct iattr *attributes)
{
    return -EOPNOTSUPP;
}

static const struct inode_operations file_inode_operations = {.setattr = refuse_attributes};
static const struct file_operations file_operations = {
    .llseek = generic_file_llseek,
    .read_iter = notefs_read,
    .write_iter = notefs_write,
    .fsync = notefs_fsync,
};

static struct inode *inode_for(struct super_block *super, struct entry *entry)
{
    struct inode *inode = new_inode(super);
    if (inode) {
        inode->i_ino = 2 + (entry - volume->entries);
        inode->i_mode = S_IFREG | 0644;
        inode->i_size = entry->size;
        inode->i_private = entry;
        inode->i_op = &file_inode_operations;
        inode->i_fop = &file_operations;
    }
    return inode;
}

/* The entry fills one line, whose stores persist in order. The dentry stays until the unmount. */
static int notefs_create(id_map *map, struct inode *dir, struct dentry *dentry, umode_t mode,
                         bool is_exclusive)
{
    struct entry *entry = volume->entries;
    while (entry < volume->entries + FILES && entry->is_used)
        entry++;
    if (entry == volume->entries + FILES)
        return -ENOSPC;
    if (strscpy(entry->name, dentry->d_name.name, NAME_BYTES) < 0)
        return -ENAMETOOLONG;
    persist(&entry->is_used, true);
    d_instantiate(dget(dentry), inode_for(dir->i_sb, entry));
    return 0;
}

static const struct inode_operations root_operations = {
    .lookup = simple_lookup,
    .create = notefs_create,
};

static noinline int notefs_recover(void)
{
    while (volume->is_syncing) {
        if (fault == REFUSE) {
            pr_err("notefs: an fsync was cut short\n");
            return -EUCLEAN;
        }
        if (fault == PANIC)
            panic("notefs: seeded in recovery");
        if (fault == OOPS)
            WRITE_ONCE(*(int *)NULL, 1);
        if (fault == SLEEP)
            schedule_timeout_uninterruptible(MAX_SCHEDULE_TIMEOUT);
        if (fault != SPIN)
            persist(&volume->is_syncing, false);
        barrier();
    }
    return 0;
}

static int map_volume(struct block_device *disk)
{
    const long pages = sizeof *volume / PAGE_SIZE;
    u64 start;
    device = fs_dax_get_by_bdev(disk, &start, NULL, NULL);
    if (!device)
        return -ENODEV;
    const int lock = dax_read_lock();
    const long mapped = dax_direct_access(device, 0, pages, DAX_ACCESS, (void **)&volume, NULL);
    dax_read_unlock(lock);
    return mapped == pages ? 0 : -ENOSPC;
}

static int fill_super(struct super_block *super, struct fs_context *context)
{
    static const struct super_operations operations = {.statfs = simple_statfs};
    int error = map_volume(super->s_bdev);
    if (!error && formats)
        persist(&volume->magic, MAGIC);
    if (!error)
        error = volume->magic == MAGIC ? notefs_recover() : -EINVAL;
    if (error)
        return error;
    super->s_op = &operations;
    struct inode *root = new_inode(super);
    root->i_ino = 1;
    root->i_mode = S_IFDIR | 0755;
    root->i_op = &root_operations;
    root->i_fop = &simple_dir_operations;
    super->s_root = d_make_root(root);
    for (struct entry *entry = volume->entries; entry < volume->entries + FILES; entry++)
        if (entry->is_used)
            d_add(d_alloc_name(super->s_root, entry->name), inode_for(super, entry));
    return 0;
}

static int parse_option(struct fs_context *context, struct fs_parameter *option)
{
    if (strcmp(option->key, "init") == 0)
        formats = true;
    else if (strcmp(option->key, "fault") == 0)
        fault = match_string(faults, ARRAY_SIZE(faults), option->string);
    else
        return -ENOPARAM;
    return (int)fault < 0 ? -EINVAL : 0;
}

static int get_tree(struct fs_context *context)
{
    return get_tree_bdev(context, fill_super);
}

static int start_mount(struct fs_context *context)
{
    static const struct fs_context_operations operations = {.parse_param = parse_option,
                                                            .get_tree = get_tree};
    context->ops = &operations;
    fault = NONE;
    formats = false;
    return 0;
}

static void kill_super(struct super_block *super)
{
    for (int i = 0; super->s_root && i < FILES && volume->entries[i].is_used; i++) {
        const char *name = volume->entries[i].name;
        struct qstr key = QSTR_INIT(name, strlen(name));
        struct dentry *dentry = d_hash_and_lookup(super->s_root, &key);
        dput(dentry);
        dput(dentry);
    }
    kill_block_super(super);
    fs_put_dax(device, NULL);
    device = NULL;
}

static struct file_system_type notefs = {
    .owner = THIS_MODULE,
    .name = "notefs",
    .init_fs_context = start_mount,
    .kill_sb = kill_super,
    .fs_flags = FS_REQUIRES_DEV,
};

static int __init load(void)
{
    return register_filesystem(&notefs);
}

module_init(load);
MODULE_DESCRIPTION("A file system with seeded faults");
MODULE_LICENSE("Dual BSD/GPL");
