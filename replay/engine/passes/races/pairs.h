/* Collects racing pairs. Those with the same instructions and traits share a row. */
#pragma once

#include "engine/passes/races/shadow.h"

/* The numbers of the bits in a pair's traits. They are those of the protocol. */
typedef enum BwPairTrait {
    /* The first access came between two of the other CPU's that belong together. */
    BW_PAIR_INTERLEAVED,
    /* Locked instructions work on these bytes too. */
    BW_PAIR_ON_ATOMIC,
} BwPairTrait;

typedef struct BwRacer {
    uint64_t time, rip, paddr;
    uint16_t size, cpu;
    uint32_t traits;
} BwRacer;

/* It shows the pair that is nearest to a stall, or else the first one. */
typedef struct BwRaceRow {
    BwRacer first, second;
    /* The second access's address. */
    uint64_t vaddr, count;
    /* A stall of either CPU before the other's access, or BW_NEVER, and how far from its own. */
    uint64_t stall;
    uint32_t steps_from_stall, traits;
} BwRaceRow;

/* Only pairs whose second access is at `start` or later count. */
void bw_pairs_start(uint64_t start);

/* Both accesses cover the byte at `paddr`, which the second one reaches at `vaddr`. */
void bw_pairs_add(const BwPastAccess *first, const BwPastAccess *second, uint64_t paddr,
                  uint64_t vaddr, unsigned traits);

/* A write to this byte ends an update. It adds its traits to the pairs of the update's read. */
void bw_pairs_note_update(const BwPastAccess *read, const BwPastAccess *write, uint64_t paddr);
void bw_pairs_note_spin(uint64_t rip);
/* The CPU is parked here, on purpose. */
void bw_pairs_note_stall(BwPoint point);

/* Appends the rows, in no order. */
void bw_pairs_list(GByteArray *out);
