// SPDX-License-Identifier: GPL-2.0-or-later
/* The log's lock is held from before such a call until its effect is logged. The effect is not
 * worked out from the arguments: each name that the call mentions, and each pool's own path, is
 * looked up again, and those that lead to another inode than before make one CL_NAMES record. */
#include "names.h"

#include "call_control.h"
#include "files.h"
#include "log.h"
#include "side_files.h"
#include "stacks.h"

enum {
    NONE = -1,
    NR_OPENAT2 = 437,
    O_PATH_FLAG = 010000000,
    O_TMPFILE_FLAG = 020000000,
    NO_FOLLOW_FLAG = 0x100,
    REMOVE_FOLDER_FLAG = 0x200,
    EXCHANGE_FLAG = 2,
};

/* Positions of arguments. */
static const struct call {
    UInt number;
    enum cl_change kind;
    Int folder, path, old_folder, old_path;
} CALLS[] = {
    {__NR_mknod, CL_CREATE, NONE, 0, NONE, NONE},    {__NR_mknodat, CL_CREATE, 0, 1, NONE, NONE},
    {__NR_mkdir, CL_MKDIR, NONE, 0, NONE, NONE},     {__NR_mkdirat, CL_MKDIR, 0, 1, NONE, NONE},
    {__NR_symlink, CL_SYMLINK, NONE, 1, NONE, NONE}, {__NR_symlinkat, CL_SYMLINK, 1, 2, NONE, NONE},
    {__NR_link, CL_LINK, NONE, 1, NONE, NONE},       {__NR_linkat, CL_LINK, 2, 3, NONE, NONE},
    {__NR_unlink, CL_UNLINK, NONE, 0, NONE, NONE},   {__NR_unlinkat, CL_UNLINK, 0, 1, NONE, NONE},
    {__NR_rmdir, CL_RMDIR, NONE, 0, NONE, NONE},     {__NR_rename, CL_RENAME, NONE, 1, NONE, 0},
    {__NR_renameat, CL_RENAME, 2, 3, 0, 1},          {__NR_renameat2, CL_RENAME, 2, 3, 0, 1},
};

/* A name in any folder, as it was before the call. */
struct entry {
    Int folder_fd; /* or -1 if there is no such folder */
    HChar name[CL_NAME_BYTES];
    struct vki_stat before; /* its inode is 0 if there was no file */
};

/* No other thread runs during the call, so one of each is enough. */
static Bool holds_lock;
static Bool open_finds_no_file;
static struct entry entries[2];
static UInt entry_count;
static struct cl_binding bindings[2];
static UInt binding_count;
static enum cl_change change;

static Bool look_up(Int folder_fd, const HChar *path, UWord flags, struct vki_stat *status)
{
    *status = (struct vki_stat){0};
    return raw_syscall(__NR_newfstatat, folder_fd, (UWord)path, (UWord)status, flags) == 0;
}

/* Cuts the last part off `path`. The caller closes `folder_fd`. */
static struct entry open_entry(Int from_fd, HChar *path)
{
    struct entry entry = {0};
    for (SizeT end = VG_(strlen)(path); end > 1 && path[end - 1] == '/'; end--)
        path[end - 1] = 0;
    HChar *slash = VG_(strrchr)(path, '/');
    VG_(strncpy)(entry.name, slash ? slash + 1 : path, sizeof entry.name - 1);
    if (slash)
        slash[1] = 0;
    Long fd = raw_syscall(__NR_openat, from_fd, (UWord)(slash ? path : "."), O_PATH_FLAG, 0);
    if (fd == -VKI_EMFILE)
        refuse("the workload has used up its descriptors, and the recorder needs two. Raise "
               "`ulimit -n`");
    entry.folder_fd = fd < 0 ? -1 : (Int)fd;
    look_up(entry.folder_fd, entry.name, NO_FOLLOW_FLAG, &entry.before);
    return entry;
}

static void close_entry(const struct entry *entry)
{
    if (entry->folder_fd >= 0)
        VG_(close)(entry->folder_fd);
}

static Bool is_of_type(Int file, enum cl_file_type type)
{
    return file >= 0 && session->pools[file].type == type;
}

Bool names_is_followed(Int folder_fd, Addr path)
{
    static HChar text[CL_PATH_BYTES];
    if (!follows_files() || !copy_path(path, text))
        return False;
    struct entry entry = open_entry(folder_fd, text);
    Bool is_followed = is_of_type(file_of_fd(entry.folder_fd), CL_FOLDER);
    close_entry(&entry);
    return is_followed;
}

