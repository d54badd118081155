/*
 * Does what is hard to place with no counter: loops that make no exit and whose registers repeat,
 * string I/O that KVM reads ahead and that faults halfway, HLT, and walks that set bits.
 */
#include "runtime.h"

#define PAGE 0x40000000 /* and the one after it, which faults */
#define FRAME(n) (0x130000 + 0x1000 * (n))
#define FIRMWARE_SELECTOR 0x510
#define FIRMWARE_DATA 0x511

volatile uint32_t ticks, spins, faults, sum, lookalike;
uintptr_t saved_flags, last_flags;
uint32_t saved_fpu[128] __attribute__((aligned(16)));
static volatile Entry *pte;

HANDLER on_timer(Frame *frame)
{
    ticks++;
    sum = sum * 31 + spins + lookalike + frame->ip;
    out8(0x20, 0x20);
}

HANDLER on_page_fault(Frame *frame, uintptr_t error)
{
    faults++;
    sum += frame->ip + error + READ_CR(2);
    pte[1] |= P;
}

/* Only memory tells one round from the next. */
void spin_and_count(void)
{
    __asm__ volatile("1: incl spins; cmp %0, ticks; jb 1b" : : "r"(ticks + 2) : "memory", "cc");
}

/* Nothing does. */
void spin(void)
{
    __asm__ volatile("1: cmp %0, ticks; jb 1b" : : "r"(ticks + 1) : "memory", "cc");
}

/* Saved flags that the instruction before left undefined. */
void spin_on_undefined_flags(void)
{
    uintptr_t product = 3;

    __asm__ volatile("1: incl spins; imul $5, %0; pushf; pop %1; cmp %2, ticks; jb 1b"
                     : "+r"(product), "=m"(saved_flags)
                     : "r"(ticks + 2)
                     : "memory", "cc");
}

/* A counter that always looks like saved flags, in the page of those that really are. */
void spin_on_a_lookalike(void)
{
    __asm__ volatile("1: addw $0x40, lookalike; andw $0x7fff, lookalike; cmp %0, ticks; jb 1b"
                     :
                     : "r"(ticks + 1)
                     : "memory", "cc");
}

/* One in a register, whose values that differ only in flags are over 100,000 steps apart. */
void spin_on_a_slow_lookalike(void)
{
    uint32_t slow = 2, fast = 0;

    __asm__ volatile("1: add $0x40000, %1; jnc 2f; add $0x40, %0\n"
                     "2: nop; nop; nop; nop; cmp %2, ticks; jb 1b"
                     : "+r"(slow), "+r"(fast)
                     : "r"(ticks + 1)
                     : "memory", "cc");
    sum += slow;
}

static void read_signature(uintptr_t at)
{
    uintptr_t count = 4;

    __asm__ volatile("outw %0, %1" : : "a"((uint16_t)0), "d"((uint16_t)FIRMWARE_SELECTOR));
    __asm__ volatile("rep insb" : "+D"(at), "+c"(count) : "d"(FIRMWARE_DATA) : "memory");
}

void move_strings(void)
{
    uintptr_t at = PAGE + 0x1000 - 2, count = 4;

    pte[1] = FRAME(1) | RW;
    invlpg(PAGE + 0x1000);
    /* KVM loses what it had read ahead when the store faults. */
    read_signature(at);
    read_signature(at);
    __asm__ volatile("rep outsb" : "+S"(at), "+c"(count) : "d"(0x3f8) : "memory");
    at = PAGE, count = 0x1800;
    __asm__ volatile("rep stosb" : "+D"(at), "+c"(count) : "a"(0) : "memory");
}

void dirty_the_page(void)
{
    AT(uint8_t, PAGE) = 1;
}

void guest_main(void)
{
    start_paging();
    WRITE_CR(4, READ_CR(4) | 0x200);
    pte = entry_for(current_root(), PAGE, 1);
    pte[0] = FRAME(0) | P | RW;
    /* PAE's top entries are read when CR3 is loaded. */
    WRITE_CR(3, current_root());
    set_handler(14, on_page_fault);
    set_handler(32, on_timer);
    lookalike = 2;
    start_timer(12000);
    for (int round = 0; round < 3; round++) {
        spin_and_count();
        spin();
        spin_on_undefined_flags();
        spin_on_a_lookalike();
        spin_on_a_slow_lookalike();
        move_strings();
        __asm__ volatile("hlt");
        pte[0] &= ~(A | D);
        invlpg(PAGE);
        dirty_the_page();
    }
    /* No interrupt can come in between, and make the replay adopt these flags. */
    __asm__ volatile("cli; imul $5, %%eax; pushf; pop %0" : "=m"(last_flags) : : "eax", "cc");
    print("\n");
    report("ticks", ticks);
    report("spins", spins);
    report("faults", faults);
    __asm__ volatile("fxsave %0" : "=m"(saved_fpu));
    report("mxcsr_mask", saved_fpu[7]);
}
