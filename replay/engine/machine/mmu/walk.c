#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/machine/memory/peek.h"
#include "engine/machine/mmu/walk.h"
#include "engine/machine/vcpu.h"

#define PSE36_PAGE_BITS 22
#define PSE36_RESERVED ((uint64_t)1 << 21)

BwWindow bw_window;

BwRoot bw_current_root(void)
{
    uint64_t cr3 = bw_env->cr[3], cr4 = bw_env->cr[4];

    if (!(bw_env->cr[0] & CR0_PG_MASK)) {
        return (BwRoot){0, BW_PAGING_OFF};
    }
    if (!(cr4 & CR4_PAE_MASK)) {
        return (BwRoot){cr3 & 0xfffff000, cr4 & CR4_PSE_MASK ? BW_PAGING_32_PSE : BW_PAGING_32};
    }
    if (!(bw_env->hflags & HF_LMA_MASK)) {
        return (BwRoot){cr3 & 0xffffffe0, BW_PAGING_PAE};
    }
    return (BwRoot){cr3 & PG_ADDRESS_MASK,
                    cr4 & CR4_LA57_MASK ? BW_PAGING_5_LEVEL : BW_PAGING_4_LEVEL};
}

unsigned bw_top_level(BwPaging paging)
{
    return MAX((unsigned)paging, 2);
}

unsigned bw_entry_size(BwPaging paging)
{
    return paging < BW_PAGING_PAE ? 4 : 8;
}

unsigned bw_entry_count(BwPaging paging, unsigned level)
{
    return paging == BW_PAGING_PAE && level == 3 ? 4 : paging < BW_PAGING_PAE ? 1024 : 512;
}

unsigned bw_table_size(BwPaging paging, unsigned level)
{
    return bw_entry_count(paging, level) * bw_entry_size(paging);
}

unsigned bw_span_bits(BwPaging paging, unsigned level)
{
    return BW_PAGE_BITS + (level - 1) * (paging < BW_PAGING_PAE ? 10 : 9);
}

unsigned bw_leaf_level(BwPaging paging, unsigned page_bits)
{
    unsigned level = bw_top_level(paging);

    while (level > 1 && bw_span_bits(paging, level) > page_bits) {
        level--;
    }
    return level;
}

uint64_t bw_root_address(BwPaging paging, uint64_t cr3)
{
    return cr3 & MAKE_64BIT_MASK(0, 52) & -(uint64_t)bw_table_size(paging, bw_top_level(paging));
}

static bool is_canonical(BwPaging paging, uint64_t vaddr)
{
    if (paging < BW_PAGING_4_LEVEL) {
        return vaddr <= UINT32_MAX;
    }
    return (uint64_t)sextract64(vaddr, 0, paging == BW_PAGING_5_LEVEL ? 57 : 48) == vaddr;
}

uint64_t bw_read_entry(BwPaging paging, uint64_t address)
{
    const uint8_t *host = bw_map_host(address);

    return !host ? 0 : bw_entry_size(paging) == 8 ? ldq_le_p(host) : (uint32_t)ldl_le_p(host);
}

static bool may_be_large(BwPaging paging, unsigned level)
{
    return level == 2 ? paging != BW_PAGING_32 : level == 3 && paging != BW_PAGING_PAE;
}

static bool is_leaf(BwPaging paging, unsigned level, uint64_t value)
{
    return level == 1 || (value & PG_PSE_MASK && may_be_large(paging, level));
}

bool bw_points_to_table(BwPaging paging, unsigned level, uint64_t value, uint64_t *table)
{
    *table = value & PG_ADDRESS_MASK;
    return value & PG_PRESENT_MASK && !is_leaf(paging, level, value) &&
           !(level > 3 && value & PG_PSE_MASK);
}

bool bw_leaves_map_alike(uint64_t one, uint64_t other, unsigned page_bits)
{
    uint64_t form = PG_PRESENT_MASK | (page_bits > BW_PAGE_BITS ? PG_PSE_MASK : 0);

    return !((one ^ other) & form) &&
           bw_leaf_target(one, page_bits, 0) == bw_leaf_target(other, page_bits, 0);
}

