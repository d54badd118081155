#include "engine/qemu.h"

#include "exec/helper-proto.h"

#include "engine/machine/driver.h"
#include "engine/machine/memory/soft_tlb.h"
#include "engine/machine/mmu/coherent_tlb.h"
#include "engine/machine/mmu/invalidate.h"
#include "engine/machine/mmu/pdptes.h"
#include "engine/machine/mmu/tlb.h"
#include "engine/machine/observer.h"

#define CR3_NO_FLUSH BIT_ULL(63)
#define NOT_GLOBAL (BW_LOCAL | BW_UPPER)

/* The types of INVPCID. */
enum { ONE_ADDRESS, ONE_CONTEXT, ALL_AND_GLOBALS, ALL_CONTEXTS };

static void drop_covering(int pcid, BwCacheKind kind, uint64_t vaddr, uintptr_t ra)
{
    const BwTranslation *old;

    while ((old = bw_tlb_find_kind(pcid, kind, vaddr))) {
        if (kind != BW_UPPER && pcid == bw_current_pcid()) {
            bw_soft_tlb_evict(vaddr, bw_translation_bits(old));
        }
        bw_tlb_remove(old, ra);
    }
}

void bw_invalidate_page(uint64_t vaddr, uintptr_t ra)
{
    drop_covering(bw_current_pcid(), BW_LOCAL, vaddr, ra);
    drop_covering(bw_current_pcid(), BW_GLOBAL, vaddr, ra);
}

void bw_invalidate_for_fault(uint64_t vaddr, uintptr_t ra)
{
    bw_invalidate_page(vaddr, ra);
    drop_covering(bw_current_pcid(), BW_UPPER, vaddr, ra);
}

void bw_invlpg(uint64_t address)
{
    uint64_t vaddr = bw_env->hflags & HF_CS64_MASK ? address : (uint32_t)address;

    BW_NOTIFY(invalidating, &vaddr, bw_current_pcid());
    bw_invalidate_page(vaddr, 0);
    bw_tlb_flush(bw_current_pcid(), BW_UPPER);
}

static void invalidate(int pcid, unsigned kinds)
{
    BW_NOTIFY(invalidating, NULL, pcid);
    bw_tlb_flush(pcid, kinds);
}

static void flush_local_soft_tlb(void)
{
    if (!bw_flush_for_new_root()) {
        tlb_flush(bw_cpu);
    }
}

uint64_t bw_pcid_features(int word)
{
    if (!bw_active || bw_on_hardware) {
        return 0;
    }
    return word == FEAT_1_ECX ? CPUID_EXT_PCID : word == FEAT_7_0_EBX ? CPUID_7_0_EBX_INVPCID : 0;
}

void helper_bw_invpcid(CPUX86State *env, uint64_t type, uint64_t pcid, uint64_t vaddr)
{
    unsigned width = env->features[FEAT_7_0_ECX] & CPUID_7_0_ECX_LA57 ? 57 : 48;

    if (type > ALL_CONTEXTS || pcid >= BW_PCID_COUNT ||
        (type <= ONE_CONTEXT && pcid && !bw_pcids_are_on()) ||
        (type == ONE_ADDRESS && (uint64_t)sextract64(vaddr, 0, width) != vaddr)) {
        raise_exception_ra(env, EXCP0D_GPF, GETPC());
    }
    switch (type) {
    case ONE_ADDRESS:
        BW_NOTIFY(invalidating, &vaddr, pcid);
        drop_covering(pcid, BW_LOCAL, vaddr, 0);
        drop_covering(pcid, BW_UPPER, vaddr, 0);
        break;
    case ONE_CONTEXT:
        invalidate(pcid, NOT_GLOBAL);
        if ((int)pcid == bw_current_pcid()) {
            flush_local_soft_tlb();
        }
        break;
    case ALL_AND_GLOBALS:
        invalidate(BW_EVERY_PCID, NOT_GLOBAL | BW_GLOBAL);
        tlb_flush(bw_cpu);
        break;
    default:
        invalidate(BW_EVERY_PCID, NOT_GLOBAL);
        flush_local_soft_tlb();
    }
}

/* Only a write by the guest matters. Whoever resets the CPU empties the model. */
static bool guest_is_writing(void)
{
    return bw_active && current_cpu && bw_cpu;
}

/* `ra` is 0 in a task switch. */
static void before_cr3_write(uint64_t value, bool flushes, uintptr_t ra)
{
    int pcid = bw_pcids_are_on() ? BW_IN_PAGE(value) : 0;

    if (flushes) {
        if (bw_pcids_are_on() ? BW_PAGE_OF(value) == BW_PAGE_OF(bw_env->cr[3])
                              : value == bw_env->cr[3]) {
            BW_NOTIFY(invalidating, NULL, pcid);
        }
        if (bw_tlb_model != BW_TLB_LOGGED) {
            bw_tlb_flush(pcid, NOT_GLOBAL);
        } else if (bw_env->cr[0] & CR0_PG_MASK && (ra || value != bw_env->cr[3])) {
            bw_driver->new_root(value, ra);
        }
    }
    if (pcid != bw_current_pcid()) {
        bw_tlb_switch_to(pcid);
    }
    bw_coherent_flushed();
}

