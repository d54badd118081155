/*
 * What to note when a function is entered or returns: a list of readings. Each fills one cell of a
 * call's values, from a register or through an earlier reading's cell.
 */
#pragma once

/* The values begin with a bit for each reading, which is set if that one has failed. */
#define BW_MOST_READINGS 128

/* The numbers are those of the protocol. `base` and `other` are the numbers of earlier readings. */
typedef enum BwSource {
    /* Here `base` is a general register in the CPU's order, or one of BwOtherRegister. */
    BW_FROM_REGISTER,
    /* The number `offset`. */
    BW_FROM_CONSTANT,
    /* At `base` plus `offset`. */
    BW_FROM_MEMORY,
    /* The same, up to a zero byte. */
    BW_FROM_STRING,
    /* Each of the `other` words at `base` plus `offset`. The call gets a row for each. */
    BW_FROM_ARRAY,
    /* `base` minus `other`. */
    BW_FROM_DIFFERENCE,
    /*
     * Linux's `struct page` for the address `base`, or that of its compound page. The array of them
     * is at `offset`, and here `other` is the size of one.
     */
    BW_FROM_HEAD_PAGE,
} BwSource;

typedef enum BwOtherRegister {
    /* The linear address of the top of the stack. */
    BW_REGISTER_STACK = 16,
    /* The kernel's base of GS, whether or not it is swapped in. */
    BW_REGISTER_PER_CPU,
    /* In its ten bytes. */
    BW_REGISTER_ST0,
    /* The other 15 follow. */
    BW_REGISTER_XMM0,
} BwOtherRegister;

typedef struct BwReading {
    uint64_t source, base, other, offset;
    /* Where its cell is in the values. A cell has at least 8 bytes. */
    uint64_t cell, size;
} BwReading;

/* Fails the request unless the readings stay within values of this size. */
void bw_readings_check(const BwReading *readings, size_t count, size_t values_size);

/* Takes the readings from `first` until before `end`, and calls `done` once for each row. */
void bw_readings_take(const BwReading *readings, size_t first, size_t end, uint8_t *values,
                      void (*done)(void *opaque), void *opaque);
