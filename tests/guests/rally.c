/*
 * A test with a race that ordinary runs hardly ever meet: amid much other work, a counter is read
 * and written back. With several CPUs, CPU 1 counts too, and with one the timer's handler does.
 * The first sector of the IDE disk, if there is one, must hold 0, and the test writes 1 there.
 */
#include "smp.h"

#ifndef FIXED
#define FIXED 0
#endif
/* With this, the test waits for the right count, and so hangs where it would have failed. */
#ifndef WAITS
#define WAITS 0
#endif

/* With this, the test is over long before the timer's next tick. */
#ifndef SLOW_TIMER
#define SLOW_TIMER 0
#endif

#define ROUNDS 8
#define WORK 20000
#define IDE_DATA 0x1f0
#define IDE_STATUS 0x1f7
#define IDE_BUSY 0x80

volatile unsigned counter, counted_elsewhere, lock, other_is_done;

static void work(void)
{
    for (volatile unsigned left = WORK; left; left--) {
    }
}

__attribute__((noinline)) void count(void)
{
    uintptr_t flags;
    unsigned before;

    __asm__ volatile("pushf; pop %0" : "=r"(flags));
    if (FIXED) {
        __asm__ volatile("cli");
        while (__atomic_exchange_n(&lock, 1, __ATOMIC_ACQUIRE)) {
            pause();
        }
    }
    before = counter;     /* guilty */
    counter = before + 1; /* guilty */
    lock = 0;
    __asm__ volatile("push %0; popf" : : "r"(flags));
}

HANDLER on_timer(Frame *frame)
{
    (void)frame;
    count();
    counted_elsewhere++;
    out8(0x20, 0x20);
}

static void other_cpu(void)
{
    for (; counted_elsewhere < ROUNDS; counted_elsewhere++) {
        work();
        count();
    }
    other_is_done = 1;
}

static void ide_command(uint8_t command)
{
    static const uint8_t first_sector[] = {1, 0, 0, 0, 0xe0};

    for (unsigned i = 0; i < sizeof(first_sector); i++) {
        out8(IDE_DATA + 2 + i, first_sector[i]);
    }
    out8(IDE_STATUS, command);
    while (in8(IDE_STATUS) & IDE_BUSY) {
    }
}

static int disk_is_as_it_was(void)
{
    uint32_t found = 0;

    out8(IDE_DATA + 6, 0xe0);
    if (!in8(IDE_STATUS)) {
        return 1;
    }
    ide_command(0x20);
    for (int i = 0; i < 128; i++) {
        found |= in32(IDE_DATA);
    }
    ide_command(0x30);
    for (int i = 0; i < 128; i++) {
        out32(IDE_DATA, 1);
    }
    while (in8(IDE_STATUS) & IDE_BUSY) {
    }
    return !found;
}

void guest_main(void)
{
    print("test starts\n");
    if (!disk_is_as_it_was()) {
        return print("the disk has changed\n");
    }
    if (cpus_on_board() > 1) {
        start_cpu(1, other_cpu);
    } else {
        set_handler(32, on_timer);
        start_timer(1193182 / (SLOW_TIMER ? 20 : 2000));
        other_is_done = 1;
    }
    for (unsigned round = 0; round < ROUNDS; round++) {
        work();
        count();
    }
    __asm__ volatile("cli");
    while (!other_is_done) {
        pause();
    }
    if (WAITS && counter != ROUNDS + counted_elsewhere) {
        __asm__ volatile("hlt");
    }
    print(counter == ROUNDS + counted_elsewhere ? "test passed\n" : "test failed\n");
    print("and that is all\n");
}
