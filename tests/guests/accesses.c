/* One labelled instruction for each kind of memory access, on two pages with frames apart. */
#include "runtime.h"

#define LOW 0x40000000
#define EDGE (LOW + 0x1000)
#define ABSENT (LOW + 0x2000)
#define CODE (LOW + 0x4000) /* two pages */
#define WORD 0x1122334455667788

#define LABELLED(name, text, ...)                                                                  \
    __asm__ volatile(".globl at_" #name "; at_" #name ": " text : : __VA_ARGS__ : "memory", "cc")

uint8_t pattern[32];
static volatile Entry *entries;

HANDLER on_call(Frame *frame)
{
    (void)frame;
}

HANDLER on_page_fault(Frame *frame, uintptr_t error)
{
    (void)frame, (void)error;
    entries[2] |= P;
}

static void use_integers(void)
{
    uint64_t word = 7, high = 0, count = 3, *to = (uint64_t *)(LOW + 0x100);

    LABELLED(first_touch, "addq $5, (%0)", "r"((uintptr_t)LOW));
    LABELLED(byte, "movb %b0, 1(%1)", "r"(WORD), "r"((uintptr_t)LOW));
    LABELLED(across, "mov %0, -3(%1)", "r"(WORD), "r"((uintptr_t)EDGE));
    LABELLED(across_read, "cmpl $0, -1(%0)", "r"((uintptr_t)EDGE));
    LABELLED(swapped, "movbe %k0, 8(%1)", "r"(WORD), "r"((uintptr_t)LOW));
    LABELLED(locked, "lock addl $1, 8(%0)", "r"((uintptr_t)LOW));
    __asm__ volatile(".globl at_signed; at_signed: movsbq 1(%0), %0"
                     : "=r"(word)
                     : "0"((uintptr_t)LOW));
    word = 0;
    __asm__ volatile(".globl at_pair; at_pair: lock cmpxchg16b 16(%4)"
                     : "+a"(word), "+d"(high)
                     : "b"(1ul), "c"(2ul), "r"((uintptr_t)LOW)
                     : "memory", "cc");
    __asm__ volatile(".globl at_repeated; at_repeated: rep stosq"
                     : "+D"(to), "+c"(count)
                     : "a"(WORD)
                     : "memory");
}

static void use_vectors(void)
{
    for (unsigned i = 0; i < sizeof(pattern); i++) {
        AT(uint8_t, pattern + i) = i;
    }
    WRITE_CR(4, READ_CR(4) | 0x40600);
    __asm__ volatile("xsetbv; fninit; fld1" : : "a"(7), "c"(0), "d"(0));
    LABELLED(vector_read, "vmovdqu (%0), %%ymm0", "r"(pattern));
    LABELLED(vector, "vmovdqu %%ymm0, -12(%0)", "r"((uintptr_t)EDGE));
    LABELLED(extended, "fstpt 64(%0)", "r"((uintptr_t)LOW));
    LABELLED(saved, "xsave -256(%0)", "r"((uintptr_t)EDGE), "a"(7), "d"(0));
    LABELLED(restored, "xrstor -256(%0)", "r"((uintptr_t)EDGE), "a"(7), "d"(0));
}

/* The store needs a walk, and the walk ends the block, so the load is made twice. */
static void start_again(void)
{
    entries[3] = 0x208000 | P | RW;
    (void)AT(uint8_t, LOW + 0x3000);
    entries[3] |= G;
    LABELLED(again, "incq (%0); nop", "r"((uintptr_t)LOW + 0x3000));
}

static void run_across_pages(void)
{
    AT(uint16_t, CODE + 0xffe) = 0xb848;
    AT(uint64_t, CODE + 0x1000) = WORD;
    AT(uint8_t, CODE + 0x1008) = 0xc3;
    ((void (*)(void))(CODE + 0xffe))();
}

static void use_another_space(void)
{
    Entry *home = current_root(), *other = new_frame();

    map_kernel(other);
    *entry_for(other, LOW, 1) = 0x20e000 | P | RW;
    WRITE_CR(3, other);
    LABELLED(elsewhere, "movw $9, (%0)", "r"((uintptr_t)LOW));
    WRITE_CR(3, home);
    report("other", (uintptr_t)other);
}

void guest_main(void)
{
    entries = entry_for(current_root(), LOW, 1);
    for (unsigned page = 0; page < 6; page++) {
        entries[page] = (0x202000 + 0x2000 * page) | RW | (page == 2 ? 0 : P);
    }
    set_handler(14, on_page_fault);
    set_handler(40, on_call);
    use_integers();
    use_vectors();
    start_again();
    run_across_pages();
    LABELLED(interrupt, "int %0", "i"(40));
    LABELLED(faulting, "movl $1, (%0)", "r"((uintptr_t)ABSENT));
    dma_signature((void *)0x202200, 12);
    use_another_space();
    report("entries", (uintptr_t)entries);
}
