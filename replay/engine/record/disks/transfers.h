/*
 * Logs what a drive has done, in the step that devices are running in. Content that is in RAM at
 * that moment is logged by its place there. In all of these, NULL stands for zeros, and any other
 * content is at most a chunk.
 */
#pragma once

#include "engine/record/disks/drives.h"

void bw_transfers_start(void);

/* It is logged once the device has put the content into RAM, or is not going to. */
void bw_transfers_add_read(BwDrive *drive, uint64_t start, uint64_t size, const uint8_t *content);

/* Before the log has begun, these two become rows of the table `disks`. */
void bw_transfers_add_write(BwDrive *drive, uint64_t start, uint64_t size, const uint8_t *content);
void bw_transfers_add_unknown_write(BwDrive *drive, uint64_t start, uint64_t size);

void bw_transfers_add_flush(BwDrive *drive);

/* Logs the reads that still wait. */
void bw_transfers_finish(void);
