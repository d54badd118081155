/*
 * DMA and the MMU write memory that is mapped in ways that come and go. No store of the CPU's uses
 * those addresses, so a watchpoint on one is hit only through the page tables. It also has a quiet
 * byte and a rare instruction, each beside busy ones.
 */
#include "runtime.h"

#define MOVING 0x40000000
#define FLEETING 0x40001000
#define LARGE 0x40400000
#define TABLE 0x40002000
#define USED 0x40003000
#define ABSENT 0x40004000
#define ELSEWHERE 0x50000000
#define FRAME(n) (0x400000 + 0x1000 * (n))
#define ROUNDS 6

volatile struct {
    uint8_t busy[31], quiet, more[32];
} neighbours;

/* They share 64 bytes, which a summary cannot tell apart. */
void run_often(void), run_once(void);
__asm__(".text; .balign 64; .globl run_often, run_once; run_often: ret; run_once: ret");

HANDLER on_page_fault(Frame *frame, uintptr_t error)
{
    (void)error;
    frame->ip = (uintptr_t)run_often;
}

static void linger(void)
{
    run_often();
    for (int i = 0; i < 3000; i++) {
        neighbours.busy[i % 31] = neighbours.more[i % 32] = i;
    }
}

__attribute__((noinline)) void transfer(uintptr_t paddr)
{
    dma_signature((void *)paddr, 4);
    linger();
}

void guest_main(void)
{
    Entry *home, *other = new_frame();
    volatile Entry *moving, *used;

    start_paging();
    home = current_root();
    moving = entry_for(home, MOVING, 1);
    used = entry_for(home, USED, 1);
    neighbours.quiet = 1;
    run_once();
    set_handler(14, on_page_fault);
    ((void (*)(void))ABSENT)();
    map_kernel(other);
    *entry_for(other, ELSEWHERE, 1) = FRAME(20) | P;
    *entry_for(home, LARGE, 2) = FRAME(0) | P | PS;
    *entry_for(home, TABLE, 1) = ((uintptr_t)used & -4096) | P;
    for (int round = 0; round < ROUNDS; round++) {
        *moving = FRAME(round) | P;
        linger();
        transfer(FRAME(round) + 16);
        transfer(FRAME(round + 1) + 16);

        *entry_for(home, FLEETING, 1) = FRAME(10 + round) | P;
        dma_signature((void *)(uintptr_t)(FRAME(10 + round) + 16), 4);
        *entry_for(home, FLEETING, 1) = 0;
        linger();

        *used = FRAME(30) | P;
        invlpg(USED);
        linger();
        (void)AT(uint8_t, USED);
        linger();

        WRITE_CR(3, other);
        dma_signature((void *)(FRAME(20) + 16), 4);
        WRITE_CR(3, home);
        linger();
    }
    report("table_entry", TABLE + (uintptr_t)used % 4096);
}
