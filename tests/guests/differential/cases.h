/*
 * Runs instruction sequences in user mode, each from a seeded state, and lists what they changed.
 * The same code is a program for the host and a part of a guest. tests/rig/differential/ has the
 * Python side of these layouts.
 */
#pragma once

#include <stdint.h>

/* A writable page, a hole, and a read-only page. */
#define DATA 0x1000000
#define CASES 0x1200000
#define OUTPUT 0x3000000
#define MEMORY_END 0x6000000

#define USER_CS32 0x23
#define USER_DS 0x2b
#define USER_CS64 0x33

typedef struct State {
    uint64_t vector, fault_page, rip, flags, registers[16];
    /* What FXSAVE stores, and then the upper halves of the YMM registers. */
    uint64_t legacy[64], upper[32];
    /* The end of the writable page. */
    uint64_t memory[128];
} State;

typedef struct Case {
    /* It ends with INT3. */
    uint8_t code[48];
    uint64_t seed;
    uint8_t is_32_bit, style, is_calm, is_narrow, has_avx, setting_count, unused[2];
    /* Words of the state that are not left to the seed. */
    uint8_t indexes[16];
    uint64_t values[16];
} Case;

extern State state;

/* Whoever catches the exception that ends a case fills in `state`'s first words, and goes here. */
void leave_case(void);

/*
 * The cases end with one whose seed is 0. The output has its own size, and then for each case the
 * number of changed words, and the index and the changed bits of each. All are 64-bit numbers.
 */
void run_cases(void);
