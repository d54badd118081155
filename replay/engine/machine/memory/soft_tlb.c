#include "engine/qemu.h"

#include "engine/machine/memory/soft_tlb.h"
#include "engine/machine/vcpu.h"

/* 4 GiB of pages. A flush takes about a millisecond for this many. */
#define MOST_ENTRIES (1 << 20)
#define GROWTH 4

#define FOR_EACH_USED_MODE(mode)                                                                   \
    for (unsigned left = bw_cpu->neg.tlb.c.dirty, mode; mode = ctz32(left), left; left &= left - 1)

typedef struct Span {
    uint64_t vaddr;
    unsigned bits;
} Span;

static size_t size_of(const CPUTLBDescFast *fast)
{
    return (fast->mask >> CPU_TLB_ENTRY_BITS) + 1;
}

/* An access that an entry denies has all ones for its address. So an empty entry gives all ones. */
static uint64_t page_in(const CPUTLBEntry *entry)
{
    return entry->addr_read & entry->addr_write & entry->addr_code;
}

static CPUTLBEntry *entry_for(uint64_t vaddr, unsigned mode)
{
    const CPUTLBDescFast *fast = &bw_cpu->neg.tlb.f[mode];

    return &fast->table[vaddr >> BW_PAGE_BITS & fast->mask >> CPU_TLB_ENTRY_BITS];
}

static inline void evict_where(CPUState *cpu, bool (*matches)(const CPUTLBEntry *, const void *),
                               const void *key)
{
    CPUTLB *soft = &cpu->neg.tlb;

    for (unsigned mode = 0; mode < NB_MMU_MODES; mode++) {
        size_t count = size_of(&soft->f[mode]);

        for (size_t i = 0; soft->c.dirty >> mode & 1 && i < count + CPU_VTLB_SIZE; i++) {
            CPUTLBEntry *entry =
                i < count ? &soft->f[mode].table[i] : &soft->d[mode].vtable[i - count];

            if (matches(entry, key)) {
                memset(entry, -1, sizeof(*entry));
            }
        }
    }
}

static bool lies_in(const CPUTLBEntry *entry, const void *key)
{
    const Span *range = key;
    uint64_t page = page_in(entry);

    return range->bits == BW_EVERY_PAGE || page >> range->bits == range->vaddr >> range->bits;
}

static bool writes_to(const CPUTLBEntry *entry, const void *host)
{
    return BW_PAGE_OF(entry->addr_write) + entry->addend == (uintptr_t)host;
}

/* QEMU sizes each table by its count of entries in use. */
static void evict_from_table(uint64_t vaddr, unsigned mode)
{
    CPUTLBEntry *entry = entry_for(vaddr, mode);

    if (lies_in(entry, &(Span){vaddr, BW_PAGE_BITS}) && page_in(entry) != UINT64_MAX) {
        memset(entry, -1, sizeof(*entry));
        bw_cpu->neg.tlb.d[mode].n_used_entries--;
    }
}

void bw_soft_tlb_note_local(uint64_t vaddr, int mode)
{
    if (bw_vcpu->soft_tlb.local_count < ARRAY_SIZE(bw_vcpu->soft_tlb.local_pages)) {
        bw_vcpu->soft_tlb.local_pages[bw_vcpu->soft_tlb.local_count++] = BW_PAGE_OF(vaddr) | mode;
    }
}

bool bw_soft_tlb_evict_local(void)
{
    CPUTLB *soft = &bw_cpu->neg.tlb;

    if (bw_vcpu->soft_tlb.local_count == ARRAY_SIZE(bw_vcpu->soft_tlb.local_pages)) {
        bw_vcpu->soft_tlb.local_count = 0;
        return false;
    }
    for (; bw_vcpu->soft_tlb.local_count; bw_vcpu->soft_tlb.local_count--) {
        evict_from_table(
            bw_vcpu->soft_tlb.local_pages[bw_vcpu->soft_tlb.local_count - 1],
            BW_IN_PAGE(bw_vcpu->soft_tlb.local_pages[bw_vcpu->soft_tlb.local_count - 1]));
    }
    FOR_EACH_USED_MODE (mode) {
        memset(soft->d[mode].vtable, -1, sizeof(soft->d[mode].vtable));
    }
    bw_jumps_doubt();
    return true;
}

