/* The messages between a hunt's engine and its parent. record/hunt/hunter.h has their order. */
#pragma once

#include "engine/format/base.h"

/* Parks a CPU just before an instruction, while the clock and the other CPUs go on. */
typedef struct BwStall {
    /* The instruction's RAM offset, or BW_NO_CODE. */
    uint64_t code;
    /* Which of its executions, counted from 1. With BW_NO_CODE, it is the time. */
    uint64_t hit;
    uint64_t ns;
    /* Once another CPU has run this instruction, that one waits instead, for as long. */
    uint64_t other_code;
    /* The stall begins this many steps later. */
    uint64_t delay;
} BwStall;

#define BW_NO_CODE UINT64_MAX

typedef enum BwPurpose { BW_TO_TRY, BW_TO_LEARN, BW_TO_RECORD } BwPurpose;

typedef struct BwOrder {
    uint64_t purpose;
    /* The run has hung when it reaches either limit. */
    uint64_t most_steps, most_ns;
    /* A turn has between `turn` and three times as many steps. */
    uint64_t turn, turn_seed;
    /* For tests: see bw_blocks_scramble. */
    uint64_t scramble;
    uint64_t stall_count;
} BwOrder;

typedef enum BwRunEnd {
    BW_RUN_TEXT,
    BW_RUN_HANG,
    BW_RUN_POWER_OFF,
    BW_RUN_REBOOT,
    BW_RUN_TRIPLE_FAULT,
    BW_RUN_PANIC,
    BW_RUN_DEBUG_EXIT,
    /* QEMU has stopped the machine, as it does when a disk is full. */
    BW_RUN_STOPPED,
} BwRunEnd;

typedef struct BwRunOutcome {
    uint64_t end;
    /* The number of the text that came. */
    uint64_t text;
    uint64_t steps, ns;
    /* Of the machine when the run was decided. */
    uint64_t digest;
    uint64_t stall_count, chance_count, console_size;
} BwRunOutcome;

/* A wait that has happened. */
typedef struct BwStalled {
    /* Its stall's place in the order. */
    uint64_t number;
    uint64_t time, cpu, ns;
} BwStalled;

/* How a later access to the same bytes, of which one is a write, relates to an earlier one. */
typedef enum BwConflict {
    /* There is none by another thread of control. */
    BW_CONFLICT_NONE,
    /* Its CPU has been woken since the earlier one, or has taken a lock from the earlier one's. */
    BW_CONFLICT_ORDERED,
    /* It could have come first, and one of the two is atomic, as an access to a lock is. */
    BW_CONFLICT_ATOMIC,
    /* It could have come first, and both are plain. */
    BW_CONFLICT_RACING,
} BwConflict;

/* A place for a stall: one execution of an instruction that accesses memory, or makes a call. */
typedef struct BwChance {
    uint64_t code, hit;
    /* The instruction of the first conflict, if another CPU ran it, and how much later it came. */
    uint64_t other_code, gap_ns;
    uint8_t conflict;
    /* Whether the boot never ran the instruction. */
    uint8_t is_new;
    uint8_t padding[2];
    /* Tells a kernel, its modules, a program and its libraries apart, by their addresses. */
    uint32_t region;
} BwChance;
