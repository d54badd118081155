/* Writes COUNT runs of 32 KiB of noise to an IDE disk through its data port, and reads them back.
 */
#include "ide.h"

#define READ_SECTORS 0x20
#define WRITE_SECTORS 0x30
#define SECTORS 64
#define WORDS (512 / 8)

static uint64_t sector[WORDS], wrong;

static void prepare(void)
{
    out8(0x3f6, 2); /* no interrupts */
}

static void write_run(uint32_t run)
{
    uint64_t state = run + 1;

    start_disk(WRITE_SECTORS, run * SECTORS, SECTORS);
    for (int i = 0; i < SECTORS; i++) {
        uintptr_t from = (uintptr_t)sector, count = sizeof(sector) / 2;

        for (int word = 0; word < WORDS; word++) {
            sector[word] = next_random(&state);
        }
        wait_for_disk();
        __asm__ volatile("rep outsw" : "+S"(from), "+c"(count) : "d"(DATA) : "memory");
    }
}

static void read_run(uint32_t run)
{
    uint64_t state = run + 1;

    start_disk(READ_SECTORS, run * SECTORS, SECTORS);
    for (int i = 0; i < SECTORS; i++) {
        uintptr_t to = (uintptr_t)sector, count = sizeof(sector) / 2;

        wait_for_disk();
        __asm__ volatile("rep insw" : "+D"(to), "+c"(count) : "d"(DATA) : "memory");
        for (int word = 0; word < WORDS; word++) {
            wrong |= sector[word] ^ next_random(&state);
        }
    }
}

static void work(void)
{
    for (uint32_t run = 0; run < COUNT; run++) {
        write_run(run);
    }
    for (uint32_t run = 0; run < COUNT; run++) {
        read_run(run);
    }
}

static bool is_right(void)
{
    return !wrong;
}
