/*
 * Spoils cached translations in every way, and uses them. Each access that the finder must report
 * has a label use_NAME, and the store behind it a label store_NAME. No other access is stale.
 */
#include "runtime.h"

#define PAGE 0x40000000
#define LARGE 0x40400000
#define OLD 0x130000
#define NEW 0x131000

#define LABELLED(label, code, ...)                                                                 \
    __asm__ volatile(".globl " #label "\n" #label ": " code : : __VA_ARGS__ : "memory")
#define STORE(name, entry, value)                                                                  \
    LABELLED(store_##name, "movl %1, (%0)", "r"(entry), "r"((uint32_t)(value)))
#define USE(name, code, address) LABELLED(use_##name, code, "r"((uintptr_t)(address)))
#define READ(name, address) USE(name, "cmpb $0, (%0)", address)
#define WRITE(name, address) USE(name, "movb $1, (%0)", address)

static volatile Entry *pte;

static void cache(Entry flags)
{
    *pte = OLD | P | RW | flags;
    invlpg(PAGE);
    AT(uint8_t, PAGE + 0x800) = 0;
}

static void pass_time(int rounds)
{
    for (volatile int i = 0; i < rounds; i++) {
    }
}

static void leaf_entries(void)
{
    cache(0);
    STORE(presence, pte, 0);
    READ(presence, PAGE + 1);
    WRITE(presence__2, PAGE + 2);
    USE(presence__3, "incb (%0)", PAGE + 3);
    USE(presence__4, "lock incb (%0)", PAGE + 4);

    cache(0);
    STORE(frame, pte, NEW | P | RW);
    *pte |= 0x200;
    READ(frame, PAGE + 5);

    cache(0);
    STORE(permission, pte, *pte & ~RW);
    AT(uint8_t, PAGE);
    WRITE(permission, PAGE + 6);
    WRITE_CR(0, READ_CR(0) & ~0x10000);
    AT(uint8_t, PAGE) = 1;
    WRITE_CR(0, READ_CR(0) | 0x10000);

    cache(0);
    STORE(dirty, pte, *pte & ~D);
    *pte &= ~A;
    AT(uint8_t, PAGE);
    WRITE(dirty, PAGE + 7);

    /* It is mended before the use, and spoiled again by another store, many intervals before. */
    cache(0);
    *pte &= ~P;
    *pte |= P;
    AT(uint8_t, PAGE) = 1;
    STORE(presence__long_ago, pte, 0);
    pass_time(3000);
    pte[9] = 2;
    pass_time(3000);
    READ(presence__long_ago, PAGE + 8);

    cache(0);
    dma_signature(pte, 4);
    READ(frame__by_dma, PAGE + 9);
}

static void harmless(void)
{
    cache(0);
    *pte &= ~A;
    AT(uint8_t, PAGE) = AT(uint8_t, PAGE);
    *pte |= US | 0x200;
    AT(uint8_t, PAGE) = 1;

    *pte = NEW | P | RW;
    invlpg(PAGE);
    AT(uint8_t, PAGE) = 1;
    *pte = OLD | P | RW;
    WRITE_CR(3, READ_CR(3));
    AT(uint8_t, PAGE);

    /* A write through a clean entry walks again. */
    *pte = NEW | P | RW;
    AT(uint8_t, PAGE) = 1;
}

static void upper_entries(Entry *root)
{
    volatile Entry *pde = entry_for(root, PAGE, 2), *large = entry_for(root, LARGE, 2);
    Entry link = *pde, *copy = new_frame();

    cache(0);
    STORE(presence__table, pde, 0);
    READ(presence__table, PAGE + 10);
    *pde = link;

    STORE(permission__table, pde, link & ~RW);
    WRITE(permission__table, PAGE + 11);

    copy[0] = *pte;
    *pde = link_to(copy, 2);
    AT(uint8_t, PAGE) = 1;
    STORE(frame__copy, copy, NEW | P | RW);
    READ(frame__copy, PAGE + 12);
    *pde = link;

    if (PAGING != 1) {
        *large = 0x400000 | P | RW | PS;
        AT(uint8_t, LARGE);
        STORE(frame__large, large, 0x800000 | P | RW | PS);
        READ(frame__large, LARGE + 0x5000);
        invlpg(LARGE);
    }
}

#if PAGING >= 4
static void smap_and_keys(void)
{
    const uintptr_t cr4 = READ_CR(4), smap = 1 << 21, pke = 1 << 22;

    WRITE_CR(4, cr4 | smap);
    cache(0);
    STORE(permission__smap, pte, *pte | US);
    READ(permission__smap, PAGE + 16);

    /* Key 1 denies writes. */
    WRITE_CR(4, cr4 | pke);
    __asm__ volatile("wrpkru" : : "a"(8), "c"(0), "d"(0));
    cache(US);
    STORE(permission__key, (uintptr_t)pte + 4, 1 << 27);
    AT(uint8_t, PAGE);
    WRITE(permission__key, PAGE + 17);
    WRITE_CR(4, cr4);
}
#endif

static void global_pages(Entry *first)
{
    Entry *second = new_frame();

    map_kernel(second);
    WRITE_CR(4, READ_CR(4) | 0x80);
    cache(G);
    WRITE_CR(3, second);
    AT(uint8_t, PAGE);
    STORE(presence__global, pte, 0);
    READ(presence__global, PAGE + 13);
    WRITE_CR(3, first);
    READ(presence__global__2, PAGE + 14);
}

/* The page holds nop, nop and ret. */
static void code(void)
{
    void (*const function)(void) = (void (*)(void))(PAGE + 0x100);

    cache(0);
    AT(uint32_t, OLD + 0x100) = 0xc39090;
    function();
    function();
    STORE(code, pte, NEW | P);
    function();
    function();
#if PAGING >= 4
    cache(0);
    function();
    STORE(nx, (uintptr_t)pte + 4, NX >> 32);
    AT(uint8_t, PAGE);
    function();
#endif
}

static void in_a_loop(void)
{
    uintptr_t from = PAGE, count = 50;

    cache(0);
    STORE(loop, pte, 0);
    __asm__ volatile("rep lodsb" : "+S"(from), "+c"(count) : : "eax", "memory");
}

void guest_main(void)
{
    start_paging();
    pte = entry_for(current_root(), PAGE, 1);
    leaf_entries();
    harmless();
    upper_entries(current_root());
#if PAGING >= 4
    smap_and_keys();
#endif
    global_pages(current_root());
    code();
    in_a_loop();
    cache(0);
    STORE(frame__last, pte, NEW | P);
    READ(frame__last, PAGE + 15);
    print("done\n");
}
