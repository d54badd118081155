/* Gathers a trace's rows while the machine runs, and pauses it when there are enough. */
#pragma once

#include "engine/format/event.h"
#include "engine/machine/observer.h"
#include "engine/passes/trace/filter.h"

/* Up to 8 bytes within one page. Only the CPU's have a virtual address. */
typedef struct BwTraceRow {
    uint64_t time, rip, cr3, vaddr, paddr, value;
    uint8_t size, access, actor, cpu;
    /* Whether its instruction is atomic. It is no column of a trace. */
    bool locked;
} BwTraceRow;

/* What is known of an access when its code is translated. It fits one argument of a probe. */
typedef union BwSite {
    struct {
        uint8_t size, access, mmu_idx;
        /* Whether the value's bytes are in the other order in memory, as MOVBE has them. */
        bool swapped : 1;
        bool locked : 1;
        /* The block's steps from this instruction on, and the instruction's offset in its page. */
        uint16_t instructions_left, page_offset;
    };
    uint64_t bits;
} BwSite;

/*
 * Replays from now up to a time, or through the step that makes `enough` rows. The rows are valid
 * until the next call.
 */
const BwTraceRow *bw_gather_accesses(const BwProbes *probes, uint64_t until, size_t enough,
                                     size_t *count);

/* Replays up to a time under an observer with probes, which must take the rows after its steps. */
void bw_observe_accesses(BwObserver observer, uint64_t until, size_t enough);
/* The rows since the last call. They are valid until the machine runs on. */
const BwTraceRow *bw_take_accesses(size_t *count);

/* Generated code calls these: after a load or a store, and before an instruction. */
void bw_probe_data(uint64_t vaddr, uint64_t value, BwSite site);
void bw_probe_fetch(BwSite site);
/* And this one before an instruction that may be starting again. */
void bw_probe_restart(void);
