/*
 * Tries each kind of access under each mix of rights, flushing in between, and prints the fault
 * and the bits that the MMU set. With no stale entry, any x86 MMU must print the same.
 */
#include "runtime.h"

#define PAGE 0x40000000
#define FRAME 0x200000
#define RET 0xc3

static volatile uintptr_t fault;
uintptr_t resume_sp;
extern char resume[];

HANDLER on_page_fault(Frame *frame, uintptr_t error)
{
    fault = 0x80 | error;
    frame->ip = (uintptr_t)resume;
}

__attribute__((noinline)) static void try(int access)
{
    __asm__ volatile("mov %%rsp, resume_sp; cmp $1, %1; jb 1f; je 2f; call *%0; jmp resume;"
                     "1: testb $0, (%0); jmp resume; 2: movb $0, 8(%0);"
                     "resume: mov resume_sp, %%rsp"
                     :
                     : "r"((uintptr_t)PAGE), "r"(access)
                     : "memory", "cc");
}

static Entry rights(unsigned bits)
{
    return (bits & 1 ? RW : 0) | (bits & 2 ? US : 0) | (bits & 4 ? NX : 0);
}

void guest_main(void)
{
    volatile Entry *pte = entry_for(current_root(), PAGE, 1);
    volatile Entry *pde = entry_for(current_root(), PAGE, 2);
    Entry table = *pde & ~0xfff;
    uintptr_t cr4 = READ_CR(4) | 1 << 22;

    set_handler(14, on_page_fault);
    AT(uint8_t, FRAME) = RET;
    for (unsigned control = 0; control < 24; control++) {
        WRITE_CR(0, (READ_CR(0) & ~0x10000) | (control & 1) << 16);
        WRITE_CR(4, cr4 | (control >> 1 & 3) << 20);
        __asm__ volatile("wrpkru" : : "a"(control >> 3 << 2), "c"(0), "d"(0));
        for (unsigned mix = 0; mix < 3 * 128; mix++) {
            *pde = table | P | rights(mix);
            *pte = FRAME | 1ull << 59 | rights(mix >> 3) | (mix >> 6 & 1);
            invlpg(PAGE);
            fault = 0;
            try(mix / 128);
            out8(0x3f8, 'a' + (fault >> 4));
            out8(0x3f8, 'a' + (fault & 15));
            out8(0x3f8, 'a' + (*pte >> 5 & 3) + (*pde >> 3 & 4));
        }
        print("\n");
    }
}
