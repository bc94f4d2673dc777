/* The Search step: with the rows locked, finds the names of a change and checks that it is allowed.
 * Where several errors apply, the order is that of Linux. */
#include "survey.h"
#include "directory.h"
#include "paths.h"
#include "permissions.h"

static bool is_dir(const struct simurgh *v, uint64_t inode)
{
    return kind_of(v, inode) == DIRECTORIES;
}

static int find_name(const struct simurgh *v, const struct place *place, struct search *search,
                     uint64_t *inode)
{
    if (is_gone(v, place->dir))
        return -ENOENT;
    if (place->name.length > MAX_NAME_BYTES)
        return -ENAMETOOLONG;
    *search = dir_search(v, place->dir.inode, &place->name, 0);
    *inode = search->entry ? ((struct entry *)address_at(v, search->entry))->inode : 0;
    return 0;
}

static int check_may_add(const struct simurgh *v, uint64_t dir)
{
    return has_access(v, inode_at(v, dir), W_OK | X_OK) ? 0 : -EACCES;
}

static int check_addition(const struct simurgh *v, const struct request *request, uint64_t source,
                          uint64_t target)
{
    if (target)
        return -EEXIST;
    if (request->to->slash && !S_ISDIR(request->mode))
        return -ENOENT;
    int error = check_may_add(v, request->to->dir.inode);
    if (error || request->change == CREATE)
        return error;
    if (!source || is_dir(v, source))
        return -EPERM;
    return LOAD(inode_at(v, source)->links) >= MAX_LINKS ? -EMLINK : 0;
}

static int check_removal(const struct simurgh *v, uint64_t dir, uint64_t inode, bool wants_dir)
{
    int error = check_may_remove(v, dir, inode);
    if (error || is_dir(v, inode) == wants_dir)
        return error;
    return wants_dir ? -ENOTDIR : -EISDIR;
}

static int check_rename(const struct simurgh *v, const struct request *request, uint64_t source,
                        uint64_t target)
{
    uint64_t dir = request->from->dir.inode;
    uint64_t to_dir = request->to->dir.inode;
    bool moves_dir = dir != to_dir && is_dir(v, source);
    if (target && request->no_replace)
        return -EEXIST;
    if (!is_dir(v, source) && (request->from->slash || request->to->slash))
        return -ENOTDIR;
    if (moves_dir && dir_is_within(v, to_dir, source))
        return -EINVAL;
    if (dir != to_dir && target && is_dir(v, target) && dir_is_within(v, dir, target))
        return -ENOTEMPTY;
    if (source == target)
        return NOTHING_TO_DO;
    int error = check_may_remove(v, dir, source);
    if (!error)
        error =
            target ? check_removal(v, to_dir, target, is_dir(v, source)) : check_may_add(v, to_dir);
    if (!error && moves_dir && !has_access(v, inode_at(v, source), W_OK))
        return -EACCES;
    return error;
}

/* Does not check that a directory that loses its name is empty, which needs further locks. */
int survey(struct simurgh *v, const struct request *request, struct job *job, unsigned *new_row)
{
    struct search from = {0}, to = {0};
    uint64_t source = 0, target = 0;
    *job = (struct job){.change = request->change};
    if (request->from) {
        int error = find_name(v, request->from, &from, &source);
        if (error || !source)
            return error ? error : -ENOENT;
        job->dir = request->from->dir.inode;
        job->from = from.slot;
    }
    if (request->from && !request->to) {
        job->objects[VICTIM] = from.entry;
        job->objects[VICTIM_INODE] = source;
        if (request->change == UNLINK && request->from->slash)
            return is_dir(v, source) ? -EISDIR : -ENOTDIR;
        return check_removal(v, job->dir, source, request->change == RMDIR);
    }
    int error = find_name(v, request->to, &to, &target);
    if (error)
        return error;
    job->to_dir = request->to->dir.inode;
    job->to = to.slot ? to.slot : to.vacancy;
    job->tail = job->to ? 0 : to.tail;
    job->tag = request->to->name.hash << SLOT_TAG_SHIFT;
    job->objects[INODE] = source;
    *new_row = to.next_row;
    if (request->change != RENAME || !request->from)
        return check_addition(v, request, source, target);
    job->objects[OLD_ENTRY] = from.entry;
    if (source != target) {
        job->objects[VICTIM] = to.entry;
        job->objects[VICTIM_INODE] = target;
    }
    return check_rename(v, request, source, target);
}
