/* Loads and stores on watched pages, for the guest's debug registers and for the observer. */
#include "engine/qemu.h"

#include "engine/machine/mmu/coherent_tlb.h"
#include "engine/machine/observer.h"
#include "engine/machine/tcg/debug_registers.h"

int bw_page_watch_flags(uint64_t vaddr, uint64_t paddr)
{
    int flags = bw_observer.watch_flags ? bw_observer.watch_flags(vaddr, paddr) : 0;

    return flags | (bw_on_hardware && bw_coherent_watches(paddr) ? BP_MEM_WRITE : 0);
}

void bw_on_watched_access(uint64_t vaddr, uint64_t paddr, unsigned size, int flags, uintptr_t ra)
{
    bw_dr_check_access(vaddr, size, flags, ra);
    if (bw_on_hardware && flags & BP_MEM_WRITE) {
        bw_coherent_before_store(vaddr, paddr, size, ra);
    }
    BW_NOTIFY(watched_access, vaddr, paddr, size, flags, ra);
}
