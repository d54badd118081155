/*
 * Looks into, and drops entries from, QEMU's soft TLB in the middle of an access. tlb_flush() may
 * resize the table, which an access that spans two pages still points into.
 */
#pragma once

#define BW_EVERY_PAGE 64

/* Drops what lies in the page of 2^bits bytes around an address. */
void bw_soft_tlb_evict(uint64_t vaddr, unsigned bits);

/* Drops, on every CPU, each entry that lets the guest write to this page of host memory. */
void bw_soft_tlb_evict_writers(const uint8_t *host);

/* Between two steps. QEMU itself resizes only when it flushes, which a guest may never cause. */
void bw_soft_tlb_grow_if_crowded(void);

/* Notes a fill that no write to CR3 may leave there. */
void bw_soft_tlb_note_local(uint64_t vaddr, int mode);

/* Drops those. False if there were so many that a flush is quicker. */
bool bw_soft_tlb_evict_local(void);

/* The host's address of the code at `pc`, if the CPU can fetch it with no fill, and else 0. */
uintptr_t bw_soft_tlb_code_at(uint64_t pc);

/* 32-bit code has reached past 4 GiB, so a page may be held under a second address. */
void bw_soft_tlb_note_wrap(void);
