/* Every change to a directory, in the phases of Hardened.tla:
 * Lock, Search, Prepare, Announce, Commit, Retract, Cleanup. */
#include "protocol.h"
#include "actors.h"
#include "attributes.h"
#include "data.h"
#include "descriptors.h"
#include "directory.h"
#include "locks.h"
#include "paths.h"
#include "permissions.h"
#include "pins.h"
#include "slabs.h"
#include "survey.h"
#include "waiting.h"

/* The most that one search can add: a directory's rows, the tree and a file. */
#define MAX_LACKING (ROWS + 2)

struct lock_set {
    uint32_t count;
    uint64_t sorted[MAX_HELD];
};

static void add_key(struct lock_set *keys, uint64_t key)
{
    uint32_t place = keys->count;
    while (place > 0 && keys->sorted[place - 1] > key)
        place--;
    if (place > 0 && keys->sorted[place - 1] == key)
        return;
    for (uint32_t i = keys->count++; i > place; i--)
        keys->sorted[i] = keys->sorted[i - 1];
    keys->sorted[place] = key;
}

static bool moves(const struct job *job)
{
    return job->change == RENAME && job->dir != job->to_dir;
}

static bool is_directory(const struct simurgh *v, uint64_t inode)
{
    return inode && kind_of(v, inode) == DIRECTORIES;
}

static bool crosses(const struct request *request)
{
    return request->change == RENAME && request->from && request->to &&
           request->from->dir.inode != request->to->dir.inode;
}

static uint64_t name_key(const struct simurgh *v, const struct place *place)
{
    return row_key(v, place->dir.inode, first_row(place->name.hash));
}

static uint64_t log_key(const struct simurgh *v, uint64_t dir)
{
    return key_of(v, &((struct directory_shadow *)shadow_of(v, dir))->log);
}

static void first_keys(const struct simurgh *v, const struct request *request,
                       struct lock_set *keys)
{
    const struct place *from = request->from, *to = request->to;
    keys->count = 0;
    if (from)
        add_key(keys, name_key(v, from));
    if (to)
        add_key(keys, name_key(v, to));
    if (crosses(request))
        add_key(keys, log_key(v, from->dir.inode));
}

/* The locks that only the search shows to be needed: Lacking in the model. */
static void add_lacking(const struct simurgh *v, const struct job *job, struct lock_set *keys)
{
    uint64_t victim_inode = job->objects[VICTIM_INODE];
    uint64_t counted = job->change == LINK ? job->objects[INODE] : victim_inode;
    bool source_is_dir = is_directory(v, job->objects[INODE]);
    if (counted && !is_directory(v, counted))
        add_key(keys, file_key(v, counted));
    if (is_directory(v, victim_inode) && (job->change == RMDIR || source_is_dir))
        for (unsigned row = 0; row < ROWS; row++)
            add_key(keys, row_key(v, victim_inode, row));
    if (moves(job) && source_is_dir)
        add_key(keys, TREE_KEY);
}

/* Returns what survey does, with every lock held on which that result depends. */
static int lock_and_search(struct simurgh *v, struct actor *self, const struct request *request,
                           unsigned *new_row)
{
    struct lock_set keys;
    first_keys(v, request, &keys);
    for (;;) {
        while (self->held_count < keys.count)
            lock_take(v, self, keys.sorted[self->held_count]);
        int result = survey(v, request, &self->job, new_row);
        uint32_t held = keys.count;
        add_lacking(v, &self->job, &keys);
        if (keys.count == held)
            return result;
        if (keys.count + MAX_LACKING > MAX_HELD) {
            /* Others changed the names so often that the set is full. Keep only the locks that
             * the names' present inodes need. */
            first_keys(v, request, &keys);
            add_lacking(v, &self->job, &keys);
        } else if (held == 0 || keys.sorted[held - 1] == self->held[held - 1]) {
            STEP(Search_LockMore, 0);
            /* The rows stay locked, so a removal need not search again. */
            if (request->to)
                continue;
            while (self->held_count < keys.count)
                lock_take(v, self, keys.sorted[self->held_count]);
            return result;
        }
        STEP(Search_Relock, 0);
        lock_release_all(v, self);
        wake_waiters_now(self);
    }
}

/* The part of Search that needs the further locks. */
static int decide(struct simurgh *v, struct job *job)
{
    uint64_t victim_inode = job->objects[VICTIM_INODE];
    if (is_directory(v, victim_inode) && !dir_is_empty(v, victim_inode))
        return -ENOTEMPTY;
    if (job->to_dir && !job->to && !job->tail)
        return -ENOSPC;
    if (job->change == LINK)
        job->links = inode_at(v, job->objects[INODE])->links + 1;
    if (victim_inode) {
        job->links = inode_at(v, victim_inode)->links - 1;
        job->pinned = job->links == 0 && pin_outlives(v, victim_inode);
    }
    return 0;
}

