/*
 * Measures the CPUs' turns under KVM, where nothing counts steps. Once its time is used, a turn
 * ends at the guest's next exit of its own. A CPU that spins makes none, so a timer forces one.
 */
#pragma once

#include "engine/format/mark.h"

/* On the vCPU's thread, these bracket each run of a CPU up to a mark. */
void bw_turn_resume(void);
void bw_turn_suspend(void);

/* Whether it is worth a mark of this kind to end the turn now. */
bool bw_turn_ends_at(BwMarkKind kind);

/* The dearer these are on this host, the longer the turns become. */
void bw_turn_note_forced_mark(int64_t cost_ns);
