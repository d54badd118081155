/* A long run with a stale TLB entry, pages that change a little or wholly, and code that runs once.
 */
#include "runtime.h"

#define PAGE 0x40000000
#define FRAME(n) (0x130000 + 0x1000 * (n))
#define ROUNDS 200
#define PAGES 24

volatile uint32_t ticks, sum;

HANDLER on_timer(Frame *frame)
{
    ticks++;
    sum += frame->ip;
    out8(0x20, 0x20);
}

/* No other code is near the label, so a summary tells whether it has run. */
__attribute__((noinline)) void visit_far_code(void)
{
    __asm__ volatile("jmp once; .skip 4096; .globl once; once: jmp 1f; .skip 4096; 1:");
}

static void scribble(unsigned round)
{
    volatile uint32_t *words = (uint32_t *)(uintptr_t)FRAME(2 + round % PAGES);
    uint32_t value = round + AT(uint8_t, PAGE);

    for (unsigned i = 0; i < 2048; i++) {
        value = value * 1664525 + 1013904223;
        words[i % (round % 3 ? 16 : 1024)] = value;
    }
}

void guest_main(void)
{
    volatile Entry *pte;

    print("go");
    start_paging();
    pte = entry_for(current_root(), PAGE, 1);
    AT(uint8_t, FRAME(0)) = 1;
    set_handler(32, on_timer);
    start_timer(12000);
    for (unsigned round = 0; round < ROUNDS; round++) {
        if (round % 20 == 0) {
            *pte = FRAME(0) | P;
            invlpg(PAGE);
            AT(uint8_t, PAGE);
            *pte = FRAME(1) | P;
        }
        if (round == ROUNDS / 3) {
            visit_far_code();
        } else if (round == ROUNDS / 2) {
            out8(0x21, 0xfe);
        }
        scribble(round);
    }
    __asm__ volatile("cli");
    report("sum", sum);
}
