/* Sees the CPU change stacks or privilege levels, with no knowledge of the guest. */
#pragma once

#include "engine/machine/observer.h"

/* The last instruction that loaded the stack pointer from elsewhere, or was a far transfer. */
typedef struct BwStackLoad {
    uint64_t time;
    /* The stack pointer before it. */
    uint64_t from;
    bool is_iret;
} BwStackLoad;

extern BwStackLoad bw_last_stack_load;

/* With these probes, bw_run returns after each such instruction. */
extern const BwProbes bw_stack_probes;

/* The stack pointer with which the kernel is entered from user mode, or 0 if there is no TSS. */
uint64_t bw_entry_stack(void);

/* Two words, one of which is the return address in a leaf function or one with a frame pointer. */
void bw_guess_return_addresses(uint64_t words[2]);
