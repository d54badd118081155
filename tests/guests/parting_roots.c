/*
 * With 32-bit paging on three CPUs: two of them use one root in two formats, and the third is
 * unplugged with a root of its own. Each step maps the next frame at PAGE.
 */
#include "smp.h"

#define PAGE 0x40000000
#define FRAME(n) (0x200000 + 0x1000 * (n))
#define CR4_PSE 0x10
#define HOTPLUG_SELECTOR 0xaf00
#define HOTPLUG_STATUS 0xaf04
#define IS_ENABLED 1
#define EJECT 8

static Entry *own_root;
static volatile unsigned stage;

static void await_stage(unsigned wanted)
{
    while (stage != wanted) {
        pause();
    }
}

static void use_other_format(void)
{
    WRITE_CR(4, CR4_PSE);
    stage = 1;
    await_stage(2);
    *entry_for(current_root(), PAGE, 1) = FRAME(2) | P;
    WRITE_CR(4, 0);
    stage = 3;
}

static void load_own_root(void)
{
    WRITE_CR(3, own_root);
    stage = 4;
}

static void unplug(unsigned cpu)
{
    out32(HOTPLUG_SELECTOR, 0);
    out32(HOTPLUG_SELECTOR, cpu);
    out8(HOTPLUG_STATUS, EJECT);
    while (in8(HOTPLUG_STATUS) & IS_ENABLED) {
        pause();
    }
}

void guest_main(void)
{
    volatile Entry *pte;

    start_paging();
    *entry_for(current_root(), TRAMPOLINE, 1) = TRAMPOLINE | P | RW;
    pte = entry_for(current_root(), PAGE, 1);
    *pte = FRAME(0) | P;
    start_cpu(1, use_other_format);
    await_stage(1);
    *pte = FRAME(1) | P;
    stage = 2;
    await_stage(3);
    *pte = FRAME(3) | P;

    map_kernel(own_root = new_frame());
    pte = entry_for(own_root, PAGE, 1);
    *pte = FRAME(4) | P;
    start_cpu(2, load_own_root);
    await_stage(4);
    unplug(2);
    *pte = FRAME(5) | P;
    own_root[0] = 0;
    *pte = FRAME(6) | P;
    report("first", (uintptr_t)current_root());
}
