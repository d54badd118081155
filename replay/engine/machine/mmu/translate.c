/*
 * The guest's MMU: fills QEMU's soft TLB from the TLB model, and walks the tables when the model
 * has no answer.
 */
#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/driver.h"
#include "engine/machine/landmark.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/soft_tlb.h"
#include "engine/machine/memory/usage.h"
#include "engine/machine/mmu/coherent_tlb.h"
#include "engine/machine/mmu/invalidate.h"
#include "engine/machine/mmu/translate.h"
#include "engine/machine/observer.h"

#define ALL_ACCESS (PAGE_READ | PAGE_WRITE | PAGE_EXEC)
#define ALL_RIGHTS (PG_RW_MASK | PG_USER_MASK)

typedef struct Access {
    uint64_t vaddr;
    MMUAccessType type;
    int mmu_idx;
    uintptr_t ra;
    /* What the model has for the address, whether or not it allows the access. */
    const BwTranslation *cached;
} Access;

static int rights_allow(const BwTranslation *translation, int mmu_idx)
{
    bool user = is_mmu_index_user(mmu_idx), user_page = translation->rights & PG_USER_MASK;
    int allowed = 0;

    if (user && !user_page) {
        return 0;
    }
    if (!(user_page && is_mmu_index_smap(mmu_idx))) {
        allowed |= PAGE_READ;
        if (translation->rights & PG_RW_MASK || !(user || bw_env->cr[0] & CR0_WP_MASK)) {
            allowed |= PAGE_WRITE;
        }
    }
    if (!(translation->rights & PG_NX_MASK) &&
        (user || !user_page || !(bw_env->cr[4] & CR4_SMEP_MASK))) {
        allowed |= PAGE_EXEC;
    }
    return allowed;
}

static int key_allows(const BwTranslation *translation, int mmu_idx)
{
    bool user = is_mmu_index_user(mmu_idx), user_page = translation->rights & PG_USER_MASK;
    unsigned key = extract64(translation->leaf, PG_PKRU_BIT, 4);
    uint32_t denied = (user_page ? bw_env->pkru : bw_env->pkrs) >> 2 * key;

    if (!(bw_env->hflags & HF_LMA_MASK) || (user && !user_page) ||
        !(bw_env->cr[4] & (user_page ? CR4_PKE_MASK : CR4_PKS_MASK))) {
        return ALL_ACCESS;
    }
    if (denied & 1) {
        return PAGE_EXEC;
    }
    return denied & 2 && (user || bw_env->cr[0] & CR0_WP_MASK) ? PAGE_READ | PAGE_EXEC : ALL_ACCESS;
}

/* A write through a clean translation needs a walk. */
int bw_usable_for(const BwTranslation *translation, int mmu_idx)
{
    return rights_allow(translation, mmu_idx) & key_allows(translation, mmu_idx) &
           (translation->leaf & PG_DIRTY_MASK ? ALL_ACCESS : ~PAGE_WRITE);
}

static void replace_translation(uint64_t vaddr, const BwTranslation *old,
                                const BwTranslation *fresh, uintptr_t ra)
{
    if (old && old->page == fresh->page && old->rights == fresh->rights &&
        (old->leaf | PG_DIRTY_MASK) == fresh->leaf && !bw_tlb_hides_another(old)) {
        /* The usual case, a first write: what the soft TLB holds is still true. */
        bw_tlb_remove(old, ra);
    } else if (old) {
        /* The rest of this block may have been fetched through the old one. */
        bw_stop_after_step(ra);
        bw_invalidate_page(vaddr, ra);
    }
    bw_tlb_insert(fresh);
}

void bw_cache_translation(uint64_t vaddr, const BwTranslation *fresh, uintptr_t ra)
{
    replace_translation(vaddr, bw_tlb_find(vaddr), fresh, ra);
}

/* Returns false if the log says that the hardware left a bit clear. */
static bool set_bits(BwPaging paging, const BwEntry *entry, uint64_t bits, uintptr_t ra)
{
    const uint8_t *low_byte;
    uint64_t offset;
    BwEvent event;

    /* Where the log has the fills, this is a walk that the hardware did not make. */
    if (bw_tlb_model == BW_TLB_LOGGED) {
        return false;
    }
    if (!(bits & ~entry->value)) {
        return true;
    }
    offset = bw_map_offset(entry->address);
    low_byte = bw_ram_host(offset);
    /* With recursive tables, this walk may have been through the entry already. */
    bits &= ~*low_byte;
    /* PAE's four top entries have no accessed bit. */
    if (!bits || bw_map_find(entry->address)->kind != BW_RAM ||
        (paging == BW_PAGING_PAE && entry->level == 3)) {
        return true;
    }
    if (bw_ram_has_code(offset)) {
        bw_stop_after_step(ra);
    }
    event = bw_event_here(BW_MMU, ra);
    event.address = entry->address;
    event.size = bw_entry_size(paging);
    event.value = bits;
    bw_driver->mmu_write(&event, ra);
    return !(bits & ~*low_byte);
}

