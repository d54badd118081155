/* The calls that the patches make from QEMU for a memory trace. */
#pragma once

/* Whether rows are being gathered. */
extern bool bw_tracing;

/* probes.c. The block's TCG operations are complete, and not yet compiled. */
void bw_add_probes(TranslationBlock *block);

/* accesses.c. A load or a store that one of QEMU's helpers has just made, while tracing. */
void bw_on_helper_access(uint64_t vaddr, uint64_t low, uint64_t high, uint32_t oi, bool is_store,
                         uintptr_t ra);
