/* Finds the instructions of a block that has just been translated, to put probes beside them. */
#pragma once

/* How control moves. The numbers are those of the protocol. */
typedef enum BwTransferKind {
    BW_TRANSFER_CALL,
    BW_TRANSFER_RETURN,
    BW_TRANSFER_JUMP,
    /* SYSCALL or SYSENTER. */
    BW_TRANSFER_SYSTEM_CALL,
    /* The delivery of an interrupt or an exception, which is no instruction. */
    BW_TRANSFER_INTERRUPT,
    /* IRET, SYSRET or SYSEXIT. */
    BW_TRANSFER_RESUME,
    BW_NO_TRANSFER,
} BwTransferKind;

/* Each of these transfers ends its block. Conditional jumps and far calls count as none. */
typedef struct BwLastInstruction {
    TCGOp *start;
    BwTransferKind kind;
    unsigned page_offset, size;
} BwLastInstruction;

BwLastInstruction bw_last_instruction(const TranslationBlock *block);

/* Of the instruction that this insn_start operation begins. */
unsigned bw_page_offset_of(TCGOp *start);

/* In a probe: the linear address of the running block's instruction at this page offset. */
uint64_t bw_pc_in_block(unsigned page_offset);

/*
 * Whether a function's first instruction has a rep, or is the target of one of its own jumps. It
 * looks at every byte, so it may err towards true.
 */
bool bw_may_loop_to_start(uint64_t function, uint64_t size);
