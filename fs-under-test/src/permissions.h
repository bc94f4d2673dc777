/* Permission checks. */
#ifndef SIMURGH_PERMISSIONS_H
#define SIMURGH_PERMISSIONS_H

#include "volume.h"

bool in_group(const struct identity *who, gid_t group);
bool is_owner(const struct simurgh *v, const struct inode *inode);
bool has_access(const struct simurgh *v, const struct inode *inode, int access);
int check_may_remove(const struct simurgh *v, uint64_t dir, uint64_t inode);
uint32_t mode_without_privilege(const struct simurgh *v, const struct inode *inode);

#endif
