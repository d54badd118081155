#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/mmu/walk.h"
#include "engine/passes/calls/peeking.h"
#include "engine/passes/calls/readings.h"
#include "engine/play/file/failure.h"

/* A count above this is garbage. Linux's largest arrays of objects fill a few pages. */
#define LONGEST_ARRAY 65536
#define XMM_COUNT 16
#define XMM_SIZE 16
/* In a `struct page`: the address of the compound page's head plus 1, or an even number. */
#define COMPOUND_HEAD 8

static bool is_sound(const BwReading *reading, size_t number)
{
    switch (reading->source) {
    case BW_FROM_REGISTER:
        return reading->base < BW_REGISTER_XMM0 + XMM_COUNT && reading->size <= XMM_SIZE;
    case BW_FROM_CONSTANT:
        return true;
    case BW_FROM_ARRAY:
    case BW_FROM_DIFFERENCE:
        return reading->base < number && reading->other < number;
    default:
        return reading->source <= BW_FROM_HEAD_PAGE && reading->base < number;
    }
}

void bw_readings_check(const BwReading *readings, size_t count, size_t values_size)
{
    for (size_t i = 0; i < count; i++) {
        const BwReading *reading = &readings[i];

        if (i >= BW_MOST_READINGS || !is_sound(reading, i) || reading->cell > values_size ||
            MAX(reading->size, 8) > values_size - reading->cell) {
            bw_fail(BW_REFUSED, 0, "a reading is malformed");
        }
    }
}

static void read_register(uint64_t number, uint8_t *cell, size_t size)
{
    uint64_t words[2] = {0};

    if (number >= BW_REGISTER_XMM0) {
        memcpy(words, &bw_env->xmm_regs[number - BW_REGISTER_XMM0], XMM_SIZE);
    } else if (number == BW_REGISTER_ST0) {
        words[0] = bw_env->fpregs[bw_env->fpstt].d.low;
        words[1] = bw_env->fpregs[bw_env->fpstt].d.high;
    } else if (number == BW_REGISTER_PER_CPU) {
        words[0] = bw_env->segs[R_GS].base >> 63 ? bw_env->segs[R_GS].base : bw_env->kernelgsbase;
    } else {
        words[0] = number == BW_REGISTER_STACK ? bw_context().stack : bw_env->regs[number];
    }
    memcpy(cell, words, size);
}

static bool read_string(uint64_t address, uint8_t *cell, size_t size)
{
    size_t mapped = bw_peek(address, cell, size), length = strnlen((char *)cell, mapped);

    /* Calls with the same text share their values, whatever follows it. */
    memset(cell + length, 0, size - length);
    return length < mapped || mapped == size;
}

static bool read_head_page(const BwReading *reading, uint64_t vaddr, uint8_t *cell)
{
    uint64_t paddr, page, head;

    if (!bw_translate(vaddr, &paddr)) {
        return false;
    }
    page = reading->offset + (paddr >> BW_PAGE_BITS) * reading->other;
    head = bw_peek_number(page + COMPOUND_HEAD, 8);
    stq_le_p(cell, head & 1 ? head - 1 : page);
    return true;
}

static bool has_failed(const uint8_t *values, size_t number)
{
    return values[number / 8] >> number % 8 & 1;
}

static void note_outcome(uint8_t *values, size_t number, bool has_worked)
{
    values[number / 8] = deposit32(values[number / 8], number % 8, 1, !has_worked);
}

static bool take(const BwReading *readings, size_t number, uint8_t *values)
{
    const BwReading *reading = &readings[number];
    uint8_t *cell = values + reading->cell;
    uint64_t base;

    memset(cell, 0, MAX(reading->size, 8));
    if (reading->source == BW_FROM_REGISTER) {
        read_register(reading->base, cell, reading->size);
        return true;
    }
    if (reading->source == BW_FROM_CONSTANT) {
        stq_le_p(cell, reading->offset);
        return true;
    }
    if (has_failed(values, reading->base)) {
        return false;
    }
    base = ldq_le_p(values + readings[reading->base].cell);
    switch (reading->source) {
    case BW_FROM_STRING:
        return base && read_string(base + reading->offset, cell, reading->size);
    case BW_FROM_DIFFERENCE:
        stq_le_p(cell, base - ldq_le_p(values + readings[reading->other].cell));
        return true;
    case BW_FROM_HEAD_PAGE:
        return read_head_page(reading, base, cell);
    default:
        return bw_peek(base + reading->offset, cell, reading->size) == reading->size;
    }
}

void bw_readings_take(const BwReading *readings, size_t first, size_t end, uint8_t *values,
                      void (*done)(void *opaque), void *opaque)
{
    for (size_t number = first; number < end; number++) {
        const BwReading *reading = &readings[number];
        uint64_t array, count;

        if (reading->source != BW_FROM_ARRAY) {
            note_outcome(values, number, take(readings, number, values));
            continue;
        }
        array = ldq_le_p(values + readings[reading->base].cell) + reading->offset;
        count = ldq_le_p(values + readings[reading->other].cell);
        for (uint64_t i = 0; count <= LONGEST_ARRAY && i < count; i++) {
            stq_le_p(values + reading->cell, bw_peek_number(array + 8 * i, 8));
            bw_readings_take(readings, number + 1, end, values, done, opaque);
        }
        return;
    }
    done(opaque);
}
