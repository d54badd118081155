/* What the test kernels share. PAGING is a paging mode's number, as in the file format. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define P 0x1
#define RW 0x2
#define US 0x4
#define A 0x20
#define D 0x40
#define PS 0x80
#define G 0x100
#define NX (1ull << 63)

#if PAGING <= 2
typedef uint32_t Entry;
#define LEVELS 2
#define INDEX_BITS 10
#else
typedef uint64_t Entry;
#define LEVELS PAGING
#define INDEX_BITS 9
#endif
#define ENTRIES (1 << INDEX_BITS)

#define AT(type, address) (*(volatile type *)(uintptr_t)(address))
#define READ_CR(n)                                                                                 \
    ({                                                                                             \
        uintptr_t value;                                                                           \
        __asm__ volatile("mov %%cr" #n ", %0" : "=r"(value));                                      \
        value;                                                                                     \
    })
#define WRITE_CR(n, value)                                                                         \
    __asm__ volatile("mov %0, %%cr" #n : : "r"((uintptr_t)(value)) : "memory")
#define HANDLER __attribute__((interrupt)) static void

typedef struct Frame {
    uintptr_t ip, cs, flags;
} Frame;

extern Entry pool[][ENTRIES];

static inline void out8(uint16_t port, uint8_t value)
{
    __asm__ volatile("outb %0, %1" : : "a"(value), "Nd"(port) : "memory");
}

static inline void out32(uint16_t port, uint32_t value)
{
    __asm__ volatile("outl %0, %1" : : "a"(value), "Nd"(port) : "memory");
}

static inline uint8_t in8(uint16_t port)
{
    uint8_t value;

    __asm__ volatile("inb %1, %0" : "=a"(value) : "Nd"(port));
    return value;
}

static inline uint32_t in32(uint16_t port)
{
    uint32_t value;

    __asm__ volatile("inl %1, %0" : "=a"(value) : "Nd"(port));
    return value;
}

static inline void print(const char *text)
{
    while (*text) {
        out8(0x3f8, *text++);
    }
}

/* Prints "name=hex". */
static inline void report(const char *name, uintptr_t value)
{
    print(name);
    print("=");
    for (int shift = sizeof(value) * 8 - 4; shift >= 0; shift -= 4) {
        out8(0x3f8, "0123456789abcdef"[value >> shift & 15]);
    }
    print("\n");
}

static inline void invlpg(uintptr_t address)
{
    __asm__ volatile("invlpg (%0)" : : "r"(address) : "memory");
}

static inline Entry *new_frame(void)
{
    static unsigned used = 4;

    return pool[used++];
}

static inline Entry link_to(const void *table, int level)
{
    return (uintptr_t)table | (PAGING == 3 && level == 3 ? P : P | RW | US);
}

static inline unsigned slot_of(uintptr_t vaddr, int level)
{
    return vaddr >> (12 + INDEX_BITS * (level - 1)) & (ENTRIES - 1);
}

/* The entry for an address at a level. Missing tables above it are made. */
static inline volatile Entry *entry_for(Entry *table, uintptr_t vaddr, int wanted)
{
    for (int level = LEVELS; level > wanted; level--) {
        Entry *entry = &table[slot_of(vaddr, level)];

        if (!(*entry & P)) {
            *entry = link_to(new_frame(), level);
            /* PAE's top entries take effect only when CR3 is written. */
            if (PAGING == 3 && level == 3 && (uintptr_t)table == READ_CR(3)) {
                WRITE_CR(3, table);
            }
        }
        table = (Entry *)(uintptr_t)(*entry & 0xfffff000);
    }
    return &table[slot_of(vaddr, wanted)];
}

static inline Entry *current_root(void)
{
    return (Entry *)READ_CR(3);
}

/* Maps the kernel one to one, as far as these tests reach. */
static inline void map_kernel(Entry *root)
{
    if (PAGING == 1) {
        static Entry *shared;

        if (!shared) {
            shared = new_frame();
            for (unsigned page = 0x100; page < 0x140; page++) {
                shared[page] = page << 12 | P | RW;
            }
        }
        root[0] = link_to(shared, 2);
    } else {
        *entry_for(root, 0, 2) = P | RW | PS;
    }
}

/* A 64-bit kernel has paging on already. */
static inline void start_paging(void)
{
    if (PAGING <= 3) {
        Entry *root = new_frame();

        map_kernel(root);
        WRITE_CR(4, PAGING == 3 ? 0x20 : PAGING == 2 ? 0x10 : 0);
        WRITE_CR(3, root);
        WRITE_CR(0, READ_CR(0) | 0x80010000);
    }
}

static inline void set_handler(int vector, void *handler)
{
    static uint64_t gates[48][sizeof(uintptr_t) / 4];
    uint64_t address = (uintptr_t)handler, selector = sizeof(uintptr_t) == 8 ? 8 : 24;
    struct __attribute__((packed)) {
        uint16_t limit;
        void *base;
    } table = {sizeof(gates) - 1, gates};

    gates[vector][0] = (address & 0xffff) | selector << 16 | 0x8eull << 40 | address >> 16 << 48;
    __asm__ volatile("lidt %0" : : "m"(table) : "memory");
}

/* Has the PIT interrupt on vector 32, and turns interrupts on. */
static inline void start_timer(unsigned divisor)
{
    static const uint8_t writes[][2] = {
        {0x20, 0x11}, {0x21, 32}, {0x21, 4}, {0x21, 1}, {0x21, 0xfe}, {0x43, 0x34},
    };

    for (size_t i = 0; i < sizeof(writes) / 2; i++) {
        out8(writes[i][0], writes[i][1]);
    }
    out8(0x40, divisor);
    out8(0x40, divisor >> 8);
    __asm__ volatile("sti");
}

/* Has the firmware-configuration device write its signature, "QEMU", by DMA. */
static inline void dma_signature(volatile void *target, uint32_t size)
{
    static volatile uint32_t request[4];

    request[0] = __builtin_bswap32(0x0a);
    request[1] = __builtin_bswap32(size);
    request[3] = __builtin_bswap32((uintptr_t)target);
    out32(0x518, __builtin_bswap32((uintptr_t)request));
}
