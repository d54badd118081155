/*
 * Works a little at each tick of the timer, for ever, in two address spaces by turns.
 * A `q` at its serial port ends it, and a `p` makes it print a panic and go on.
 */
#include "runtime.h"

#define WINDOW 0x40000000
#define UNTOUCHED 0x40001000
#define FRAME(n) (0x200000 + 0x1000 * (n))
#define FRAMES 16
#define TICKS_PER_SECOND 100

volatile uint64_t rounds, noise = 1;

HANDLER on_timer(Frame *frame)
{
    (void)frame;
    out8(0x20, 0x20);
}

/* A page gets a new content, a content that another has, or one that differs little. */
static void fill_window(void)
{
    for (unsigned at = 0; at < (rounds % 3 == 2 ? 8 : 4096); at += 8) {
        noise = noise * 6364136223846793005 + 1442695040888963407;
        AT(uint64_t, WINDOW + at) = rounds % 7 ? noise : at;
    }
}

void one_round(Entry *root)
{
    WRITE_CR(3, (uintptr_t)root);
    for (unsigned i = 0; i < 4; i++) {
        *entry_for(root, WINDOW, 1) = FRAME((4 * rounds + i) % FRAMES) | P | RW;
        invlpg(WINDOW);
        fill_window();
    }
    report("round", ++rounds);
}

void guest_main(void)
{
    Entry *roots[] = {current_root(), new_frame()};

    map_kernel(roots[1]);
    *entry_for(roots[0], UNTOUCHED, 1) = FRAME(FRAMES) | P;
    set_handler(32, on_timer);
    start_timer(1193182 / TICKS_PER_SECOND);
    for (char key = 0; key != 'q'; key = in8(0x3fd) & 1 ? in8(0x3f8) : 0) {
        if (key == 'p') {
            print("panic: on purpose\nand its last words\n");
        }
        one_round(roots[rounds % 2]);
        __asm__ volatile("sti; hlt");
    }
}
