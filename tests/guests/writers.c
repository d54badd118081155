/* Steps in which several parties write, and each kind of access to the memory of devices. */
#include "runtime.h"

#define WINDOW 0x40000000
#define SCREEN 0x40001000
#define APIC 0x40002000
#define OWN_TABLE 0x40003000
#define CELL 0xa0002

volatile uint32_t from_device;
static volatile uint32_t request[4];

static volatile Entry *map(uintptr_t vaddr, uintptr_t paddr)
{
    volatile Entry *entry = entry_for(current_root(), vaddr, 1);

    *entry = paddr | P | RW;
    return entry;
}

/* The operand of OUTS is the first use of its page, and the port starts DMA at once. */
static void walk_and_dma(void)
{
    uint32_t *page = (uint32_t *)new_frame();
    uintptr_t source = WINDOW;

    request[0] = __builtin_bswap32(0x0a);
    request[1] = __builtin_bswap32(4);
    request[3] = __builtin_bswap32((uintptr_t)&from_device);
    page[0] = __builtin_bswap32((uintptr_t)request);
    report("walked", (uintptr_t)map(WINDOW, (uintptr_t)page));
    __asm__ volatile("outsl" : "+S"(source) : "d"(0x518) : "memory");
}

/* The MMU sets A and D in an entry, and the same step then stores to that entry. */
static void walk_and_store(void)
{
    uintptr_t entry = (uintptr_t)entry_for(current_root(), OWN_TABLE, 1);

    report("overwritten", (uintptr_t)map(OWN_TABLE, entry & -4096));
    AT(Entry, OWN_TABLE + entry % 4096) = 0;
}

/* Long enough for intervals that touch no device. */
static void linger(void)
{
    for (volatile int i = 0; i < 4000; i++) {
    }
}

static void use_devices(void)
{
    uintptr_t cursor = CELL - 2, count = 3;

    map(SCREEN, CELL & -4096);
    map(APIC, 0xfee00000);
    AT(uint16_t, CELL) = 0x0741; /* write */
    linger();
    AT(uint16_t, CELL) = 0x0741;  /* write */
    AT(uint8_t, CELL + 1) = 0x1f; /* write */
    AT(uint16_t, CELL + 2) = 0x0742;
    linger();
    (void)AT(uint16_t, CELL); /* read */
    linger();
    __asm__ volatile("incw %0" : "+m"(AT(uint16_t, CELL))); /* read write */
    __asm__ volatile("rep stosw" : "+D"(cursor), "+c"(count) : "a"(0x0720) : "memory"); /* write */
    AT(uint64_t, CELL - 2) = 0;                                                         /* write */
    linger();
    AT(uint16_t, SCREEN + CELL % 4096) = 0x0743; /* alias */
    linger();
    AT(uint32_t, APIC + 0x80) = AT(uint32_t, APIC + 0x80);
}

void guest_main(void)
{
    walk_and_dma();
    walk_and_store();
    use_devices();
}
