/*
 * Notes which bytes an interval writes and runs, for the index. That is whatever would hit a
 * watchpoint or a breakpoint of debug/stops.h, so the two must change together.
 *
 * Physical addresses are exact. A virtual page gets all that was written to the frames behind it,
 * through whichever address: by the CPU if it had that mapping in its soft TLB, and from outside if
 * aliases.h names it.
 */
#pragma once

#include "engine/format/written_bytes.h"
#include "engine/passes/store_watcher.h"

/*
 * Replays the interval from its checkpoint, where the machine must be, with this watcher. Appends
 * its blobs, as bw_writes_encode does. `aliases_hold` says whether aliases.h knows the page tables
 * as they are at that point within a step.
 */
void bw_note_writes(uint32_t interval, const BwStoreWatcher *watcher,
                    bool (*aliases_hold)(uint64_t time), GByteArray *out);

/*
 * `blobs` has some, each after its size in 64 bits and a byte with its interval's place in the
 * scope, which the size includes. Appends blobs with all of their bytes that lie in the scope's
 * keys, or nothing if one of them is damaged.
 */
void bw_unite_writes(const BwWritesScope *scope, bool keeps_slices, const uint8_t *blobs,
                     size_t size, GByteArray *out);
