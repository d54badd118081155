/*
 * Changes pages in every way that RAM can change, each just after a checkpoint that holds the page.
 * It does so without paging and with it, on two CPUs, and across a reset. It starts at a key.
 */
#include "smp.h"

#define ROUNDS 2
/* More than the test lets the guest write in one interval. */
#define BULK_PAGES 4500
#define BULK(page) AT(uint32_t, 0x800000 + 4096 * (page))

enum Victim { BY_DMA, BY_PORT, BY_OTHER_CPU, BY_MAPPED_STORE, RESETS, VICTIMS };
#define VICTIM(which) (0x400000 + 4096 * (which))
/* An alias of BY_MAPPED_STORE, with a page table of its own. */
#define ALIAS 0x40000000

static volatile unsigned ticks, generation, other_cpus_generation;

HANDLER on_tick(Frame *frame __attribute__((unused)))
{
    ticks++;
    out8(0x20, 0x20);
}

static void change_on_other_cpu(void)
{
    AT(uint32_t, VICTIM(BY_OTHER_CPU)) = generation;
    /* This CPU's own mapping of them was writable in the round before. */
    for (unsigned page = 0; page < 64; page++) {
        BULK(page)++;
    }
    other_cpus_generation = generation;
}

static void prime_victims(void)
{
    for (unsigned victim = 0; victim < RESETS; victim++) {
        AT(uint32_t, VICTIM(victim)) = ~generation;
    }
}

/* Under KVM, only an interrupt that must be forced on the guest counts the pages. */
static void force_checkpoint(void)
{
    for (unsigned page = 0; page < BULK_PAGES; page++) {
        BULK(page) += page + generation;
    }
    for (unsigned until = ticks + 2; ticks < until;) {
    }
}

static void play_round(volatile Entry *alias)
{
    uintptr_t target = VICTIM(BY_PORT), count = 4;

    generation++;
    prime_victims();
    if (alias) {
        *alias = VICTIM(BY_MAPPED_STORE) | P | RW;
        invlpg(ALIAS);
    }
    force_checkpoint();
    dma_signature((void *)VICTIM(BY_DMA), 4);
    /* KVM's emulator makes these stores. */
    __asm__ volatile("rep insb" : "+D"(target), "+c"(count) : "d"(0x511) : "memory");
    if (alias) {
        AT(uint32_t, ALIAS) = generation;
    }
    start_cpu(1, change_on_other_cpu);
    while (other_cpus_generation != generation) {
        pause();
    }
    print("round\n");
}

static void await_key(void)
{
    while (!(in8(0x3fd) & 1)) {
        __asm__ volatile("hlt");
    }
}

void guest_main(void)
{
    volatile Entry *alias = NULL;

    print("go\n");
    set_handler(32, on_tick);
    start_timer(11932);
    if (!AT(uint32_t, VICTIM(RESETS))) {
        await_key();
    } else {
        start_paging();
        for (uintptr_t at = 0; at < 32 << 20; at += 4 << 20) {
            *entry_for(current_root(), at, 2) = at | P | RW | PS;
        }
        alias = entry_for(current_root(), ALIAS, 1);
    }
    for (unsigned round = 0; round < ROUNDS; round++) {
        play_round(alias);
    }
    if (!AT(uint32_t, VICTIM(RESETS))++) {
        force_checkpoint();
        out8(0xcf9, 6);
        for (;;) {
        }
    }
    report("alias", *alias & (A | D));
    report("signature", AT(uint32_t, VICTIM(BY_DMA)));
}
