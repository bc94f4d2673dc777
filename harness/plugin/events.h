/* Writes what the guest does to the NVDIMM into a log. harness/crashline/fs/kernel/recording.py
 * reads that. A physical address is whatever QEMU says: 7.2 gives a place among its own blocks. */
#ifndef CRASHLINE_EVENTS_H
#define CRASHLINE_EVENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "decode.h"

/* `volume_offset` is where the block device starts in the backing file. Returns false, with errno,
 * if a file cannot be used. */
bool events_open(const char *log_path, const char *backing_path, uint64_t volume_offset);

/* The bytes are in the backing file already. `continues` is for the second page of one access. */
void events_store(uint64_t physical, size_t bytes, enum effect effect, uint64_t pc, bool continues);
void events_end_repetition(void);
void events_flush(uint64_t physical, uint8_t flags, uint64_t pc);
void events_fence(uint8_t flags, uint64_t pc);
void events_write_back_all(uint64_t pc);
/* The host may read all of the log up to here. The first non-temporal store after the first
 * boundary must be to the start of the block device, which shows where that is. */
void events_boundary(void);
void events_missed_flush(uint64_t pc);

#endif
