/*
 * What the bare workloads share. Each defines the three functions below, and is compiled with its
 * NAME and with a COUNT that says how much to do. The marks on the console are those of ../jobs.h.
 */
#pragma once

#include <stdbool.h>

#include "smp.h"

#define PAGE 4096
#define MEGABYTE (1 << 20)
/* Where map_arena puts its pages, and where their frames and their tables are. */
#define ARENA 0x40000000ul
#define ARENA_FRAMES (8 * MEGABYTE)
#define ARENA_TABLES (4 * MEGABYTE)

static void prepare(void);
static void work(void);
static bool is_right(void);

static inline uint64_t next_random(uint64_t *state)
{
    *state ^= *state << 13;
    *state ^= *state >> 7;
    return *state ^= *state << 17;
}

static inline void out16(uint16_t port, uint16_t value)
{
    __asm__ volatile("outw %0, %1" : : "a"(value), "Nd"(port) : "memory");
}

static inline volatile Entry *arena_entry(size_t page)
{
    return &AT(Entry, ARENA_TABLES + page * sizeof(Entry));
}

/* Maps up to 2 GiB in pages of 4 KiB. */
static inline void map_arena(size_t size)
{
    for (size_t page = 0; page * PAGE < size; page++) {
        *arena_entry(page) = (ARENA_FRAMES + page * PAGE) | P | RW;
        if (page % ENTRIES == 0) {
            *entry_for(current_root(), ARENA + page * PAGE, 2) =
                (uintptr_t)arena_entry(page) | P | RW;
        }
    }
}

void guest_main(void)
{
    print("@boot\n");
    prepare();
    print("@begin\n");
    work();
    print("@" NAME "\n");
    if (is_right()) {
        out16(0x604, 0x2000); /* ACPI's power-off, so that the status is 0 */
        for (;;) {
            __asm__ volatile("cli; hlt");
        }
    }
    print("the result is wrong\n");
}
