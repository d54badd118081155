/* Finds the loads and stores among a block's TCG operations, and puts calls after them. */
#pragma once

#include "exec/memopidx.h"
#include "tcg/helper-info.h"

typedef struct BwAccessOp {
    TCGOp *op;
    MemOpIdx oi;
    bool is_store;
    /* How many words of up to 64 bits its value has. */
    unsigned words;
} BwAccessOp;

/* Call this once for each block, before its first probe. */
void bw_prepare_access_probes(void);

/* False if the operation is no load or store of the guest's memory. */
bool bw_find_access(TCGOp *op, BwAccessOp *access);

/*
 * Calls the probe after the access, once for each of the first `words` words of its value. The
 * 64-bit arguments are the word's address, the word, `first`, and `*second` unless that is NULL.
 */
void bw_probe_access(const BwAccessOp *access, unsigned words, TCGHelperInfo *probe, uint64_t first,
                     const uint64_t *second);