static bool new_inode(struct simurgh *v, struct actor *self, const struct request *request)
{
    STEP(Create1_AllocInode, 0);
    enum kind kind = S_ISDIR(request->mode) ? DIRECTORIES : INODES;
    if (!object_allocate(v, self, kind, INODE))
        return false;
    uint64_t object = self->job.objects[INODE];
    struct inode *inode = inode_at(v, object);
    const struct inode *dir = inode_at(v, self->job.to_dir);
    uint32_t mode = request->mode;
    gid_t group = v->identity.group;
    if (LOAD(dir->mode) & S_ISGID) {
        group = LOAD(dir->owner) >> 32;
        if (S_ISDIR(mode))
            mode |= S_ISGID;
        else if (mode & S_IXGRP && v->identity.user != 0 && !in_group(&v->identity, group))
            mode &= ~S_ISGID;
    }
    STEP(Create1_InitInode, object);
    object_zero(v, object, kind);
    STORE(self->job.initialised, true);
    inode->mode = S_ISLNK(mode) ? mode : mode & ~v->identity.umask;
    inode->links = 1;
    inode->owner = (uint64_t)group << 32 | v->identity.user;
    inode->parent = S_ISDIR(mode) ? self->job.to_dir : 0;
    inode->atime_ns = inode->mtime_ns = inode->ctime_ns = now_ns(v);
    STORE(shadow_of(v, object)->may_be_orphan, 0);
    return !request->target ||
           data_write(v, self, inode, request->target, strlen(request->target), 0) > 0;
}

static bool new_entry(struct simurgh *v, struct actor *self, const struct name *name)
{
    struct job *job = &self->job;
    STEP_EITHER(job->change == RENAME, Rename1_AllocEntry, Create2_AllocEntry, 0);
    if (!object_allocate(v, self, entry_kind(name->length), NEW_ENTRY))
        return false;
    uint64_t object = job->objects[NEW_ENTRY];
    struct entry *entry = address_at(v, object);
    STEP_EITHER(job->change == RENAME, Rename2_InitEntry, Create2_InitEntry, object);
    entry->inode = job->objects[INODE];
    entry->length = name->length;
    entry->type = LOAD(inode_at(v, entry->inode)->mode) >> 12;
    memcpy(entry->name, name->text, name->length);
    return true;
}

/* Builds the new objects while nothing points to them, and makes them durable (C1). */
static bool prepare(struct simurgh *v, struct actor *self, const struct request *request,
                    unsigned new_row)
{
    struct job *job = &self->job;
    const uint64_t *objects = job->objects;
    if (job->change == CREATE && !new_inode(v, self, request))
        return false;
    if (!new_entry(v, self, &request->to->name))
        return false;
    if (job->tail) {
        STEP(Create4_AllocBlock, new_row);
        if (!object_allocate(v, self, HASH_BLOCKS, NEW_BLOCK))
            return false;
        STEP(Create4_InitBlock, objects[NEW_BLOCK]);
        object_zero(v, objects[NEW_BLOCK], HASH_BLOCKS);
        struct directory *block = address_at(v, objects[NEW_BLOCK]);
        job->to = offset_of(v, block->rows[new_row].slots);
        pm_flush(&v->pool, block, sizeof *block);
    }
    if (moves(job)) {
        struct directory *dir = address_at(v, job->dir);
        STEP(Cross1_WriteLog, job->dir);
        STORE(dir->log, job->to_dir);
        pm_flush(&v->pool, &dir->log, sizeof dir->log);
    }
    if (job->change == CREATE)
        pm_flush(&v->pool, address_at(v, objects[INODE]), object_bytes(kind_of(v, objects[INODE])));
    size_t entry_bytes = offsetof(struct entry, name) + request->to->name.length;
    pm_persist(&v->pool, address_at(v, objects[NEW_ENTRY]), entry_bytes);
    return true;
}

static void drop_victim(struct simurgh *v, struct actor *self)
{
    const struct job *job = &self->job;
    uint64_t victim_inode = job->objects[VICTIM_INODE];
    INVARIANT(C1, (*word_at(v, job->change == RENAME ? job->to : job->from) & SLOT_ENTRY) !=
                      job->objects[VICTIM]);
    STEP(Delete2_InvalidateEntry, job->objects[VICTIM]);
    object_invalidate(v, self, job->objects[VICTIM]);
    if (job->links > 0 || job->pinned) {
        STEP(Delete3_DropLink, victim_inode);
        struct inode *inode = inode_at(v, victim_inode);
        STORE(inode->links, job->links);
    } else {
        STEP(Delete3_InvalidateInode, victim_inode);
        object_invalidate(v, self, victim_inode);
    }
}

void finish_rename(struct simurgh *v, uint64_t from, uint64_t to, uint64_t slot)
{
    INVARIANT(C1, *word_at(v, from) & SLOT_MARKS);
    STEP(Rename7_SetSlot, to);
    pm_set_word(&v->pool, to, slot);
    pm_fence(&v->pool);
    STEP(Rename8_ClearSlot, from);
    pm_set_word(&v->pool, from, 0);
    pm_fence(&v->pool);
}

