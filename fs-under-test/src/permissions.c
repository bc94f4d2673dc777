/* Permission checks. They stop only programs that use the library, since every user of a volume can
 * write to its pool. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/single_threaded.h>
#include <sys/syscall.h>

#include "permissions.h"

/* umask() changes the mask for a moment, so a process with threads reads /proc instead. The system
 * call is made directly, because the preload layer's umask() calls this function. */
static mode_t current_umask(void)
{
    char text[256] = "";
    int fd = __libc_single_threaded ? -1 : open("/proc/self/status", O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        ssize_t size = read(fd, text, sizeof text - 1);
        text[MAX(size, 0)] = '\0';
        close(fd);
    }
    const char *field = strstr(text, "\nUmask:");
    if (field)
        return strtoul(field + strlen("\nUmask:"), NULL, 8);
    mode_t mask = syscall(SYS_umask, 0077);
    syscall(SYS_umask, mask);
    return mask;
}

int simurgh_refresh_identity(struct simurgh *v)
{
    struct identity *who = &v->identity;
    /* Allocated once at its largest, so that a call in another thread never reads freed memory. */
    if (!who->groups)
        who->groups = malloc(NGROUPS_MAX * sizeof(gid_t));
    if (!who->groups)
        return -ENOMEM;
    int count = getgroups(NGROUPS_MAX, who->groups);
    who->group_count = MAX(count, 0);
    who->user = geteuid();
    who->group = getegid();
    who->umask = current_umask();
    return 0;
}

bool in_group(const struct identity *who, gid_t group)
{
    for (int i = 0; i < who->group_count; i++)
        if (who->groups[i] == group)
            return true;
    return who->group == group;
}

bool is_owner(const struct simurgh *v, const struct inode *inode)
{
    return v->identity.user == 0 || v->identity.user == (uid_t)LOAD(inode->owner);
}

bool has_access(const struct simurgh *v, const struct inode *inode, int access)
{
    if (v->identity.user == 0)
        return !(access & X_OK) || kind_of(v, offset_of(v, inode)) == DIRECTORIES ||
               LOAD(inode->mode) & (S_IXUSR | S_IXGRP | S_IXOTH);
    uint32_t mode = LOAD(inode->mode);
    if (is_owner(v, inode))
        mode >>= 6;
    else if (in_group(&v->identity, LOAD(inode->owner) >> 32))
        mode >>= 3;
    return (mode & access) == (uint32_t)access;
}

int check_may_remove(const struct simurgh *v, uint64_t dir, uint64_t inode)
{
    const struct inode *parent = inode_at(v, dir);
    if (!has_access(v, parent, W_OK | X_OK))
        return -EACCES;
    if (LOAD(parent->mode) & S_ISVTX && !is_owner(v, parent) && !is_owner(v, inode_at(v, inode)))
        return -EPERM;
    return 0;
}

/* A file's mode without the set-id bits that a write or a chown drops (C7). */
uint32_t mode_without_privilege(const struct simurgh *v, const struct inode *inode)
{
    uint32_t mode = inode->mode & ~S_ISUID;
    if (mode & S_IXGRP || (v->identity.user != 0 && !in_group(&v->identity, inode->owner >> 32)))
        mode &= ~S_ISGID;
    return mode;
}
