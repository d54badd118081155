/*
 * Spares the index most of its second pass, by watching frames that are likely to become tables.
 * Those are the roots that the recorder saw, and the blank frames that get linked below them: a
 * kernel builds a new address space from the top. A wrong guess costs time, and changes no result.
 */
#pragma once

#include "engine/passes/index/origins.h"

/* At an interval's start. What it knows stays valid if the last watch ended at this very time. */
void bw_unborn_begin(const BwIdleRoot *likely, size_t count);
void bw_unborn_end(void);

bool bw_unborn_watches(uint64_t frame);

/* Give it every change to those frames, and each store to one that is no table. */
void bw_unborn_storing(uint64_t frame);
void bw_unborn_changed(const BwChange *word);

/*
 * After a step: appends a BwOrigin for each filled entry of these births whose last change it has
 * seen. Then appends to `rewatched` the frames that it begins or ceases to watch.
 */
void bw_unborn_after_step(const BwBirth *births, size_t count, GByteArray *origins,
                          GArray *rewatched);
