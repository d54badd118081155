/*
 * Forgets flushes, and counts how often it then reads the old frame. It works however much its TLB
 * caches or drops, so it suits a recording under KVM, where the host's clock decides that.
 */
#include "runtime.h"

#define PAGE 0x40000000
#define FRAME(n) (0x130000 + 0x1000 * (n))
#define ROUNDS 60
#define CR0_WP 0x10000
#define CR4_PGE 0x80

static volatile Entry *pte;
static unsigned stale_reads, stale_neighbours, stale_globals, stale_after_flush;

static void map_and_use(unsigned page, Entry flags)
{
    pte[page] = FRAME(0) | P | RW | A | flags;
    invlpg(PAGE + 0x1000 * page);
    AT(uint8_t, PAGE + 0x1000 * page);
}

void move_to_other_frame(unsigned page)
{
    AT(uint32_t, &pte[page]) += 0x1000;
}

/* Only the old frame holds a 1. */
unsigned read_page(unsigned page)
{
    return AT(uint8_t, PAGE + 0x1000 * page);
}

static void forget_flushes(Entry *root, Entry *other_root)
{
    map_and_use(0, 0);
    move_to_other_frame(0);
    stale_reads += read_page(0);
    invlpg(PAGE);
    stale_after_flush += read_page(0);

    /* A TLB may cache any entry that is marked accessed, though no access has used it. */
    pte[1] = FRAME(0) | P | RW | A;
    invlpg(PAGE + 0x1000);
    map_and_use(0, 0);
    move_to_other_frame(1);
    stale_neighbours += read_page(1);
    WRITE_CR(3, other_root);
    stale_after_flush += read_page(1);

    map_and_use(2, G);
    move_to_other_frame(2);
    WRITE_CR(3, root);
    stale_globals += read_page(2);
    WRITE_CR(4, READ_CR(4) & ~CR4_PGE);
    WRITE_CR(4, READ_CR(4) | CR4_PGE);
    stale_after_flush += read_page(2);
}

void write_without_protection(unsigned page)
{
    AT(uint8_t, PAGE + 0x1000 * page) = 7;
}

static void ignore_write_protection(void)
{
    pte[3] = FRAME(2) | P;
    pte[4] = FRAME(3) | P | US;
    WRITE_CR(0, READ_CR(0) & ~CR0_WP);
    for (unsigned page = 3; page <= 4; page++) {
        read_page(page);
        write_without_protection(page);
    }
    report("protected", READ_CR(0) & CR0_WP);
    report("dirtied", pte[3] & pte[4] & D);
    WRITE_CR(0, READ_CR(0) | CR0_WP);
}

void guest_main(void)
{
    Entry *root, *other_root = new_frame();

    start_paging();
    root = current_root();
    AT(uint8_t, FRAME(0)) = 1;
    pte = entry_for(root, PAGE, 1);
    for (unsigned i = 0; i < ENTRIES; i++) {
        other_root[i] = root[i];
    }
    WRITE_CR(3, root);
    WRITE_CR(4, READ_CR(4) | CR4_PGE);
    for (int round = 0; round < ROUNDS; round++) {
        forget_flushes(root, other_root);
    }
    ignore_write_protection();
    report("reads", stale_reads);
    report("neighbours", stale_neighbours);
    report("globals", stale_globals);
    report("flushed", stale_after_flush);
}
