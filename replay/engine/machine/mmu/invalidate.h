/* How the guest flushes its TLB: by INVLPG, INVPCID, a write to a control register, or a fault. */
#pragma once

/* Removes each translation that could serve this address now, also from QEMU's soft TLB. */
void bw_invalidate_page(uint64_t vaddr, uintptr_t ra);

/* Removes those, and the upper entries that a walk for this address could start from. */
void bw_invalidate_for_fault(uint64_t vaddr, uintptr_t ra);
