#include "engine/qemu.h"

#include "engine/machine/memory/soft_tlb.h"
#include "engine/machine/vcpu.h"

typedef struct Span {
    uint64_t vaddr;
    unsigned bits;
} Span;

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
        size_t count = (soft->f[mode].mask >> CPU_TLB_ENTRY_BITS) + 1;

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
    /* An access that an entry denies has all ones for its address. */
    uint64_t page = entry->addr_read & entry->addr_write & entry->addr_code;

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

    if (lies_in(entry, &(Span){vaddr, BW_PAGE_BITS}) &&
        (entry->addr_read & entry->addr_write & entry->addr_code) != UINT64_MAX) {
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
    for (unsigned mode = 0; mode < NB_MMU_MODES; mode++) {
        if (soft->c.dirty >> mode & 1) {
            memset(soft->d[mode].vtable, -1, sizeof(soft->d[mode].vtable));
        }
    }
    bw_jumps_doubt();
    return true;
}

uintptr_t bw_soft_tlb_code_at(uint64_t pc)
{
    const CPUTLBEntry *entry = entry_for(pc, cpu_mmu_index(bw_cpu, true));

    return entry->addr_code == BW_PAGE_OF(pc) ? pc + entry->addend : 0;
}

void bw_soft_tlb_evict(uint64_t vaddr, unsigned bits)
{
    if (bits == BW_PAGE_BITS && !bw_vcpu->soft_tlb.wraps) {
        tlb_flush_page(bw_cpu, vaddr);
        return;
    }
    evict_where(bw_cpu, lies_in, &(Span){vaddr, bw_vcpu->soft_tlb.wraps ? BW_EVERY_PAGE : bits});
    bw_vcpu->soft_tlb.wraps = false;
    bw_jumps_doubt();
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