static void before_cr4_write(uint64_t value)
{
    const uint64_t formats = CR4_PGE_MASK | CR4_PAE_MASK | CR4_PSE_MASK | CR4_LA57_MASK;
    uint64_t changed = bw_env->cr[4] ^ value;
    bool ends_pcids = bw_pcids_are_on() && changed & CR4_PCIDE_MASK;

    if (changed & formats || ends_pcids) {
        invalidate(BW_EVERY_PCID, NOT_GLOBAL | BW_GLOBAL);
    } else if (changed & value & CR4_SMEP_MASK) {
        invalidate(bw_current_pcid(), NOT_GLOBAL | BW_GLOBAL);
    }
    /* The soft TLB holds rights that are worked out already, and QEMU misses those of the keys. */
    if (changed & (CR4_PKE_MASK | CR4_PKS_MASK) || ends_pcids) {
        tlb_flush(bw_cpu);
    }
}

void bw_before_control_write(int reg, uint64_t value)
{
    uint64_t changed;

    if (!guest_is_writing()) {
        return;
    }
    changed = bw_env->cr[reg] ^ value;
    bw_driver->control_write();
    if (reg == 3) {
        before_cr3_write(value, true, 0);
    } else if (reg == 4) {
        before_cr4_write(value);
    } else if (changed & CR0_PG_MASK) {
        invalidate(BW_EVERY_PCID, BW_EVERY_KIND);
    }
    /* A task switch comes here too, and loads the registers only if it changes CR3. */
    if (changed && bw_pdptes_are_loaded_by(reg, value)) {
        bw_pdptes_load(reg == 3 ? value : bw_env->cr[3]);
    } else if (reg == 4 && changed & CR4_PAE_MASK) {
        bw_tlb_flush(0, BW_PDPTE);
    }
}

/* The causes of #GP that QEMU does not know. */
static bool is_refused(int reg, uint64_t value)
{
    bool in_long_mode = bw_env->efer & MSR_EFER_LMA;

    if (reg == 0 && !(value & CR0_PG_MASK) && bw_pcids_are_on()) {
        return true;
    }
    if (reg == 4 && in_long_mode && !(value & CR4_PAE_MASK)) {
        return true;
    }
    if (reg == 4 && value & ~bw_env->cr[4] & CR4_PCIDE_MASK) {
        return !(bw_env->features[FEAT_1_ECX] & CPUID_EXT_PCID) || !in_long_mode ||
               BW_IN_PAGE(bw_env->cr[3]);
    }
    return bw_pdptes_are_loaded_by(reg, value) &&
           !bw_pdptes_are_valid(reg == 3 ? value : bw_env->cr[3]);
}

static void write_cr3(uint64_t value, bool flushes, uintptr_t ra)
{
    bw_driver->control_write();
    before_cr3_write(value, flushes, ra);
    bw_env->cr[3] = value;
    flush_local_soft_tlb();
}

bool bw_write_control(int reg, uint64_t value, uintptr_t ra)
{
    if (bw_tlb_model == BW_TLB_LOGGED && reg == 3) {
        value = bw_env->efer & MSR_EFER_LMA ? value : (uint32_t)value;
        if (value >> env_archcpu(bw_env)->phys_bits) {
            return false;
        }
        write_cr3(value, true, ra);
        return true;
    }
    if (bw_tlb_model != BW_TLB_FULL || (reg != 0 && reg != 3 && reg != 4)) {
        return false;
    }
    if (is_refused(reg, value)) {
        raise_exception_ra(bw_env, EXCP0D_GPF, ra);
    }
    if (reg == 3 && value == bw_env->cr[3] && bw_pdptes_are_loaded_by(reg, value)) {
        bw_pdptes_load(value);
    }
    /* QEMU takes bit 63 for a reserved one. */
    if (reg != 3 || !bw_pcids_are_on() ||
        (value ^ CR3_NO_FLUSH) >> env_archcpu(bw_env)->phys_bits) {
        return false;
    }
    write_cr3(value ^ CR3_NO_FLUSH, false, ra);
    return true;
}

/* A coherent TLB has no model, and an observer that watches fills wants those of each root. */
bool bw_flush_for_new_root(void)
{
    return guest_is_writing() && !bw_tlb_is_coherent() && !bw_observer.filling &&
           bw_soft_tlb_evict_local();
}