uintptr_t bw_soft_tlb_code_at(uint64_t pc)
{
    const CPUTLBEntry *entry = entry_for(pc, cpu_mmu_index(bw_cpu, true));

    return entry->addr_code == BW_PAGE_OF(pc) ? pc + entry->addend : 0;
}

/* It looks only at the slots that the span's pages can have. */
static void evict_span(const Span *span, unsigned mode)
{
    CPUTLBDesc *desc = &bw_cpu->neg.tlb.d[mode];
    size_t count = MIN(BIT_ULL(span->bits - BW_PAGE_BITS), size_of(&bw_cpu->neg.tlb.f[mode]));
    CPUTLBEntry *entry = entry_for(span->vaddr & -(count << BW_PAGE_BITS), mode);

    for (; count--; entry++) {
        if (lies_in(entry, span) && page_in(entry) != UINT64_MAX) {
            memset(entry, -1, sizeof(*entry));
            desc->n_used_entries--;
        }
    }
    for (entry = desc->vtable; entry < desc->vtable + CPU_VTLB_SIZE; entry++) {
        if (lies_in(entry, span)) {
            memset(entry, -1, sizeof(*entry));
        }
    }
}

void bw_soft_tlb_evict(uint64_t vaddr, unsigned bits)
{
    Span span = {vaddr, bw_vcpu->soft_tlb.wraps ? BW_EVERY_PAGE : bits};

    FOR_EACH_USED_MODE (mode) {
        evict_span(&span, mode);
    }
    bw_vcpu->soft_tlb.wraps = false;
    if (span.bits == BW_PAGE_BITS) {
        /* A block that starts in the page before may end in this one. */
        bw_jumps_doubt_page(vaddr - BW_PAGE_SIZE);
        bw_jumps_doubt_page(vaddr);
    } else {
        bw_jumps_doubt();
    }
}

static void grow(unsigned mode)
{
    CPUTLBDescFast *fast = &bw_cpu->neg.tlb.f[mode];
    CPUTLBDesc *desc = &bw_cpu->neg.tlb.d[mode];
    size_t old_size = size_of(fast), size = MIN(GROWTH * old_size, MOST_ENTRIES);
    g_autofree CPUTLBEntry *entries = fast->table;
    g_autofree CPUTLBEntryFull *details = desc->fulltlb;

    fast->mask = (size - 1) << CPU_TLB_ENTRY_BITS;
    fast->table = memset(g_new(CPUTLBEntry, size), -1, size * sizeof(CPUTLBEntry));
    desc->fulltlb = g_new(CPUTLBEntryFull, size);
    for (size_t i = 0; i < old_size; i++) {
        if (page_in(&entries[i]) != UINT64_MAX) {
            size_t slot = (page_in(&entries[i]) >> BW_PAGE_BITS) % size;

            fast->table[slot] = entries[i];
            desc->fulltlb[slot] = details[i];
        }
    }
    desc->vindex %= CPU_VTLB_SIZE;
}

/*
 * QEMU counts the evictions since the last flush in `vindex`. A table that is mostly empty has only
 * a few pages that collide, and might have to be huge to part them.
 */
void bw_soft_tlb_grow_if_crowded(void)
{
    FOR_EACH_USED_MODE (mode) {
        const CPUTLBDesc *desc = &bw_cpu->neg.tlb.d[mode];
        size_t size = size_of(&bw_cpu->neg.tlb.f[mode]);

        if (desc->vindex > size / 2 && desc->n_used_entries > size / 4 && size < MOST_ENTRIES) {
            grow(mode);
        }
    }
}

void bw_soft_tlb_evict_writers(const uint8_t *host)
{
    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        if (bw_vcpus[i].present) {
            evict_where(bw_vcpus[i].cpu, writes_to, host);
        }
    }
}

void bw_soft_tlb_note_wrap(void)
{
    bw_vcpu->soft_tlb.wraps = true;
}
