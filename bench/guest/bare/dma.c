/* Reads COUNT MiB of noise from an IDE disk by DMA, into a ring of 16 MiB, and adds it up. */
#include "ide.h"

#define READ_DMA 0xc8
#define IDE_FUNCTION 0x80000900
#define DISK_VECTOR 46
#define PIECE (128 * 1024)
#define RING (16 * MEGABYTE)

static uint16_t bus_master;
static uint64_t sum;
static volatile bool is_done;

HANDLER on_disk(Frame *frame __attribute__((unused)))
{
    in8(COMMAND);
    out8(bus_master, 0);
    out8(0xa0, 0x20);
    out8(0x20, 0x20);
    is_done = true;
}

static void prepare(void)
{
    /* Both interrupt controllers, from vector 32, with only the disk's line open. */
    static const uint8_t writes[][2] = {
        {0x20, 0x11}, {0x21, 32}, {0x21, 4}, {0x21, 1}, {0x21, 0xfb},
        {0xa0, 0x11}, {0xa1, 40}, {0xa1, 2}, {0xa1, 1}, {0xa1, 0xbf},
    };

    for (size_t i = 0; i < sizeof(writes) / 2; i++) {
        out8(writes[i][0], writes[i][1]);
    }
    set_handler(DISK_VECTOR, on_disk);
    out8(0x3f6, 0);
    out32(0xcf8, IDE_FUNCTION | 0x20);
    bus_master = in32(0xcfc) & ~3;
    out32(0xcf8, IDE_FUNCTION | 4);
    out16(0xcfc, 7);
    map_arena(RING);
}

static void work(void)
{
    static volatile uint32_t table[4] __attribute__((aligned(16)));

    for (uint64_t at = 0; at < (uint64_t)COUNT * MEGABYTE; at += PIECE) {
        table[0] = ARENA_FRAMES + at % RING;
        table[2] = table[0] + PIECE / 2;
        table[3] = 1u << 31;
        out32(bus_master + 4, (uintptr_t)table);
        start_disk(READ_DMA, at / 512, PIECE / 512);
        out8(bus_master, 9);
        for (is_done = false; !is_done;) {
            __asm__ volatile("sti; hlt; cli" : : : "memory");
        }
        for (size_t word = 0; word < PIECE; word += 8) {
            sum += AT(uint64_t, ARENA + at % RING + word);
        }
    }
}

static bool is_right(void)
{
    return sum == SUM;
}