static void log_bindings(void)
{
    if (binding_count > 0)
        log_event(CL_NAMES, change, stack_here(), 0, bindings, binding_count * sizeof *bindings);
    binding_count = 0;
}

static void add_binding(Int folder, Int pool, const HChar *name, Int file)
{
    if (binding_count == 2)
        log_bindings();
    struct cl_binding *binding = &bindings[binding_count++];
    *binding = (struct cl_binding){.folder = folder, .pool = pool, .file = file};
    VG_(strncpy)(binding->name, name, sizeof binding->name - 1);
}

/* The file that a followed name now leads to. Sockets, FIFOs and devices count as none. */
static Int file_named(const struct entry *entry, const struct vki_stat *status)
{
    static HChar target[CL_PATH_BYTES];
    Int file = status->st_ino ? cl_file_of_inode(session, status->st_dev, status->st_ino) : -1;
    /* O_TMPFILE makes the only files that can be linked again. */
    if (file >= 0 && (change == CL_LINK || !session->pools[file].is_unlinked) &&
        !is_of_type(file, CL_OUTER_FOLDER)) {
        session->pools[file].is_unlinked = 0;
        return file;
    }
    if (VKI_S_ISLNK(status->st_mode)) {
        Long bytes = raw_syscall(__NR_readlinkat, entry->folder_fd, (UWord)entry->name,
                                 (UWord)target, sizeof target - 1);
        target[bytes < 0 ? 0 : bytes] = 0;
        return files_add(status, CL_SYMBOLIC_LINK, target);
    }
    if (VKI_S_ISDIR(status->st_mode) && change == CL_MKDIR)
        return files_add(status, CL_FOLDER, "");
    if (VKI_S_ISREG(status->st_mode) && status->st_size == 0)
        return files_add(status, CL_REGULAR_FILE, "");
    if (VKI_S_ISREG(status->st_mode) || VKI_S_ISDIR(status->st_mode))
        refuse("the workload moved or linked `%s` into a pool from outside, so the writes that "
               "filled it were not recorded. Give --pool a folder that holds both names",
               entry->name);
    return -1;
}

static void follow_entry(const struct entry *entry)
{
    struct vki_stat now;
    look_up(entry->folder_fd, entry->name, NO_FOLLOW_FLAG, &now);
    if (now.st_ino == entry->before.st_ino)
        return;
    if (now.st_ino && (change == CL_CREATE || change == CL_MKDIR || change == CL_SYMLINK))
        files_forget_inode(&now);
    Int folder = file_of_fd(entry->folder_fd);
    if (is_of_type(folder, CL_FOLDER))
        add_binding(folder, NONE, entry->name, file_named(entry, &now));
}

/* The file that the call's name led to may have had no other. */
static void note_if_unlinked(const struct entry *entry)
{
    struct vki_stat now;
    look_up(entry->folder_fd, entry->name, NO_FOLLOW_FLAG, &now);
    Int file = entry->before.st_ino ? file_of_status(&entry->before) : -1;
    if (file >= 0 && change != CL_EXCHANGE && now.st_ino != entry->before.st_ino &&
        (entry->before.st_nlink == 1 || VKI_S_ISDIR(entry->before.st_mode)))
        session->pools[file].is_unlinked = 1;
}

/* The entry that a pool's path names, after any symbolic link. */
static struct entry open_entry_of_pool(UInt pool)
{
    static HChar path[CL_PATH_BYTES];
    Int fd = (Int)raw_syscall(__NR_open, (UWord)session->pool_paths[pool], O_PATH_FLAG, 0, 0);
    if (fd < 0 || !path_of_fd(fd, path))
        VG_(strcpy)(path, session->pool_paths[pool]);
    if (fd >= 0)
        VG_(close)(fd);
    return open_entry(VKI_AT_FDCWD, path);
}

static void follow_pool_path(UInt pool)
{
    struct cl_pool_place *place = &session->pool_places[pool];
    struct vki_stat now;
    Bool exists = look_up(VKI_AT_FDCWD, session->pool_paths[pool], 0, &now);
    Bool is_same =
        exists ? place->file >= 0 && file_of_status(&now) == place->file : place->file < 0;
    if (is_same && place->folder >= 0)
        return;
    if (!is_same && (is_of_type(place->file, CL_FOLDER) || VKI_S_ISDIR(now.st_mode))) {
        refuse("the workload makes, moves or removes the folder %s itself. Make it in --setup, or "
               "give --pool the folder above it",
               session->pool_paths[pool]);
        return;
    }
    struct entry entry = open_entry_of_pool(pool);
    struct vki_stat outer;
    if (look_up(entry.folder_fd, ".", 0, &outer)) {
        place->folder = file_of_status(&outer);
        if (place->folder < 0)
            place->folder = files_add(&outer, CL_OUTER_FOLDER, "");
    }
    if (!is_same) {
        place->file = file_named(&entry, &now);
        add_binding(place->folder, (Int)pool, entry.name, place->file);
    }
    close_entry(&entry);
}

