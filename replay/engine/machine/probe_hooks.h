/* The calls that the patches make from QEMU for an observer's probes. observer.c passes them on. */
#pragma once

/* Whether the observer wants bw_on_helper_access. */
extern bool bw_reports_helper_accesses;

/* The block's TCG operations are complete, and not yet compiled. */
void bw_add_probes(TranslationBlock *block);
/* A load or a store that one of QEMU's helpers has just made. */
void bw_on_helper_access(uint64_t vaddr, uint64_t low, uint64_t high, uint32_t oi, bool is_store,
                         uintptr_t ra);
