/* Puts a call before each hooked instruction, and after the stack access of each CALL and RET. */
#pragma once

#include "engine/machine/observer.h"

extern const BwProbes bw_call_probes;

/* Between two steps: from now on, the instructions at this address's page offset have a probe. */
void bw_probe_entries_at(uint64_t address);

/* calls.c has these. `steps_left` counts the instruction itself, and the rest of its block. */
void bw_on_entry(uint32_t page_offset, uint32_t steps_left);
/* `target` is 0 for a CALL. */
void bw_on_use_of_slot(uint64_t slot, uint64_t target);
