/*
 * Keeps the machine as it is at the start of a hunt's runs, and puts it back: RAM, the CPUs, the
 * devices, the disks and the clock. Translated code stays. Call these between two steps.
 */
#pragma once

/* False, with the reason, if a device or a disk could not be put back. */
bool bw_rewind_is_possible(Error **error);

void bw_rewind_set_start(void);

/* The time is then 0. */
void bw_rewind(void);

/* After a rewind: makes all RAM that is in use count as written, for a first checkpoint. */
void bw_rewind_mark_all_pages(void);

/* A hash of the CPUs, the clock, and how RAM differs from the start. */
uint64_t bw_rewind_digest(void);
