#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/soft_tlb.h"
#include "engine/machine/mmu/logged_tlb.h"
#include "engine/machine/mmu/translate.h"
#include "engine/machine/observer.h"

#define RUN_SIZE 16

/* Up to 64 pages of one size in one table. */
typedef struct Run {
    uint64_t first, mask;
    unsigned page_bits;
    bool counts_as_dirty;
} Run;

static Run run_at(const BwEvent *fill, size_t index)
{
    const uint8_t *bytes = fill->data + index * RUN_SIZE;
    uint64_t first = ldq_le_p(bytes);

    return (Run){BW_PAGE_OF(first), ldq_le_p(bytes + 8), first % 64, first & PG_DIRTY_MASK};
}

bool bw_fill_covers(const BwEvent *fill, uint64_t vaddr)
{
    for (size_t i = 0; i < fill->size / RUN_SIZE; i++) {
        Run run = run_at(fill, i);
        uint64_t page = (vaddr - run.first) >> run.page_bits;

        if (page < 64 && run.mask >> page & 1) {
            return true;
        }
    }
    return false;
}

static bool cache_run(BwRoot root, Run run, uintptr_t ra)
{
    unsigned first = ctz64(run.mask) % 64;
    BwWalk walk = bw_walk(root, run.first + ((uint64_t)first << run.page_bits), true);
    BwEntry *leaf;
    uint64_t first_entry;

    if (walk.outcome != BW_MAPPED || walk.page_bits != run.page_bits) {
        return false;
    }
    leaf = &walk.entries[walk.count - 1];
    first_entry = leaf->address - first * bw_entry_size(root.paging);
    for (; run.mask; run.mask &= run.mask - 1) {
        uint64_t vaddr = run.first + ((uint64_t)ctz64(run.mask) << run.page_bits);
        BwTranslation translation;

        leaf->address = first_entry + ctz64(run.mask) * bw_entry_size(root.paging);
        leaf->value = bw_read_entry(root.paging, leaf->address);
        if (!(leaf->value & PG_PRESENT_MASK)) {
            return false;
        }
        translation = bw_translation_from(root.paging, &walk, vaddr);
        translation.leaf |= PG_ACCESSED_MASK | (run.counts_as_dirty ? PG_DIRTY_MASK : 0);
        bw_cache_translation(vaddr, &translation, ra);
        BW_NOTIFY(cached_from_log, &translation, ra);
    }
    return true;
}

bool bw_fill_apply(const BwEvent *fill, uintptr_t ra)
{
    BwRoot root = bw_current_root();
    bool sound = !(fill->size % RUN_SIZE) && (!fill->size || root.paging != BW_PAGING_OFF);

    if (fill->value & (BW_DROPPED_LOCAL | BW_DROPPED_ALL)) {
        /* Right after this, a write to CR3 does the same for QEMU's soft TLB. */
        if (fill->own_step || fill->value != (BW_ON_NEW_ROOT | BW_DROPPED_LOCAL)) {
            bw_stop_after_step(ra);
            bw_soft_tlb_evict(0, BW_EVERY_PAGE);
        }
        bw_tlb_flush(0, fill->value & BW_DROPPED_ALL ? BW_LOCAL | BW_GLOBAL : BW_LOCAL);
    }
    if (fill->value & BW_ON_NEW_ROOT) {
        root.table = bw_root_address(root.paging, fill->address);
    }
    for (size_t i = 0; sound && i < fill->size / RUN_SIZE; i++) {
        sound = cache_run(root, run_at(fill, i), ra);
    }
    return sound;
}
