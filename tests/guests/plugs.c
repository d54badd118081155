/*
 * Boots three times on a board with two CPUs and two empty slots. In the first boot, it asks three
 * times for CPU 3: that ejects itself, is ejected, and stays. Then CPU 1 has a triple fault. In the
 * second boot CPU 1 asks the chipset for a reset, and in the third all CPUs halt for good.
 */
#include "smp.h"

#define PLUGGED 3
#define IS_ENABLED 1
#define EJECT 8
#define BOOT_COUNT 0x50

static uint16_t hotplug_port;
volatile unsigned visits;

static unsigned count_boot(void)
{
    unsigned before;

    out8(0x70, BOOT_COUNT);
    before = in8(0x71);
    out8(0x71, before + 1);
    return before;
}

static void open_hotplug_registers(void)
{
    out32(0xcf8, 0x80000000);
    hotplug_port = in32(0xcfc) >> 16 == 0x29c0 ? 0xcd8 : 0xaf00;
    out32(hotplug_port, 0);
    out32(hotplug_port, PLUGGED);
}

static void await_slot(int state)
{
    while ((in8(hotplug_port + 4) & IS_ENABLED) != state) {
        pause();
    }
}

void visit(void)
{
    visits++;
}

static void eject_self(void)
{
    visit();
    out8(hotplug_port + 4, EJECT);
    for (;;) {
    }
}

static void plug_and_start(void (*function)(void))
{
    unsigned before = visits;

    print("plug it in\n");
    await_slot(IS_ENABLED);
    start_cpu(PLUGGED, function);
    while (visits == before) {
    }
}

static void triple_fault(void)
{
    static const uint16_t no_table[5];

    __asm__ volatile("lidt %0; ud2" : : "m"(no_table));
}

static void ask_for_reset(void)
{
    out8(0xcf9, 6);
}

void guest_main(void)
{
    unsigned boots = count_boot();

    if (!boots) {
        open_hotplug_registers();
        plug_and_start(eject_self);
        await_slot(0);
        plug_and_start(visit);
        out8(hotplug_port + 4, EJECT);
        await_slot(0);
        plug_and_start(visit);
        report("visits", visits);
    }
    report("board", cpus_on_board());
    start_cpu(1, boots == 0 ? triple_fault : boots == 1 ? ask_for_reset : visit);
    if (boots == 2) {
        print("all are idle\n");
    }
    for (;;) {
        __asm__ volatile("hlt");
    }
}
