/* Breakpoint conditions, as GDB's agent expressions (GDB manual, appendix F). */
#pragma once

/* In place of an offset: the linear address of the next instruction. */
#define BW_PLACE_OF_PC UINT16_MAX

/* Where a register lies in the CPU's state. A size of 0 says that it is not there. */
typedef struct BwRegisterPlace {
    uint16_t offset;
    uint16_t size;
} BwRegisterPlace;

/* The places of the registers by their numbers, and then the bytecode. */
typedef struct BwCondition {
    uint32_t register_count;
    BwRegisterPlace registers[];
} BwCondition;

/*
 * Between two steps only. A condition that cannot be evaluated holds, so that the debugger gets
 * the stop, tries for itself, and says what is wrong.
 */
bool bw_condition_holds(const BwCondition *condition, size_t size);
