/*
 * Probes that tell which instructions run, and which registers each of them may write. While nobody
 * listens, they cost a test for each block.
 */
#pragma once

#include "engine/machine/observer.h"

/*
 * The bits in a mask of registers. The general and the vector registers have 16 each, in the order
 * of their encoding. Every instruction counts as a writer of the last.
 */
typedef enum BwRegisterBit {
    BW_GENERAL_BIT = 0,
    BW_VECTOR_BIT = 16,
    BW_X87_BIT = 32,
    BW_RIP_AND_FLAGS_BIT,
} BwRegisterBit;

/* An instruction's bytes, padded with zeros. The size is 0 for code in MMIO. */
typedef struct BwEncoding {
    uint8_t code[15], size, code_bits;
} BwEncoding;

typedef struct BwProbedInstruction {
    /* This may name too many registers, and never names too few. */
    uint64_t writes;
    BwEncoding encoding;
    /* What it writes may vary, with no probe to tell. */
    bool is_unsure;
} BwProbedInstruction;

typedef struct BwProbedBlock {
    /* For the listener to remember what it made of the block. Both start as 0. */
    uint64_t seen_in;
    int verdict;
    int count;
    BwProbedInstruction instructions[];
} BwProbedBlock;

typedef struct BwRegisterListener {
    uint64_t registers;
    /*
     * A block that may write one of them begins, or its last instruction is a rep that repeats. The
     * last instruction is the step at `last_time`, unless the block is left early.
     */
    void (*block)(BwProbedBlock *block, bool repeats, uint64_t last_time);
    /* The condition of a CMOV to one of them holds. It may be NULL. */
    void (*conditional_move)(uint64_t time);
} BwRegisterListener;

extern const BwProbes bw_register_probes;

/* Replays up to a time. The observer must have the probes above. */
void bw_listen_to_registers(const BwRegisterListener *listener, const BwObserver *observer,
                            uint64_t until);
