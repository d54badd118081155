/* Makes the engine cache something, outdates that, and reports what it then sees. */
#include "runtime.h"

#define CODE 0x40000000
#define LARGE 0x40200000
#define CROWD 0x40400000
#define CROWD_PAGES 4096
#define ACPI_FUNCTION 0x80000b00

static volatile uint8_t code[3][4096] __attribute__((aligned(4096)));

/* The sum of some calls, the later of which find the block in the jump cache. */
static unsigned call_across_pages(void)
{
    unsigned sum = 0;

    for (int i = 0; i < 16; i++) {
        sum += ((unsigned (*)(void))(CODE + 4094))();
    }
    return sum / 16;
}

/* The function is `mov $N, %eax; ret`, and the second byte of N begins the second page. */
static void change_second_page(void)
{
    volatile Entry *second = entry_for(current_root(), CODE + 4096, 1);

    code[0][4094] = 0xb8;
    code[1][0] = 1;
    code[2][0] = 2;
    code[1][3] = code[2][3] = 0xc3;
    *entry_for(current_root(), CODE, 1) = (uintptr_t)code[0] | P | RW;
    *second = (uintptr_t)code[1] | P | RW;
    report("first", call_across_pages());
    *second = (uintptr_t)code[2] | P | RW;
    WRITE_CR(3, READ_CR(3));
    /* Both pages are then in the soft TLB again before the call. */
    (void)(AT(uint8_t, CODE) + AT(uint8_t, CODE + 4096));
    report("flushed", call_across_pages());
    *second = (uintptr_t)code[1] | P | RW;
    invlpg(CODE + 4096);
    report("invalidated", call_across_pages());
    code[1][4] = 0xcc;
    report("beside", call_across_pages());
    code[1][0] = 3;
    report("patched", call_across_pages());
}

static unsigned sum_of_pages(uintptr_t first, unsigned count)
{
    unsigned sum = 0;

    for (unsigned page = 0; page < count; page++) {
        sum += AT(uint8_t, first + 4096 * page);
    }
    return sum;
}

static void change_pages_in_a_crowd(void)
{
    volatile Entry *large = entry_for(current_root(), LARGE, 2);

    for (uintptr_t page = 0; page < 1024; page++) {
        AT(uint8_t, 0x400000 + 4096 * page) = 1 + page / 512;
    }
    for (uintptr_t page = 0; page < CROWD_PAGES; page++) {
        *entry_for(current_root(), CROWD + 4096 * page, 1) = 0x400000 | P;
    }
    *large = 0x400000 | P | PS;
    for (int round = 0; round < 16; round++) {
        sum_of_pages(LARGE, 512 + CROWD_PAGES);
    }
    *large = 0x600000 | P | PS;
    for (uintptr_t page = 0; page < CROWD_PAGES; page++) {
        *entry_for(current_root(), CROWD + 4096 * page, 1) = 0x600000 | P;
    }
    report("stale", sum_of_pages(LARGE, 512 + CROWD_PAGES));
    invlpg(LARGE + 0x123000);
    for (uintptr_t page = 0; page < CROWD_PAGES; page += 4) {
        invlpg(CROWD + 4096 * page);
    }
    report("large", sum_of_pages(LARGE, 512));
    report("crowd", sum_of_pages(CROWD, CROWD_PAGES));
}

/* ACPI's timer has 24 bits, and a port with no device gives all ones. */
static void move_ports(void)
{
    report("ports_before", in32(0x608) >> 24 << 8 | in32(0x908) >> 24);
    out32(0xcf8, ACPI_FUNCTION | 0x40);
    out32(0xcfc, 0x901);
    report("ports_after", in32(0x608) >> 24 << 8 | in32(0x908) >> 24);
}

void guest_main(void)
{
    change_second_page();
    change_pages_in_a_crowd();
    move_ports();
}
