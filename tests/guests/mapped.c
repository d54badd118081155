/* Stops at `ready` with pages of each size and mix of rights, and with values in its registers. */
#include "runtime.h"

#define BASE 0x40000000

const char greeting[] = "it's \\ a\r\n\xff line of text";

void ready(void)
{
}

void guest_main(void)
{
    static const double number = -1.5;
    Entry *root;

    start_paging();
    root = current_root();
    for (uintptr_t page = 0; page < 64; page++) {
        Entry flags = (page * 0x95 & 0x1fe) | (page % 7 != 3);

        *entry_for(root, BASE + (page << 12), 1) = (0x100000 + (page % 4 << 12)) | flags;
    }
    *entry_for(root, 0xfffff000, 1) = (uintptr_t)new_frame() | P | RW | US;
    *entry_for(root, 0xfffff000, 2) &= ~RW;
#if PAGING > 1
    *entry_for(root, 2ul * BASE, 2) = 0x400000 | P | PS | US | G | D;
#endif
#if PAGING > 2
    *entry_for(root, BASE, 1) = 0x100000 | P | NX;
    __asm__ volatile("rdmsr; or $0x800, %%eax; wrmsr" : : "c"(0xc0000080) : "eax", "edx");
#endif
#if PAGING > 3
    *entry_for(root, 0xffff800000000000, 3) = P | PS | RW;
    *entry_for(root, -4096ul, 1) = 0x100000 | P | RW;
#endif
    WRITE_CR(4, READ_CR(4) | 0x40200);
    __asm__ volatile("xsetbv" : : "a"(PAGING % 2 ? 7 : 3), "c"(0), "d"(0));
    __asm__ volatile("fninit; fldl %0; movups %1, %%xmm3" : : "m"(number), "m"(greeting));
    /* The firmware leaves values that differ from run to run. */
    __asm__ volatile("xor %%esi, %%esi; xor %%edi, %%edi; mov $5, %%ebx" : : : "esi", "edi", "ebx");
    ready();
}
