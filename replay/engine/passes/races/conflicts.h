/* Compares each access with the last ones to its bytes, and passes the unordered pairs on. */
#pragma once

#include "engine/passes/trace/accesses.h"

void bw_conflicts_start(void);

/* `read` and `write` are those of one instruction to the same bytes. One of them may be NULL. */
void bw_conflicts_access(const BwTraceRow *read, const BwTraceRow *write);

/* A device has written these bytes, so no CPU's write lives on in them. */
void bw_conflicts_overwritten(const BwTraceRow *write);

/* The CPU has run PAUSE. */
void bw_conflicts_pause(unsigned cpu, uint64_t time);