static void commit_removal(struct simurgh *v, struct actor *self)
{
    const struct job *job = &self->job;
    STEP(Delete5_ClearSlot, job->from);
    pm_set_word(&v->pool, job->from, 0);
    pm_fence(&v->pool);
    drop_victim(v, self);
}

static void commit_rename(struct simurgh *v, struct actor *self, uint64_t slot)
{
    const struct job *job = &self->job;
    /* Recovery allocates nothing, so the new slot must exist before the mark does. */
    if (job->tail)
        pm_fence(&v->pool);
    uint64_t mark = moves(job) ? SLOT_MOVE : SLOT_RENAME;
    STEP(Rename5_RedirectSlot, job->from);
    pm_set_word(&v->pool, job->from, slot | mark);
    pm_fence(&v->pool);
    finish_rename(v, job->from, job->to, slot);
    if (moves(job) && is_directory(v, job->objects[INODE])) {
        STEP(Cross4_SetParent, job->objects[INODE]);
        STORE(inode_at(v, job->objects[INODE])->parent, job->to_dir);
    }
    STEP(Rename6_InvalidateEntry, job->objects[OLD_ENTRY]);
    object_invalidate(v, self, job->objects[OLD_ENTRY]);
    if (job->objects[VICTIM])
        drop_victim(v, self);
}

/* Sets and flushes the times that the change affects. The commit's first fence covers them (C8). */
static void stamp_all(struct simurgh *v, const struct job *job, bool again)
{
    if (job->dir && job->change != LINK)
        inode_stamp(v, address_at(v, job->dir), true, again);
    if (job->to_dir && (job->to_dir != job->dir || job->change == LINK))
        inode_stamp(v, address_at(v, job->to_dir), true, again);
    if (job->change == LINK || job->change == RENAME)
        inode_stamp(v, address_at(v, job->objects[INODE]), false, again);
    if (job->objects[VICTIM_INODE] && (job->links > 0 || job->pinned))
        inode_stamp(v, address_at(v, job->objects[VICTIM_INODE]), false, again);
}

/* A helper may repeat this from the top, wherever it was interrupted (C13). No store after the last
 * fence needs a flush, since recovery rebuilds those fields. */
void commit(struct simurgh *v, struct actor *self, bool again)
{
    const struct job *job = &self->job;
    uint64_t slot = job->tag | job->objects[NEW_ENTRY];
    INVARIANT(C14, self->announced && lock_holds_all(v, self));
    stamp_all(v, job, again);
    if (job->change == UNLINK || job->change == RMDIR) {
        commit_removal(v, self);
        return;
    }
    dir_note_inode(v, job->to, job->objects[INODE]);
    if (job->tail) {
        STEP(Create4_LinkBlock, job->tail);
        pm_set_word(&v->pool, job->tail, job->objects[NEW_BLOCK]);
    }
    if (job->change == RENAME) {
        commit_rename(v, self, slot);
    } else {
        STEP(Create5_SetSlot, job->to);
        pm_set_word(&v->pool, job->to, slot);
        pm_fence(&v->pool);
    }
    if (job->change == LINK) {
        STEP(Link_SetCount, job->objects[INODE]);
        STORE(inode_at(v, job->objects[INODE])->links, job->links);
    } else if (job->change == CREATE) {
        object_clear_dirty(v, job->objects[INODE]);
    }
    object_clear_dirty(v, job->objects[NEW_ENTRY]);
    if (job->tail)
        object_clear_dirty(v, job->objects[NEW_BLOCK]);
}

static int attempt(struct simurgh *v, const struct request *request)
{
    struct actor *self = actor_begin(v);
    if (!self)
        return -EDEADLK;
    STEP(Call, request->change);
    unsigned new_row = 0;
    int result = lock_and_search(v, self, request, &new_row);
    STEP(Search, 0);
    if (result == 0)
        result = decide(v, &self->job);
    if (result == 0 && request->to && !prepare(v, self, request, new_row)) {
        STEP(Alloc_Fail, 0);
        result = -ENOSPC;
    }
    if (result == 0) {
        uint64_t inode = self->job.objects[INODE];
        if (request->opener)
            file_pin(v, request->opener,
                     (struct handle){inode, *word_at(v, inode) & HEAD_GENERATION});
        STEP(Announce, self->id);
        STORE(self->announced, 1);
        commit(v, self, false);
    }
    actor_clean_up(v, self);
    STEP(Return, (uint64_t)-MIN(result, 0));
    actor_end(self);
    return MIN(result, 0);
}

int change_directory(struct simurgh *v, const struct request *request)
{
    int result = attempt(v, request);
    if (result != -ENOSPC)
        return result;
    reap(v);
    return attempt(v, request);
}
