/* How the guest flushes its TLB: by INVLPG, by writing a control register, and by faulting. */
#pragma once

/* Removes each translation of this address from the TLB model and from QEMU's soft TLB. */
void bw_invalidate_page(uint64_t vaddr, uintptr_t ra);