uint64_t bw_leaf_target(uint64_t value, unsigned page_bits, uint64_t vaddr)
{
    uint64_t frame = value & PG_ADDRESS_MASK;

    if (page_bits == PSE36_PAGE_BITS) {
        frame |= extract64(value, 13, 8) << 32;
    }
    return deposit64(frame, 0, page_bits, vaddr);
}

static uint64_t reserved_bits(BwPaging paging, unsigned level, bool leaf, bool nx_allowed)
{
    uint64_t bits = PG_ADDRESS_MASK & ~MAKE_64BIT_MASK(0, env_archcpu(bw_env)->phys_bits);

    if (paging < BW_PAGING_PAE) {
        return leaf && level == 2 ? PSE36_RESERVED : 0;
    }
    if (!nx_allowed || (paging == BW_PAGING_PAE && level == 3)) {
        bits |= PG_NX_MASK;
    }
    if (paging == BW_PAGING_PAE) {
        bits |= PG_HI_USER_MASK;
    }
    if (level > 3) {
        bits |= PG_PSE_MASK;
    }
    if (leaf) {
        bits |=
            MAKE_64BIT_MASK(0, bw_span_bits(paging, level)) & PG_ADDRESS_MASK & ~PG_PSE_PAT_MASK;
    }
    return bits;
}

BwWalk bw_walk_from(BwPaging paging, uint64_t table, unsigned level, uint64_t vaddr,
                    bool nx_allowed)
{
    BwWalk walk = {.outcome = BW_NOT_CANONICAL};

    if (!is_canonical(paging, vaddr)) {
        return walk;
    }
    for (;; level--) {
        uint64_t slot = vaddr >> bw_span_bits(paging, level) & (bw_entry_count(paging, level) - 1);
        uint64_t address = (table + slot * bw_entry_size(paging)) & x86_get_a20_mask(bw_env);
        uint64_t value = bw_read_entry(paging, address);
        bool leaf = is_leaf(paging, level, value);

        walk.entries[walk.count++] = (BwEntry){address, value, level};
        if (!(value & PG_PRESENT_MASK)) {
            walk.outcome = BW_NOT_PRESENT;
            return walk;
        }
        if (value & reserved_bits(paging, level, leaf, nx_allowed)) {
            walk.outcome = BW_RESERVED_BIT;
            return walk;
        }
        if (leaf) {
            walk.outcome = BW_MAPPED;
            walk.page_bits = bw_span_bits(paging, level);
            return walk;
        }
        table = value & PG_ADDRESS_MASK;
    }
}

BwWalk bw_walk(BwRoot root, uint64_t vaddr, bool nx_allowed)
{
    return bw_walk_from(root.paging, root.table, bw_top_level(root.paging), vaddr, nx_allowed);
}

bool bw_translate_in(BwRoot root, uint64_t vaddr, uint64_t *paddr)
{
    *paddr = vaddr;
    if (!bw_through_window(vaddr, paddr) && root.paging != BW_PAGING_OFF) {
        BwWalk walk = bw_walk(root, vaddr, true);

        if (walk.outcome != BW_MAPPED) {
            return false;
        }
        *paddr = bw_leaf_target(walk.entries[walk.count - 1].value, walk.page_bits, vaddr);
    }
    *paddr &= x86_get_a20_mask(bw_env);
    return true;
}

bool bw_translate(uint64_t vaddr, uint64_t *paddr)
{
    return bw_translate_in(bw_current_root(), vaddr, paddr);
}

void bw_read_memory(uint64_t address, uint64_t size, bool physical, GByteArray *out)
{
    while (size) {
        uint64_t piece = MIN(size, BW_PAGE_SIZE - BW_IN_PAGE(address)), paddr = address;

        if (!(physical || bw_translate(address, &paddr)) || !bw_peek_physical(paddr, piece, out)) {
            return;
        }
        address += piece;
        size -= piece;
    }
}
