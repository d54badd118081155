/*
 * Learns where a stall may pay. An access is a chance if another thread of control later accesses
 * the same bytes, and one of the two writes: a stall before the first may turn them round.
 * A thread of control is known by its CPU, its stack, and whether it is an interrupt's handler.
 * The answer only guides a search, so it need not be exact.
 */
#pragma once

#include "engine/format/hunt.h"

/* An instruction that accesses memory. All but the first three fields belong to sharing.c. */
typedef struct BwHuntSite {
    uint64_t code;
    bool is_new, is_atomic;
    uint64_t run, hits;
} BwHuntSite;

typedef union BwHuntAccess {
    struct {
        uint8_t mmu_idx;
        bool is_store, is_first_of_instruction;
    };
    uint64_t bits;
} BwHuntAccess;

/* Before each run. */
void bw_sharing_begin(void);

/* Generated code calls this after a load or a store, with the first word of its value. */
void bw_sharing_note_access(uint64_t vaddr, uint64_t value, BwHuntSite *site, BwHuntAccess access);
/* The running CPU is about to take an interrupt. */
void bw_sharing_note_interrupt(void);
/* The running CPU has reached a device, and so may have woken another. */
void bw_sharing_note_device(void);

/* The run's BwChances, in their order. Those with no conflict are left out, except in new code. */
GArray *bw_sharing_chances(void);
