/*
 * Clears the accessed and dirty bits of 16 MiB COUNT times, flushes by INVLPG or by CR3 in turn,
 * and uses each page again. So every access walks the tables, and every walk is an event.
 */
#include "job.h"

#define PAGES 4096

static unsigned wrong;

static void prepare(void)
{
    map_arena(PAGES * PAGE);
}

static void work(void)
{
    for (unsigned round = 0; round < COUNT; round++) {
        for (size_t page = 0; page < PAGES; page++) {
            *arena_entry(page) &= ~(A | D);
            if (round % 2) {
                invlpg(ARENA + page * PAGE);
            }
        }
        if (round % 2 == 0) {
            WRITE_CR(3, READ_CR(3));
        }
        for (size_t page = 0; page < PAGES; page++) {
            volatile uint32_t *word = &AT(uint32_t, ARENA + page * PAGE + page % 64 * 64);

            wrong += *word != (page % 4 ? 0 : round);
            if (page % 4 == 0) {
                *word = round + 1;
            }
            wrong += (*arena_entry(page) & (A | D)) != (page % 4 ? A : A | D);
        }
    }
}

static bool is_right(void)
{
    return !wrong;
}
