/*
 * Runs a program that rig/taint.py has written, on two CPUs. Its data is at ARENA, and
 * can also be reached at ALIAS.
 */
#include "smp.h"

#define ARENA 0x180000
#define ALIAS 0x40000000
#define VECTOR 40

extern char program[], on_interrupt[];
void run_on_first(void), run_on_second(void);

static void prepare(void)
{
    WRITE_CR(0, READ_CR(0) & ~4);
    WRITE_CR(4, READ_CR(4) | 1 << 9 | 1 << 18);
    __asm__ volatile("xsetbv; fninit" : : "c"(0), "a"(7), "d"(0));
}

static void second(void)
{
    prepare();
    run_on_second();
}

void guest_main(void)
{
    struct __attribute__((packed)) {
        uint16_t limit;
        uint64_t *entries;
    } gdt;

    start_paging();
    for (int page = 0; page < 8; page++) {
        *entry_for(current_root(), ALIAS + 4096 * page, 1) = (ARENA + 4096 * page) | P | RW;
    }
    /* The 16-bit segments get bases. */
    __asm__ volatile("sgdt %0" : "=m"(gdt));
    gdt.entries[4] |= (uint64_t)(uintptr_t)program << 16;
    gdt.entries[5] |= (uint64_t)ARENA << 16;
    set_handler(VECTOR, on_interrupt);
    prepare();
    start_cpu(1, second);
    run_on_first();
}
