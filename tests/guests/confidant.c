/*
 * Takes a secret of 32 bytes from its serial port, so that no file on the host has it. It puts that
 * in RAM, in a page table, on the screen and on its first IDE disk, and prints what the disk gives
 * back. Then it works at each tick of the timer, until it reads a `q`.
 */
#include "runtime.h"

#define WINDOW 0x40000000
#define FRAME(n) (0x200000 + 0x1000 * (n))
#define SECTORS 200

char secret[33], read_back[513];
volatile uint64_t rounds;

HANDLER on_timer(Frame *frame)
{
    (void)frame;
    out8(0x20, 0x20);
}

static void await_disk(void)
{
    while (in8(0x1f7) & 0x80) {
    }
}

static void ask_disk(uint8_t command, uint32_t sector)
{
    await_disk();
    out8(0x1f6, 0xe0);
    out8(0x1f2, 1);
    out8(0x1f3, sector);
    out8(0x1f4, sector >> 8);
    out8(0x1f5, 0);
    out8(0x1f7, command);
    await_disk();
}

/* Each sector starts with the secret, and ends with its own number. */
static void use_disk(void)
{
    for (uint32_t sector = 9; sector < SECTORS; sector += 7) {
        ask_disk(0x30, sector);
        for (unsigned at = 0; at < 512; at += 4) {
            out32(0x1f0, at < 32 ? AT(uint32_t, secret + at) : at == 508 ? sector : 0);
        }
    }
    for (uint32_t sector = 9; sector < SECTORS; sector += 7) {
        ask_disk(0x20, sector);
        for (unsigned at = 0; at < 512; at += 4) {
            AT(uint32_t, read_back + at) = in32(0x1f0);
        }
        if (AT(uint32_t, read_back + 508) != sector) {
            report("wrong_sector", sector);
        }
    }
    print("the disk has ");
    print(read_back);
    print("\n");
}

void one_round(void)
{
    volatile Entry *entry = entry_for(current_root(), WINDOW, 1);

    *entry = AT(uint64_t, secret) & ~(uint64_t)P;
    *entry = FRAME(rounds % 16) | P | RW;
    invlpg(WINDOW);
    for (unsigned at = 0; at < 32; at++) {
        AT(char, WINDOW + rounds % 100 * 32 + at) = secret[at];
    }
    report("round", ++rounds);
}

void guest_main(void)
{
    print("ready\n");
    for (unsigned at = 0; at < 32; at++) {
        while (!(in8(0x3fd) & 1)) {
        }
        secret[at] = in8(0x3f8);
        AT(uint16_t, 0xb8000 + 2 * at) = 0x700 | secret[at];
    }
    use_disk();
    set_handler(32, on_timer);
    start_timer(1193182 / 100);
    for (char key = 0; key != 'q'; key = in8(0x3fd) & 1 ? in8(0x3f8) : 0) {
        one_round();
        __asm__ volatile("sti; hlt");
    }
}
