#include "engine/qemu.h"

#include "engine/machine/driver.h"
#include "engine/machine/memory/soft_tlb.h"
#include "engine/machine/mmu/coherent_tlb.h"
#include "engine/machine/mmu/invalidate.h"
#include "engine/machine/mmu/tlb.h"
#include "engine/machine/observer.h"

void bw_invalidate_page(uint64_t vaddr, uintptr_t ra)
{
    const BwTranslation *old;

    while ((old = bw_tlb_find(vaddr))) {
        bw_soft_tlb_evict(vaddr, bw_translation_bits(old));
        bw_tlb_remove(old, ra);
    }
}

void bw_invlpg(uint64_t address)
{
    uint64_t vaddr = bw_env->hflags & HF_CS64_MASK ? address : (uint32_t)address;

    BW_NOTIFY(invalidating, &vaddr);
    bw_invalidate_page(vaddr, 0);
}

/* Only a write by the guest matters. Whoever resets the CPU empties the model. */
static bool guest_is_writing(void)
{
    return bw_active && current_cpu && bw_cpu;
}

void bw_before_control_write(int reg, uint64_t value)
{
    const uint64_t formats = CR4_PGE_MASK | CR4_PAE_MASK | CR4_PSE_MASK | CR4_LA57_MASK;
    uint64_t changed;

    if (!guest_is_writing()) {
        return;
    }
    changed = bw_env->cr[reg] ^ value;
    bw_driver->control_write();
    if (reg == 3) {
        if (!changed) {
            BW_NOTIFY(invalidating, NULL);
        }
        bw_tlb_clear(false);
        bw_coherent_flushed();
    } else if (reg == 0 ? changed & CR0_PG_MASK : changed & (formats | (value & CR4_SMEP_MASK))) {
        BW_NOTIFY(invalidating, NULL);
        bw_tlb_clear(true);
    }
    /* The soft TLB holds rights that are worked out already, and QEMU misses these two. */
    if (reg == 4 && changed & (CR4_PKE_MASK | CR4_PKS_MASK)) {
        tlb_flush(bw_cpu);
    }
}

/*
 * A replay of hardware has no model, and an observer that watches fills wants those of each root.
 */
bool bw_flush_for_new_root(void)
{
    return guest_is_writing() && !bw_on_hardware && !bw_observer.filling &&
           bw_soft_tlb_evict_local();
}
