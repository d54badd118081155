/*
 * The table `disks`. Its rows belong to no interval, and the writer commits them as soon as they
 * come. So what a write replaces can be in the file before the image changes, and a killed recorder
 * leaves an image that still serves as a base.
 */
#pragma once

#include "engine/format/disk.h"

/* For the thread that has the BQL. A row with no data stands for zeros. */
void bw_disk_rows_add(BwDiskRow row, const void *data, size_t size);

/* Waits until every row so far that holds a drive's content is committed. */
void coroutine_fn bw_disk_rows_await(void);

/* Whether a flight recorder has given up keeping the drive's past, for want of room. */
bool bw_disk_rows_forgot(unsigned drive);

/*
 * Whether the event of a write must hold its content. A flight recorder will need that when it
 * drops the event, and it cannot replay.
 */
bool bw_disk_rows_will_keep_write(unsigned drive);

/* The rest is for the writer. `wake` is called whenever there is a new row. */
void bw_disk_rows_start(void (*wake)(void));

bool bw_disk_rows_have_come(void);

/* Stores the rows that have come, and commits them with this function. */
void bw_disk_rows_serve(void (*commit)(void));

/* A flight recorder's rows may take half of `keep_bytes`, unless that is 0. */
void bw_disk_rows_keep_within(int64_t keep_bytes);

/* Makes rows of the writes in an interval that is about to be dropped. */
void bw_disk_rows_keep_writes_of(int64_t interval);
