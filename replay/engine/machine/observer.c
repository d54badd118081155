#include "engine/qemu.h"

#include "engine/machine/observer.h"
#include "engine/machine/probe_hooks.h"

BwObserver bw_observer;
const BwProbes *bw_probes;
bool bw_reports_helper_accesses;

void bw_observe(const BwObserver *observer)
{
    bw_observer = observer ? *observer : (BwObserver){0};
    bw_reports_helper_accesses = bw_observer.helper_access;
    if (bw_observer.probes && bw_observer.probes != bw_probes) {
        bw_probes = bw_observer.probes;
        tb_flush(bw_cpu);
    }
}

void bw_add_probes(TranslationBlock *block)
{
    if (bw_probes) {
        bw_probes->add(block);
    }
}

void bw_on_helper_access(uint64_t vaddr, uint64_t low, uint64_t high, uint32_t oi, bool is_store,
                         uintptr_t ra)
{
    bw_observer.helper_access(vaddr, low, high, oi, is_store, ra);
}
