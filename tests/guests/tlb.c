/* Reports which frame a page reads after each way to invalidate, or not to invalidate, its entry.
 */
#include "runtime.h"

#define PAGE 0x40000000
#define LARGE 0x40200000
#define OLD 0x200000
#define NEW 0x400000

static volatile Entry *pte;
static uintptr_t faults;

HANDLER on_page_fault(Frame *frame, uintptr_t error)
{
    (void)frame, (void)error;
    faults++;
    *pte |= P | RW;
}

/* Caches OLD, and then points the entry at NEW. */
static void make_stale(Entry flags)
{
    *pte = OLD | flags;
    invlpg(PAGE);
    AT(uint64_t, PAGE);
    *pte = NEW | flags;
}

/* Reads the stale page after another PCID has run, and this one has used so many more pages. */
static uint64_t after_sleeping(unsigned pages)
{
    const uintptr_t root = READ_CR(3), no_flush = 1ul << 63, crowd = 0xc0000000;
    static Entry *table;

    table = table ?: new_frame();
    make_stale(P | RW);
    for (unsigned i = 0; i < pages; i++) {
        *entry_for(current_root(), crowd + 0x1000 * i, 2) = link_to(table, 2);
        table[i % ENTRIES] = OLD | P;
        AT(uint8_t, crowd + 0x1000 * i);
    }
    WRITE_CR(3, root | 1 | no_flush);
    WRITE_CR(3, root | no_flush);
    return AT(uint64_t, PAGE);
}

void guest_main(void)
{
    volatile Entry *pde = entry_for(current_root(), LARGE, 2);

    pte = entry_for(current_root(), PAGE, 1);
    set_handler(14, on_page_fault);
    AT(uint64_t, OLD) = AT(uint64_t, OLD + 0x1000) = 0x01d;
    AT(uint64_t, NEW) = AT(uint64_t, NEW + 0x1000) = 0x4e3;
    WRITE_CR(4, READ_CR(4) | 0x80);

    make_stale(P | RW);
    /* Far more pages than QEMU's soft TLB holds, and a change of the memory map. */
    *entry_for(current_root(), 0x80000000, 3) = P | RW | PS;
    for (uintptr_t address = 0x100000; address < 0x2000000; address += 0x1000) {
        AT(uint8_t, 0x80000000 + address);
    }
    out32(0xcf8, 0x8000005c);
    out32(0xcfc, 0);
    report("no_flush", AT(uint64_t, PAGE));
    invlpg(PAGE + 0x1000);
    report("other_page", AT(uint64_t, PAGE));
    WRITE_CR(0, READ_CR(0) ^ 0x10000);
    WRITE_CR(0, READ_CR(0) ^ 0x10000);
    report("cr0_wp", AT(uint64_t, PAGE));
    invlpg(PAGE + 8);
    report("invlpg", AT(uint64_t, PAGE));

    make_stale(P | RW);
    WRITE_CR(3, READ_CR(3));
    report("cr3", AT(uint64_t, PAGE));

    make_stale(P | RW | G);
    WRITE_CR(3, READ_CR(3));
    report("global_cr3", AT(uint64_t, PAGE));
    WRITE_CR(4, READ_CR(4) ^ 0x80);
    report("global_cr4", AT(uint64_t, PAGE));

    make_stale(P | RW);
    AT(uint64_t, PAGE + 8) = 1;
    report("clean_write", AT(uint64_t, PAGE));

    make_stale(P | D);
    *pte |= RW;
    AT(uint64_t, PAGE + 8) = 1;
    report("denied_write", AT(uint64_t, PAGE));

    *pde = OLD | P | PS;
    AT(uint64_t, LARGE);
    *pde = NEW | P | PS;
    report("large", AT(uint64_t, LARGE + 0x1000));
    invlpg(LARGE + 0x5000);
    report("large_invlpg", AT(uint64_t, LARGE + 0x1000));

    WRITE_CR(4, READ_CR(4) | 1 << 17);
    report("small_idle_pcid", after_sleeping(8000));
    report("large_idle_pcid", after_sleeping(8200));
    report("faults", faults);
}
