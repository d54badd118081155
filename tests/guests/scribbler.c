/*
 * Writes all over a disk, and reports each request. It uses virtio-blk in slot 5 if that is there,
 * with several requests in flight, and else IDE with PIO. tests/rig/scribbler.py has its model.
 */
#include "runtime.h"

#define SECTOR 512
#define POOL_SECTORS 128
#define LANES 4
#define IDE 0x1f0

enum { READ = 0, WRITE = 1, FLUSH = 4, DISCARD = 11, ZEROES = 13 };

typedef struct Request {
    uint32_t type, unused;
    uint64_t sector;
    struct {
        uint64_t sector;
        uint32_t count, flags;
    } range;
    uint8_t status;
} Request;

typedef struct Descriptor {
    uint64_t address;
    uint32_t size;
    uint16_t flags, next;
} Descriptor;

typedef struct Ring {
    uint16_t flags, count, entries[];
} Ring;

/* The start of the disk. The data of each write is this pool XOR a key. */
typedef union Pool {
    struct {
        uint64_t rounds, sectors, longest, ticks;
    };
    uint64_t words[POOL_SECTORS * SECTOR / 8];
} Pool;

#define DESCRIPTORS ((volatile Descriptor *)0x400000)
#define POOL ((volatile Pool *)0x500000)
#define BUFFER(lane) ((volatile uint64_t *)(0x600000 + (uintptr_t)(lane)*0x10000))

static volatile Request requests[LANES];
static volatile Ring *offered, *used;
static uint16_t virtio, queue_size;

static inline void out16(uint16_t port, uint16_t value)
{
    __asm__ volatile("outw %0, %1" : : "a"(value), "Nd"(port) : "memory");
}

static uint64_t next_random(void)
{
    static uint64_t state = 88172645463325252;

    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

static uint32_t pci(unsigned offset)
{
    out32(0xcf8, 0x80000000 | 5 << 11 | offset);
    return in32(0xcfc);
}

static void start_virtio(void)
{
    virtio = pci(0x10) & ~3;
    out32(0xcf8, 0x80000000 | 5 << 11 | 4);
    out16(0xcfc, 0x405);
    out8(virtio + 18, 0);
    out8(virtio + 18, 3);
    out32(virtio + 4, 1 << 9 | 1 << 13 | 1 << 14);
    out32(virtio + 8, (uintptr_t)DESCRIPTORS >> 12);
    __asm__ volatile("inw %1, %0" : "=a"(queue_size) : "d"((uint16_t)(virtio + 12)));
    offered = (volatile Ring *)&DESCRIPTORS[queue_size];
    used = (volatile Ring *)(((uintptr_t)&offered->entries[queue_size] + 4095) & ~4095ul);
    out8(virtio + 18, 7);
}

static void describe(unsigned index, volatile void *address, uint32_t size, uint16_t flags)
{
    DESCRIPTORS[index].address = (uintptr_t)address;
    DESCRIPTORS[index].size = size;
    DESCRIPTORS[index].flags = flags;
    DESCRIPTORS[index].next = index + 1;
}

static void submit_virtio(unsigned lane, unsigned type, uint64_t sector, unsigned count,
                          volatile void *data)
{
    volatile Request *request = &requests[lane];
    unsigned index = 3 * lane;

    request->type = type;
    request->sector = request->range.sector = sector;
    request->range.count = count;
    describe(index++, request, 16, 1);
    if (type == DISCARD || type == ZEROES) {
        describe(index++, &request->range, 16, 1);
    } else if (type != FLUSH) {
        describe(index++, data, count * SECTOR, type == READ ? 3 : 1);
    }
    describe(index, &request->status, 1, 2);
    offered->entries[offered->count % queue_size] = 3 * lane;
    offered->count++;
    out16(virtio + 16, 0);
}

static void await_ide(void)
{
    while (in8(IDE + 7) & 0x80) {
        __asm__ volatile("hlt");
    }
}

static void submit_ide(unsigned type, uint64_t sector, unsigned count, volatile void *data)
{
    const uint8_t registers[] = {count,        sector, sector >> 8,
                                 sector >> 16, 0xe0,   type == READ ? 0x20 : 0x30};

    for (unsigned i = 0; i < sizeof(registers); i++) {
        out8(IDE + 2 + i, registers[i]);
    }
    while (count--) {
        uintptr_t words = SECTOR / 4;

        await_ide();
        if (type == READ) {
            __asm__ volatile("rep insl" : "+D"(data), "+c"(words) : "d"(IDE) : "memory");
        } else {
            __asm__ volatile("rep outsl" : "+S"(data), "+c"(words) : "d"(IDE) : "memory");
        }
    }
    await_ide();
}

static void submit(unsigned lane, unsigned type, uint64_t sector, unsigned count,
                   volatile void *data)
{
    if (virtio) {
        submit_virtio(lane, type, sector, count, data);
    } else {
        submit_ide(type, sector, count, data);
    }
}

static void await_all(void)
{
    while (virtio && used->count != offered->count) {
        __asm__ volatile("hlt");
    }
}

/* Each lane has its own part of the disk, so the order in which they complete does not matter. */
static void scribble(unsigned lane)
{
    static const uint8_t types[] = {WRITE, WRITE, WRITE, WRITE, READ, READ, ZEROES, DISCARD};
    uint64_t room = (POOL->sectors - POOL_SECTORS) / LANES & ~7ul, key = next_random();
    unsigned type = types[next_random() % (virtio ? 8 : 6)];
    uint64_t count = 1 + next_random() % POOL->longest;
    uint64_t sector = POOL_SECTORS + lane * room + next_random() % (room - POOL->longest);

    if (type == DISCARD) {
        sector &= ~7ul;
        count = (count + 7) & ~7ul;
    }
    for (unsigned i = 0; type == WRITE && i < count * SECTOR / 8; i++) {
        BUFFER(lane)[i] = POOL->words[i] ^ key;
    }
    report("request", sector << 16 | count << 8 | type);
    report("key", key);
    submit(lane, type, sector, count, BUFFER(lane));
    /* The device has taken the data by now, so RAM no longer has what the disk will get. */
    if (type == WRITE && key % 4 == 0) {
        BUFFER(lane)[key % (count * SECTOR / 8)]++;
    }
}

HANDLER on_timer(Frame *frame)
{
    (void)frame;
    out8(0x20, 0x20);
}

void guest_main(void)
{
    set_handler(32, on_timer);
    start_timer(2400);
    if (pci(0) != UINT32_MAX) {
        start_virtio();
    }
    submit(0, READ, 0, POOL_SECTORS, POOL);
    await_all();
    for (uint64_t round = 0; round < POOL->rounds; round++) {
        unsigned failures = 0;

        for (unsigned lane = 0; lane < LANES; lane++) {
            scribble(lane);
        }
        await_all();
        for (unsigned lane = 0; lane < LANES; lane++) {
            failures |= !!requests[lane].status << lane;
        }
        if (virtio) {
            submit(0, FLUSH, 0, 0, NULL);
            await_all();
        }
        report("failures", failures);
        report("round", round);
        for (uint64_t tick = 0; tick < POOL->ticks; tick++) {
            __asm__ volatile("hlt");
        }
    }
}
