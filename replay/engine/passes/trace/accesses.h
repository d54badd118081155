/* Gathers a trace's rows while the machine runs, and pauses it when there are enough. */
#pragma once

#include "engine/format/event.h"
#include "engine/passes/trace/filter.h"

/* Up to 8 bytes within one page. Only the CPU's have a virtual address. */
typedef struct BwTraceRow {
    uint64_t time, rip, cr3, vaddr, paddr, value;
    uint8_t size, access, actor;
} BwTraceRow;

/* What is known of an access when its code is translated. It fits one argument of a probe. */
typedef union BwSite {
    struct {
        uint8_t size, access, mmu_idx;
        /* Whether the value's bytes are in the other order in memory, as MOVBE has them. */
        bool swapped;
        /* As in a BwPlaceInBlock, where the instruction's address is known only within its page. */
        uint16_t instructions_left, page_offset;
    };
    uint64_t bits;
} BwSite;

/* Starts with no rows. The run pauses after the step that makes `enough` of them. */
void bw_accesses_start(size_t enough);
void bw_accesses_stop(void);
const BwTraceRow *bw_accesses_rows(size_t *count);

/* Generated code calls these: after a load or a store, and before an instruction. */
void bw_probe_data(uint64_t vaddr, uint64_t value, BwSite site);
void bw_probe_fetch(BwSite site);
/* And this one before an instruction that may be starting again. */
void bw_probe_restart(void);

/* A write within one page by the MMU, DMA or a patch, with the bytes that it leaves. */
void bw_accesses_add_effect(const BwEvent *event, uint64_t paddr, const uint8_t *bytes,
                            size_t size);
