/* A file's data. The caller holds the file's lock. */
#ifndef SIMURGH_DATA_H
#define SIMURGH_DATA_H

#include "volume.h"

void data_read(const struct simurgh *v, const struct inode *inode, char *to, uint64_t size,
               uint64_t offset);
bool data_is_written(const struct simurgh *v, const struct inode *inode, uint64_t size,
                     uint64_t offset);
ssize_t data_write(struct simurgh *v, struct actor *self, struct inode *inode, const char *from,
                   uint64_t size, uint64_t offset);
void data_truncate(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t size);
int data_allocate(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t offset,
                  uint64_t end);
void data_punch(struct simurgh *v, struct actor *self, struct inode *inode, uint64_t offset,
                uint64_t end);
void data_repair(struct simurgh *v, struct actor *dead);

#endif
