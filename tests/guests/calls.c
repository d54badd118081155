/* A few functions and variables, for a debugger to step through. */
#include "runtime.h"

#define PAGE 0x40000000

volatile int total, only_read = 7;
volatile Entry *pte;
char buffer[16];

static int square(int n)
{
    int result = n * n;

    return result;
}

static void accumulate(int n)
{
    int squared = square(n); /* first line */

    total += squared; /* second line */
} /* third line */

static void fill_buffer(void)
{
    char *to = buffer;
    size_t count = sizeof(buffer);

    __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"('x') : "memory");
}

static void touch_page(void)
{
    int seen = AT(int, PAGE); /* sets A */

    AT(int, PAGE) = seen + only_read; /* sets D */
}

static void load_vectors(void)
{
    static const uint32_t lanes[8] = {1, 2, 3, 4, 5, 6, 7, 8};

    WRITE_CR(4, READ_CR(4) | 0x40200);
    __asm__ volatile("xsetbv; vmovdqu %3, %%ymm3; fninit; fldpi; fld1"
                     :
                     : "a"(7), "c"(0), "d"(0), "m"(lanes));
}

static void finish(void)
{
    print("finished\n");
}

void guest_main(void)
{
    start_paging();
    pte = entry_for(current_root(), PAGE, 1);
    *pte = 0x130000 | P | RW;
    for (int n = 1; n <= 3; n++) {
        accumulate(n);
    }
    fill_buffer();
    dma_signature(buffer, 4);
    touch_page();
    load_vectors();
    finish();
}
