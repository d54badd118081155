/* Lists every call, return, jump and interrupt in a stretch of the replay, for `history`. */
#pragma once

#include "engine/passes/calls/instructions.h"

typedef struct BwTransfer {
    /* Of the step that makes it. */
    uint64_t time;
    /*
     * Where the return address is, or at a jump the top of the stack. At the way into a handler or
     * out of it, that is the top of the interrupted code's stack. See bw_space_of_stack.
     */
    uint64_t slot, space;
    /* The address of the next instruction, or of the interrupted one, and where the CPU goes. */
    uint64_t after, target;
    uint32_t kind, cpu;
} BwTransfer;

typedef struct BwJumpEnds {
    uint64_t after, target;
} BwJumpEnds;

/*
 * Replays from now until a time, and appends the last `most`. A `slot` other than 0 selects those
 * that use it. The `ignored` jumps, which are sorted, are left out.
 */
void bw_list_transfers(uint64_t until, size_t most, uint64_t slot, const BwJumpEnds *ignored,
                       size_t ignored_count, GByteArray *out);
