/*
 * The last accesses to each byte of RAM. Bytes that have only been accessed together share a cell.
 * Its size is bounded: it drops the pages that were used longest ago, and tells order.h so.
 */
#pragma once

#include "engine/passes/races/order.h"

/* The numbers of the bits in an access's traits. They are those of the protocol. */
typedef enum BwAccessTrait {
    BW_IT_READS,
    BW_IT_WRITES,
    BW_IT_LOCKED,
    /* The CPU reads the bytes and then writes them, in one instruction or in a few. */
    BW_IT_UPDATES,
    /* It writes another value than the one that was there. */
    BW_IT_CHANGES,
    /* Its instruction is that of a loop which waits for the bytes to change. */
    BW_IT_SPINS,
} BwAccessTrait;

#define BW_HAS(traits, name) (!!((traits)&BIT(BW_IT_##name)))

/* With no traits, there is none. `first_byte` and `last_byte` are the ends of its address. */
typedef struct BwPastAccess {
    BwPoint at;
    uint64_t rip;
} BwPastAccess;

typedef struct BwCell {
    BwPastAccess write;
    /* The last access of each of the last two CPUs, the later one first. */
    BwPastAccess latest[2];
    /* It is valid once there has been an access. */
    uint64_t value;
    bool was_locked;
} BwCell;

/* Accesses must not cross the bounds of a line. */
#define BW_LINE_SIZE 64

void bw_shadow_clear(void);

/* The cells of these bytes, each for `*width` of them, or NULL for a device's. */
BwCell *bw_shadow_cells(uint64_t paddr, unsigned size, uint64_t time, unsigned *width);

/* The last write to a byte, or NULL. */
const BwPastAccess *bw_shadow_last_write(uint64_t paddr);
