/*
 * A landmark is 32 bits about the general registers, kept with every event. It is a plain and a
 * weighted sum, so that when one register differs, the two errors tell which.
 */
#pragma once

#include "engine/log/event.h"

/* An event of the current step, with its time, RIP and landmark filled in. */
BwEvent bw_event_here(BwEventKind kind, uintptr_t ra);

/* That of an untimed log, which is blind to the flags that a register may have been loaded with. */
uint32_t bw_untimed_landmark(const uint64_t *regs);

/* The one register that explains two different landmarks, or NULL if no single one does. */
const char *bw_landmark_culprit(uint32_t one, uint32_t other);