static void log_changed_names(void)
{
    for (UInt i = 0; i < entry_count; i++)
        follow_entry(&entries[i]);
    for (UInt pool = 0; pool < session->pool_count; pool++)
        follow_pool_path(pool);
    log_bindings();
}

/* A file that is made or emptied beside a pool is followed too, since it may be renamed to one. */
static void after_open(Int fd)
{
    static HChar path[CL_PATH_BYTES];
    struct vki_stat status = {0};
    if (raw_syscall(__NR_fstat, fd, (UWord)&status, 0, 0) != 0 || !VKI_S_ISREG(status.st_mode))
        return;
    if (open_finds_no_file)
        files_forget_inode(&status);
    if (file_of_status(&status) >= 0) {
        files_refresh(fd);
        return;
    }
    if (status.st_size > 0 || !path_of_fd(fd, path))
        return;
    entries[entry_count++] = open_entry(VKI_AT_FDCWD, path);
    Int folder = file_of_fd(entries[0].folder_fd);
    if (is_of_type(folder, CL_FOLDER) || (folder >= 0 && (session->mode & CL_MODE_DISK))) {
        Int file = files_add(&status, CL_REGULAR_FILE, "");
        if (is_of_type(folder, CL_FOLDER) && status.st_nlink > 0)
            add_binding(folder, NONE, entries[0].name, file);
    }
    log_changed_names();
}

/* Whether the call is an open that may create or empty a regular file. Others may block. */
static Bool opens_to_change(UInt number, const UWord *args)
{
    Bool has_folder = number == __NR_openat || number == NR_OPENAT2;
    UWord flags = 0;
    if (number == __NR_creat)
        flags = VKI_O_CREAT | VKI_O_TRUNC;
    else if (number == __NR_open || number == __NR_openat)
        flags = args[has_folder ? 2 : 1];
    else if (number == NR_OPENAT2 && is_readable(args[2], sizeof flags))
        flags = *(const UWord *)args[2];
    if (!(flags & (VKI_O_CREAT | VKI_O_TRUNC | O_TMPFILE_FLAG)))
        return False;
    struct vki_stat status;
    open_finds_no_file =
        (flags & O_TMPFILE_FLAG) || !look_up(has_folder ? (Int)args[0] : VKI_AT_FDCWD,
                                             (const HChar *)args[has_folder], 0, &status);
    return open_finds_no_file || VKI_S_ISREG(status.st_mode);
}

static const struct call *call_of(UInt number)
{
    for (UInt i = 0; i < sizeof CALLS / sizeof *CALLS; i++)
        if (CALLS[i].number == number)
            return &CALLS[i];
    return NULL;
}

static void add_entry(const UWord *args, Int folder, Int path)
{
    static HChar text[CL_PATH_BYTES];
    if (path != NONE && copy_path(args[path], text))
        entries[entry_count++] =
            open_entry(folder == NONE ? VKI_AT_FDCWD : (Int)args[folder], text);
}

void names_before_syscall(UInt number, const UWord *args)
{
    const struct call *call = call_of(number);
    if (!call && !opens_to_change(number, args))
        return;
    log_lock();
    call_control_exclude_threads();
    holds_lock = True;
    change = call ? call->kind : CL_CREATE;
    if (number == __NR_unlinkat && (args[2] & REMOVE_FOLDER_FLAG))
        change = CL_RMDIR;
    if (number == __NR_renameat2 && (args[4] & EXCHANGE_FLAG))
        change = CL_EXCHANGE;
    if (call) {
        add_entry(args, call->folder, call->path);
        add_entry(args, call->old_folder, call->old_path);
    }
}

void names_after_syscall(UInt number, const UWord *args, SysRes result)
{
    if (!holds_lock)
        return;
    if (!sr_isError(result) && !call_of(number)) {
        after_open((Int)sr_Res(result));
    } else if (!sr_isError(result) && entry_count > 0) {
        note_if_unlinked(&entries[0]);
        log_changed_names();
    }
    while (entry_count > 0)
        close_entry(&entries[--entry_count]);
    holds_lock = False;
    log_unlock();
}
