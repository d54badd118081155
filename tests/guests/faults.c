/* Takes one exception after another, each at a label, and survives them all. It is 64-bit. */
#include "runtime.h"

#define UNMAPPED 0x40000000ul

/* The handler never returns: it drops its frame, and goes on after the instruction. */
void handler(void);
__asm__(".text; handler: mov %r14, %rsp; jmp *%r15");

#define TAKE(label, before, instruction)                                                           \
    __asm__ volatile("mov %%rsp, %%r14; lea 1f(%%rip), %%r15; " before "; " #label                 \
                     ": " instruction "; 1:"                                                       \
                     :                                                                             \
                     : "b"(UNMAPPED)                                                               \
                     : "rax", "rcx", "rdx", "r14", "r15", "memory", "cc")

void guest_main(void)
{
    static const int vectors[] = {0, 1, 3, 6, 8, 13, 14, 33};

    for (size_t i = 0; i < sizeof(vectors) / sizeof(*vectors); i++) {
        set_handler(vectors[i], handler);
    }
    TAKE(divides, "xor %%ecx, %%ecx", "div %%ecx");
    TAKE(breaks, "", "int3");
    TAKE(calls, "", "int $33");
    TAKE(is_undefined, "", "ud2");
    TAKE(loads_selector, "mov $0x1230, %%eax", "mov %%ax, %%ds");
    TAKE(reads, "", "mov 8(%%rbx), %%eax");
    TAKE(writes, "", "mov %%eax, 0x1010(%%rbx)");
    TAKE(is_stepped_to, "pushf; orl $0x100, (%%rsp); popf; nop", "nop");
    /* Empties the gate of #DE. */
    __asm__ volatile("sidt -16(%%rsp); mov -14(%%rsp), %%rax; movq $0, (%%rax)" : : : "rax");
    TAKE(faults_twice, "xor %%ecx, %%ecx", "div %%ecx");
    print("finished\n");
}
