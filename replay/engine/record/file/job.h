/* What the recorder hands to the writer thread at each checkpoint. */
#pragma once

#include "engine/machine/memory/usage.h"
#include "engine/machine/mmu/roots_seen.h"
#include "engine/record/file/dma_pages.h"
#include "engine/record/file/pacing.h"
#include "engine/record/file/page_copies.h"

typedef struct BwConsoleByte {
    uint64_t time;
    uint8_t byte;
} BwConsoleByte;

/* A checkpoint, and the interval that it ends. */
typedef struct BwJob {
    int64_t checkpoint;
    uint64_t time;
    int64_t elapsed_ns, pause_ns;
    unsigned cpu_count;
    /* Sorting the TLBs is left to the writer. */
    GBytes *cpu, *tlb, *map;
    /* Page numbers as uint32_t, and their contents. */
    GArray *pages;
    BwPageCopies *copies;
    GByteArray *log;
    uint64_t event_count;
    /* Of BwConsoleByte, and a set of BwRootSeen. */
    GArray *console;
    GHashTable *roots_seen;
    /* Under KVM it is NULL, and the timing pass makes the summary. */
    BwUsage *usage;
    BwDmaPages *dma_pages;
    BwWork work;
} BwJob;
