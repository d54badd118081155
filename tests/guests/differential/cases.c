#include "cases.h"

#define WORDS (sizeof(State) / 8)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define ONE_OF(array) (array)[below(COUNT(array))]
#define WINDOW ((volatile uint64_t *)(DATA + 4096 - sizeof(state.memory)))

enum { INTEGERS, SINGLES, DOUBLES };

void enter_case(unsigned code_selector, unsigned has_avx);

State state __attribute__((aligned(64)));
static uint64_t seed;
/* A calm case has ordinary numbers, a sound x87 stack and no unmasked exception. */
static int is_calm;

static uint64_t any(void)
{
    uint64_t mixed = seed += 0x9e3779b97f4a7c15;

    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    return mixed ^ mixed >> 31;
}

static uint32_t below(uint32_t limit)
{
    return (any() >> 32) * limit >> 32;
}

static uint64_t integer(void)
{
    static const uint64_t edges[] = {0,
                                     0,
                                     1,
                                     0x7f,
                                     0x80,
                                     0xff,
                                     0x7fff,
                                     0x8000,
                                     0xffff,
                                     0x7fffffff,
                                     0x80000000,
                                     0xffffffff,
                                     INT64_MAX,
                                     1ull << 63,
                                     UINT64_MAX,
                                     0x8000800080008000,
                                     0x8000000080000000,
                                     0x7f807f80ff0100ff};

    switch (below(5)) {
    case 0:
        return ONE_OF(edges);
    case 1:
        return below(70);
    case 2:
        return (int64_t)any() >> below(64);
    default:
        return any();
    }
}

/* The biased exponent, and the fraction at the top of a word. */
static uint64_t exponent_and_fraction(unsigned largest, uint64_t *fraction)
{
    const uint64_t edges[] = {0, 0, 1, 2, largest - 1, largest, largest, largest / 2 + 63};
    const uint64_t fractions[] = {0, 0, 1ull << 63, UINT64_MAX, any(), any() >> 20};

    if (is_calm || below(2)) {
        *fraction = below(4) ? any() : any() << 58;
        return largest / 2 - 8 + below(44);
    }
    *fraction = ONE_OF(fractions);
    return below(4) ? ONE_OF(edges) : below(largest);
}

static uint64_t number(unsigned exponent_bits, unsigned fraction_bits)
{
    uint64_t fraction, exponent = exponent_and_fraction((1 << exponent_bits) - 1, &fraction);
    uint64_t sign = below(2);

    return (sign << exponent_bits | exponent) << fraction_bits | fraction >> (64 - fraction_bits);
}

static uint64_t word(unsigned style)
{
    uint64_t low = style == SINGLES ? number(8, 23) : 0;

    return style == SINGLES   ? low | number(8, 23) << 32
           : style == DOUBLES ? number(11, 52)
                              : integer();
}

static void seed_x87(void)
{
    static const uint64_t precisions[] = {0, 0x200, 0x300, 0x300};
    uint64_t masks = is_calm || below(2) ? 0x3f : below(64), raised = below(2) ? below(64) : 0;
    uint64_t top = below(8), in_use = is_calm || below(2) ? 0xff ^ 1u << (top + 7) % 8 : below(256);
    uint64_t control = 0x40 | masks | ONE_OF(precisions), status = top << 11 | (any() & 0x4700);

    control |= below(4) << 10;
    raised &= below(8) ? masks : 0x3f;
    status |= raised | (raised & ~masks ? 0x8080 : 0);
    state.legacy[0] = control | status << 16 | in_use << 32;
    for (unsigned i = 0; i < 8; i++) {
        uint64_t fraction, exponent = exponent_and_fraction(0x7fff, &fraction);
        uint64_t integer_bit = !exponent == (!is_calm && !below(16));

        state.legacy[4 + 2 * i] = integer_bit << 63 | fraction >> 1;
        state.legacy[5 + 2 * i] = below(2) << 15 | exponent;
    }
}

static void seed_state(const Case *one)
{
    uint64_t *words = (uint64_t *)&state;

    seed = one->seed;
    is_calm = one->is_calm;
    for (unsigned i = 0; i < WORDS; i++) {
        words[i] = 0;
    }
    state.rip = (uintptr_t)one->code;
    state.flags = 0x202 | (any() & 0xcd5);
    for (unsigned i = 0; i < 16; i++) {
        state.registers[i] = one->is_narrow ? (uint32_t)integer() : integer();
    }
    seed_x87();
    /* MXCSR, and then its masks. */
    state.legacy[3] = below(2) ? any() & 0xe07f : 0;
    state.legacy[3] |= is_calm || below(2) ? 0x1f80 : any() & 0x1f80;
    for (unsigned i = 0; i < 32; i++) {
        state.legacy[20 + i] = word(one->style);
        state.upper[i] = word(one->style);
    }
    for (unsigned i = 0; i < COUNT(state.memory); i++) {
        state.memory[i] = word(one->style);
    }
    for (unsigned i = 0; i < one->setting_count; i++) {
        words[one->indexes[i]] = one->values[i];
    }
}

void run_cases(void)
{
    static uint64_t before[WORDS];
    const uint64_t *words = (uint64_t *)&state;
    uint64_t *out = (uint64_t *)OUTPUT + 1;

    for (const Case *one = (Case *)CASES; one->seed; one++) {
        uint64_t *count = out++;

        seed_state(one);
        for (unsigned i = 0; i < WORDS; i++) {
            before[i] = words[i];
        }
        for (unsigned i = 0; i < COUNT(state.memory); i++) {
            WINDOW[i] = state.memory[i];
        }
        enter_case(one->is_32_bit ? USER_CS32 : USER_CS64, one->has_avx);
        for (unsigned i = 0; i < COUNT(state.memory); i++) {
            state.memory[i] = WINDOW[i];
        }
        for (unsigned i = 0; i < WORDS; i++) {
            if (words[i] != before[i]) {
                *out++ = i;
                *out++ = words[i] ^ before[i];
            }
        }
        *count = (out - count) / 2;
    }
    *(uint64_t *)OUTPUT = (uintptr_t)out - OUTPUT;
}
