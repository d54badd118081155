#include "engine/qemu.h"

#include "engine/machine/mmu/pdptes.h"
#include "engine/machine/mmu/tlb.h"
#include "engine/machine/vcpu.h"

#define LEVEL 3
/* Bits 2:1 and 8:5. */
#define RESERVED_FLAGS 0x1e6

bool bw_pdptes_are_loaded_by(int reg, uint64_t value)
{
    uint64_t cr0 = reg == 0 ? value : bw_env->cr[0], cr4 = reg == 4 ? value : bw_env->cr[4];
    bool in_long_mode = bw_env->efer & (bw_env->cr[0] & CR0_PG_MASK ? MSR_EFER_LMA : MSR_EFER_LME);

    if (in_long_mode || !(cr0 & CR0_PG_MASK) || !(cr4 & CR4_PAE_MASK) ||
        bw_tlb_model != BW_TLB_FULL) {
        return false;
    }
    return reg == 3 || (cr0 ^ bw_env->cr[0]) & (CR0_CD_MASK | CR0_NW_MASK | CR0_PG_MASK) ||
           (cr4 ^ bw_env->cr[4]) & (CR4_PAE_MASK | CR4_PGE_MASK | CR4_PSE_MASK | CR4_SMEP_MASK);
}

static BwTranslation read_pdpte(uint64_t cr3, unsigned index)
{
    unsigned bits = bw_span_bits(BW_PAGING_PAE, LEVEL);
    uint64_t address =
        (bw_root_address(BW_PAGING_PAE, (uint32_t)cr3) + index * bw_entry_size(BW_PAGING_PAE)) &
        x86_get_a20_mask(bw_env);

    return (BwTranslation){(uint64_t)index << bits | bits, bw_read_entry(BW_PAGING_PAE, address),
                           address, PG_RW_MASK | PG_USER_MASK | BW_TAG_PDPTE};
}

bool bw_pdptes_are_valid(uint64_t cr3)
{
    uint64_t reserved = UINT64_MAX << env_archcpu(bw_env)->phys_bits | RESERVED_FLAGS;

    for (unsigned i = 0; i < bw_entry_count(BW_PAGING_PAE, LEVEL); i++) {
        uint64_t value = read_pdpte(cr3, i).leaf;

        if (value & PG_PRESENT_MASK && value & reserved) {
            return false;
        }
    }
    return true;
}

void bw_pdptes_load(uint64_t cr3)
{
    bw_tlb_flush(0, BW_PDPTE);
    for (unsigned i = 0; i < bw_entry_count(BW_PAGING_PAE, LEVEL); i++) {
        BwTranslation pdpte = read_pdpte(cr3, i);

        bw_tlb_insert(&pdpte);
    }
}
