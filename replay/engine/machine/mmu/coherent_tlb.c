#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/soft_tlb.h"
#include "engine/machine/mmu/coherent_tlb.h"
#include "engine/machine/mmu/tlb.h"

/* A frame that takes this many stores while no walk goes through it has become data. */
#define STORES_UNTIL_DATA 64

typedef struct Frame {
    /* Bit n is set if a translation of this epoch may depend on the nth 8-byte word. */
    DECLARE_BITMAP(words, BW_PAGE_SIZE / 8);
    uint64_t epoch;
    unsigned idle_stores;
} Frame;

/* By page number. NULL unless stores to it are watched. */
static Frame **frames;
static uint64_t epoch = 1;

bool bw_tlb_is_coherent(void)
{
    return bw_on_hardware && bw_tlb_model == BW_TLB_PAGES_ONLY;
}

void bw_coherent_init(void)
{
    frames = bw_tlb_is_coherent() ? g_new0(Frame *, bw_ram_size() >> BW_PAGE_BITS) : NULL;
}

static Frame **frame_at(uint64_t paddr)
{
    uint64_t offset = frames && bw_map_find(paddr) ? bw_map_offset(paddr) : UINT64_MAX;

    /* The scratch memory of a call into the guest lies beyond RAM. */
    return offset < bw_ram_size() ? &frames[offset >> BW_PAGE_BITS] : NULL;
}

void bw_coherent_depend_on(const BwWalk *walk)
{
    for (unsigned i = 0; i < walk->count; i++) {
        uint64_t address = walk->entries[i].address;
        Frame **slot = frame_at(address);

        if (!*slot) {
            *slot = g_new0(Frame, 1);
            bw_soft_tlb_evict_writers(bw_map_host(BW_PAGE_OF(address)));
        }
        if ((*slot)->epoch != epoch) {
            **slot = (Frame){.epoch = epoch};
        }
        (*slot)->idle_stores = 0;
        set_bit(BW_IN_PAGE(address) / 8, (*slot)->words);
    }
}

static void empty_soft_tlb(void)
{
    bw_soft_tlb_evict(0, BW_EVERY_PAGE);
    epoch++;
}

void bw_coherent_expire(uintptr_t ra)
{
    bw_stop_after_step(ra);
    bw_vcpu->soft_tlb.expired = true;
}

bool bw_coherent_watches(uint64_t paddr)
{
    Frame **slot = frame_at(paddr);

    return slot && *slot;
}

void bw_coherent_before_store(uint64_t vaddr, uint64_t paddr, unsigned size, uintptr_t ra)
{
    unsigned first = BW_IN_PAGE(paddr) / 8, end = (BW_IN_PAGE(paddr) + size + 7) / 8;
    Frame **slot = frame_at(paddr), *frame = slot ? *slot : NULL;

    if (!frame) {
        return;
    }
    if (frame->epoch == epoch && find_next_bit(frame->words, end, first) < end) {
        bw_coherent_expire(ra);
        empty_soft_tlb();
    } else if (frame->epoch != epoch && ++frame->idle_stores == STORES_UNTIL_DATA) {
        g_clear_pointer(slot, g_free);
        bw_soft_tlb_evict(vaddr, BW_PAGE_BITS);
    }
}

void bw_coherent_page_changed(uint64_t offset)
{
    if (frames && offset < bw_ram_size() && frames[offset >> BW_PAGE_BITS]) {
        empty_soft_tlb();
    }
}

void bw_coherent_after_step(void)
{
    if (bw_vcpu->soft_tlb.expired) {
        bw_vcpu->soft_tlb.expired = false;
        empty_soft_tlb();
    }
}

void bw_coherent_flushed(void)
{
    epoch++;
}
