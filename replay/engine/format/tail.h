/* The column `reach` of the table `tail`. The CPUs' states may follow this. */
#pragma once

#include "engine/format/base.h"

typedef struct BwReach {
    uint64_t interval, events;
    /* Under KVM the time means nothing. */
    uint64_t time, elapsed_ns;
} BwReach;
