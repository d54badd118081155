/* The log that a killed recorder has left after its last checkpoint. */
#pragma once

#include "engine/format/tail.h"

typedef struct BwTail {
    BwReach reach;
    /* The CPUs' states at its end, or NULL. */
    GBytes *cpu;
    GByteArray *log;
} BwTail;

/* From now on, the interval's events are those of its tail. `start` is the time for a failure. */
const BwTail *bw_tail_load(uint32_t interval, uint64_t start);

/* NULL unless that of this interval is loaded. */
const BwTail *bw_tail_of(uint32_t interval);
