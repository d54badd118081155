/* Quick reads of virtual memory from a probe. They set no bit and leave the TLB alone. */
#pragma once

#include "engine/machine/vcpu.h"

/* Call it before a series of reads, whenever the guest has run since the last. */
void bw_peek_afresh(void);

/* Returns how many of the bytes are mapped. It also sees a kernel that Linux's PTI has hidden. */
size_t bw_peek(uint64_t vaddr, void *to, size_t size);

/* 0 if it is not mapped. */
uint64_t bw_peek_number(uint64_t vaddr, size_t size);

/*
 * What tells the stack at an address from others at the same one. In user mode that is the root,
 * since the frame changes with copy-on-write. In the kernel it is the frame, since the root does.
 */
uint64_t bw_space_of_stack(uint64_t vaddr);
uint64_t bw_space_of_context(const BwContext *context);
