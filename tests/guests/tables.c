/* Does to page tables everything that their history must follow, in any paging mode. */
#include "runtime.h"

#define PLAIN 0x40000000
#define WINDOW 0x40002000 /* maps the table that maps it */
#define LOADED 0x40004000 /* its entry is written by DMA */
#define LARGE 0x40400000
#define MOVING 0x40800000 /* its table is replaced */
#define MIRROR 0x40c00000 /* maps a directory as if it were a page table */
#define HUGE 0x80000000
#define DATA(n) (0x130000 + 0x1000 * (n))

static void use(uintptr_t vaddr)
{
    AT(uint8_t, vaddr) = AT(uint8_t, vaddr) + 1;
}

static void fill_with_data(Entry *frame)
{
    for (int i = 0; i < 6; i++) {
        frame[i] = 0x5a5a5a00 + 2 * i;
    }
}

static void kinds_of_store(Entry *root)
{
    volatile Entry *pte = entry_for(root, PLAIN, 1), *window = entry_for(root, WINDOW, 1);
    volatile Entry *wiped = pte + 8;
    uint32_t swapped = DATA(1) | P | RW;
    size_t count = 2 * sizeof(Entry);

    *pte = DATA(0) | P | RW;
    use(PLAIN);
    *pte = *pte;
    AT(uint8_t, pte) &= ~A;
    __asm__ volatile("lock btsl $9, %0" : "+m"(AT(uint32_t, pte)));
    __asm__ volatile("xchg %0, %1" : "+r"(swapped), "+m"(AT(uint32_t, pte)));
    invlpg(PLAIN);
    use(PLAIN);

    /* One step in which the MMU and then the CPU change one entry. */
    *window = (uintptr_t)pte | P | RW;
    AT(uint8_t, WINDOW + 2 * sizeof(Entry) + 1) = AT(uint8_t, (uintptr_t)window + 1) | 4;
    AT(uint8_t, WINDOW) &= ~D;

    /* A store across two entries, and one that takes a step for each byte. */
    AT(uint16_t, (uintptr_t)wiped + sizeof(Entry) - 1) = 0x0202;
    __asm__ volatile("rep stosb" : "+D"(wiped), "+c"(count) : "a"(0x10) : "memory");
    dma_signature(entry_for(root, LOADED, 1), 4);
}

static void large_pages(Entry *root)
{
    volatile Entry *pde = entry_for(root, LARGE, 2);
    Entry *split = new_frame();

    *pde = 0x400000 | P | RW | PS;
    use(LARGE);
    for (int i = 0; i < 4; i++) {
        split[i] = (0x400000 + 0x1000 * i) | P;
        split[i] |= RW;
    }
    *pde = link_to(split, 2);
    invlpg(LARGE);
    use(LARGE);
    if (PAGING >= 4) {
        *entry_for(root, HUGE, 3) = P | RW | PS;
        use(HUGE + DATA(2));
        *entry_for(root, HUGE, 3) = 0;
    }
}

static void replaced_tables(Entry *root)
{
    volatile Entry *pde = entry_for(root, MOVING, 2);
    Entry *first = new_frame(), *second = new_frame();

    *pde = link_to(first, 2);
    first[0] = DATA(3) | P | RW;
    first[1] = DATA(3) | P;
    use(MOVING);
    second[0] = DATA(4) | P | RW;
    *pde = link_to(second, 2);
    invlpg(MOVING);
    use(MOVING);

    /* Back, with one entry wiped and one kept; and the other table becomes data. */
    first[0] = 0;
    *pde = link_to(first, 2);
    invlpg(MOVING);
    fill_with_data(second);
    first[0] = DATA(5) | P | RW;
    use(MOVING);
}

static void recursive_tables(Entry *root)
{
    volatile Entry *pde = entry_for(root, MIRROR, 2);
    uintptr_t plain_table = MIRROR + 0x1000 * slot_of(PLAIN, 2);

    *pde = link_to((void *)((uintptr_t)pde & ~0xfff), 2);
    AT(uint8_t, plain_table) &= ~A;
    if (PAGING >= 4) {
        root[5] = link_to(root, LEVELS);
        AT(uint8_t, entry_for(root, PLAIN, 1)) &= ~D;
    }
}

static void second_address_space(Entry *parent)
{
    Entry *child = new_frame() + (PAGING == 3 ? 8 : 0);
    volatile Entry *pte = entry_for(child, PLAIN, 1);

    map_kernel(child);
    *pte = DATA(6) | P;
    *pte = DATA(6) | P | RW;
    *entry_for(child, MOVING, 2) = *entry_for(parent, MOVING, 2);
    WRITE_CR(3, child);
    use(PLAIN);
    AT(uint8_t, entry_for(parent, MOVING, 1)) &= ~D;
    use(MOVING);
    WRITE_CR(3, parent);

    /* Aged and torn down while it sleeps. Once its kernel half is gone, it is only data. */
    *pte &= ~A;
    *pte = 0;
    child[0] = 0;
    fill_with_data((Entry *)pte);
    child[1] = 0;

    /* The root's frame looks alive again, but is not until it is loaded. */
    map_kernel(child);
    child[2] = 0x10;
    child[2] = 0x12;
    for (volatile int i = 0; i < 400; i++) {
    }
    child[2] = 0x14;
    WRITE_CR(3, child);
    WRITE_CR(3, parent);
}

void guest_main(void)
{
    start_paging();
    kinds_of_store(current_root());
    if (PAGING != 1) {
        large_pages(current_root());
    }
    replaced_tables(current_root());
    recursive_tables(current_root());
    second_address_space(current_root());
    *entry_for(current_root(), PLAIN, 1) = 0;
    print("done\n");
}
