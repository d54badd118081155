/*
 * Runs one instruction on the CPU of this process. Each form has a stub that was assembled with the
 * engine, and works on fixed registers. A recording only chooses among the stubs and gives them
 * values, so none of its bytes is ever run and none of its values is an address.
 */
#pragma once

#include "engine/machine/hardware/hooks.h"

#define BW_NO_STUB 0xffff

/* Register 0 is the destination and the first source, and register 2 the last source. */
typedef struct BwNativeRegisters {
    uint8_t vectors[3][32];
    uint64_t rax, rcx, rdx, flags;
    uint32_t mxcsr;
} BwNativeRegisters;

typedef enum BwNativeEnd { BW_NATIVE_DONE, BW_NATIVE_FAULTED, BW_NATIVE_UNKNOWN } BwNativeEnd;

/* BW_NO_STUB if the form has none. */
unsigned bw_native_stub(BwForm form);

/* MM0 and MM2 are loaded from the vectors too, and with `to_mmx` MM0 is stored to the first. */
BwNativeEnd bw_native_run(unsigned stub, bool to_mmx, BwNativeRegisters *registers);

/* A memory form uses `operand`. Only the arithmetic flags in `flags` count. */
BwNativeEnd bw_native_run_x87(unsigned opcode, X86LegacyXSaveArea *image, uint8_t operand[10],
                              uint64_t *flags);
