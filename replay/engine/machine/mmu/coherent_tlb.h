/*
 * The TLB of a recording of format 1 that was made on hardware. That recorder kept KVM's shadow
 * tables in step with the guest's, so the guest never saw a stale translation. Its replay has no
 * TLB model, and empties the soft TLB whenever an entry behind it is written.
 */
#pragma once

#include "engine/machine/mmu/walk.h"

bool bw_tlb_is_coherent(void);
void bw_coherent_init(void);

/* The soft TLB is about to hold what this walk found. */
void bw_coherent_depend_on(const BwWalk *walk);

/* The soft TLB must not outlast the current step. Like bw_stop_after_step, this may not return. */
void bw_coherent_expire(uintptr_t ra);

/* Whether stores to the page at this physical address must be reported. */
bool bw_coherent_watches(uint64_t paddr);
void bw_coherent_before_store(uint64_t vaddr, uint64_t paddr, unsigned size, uintptr_t ra);

/* Something other than the CPU or the MMU has written to the page at this RAM offset. */
void bw_coherent_page_changed(uint64_t offset);

void bw_coherent_after_step(void);

/* QEMU is emptying the soft TLB for a write to CR3. */
void bw_coherent_flushed(void);