/* The rights that are left after one more level. PAE's top entries have no such bits. */
static uint64_t rights_below(BwPaging paging, uint64_t above, const BwEntry *entry)
{
    if (paging == BW_PAGING_PAE && entry->level == 3) {
        return above;
    }
    return (above & entry->value & ALL_RIGHTS) | ((above | entry->value) & PG_NX_MASK);
}

uint64_t bw_rights_over(BwPaging paging, const BwWalk *walk)
{
    uint64_t rights = ALL_RIGHTS;

    for (unsigned i = 0; i < walk->count; i++) {
        rights = rights_below(paging, rights, &walk->entries[i]);
    }
    return rights;
}

static uint64_t pcid_tag(void)
{
    return (uint64_t)bw_current_pcid() << BW_TAG_PCID_SHIFT;
}

static BwTranslation translation_below(BwPaging paging, uint64_t rights, const BwWalk *walk,
                                       uint64_t vaddr)
{
    const BwEntry *leaf = &walk->entries[walk->count - 1];
    bool is_global = bw_env->cr[4] & CR4_PGE_MASK && leaf->value & PG_GLOBAL_MASK;

    for (unsigned i = 0; i < walk->count; i++) {
        rights = rights_below(paging, rights, &walk->entries[i]);
    }
    return (BwTranslation){deposit64(vaddr, 0, walk->page_bits, walk->page_bits), leaf->value,
                           leaf->address, rights | (is_global ? PG_GLOBAL_MASK : pcid_tag())};
}

BwTranslation bw_translation_from(BwPaging paging, const BwWalk *walk, uint64_t vaddr)
{
    return translation_below(paging, ALL_RIGHTS, walk, vaddr);
}

/* The walk began at the lowest cached entry, so none of those that it read is cached yet. */
static void cache_upper_entries(BwPaging paging, uint64_t rights, const BwWalk *walk,
                                uint64_t vaddr)
{
    for (unsigned i = 0; i + 1 < walk->count; i++) {
        const BwEntry *entry = &walk->entries[i];
        unsigned bits = bw_span_bits(paging, entry->level);

        rights = rights_below(paging, rights, entry);
        bw_tlb_insert(&(BwTranslation){deposit64(vaddr, 0, bits, bits),
                                       entry->value | PG_ACCESSED_MASK, entry->address,
                                       rights | BW_TAG_UPPER | pcid_tag()});
    }
}

/*
 * Hardware and TCG differ in the error code of a read-modify-write, and in the order of accesses.
 */
static G_NORETURN void raise_logged_page_fault(const Access *access)
{
    BwEvent fault;

    if (access->ra) {
        cpu_restore_state(bw_cpu, access->ra);
    }
    fault = bw_event_here(BW_FAULT, 0);
    fault.address = access->vaddr;
    bw_driver->input(&fault);
    bw_invalidate_for_fault(fault.address, 0);
    bw_env->cr[2] = fault.address;
    raise_exception_err(bw_env, EXCP0E_PAGE, fault.value);
}

static G_NORETURN void raise_page_fault(const Access *access, int error_code)
{
    bool nx = bw_env->cr[4] & CR4_PAE_MASK && bw_env->efer & MSR_EFER_NXE;

    if (bw_on_hardware) {
        raise_logged_page_fault(access);
    }
    if (is_mmu_index_user(access->mmu_idx)) {
        error_code |= PG_ERROR_U_MASK;
    }
    if (access->type == MMU_DATA_STORE) {
        error_code |= PG_ERROR_W_MASK;
    } else if (access->type == MMU_INST_FETCH && (nx || bw_env->cr[4] & CR4_SMEP_MASK)) {
        error_code |= PG_ERROR_I_D_MASK;
    }
    bw_invalidate_for_fault(access->vaddr, access->ra);
    bw_env->cr[2] = access->vaddr;
    raise_exception_err_ra(bw_env, EXCP0E_PAGE, error_code, access->ra);
}

static BwWalk walk_for(BwRoot root, const BwTranslation *start, const Access *access)
{
    bool nx_allowed = bw_env->efer & MSR_EFER_NXE;

    if (!start) {
        return bw_walk(root, access->vaddr, nx_allowed);
    }
    BW_NOTIFY(resuming, &(BwFill){.vaddr = access->vaddr,
                                  .type = access->type,
                                  .mmu_idx = access->mmu_idx,
                                  .ra = access->ra,
                                  .walked = true,
                                  .start = start,
                                  .certain = true});
    if (!(start->leaf & PG_PRESENT_MASK)) {
        return (BwWalk){.outcome = BW_NOT_PRESENT};
    }
    return bw_walk_from(root.paging, start->leaf & PG_ADDRESS_MASK,
                        bw_leaf_level(root.paging, bw_translation_bits(start)) - 1, access->vaddr,
                        nx_allowed);
}

