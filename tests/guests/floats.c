/*
 * Uses what a real CPU does in another way than TCG, under timer interrupts. Each result goes into
 * a sum or stays in memory, so a replay that gets one wrong diverges.
 */
#include "runtime.h"

#define ROUNDS 400

volatile uint32_t ticks, simd_faults, x87_faults;
uintptr_t sum;
uint32_t environments[ROUNDS][7], estimates[ROUNDS][4];
uint8_t image[512] __attribute__((aligned(16)));

HANDLER on_timer(Frame *frame __attribute__((unused)))
{
    ticks++;
    out8(0x20, 0x20);
}

HANDLER on_simd_fault(Frame *frame __attribute__((unused)))
{
    simd_faults++;
    __asm__ volatile("ldmxcsr %0" : : "m"((uint32_t){0x1f80}));
}

HANDLER on_x87_fault(Frame *frame __attribute__((unused)))
{
    x87_faults++;
    __asm__ volatile("fnclex");
}

static void add(uintptr_t value)
{
    sum = sum * 31 + value;
}

/* Runs x87 code on two numbers that depend on the round, and adds up its result and its status. */
#define X87(code)                                                                                  \
    do {                                                                                           \
        uint32_t result[3] = {0};                                                                  \
        uint16_t status;                                                                           \
                                                                                                   \
        __asm__ volatile("fninit; fildl %2; fldpi; fdivrp; fldlg2; fidivl %2;" code                \
                         "; fnstsw %1; fstpt %0"                                                   \
                         : "+m"(result), "=m"(status)                                              \
                         : "m"(round));                                                            \
        add(result[0] ^ result[1] ^ result[2] ^ status);                                           \
    } while (0)

static void use_x87(uint32_t round)
{
    X87("fsin");
    X87("fxch; fcos");
    X87("fsincos; faddp");
    X87("fptan; fstp %%st(0)");
    X87("fpatan");
    X87("f2xm1");
    X87("fyl2x");
    X87("fyl2xp1");
    X87("fsqrt");
    X87("fxch; fprem");
    X87("fmulp; frndint");
    X87("fsts %0; flds %0");
    /* The stack underflows, and then overflows. */
    X87("fadd %%st(5), %%st");
    X87(".rept 7; fld1; .endr");
    __asm__ volatile("fninit; fld1; fidivl %1; fnstenv %0"
                     : "=m"(environments[round - 1])
                     : "m"(round));
    add(environments[round - 1][0] ^ environments[round - 1][1] ^ environments[round - 1][2]);
}

static void use_sse(uint32_t round)
{
    static const uint32_t odd_numbers[][4] = {{0x7fc00001, 1, 0x7f800001, 0x00800000},
                                              {0x7fc00002, 3, 0xffc00005, 0x3f000001}};
    uint32_t product[4], mxcsr = 0x1f80;

    __asm__ volatile("cvtsi2ss %1, %%xmm0; rcpss %%xmm0, %%xmm1; unpcklps %%xmm1, %%xmm0;"
                     "movlhps %%xmm0, %%xmm0; rsqrtps %%xmm0, %%xmm0; movups %%xmm0, %0"
                     : "=m"(estimates[round - 1])
                     : "r"(round));
    __asm__ volatile("ldmxcsr %1; movups %2, %%xmm0; movups %3, %%xmm1; mulps %%xmm1, %%xmm0;"
                     "movups %%xmm0, %0; stmxcsr %1"
                     : "=m"(product), "+m"(mxcsr)
                     : "m"(odd_numbers[round % 2]), "m"(odd_numbers[!(round % 2)]));
    add(estimates[round - 1][0] ^ estimates[round - 1][1]);
    add(product[0] ^ product[1] ^ product[2] ^ product[3] ^ mxcsr);
}

static void use_integers(uint32_t round)
{
    uintptr_t trailing = 77, leading = 77, shifted = round * 0x9e37, ones;

    __asm__ volatile("tzcnt %k4, %k0; lzcnt %k5, %k1; shld %%cl, %w5, %w2; popcnt %k5, %k3"
                     : "+&r"(trailing), "+&r"(leading), "+&r"(shifted), "=&r"(ones)
                     : "m"((uint32_t){0}), "c"(round));
    add(trailing ^ leading << 8 ^ shifted << 16 ^ ones);
    if (round == 1) {
        report("tzcnt", trailing);
    }
#ifndef __x86_64__
    __asm__ volatile("pushl $-1; popl %0; pushl %%ds; popl %0" : "=r"(ones));
    add(ones);
    if (round == 1) {
        report("pushed", ones);
    }
#endif
}

static void divide_by_zero(void)
{
    __asm__ volatile("fninit; fldcw %0; fld1; fldz; fdivrp; fld1; fninit"
                     :
                     : "m"((uint16_t){0x37b}));
    __asm__ volatile("ldmxcsr %0; cvtsi2ss %1, %%xmm0; xorps %%xmm1, %%xmm1; divss %%xmm1, %%xmm0"
                     :
                     : "m"((uint32_t){0x1d80}), "r"(1));
}

void guest_main(void)
{
    start_paging();
    WRITE_CR(0, READ_CR(0) | 0x22);
    WRITE_CR(4, READ_CR(4) | 0x600);
    set_handler(16, on_x87_fault);
    set_handler(19, on_simd_fault);
    set_handler(32, on_timer);
    start_timer(3000);
    for (uint32_t round = 1; round <= ROUNDS; round++) {
        use_x87(round);
        use_sse(round);
        use_integers(round);
        if (round % 100 == 0) {
            divide_by_zero();
            __asm__ volatile("fld1; fxsave %0; fxrstor %0; hlt" : "+m"(image));
        }
    }
    report("environment", environments[0][0]);
    report("x87_faults", x87_faults);
    report("simd_faults", simd_faults);
    report("sum", sum);
}
