/*
 * Finds and translates blocks of guest code. Only the execution loop's lookups may walk the page
 * tables: a lookup between two chained blocks could be followed by a stop, and not by its step.
 */
#pragma once

/* The block at the PC, of `budget` steps at most. It is chained to the exit before it, if any. */
TranslationBlock *bw_block_within(unsigned budget, uintptr_t last_exit);

/* The instruction at the PC, as a block that runs even when attention is requested. */
TranslationBlock *bw_block_of_one(void);

void bw_blocks_abandon_lookup(void);

/* Whether this is the last operation of bw_gen_charge. */
bool bw_charges_step(const TCGOp *op);

/* Makes the instructions at these addresses, at least, ask the observer's breaks_at. */
void bw_blocks_arm_breakpoints(const uint64_t *addresses, size_t count);

/* The same for one instruction whose RAM offset is known, at far less cost. Do not mix the two. */
void bw_blocks_arm_one(uint64_t pc, uint64_t offset, bool armed);

/* Cuts blocks at random lengths, or not with a seed of 0. No state may depend on it. */
void bw_blocks_scramble(uint32_t seed);