/* Walks the tables, and caches what it finds or faults. Doing it twice is like doing it once. */
static BwTranslation walk_and_cache(BwRoot root, const BwTranslation *start, const Access *access)
{
    BwWalk walk = walk_for(root, start, access);
    uint64_t rights = start ? start->rights & ~BW_TAG : ALL_RIGHTS;
    uint64_t used = PG_ACCESSED_MASK | (access->type == MMU_DATA_STORE ? PG_DIRTY_MASK : 0);
    BwTranslation translation;
    bool all_set = true;

    if (walk.outcome == BW_NOT_CANONICAL) {
        raise_exception_ra(bw_env, EXCP0D_GPF, access->ra);
    }
    for (unsigned i = 0; i + 1 < walk.count; i++) {
        all_set &= set_bits(root.paging, &walk.entries[i], PG_ACCESSED_MASK, access->ra);
    }
    if (walk.outcome != BW_MAPPED) {
        raise_page_fault(access,
                         walk.outcome == BW_NOT_PRESENT ? 0 : PG_ERROR_RSVD_MASK | PG_ERROR_P_MASK);
    }
    translation = translation_below(root.paging, rights, &walk, access->vaddr);
    if (!(key_allows(&translation, access->mmu_idx) >> access->type & 1)) {
        raise_page_fault(access, PG_ERROR_PK_MASK | PG_ERROR_P_MASK);
    }
    if (!(rights_allow(&translation, access->mmu_idx) >> access->type & 1)) {
        raise_page_fault(access, PG_ERROR_P_MASK);
    }
    all_set &= set_bits(root.paging, &walk.entries[walk.count - 1], used, access->ra);
    translation.leaf |= used;
    if (!bw_on_hardware) {
        replace_translation(access->vaddr, access->cached, &translation, access->ra);
        if (bw_tlb_model == BW_TLB_FULL) {
            cache_upper_entries(root.paging, rights, &walk, access->vaddr);
        }
    } else if (all_set) {
        bw_coherent_depend_on(&walk);
    } else {
        bw_coherent_expire(access->ra);
    }
    return translation;
}

/*
 * Cuts a soft-TLB entry down so that the accesses that the observer wants to see miss it. Returns
 * its size: QEMU uses an entry that is smaller than a page for one access only.
 */
static uint64_t show_to_observer(const BwFill *fill, int *allowed)
{
    int wanted = bw_observer.filling(fill);

    if (fill->type == MMU_INST_FETCH || !(wanted >> fill->type & 1)) {
        *allowed &= ~wanted | 1 << fill->type;
        return BW_PAGE_SIZE;
    }
    *allowed &= ~PAGE_EXEC;
    return 1;
}

static const BwTranslation *find_usable(Access *access)
{
    const BwTranslation *found = access->cached = bw_tlb_find(access->vaddr);

    return found && bw_usable_for(found, access->mmu_idx) >> access->type & 1 ? found : NULL;
}

static const BwTranslation *refill_from_log(Access *access)
{
    const BwTranslation *found = NULL;

    while (!found && bw_tlb_model == BW_TLB_LOGGED &&
           bw_driver->refill(access->vaddr, access->ra)) {
        found = find_usable(access);
    }
    return found;
}

bool bw_tlb_fill(uint64_t address, int type, int mmu_idx, bool probe, uintptr_t ra)
{
    Access access = {is_mmu_index_32(mmu_idx) ? (uint32_t)address : address, type, mmu_idx, ra,
                     NULL};
    BwRoot root = bw_current_root();
    uint64_t paddr = access.vaddr, size = BW_PAGE_SIZE;
    int allowed = ALL_ACCESS;

    if (!bw_through_window(access.vaddr, &paddr) && root.paging != BW_PAGING_OFF) {
        const BwTranslation *translation = find_usable(&access), *start = NULL;
        BwTranslation walked, kept_start;

        if (!translation) {
            /* A probe is QEMU's own curiosity, and no access of the guest's. */
            if (probe) {
                return false;
            }
            if (!bw_may_walk()) {
                bw_leave_before_step(0);
            }
            translation = refill_from_log(&access);
        }
        if (!translation) {
            if ((start = bw_tlb_find_upper(bw_current_pcid(), access.vaddr))) {
                kept_start = *start;
                start = &kept_start;
            }
            walked = walk_and_cache(root, start, &access);
            translation = &walked;
        }
        allowed = bw_usable_for(translation, mmu_idx);
        paddr = bw_leaf_target(translation->leaf, bw_translation_bits(translation), access.vaddr);
        if (!bw_tlb_serves_every_pcid(translation, access.vaddr)) {
            bw_soft_tlb_note_local(address, mmu_idx);
        }
        if (bw_observer.filling) {
            BwFill fill = {access.vaddr, type,
                           mmu_idx,      ra,
                           translation,  translation == &walked,
                           start,        !probe && bw_may_walk()};

            size = show_to_observer(&fill, &allowed);
        }
    }
    paddr = BW_PAGE_OF(paddr) & x86_get_a20_mask(bw_env);
    if (bw_driver->need_page) {
        bw_map_host(paddr);
    }
    if (access.vaddr != address) {
        bw_soft_tlb_note_wrap();
    }
    bw_usage_note_mapping(address, paddr, allowed & PAGE_WRITE);
    tlb_set_page_with_attrs(bw_cpu, BW_PAGE_OF(address), paddr, cpu_get_mem_attrs(bw_env), allowed,
                            mmu_idx, size);
    return true;
}
