/* The calls that the patches make as translated code comes and goes. */
#pragma once

/* jump_cache.c. A block has been invalidated. */
void bw_jumps_doubt_blocks(void);

/*
 * ram.c. Marks the page at this RAM offset as one with code, if the soft TLB traps its stores
 * already. Returns whether it did.
 */
bool bw_trap_for_code(uint64_t offset);
