#include "engine/qemu.h"

#include "qemu/memalign.h"

#include "engine/machine/memory/code_hooks.h"
#include "engine/machine/memory/jump_cache.h"
#include "engine/machine/memory/soft_tlb.h"
#include "engine/machine/memory/usage.h"
#include "engine/machine/vcpu.h"

#define PAGE_SLOTS (1 << 14)

BwJump *bw_jumps;
uint64_t bw_jump_epoch = 1;

/* Entries from before these have lost their blocks, and are missing from the summary. */
static uint64_t oldest_epoch = 1, summary_epoch;
/* The blocks of entries from before this one may have been invalidated. */
static uint64_t sound_epoch = 1;
/* The last epoch with an entry on a page, since most pages that the guest invalidates hold data. */
static uint32_t page_epochs[PAGE_SLOTS];

/* In a huge page, since the host's TLB would miss on most lookups. */
void bw_jumps_init(void)
{
    size_t size = ROUND_UP(sizeof(BwJump) << BW_JUMP_BITS, QEMU_VMALLOC_ALIGN);

    bw_jumps = qemu_memalign(QEMU_VMALLOC_ALIGN, size);
    qemu_madvise(bw_jumps, size, QEMU_MADV_HUGEPAGE);
    memset(bw_jumps, 0, size);
}

static uint32_t *epoch_of_page(uint64_t address)
{
    return &page_epochs[(address >> BW_PAGE_BITS) % PAGE_SLOTS];
}

void bw_jumps_doubt(void)
{
    bw_jump_epoch++;
}

void bw_jumps_doubt_page(uint64_t address)
{
    if (*epoch_of_page(address) == (uint32_t)bw_jump_epoch) {
        bw_jumps_doubt();
    }
}

void bw_jumps_doubt_blocks(void)
{
    sound_epoch = ++bw_jump_epoch;
}

void bw_jumps_forget(void)
{
    oldest_epoch = sound_epoch = ++bw_jump_epoch;
}

void bw_jumps_note_again(void)
{
    summary_epoch = ++bw_jump_epoch;
}

static void trust(BwJump *jump)
{
    jump->epoch = bw_jump_epoch;
    *epoch_of_page(jump->pc) = bw_jump_epoch;
}

/* An entry that loses its slot moves to the one beside it, where only a closer look finds it. */
static BwJump *neighbour_of(const BwJump *jump)
{
    return &bw_jumps[(jump - bw_jumps) ^ 1];
}

static BwJump *slot_with(uint64_t pc, uint32_t variant)
{
    BwJump *jump = bw_jump_for(pc, variant);

    return jump->pc == pc ? jump : neighbour_of(jump);
}

static uint32_t variant_of(uint32_t flags, uint32_t cflags)
{
    return flags + (cflags & CF_COUNT_MASK);
}

static uintptr_t code_after_page(uint64_t pc)
{
    return bw_soft_tlb_code_at(BW_PAGE_OF(pc) + BW_PAGE_SIZE);
}

static bool is_still_mapped(const BwJump *jump)
{
    return jump->host && jump->host == bw_soft_tlb_code_at(jump->pc) &&
           (!jump->second_host || jump->second_host == code_after_page(jump->pc));
}

const void *bw_jump_code_in_doubt(uint64_t pc, uint32_t flags)
{
    BwJump *jump = slot_with(pc, flags);

    if (jump->pc != pc || jump->flags != flags) {
        return NULL;
    }
    if (jump->epoch != bw_jump_epoch) {
        if (jump->epoch < MAX(sound_epoch, summary_epoch) || !is_still_mapped(jump)) {
            return NULL;
        }
        trust(jump);
    }
    return jump->code;
}

TranslationBlock *bw_jump_block(uint64_t pc, uint32_t flags, uint32_t cflags)
{
    BwJump *jump = slot_with(pc, variant_of(flags, cflags));

    if (jump->pc != pc || jump->epoch < oldest_epoch) {
        return NULL;
    }
    if (jump->epoch != bw_jump_epoch) {
        if (!is_still_mapped(jump) || tb_cflags(jump->block) & CF_INVALID) {
            return NULL;
        }
        if (jump->epoch < summary_epoch) {
            bw_usage_note_code(pc, jump->block);
        }
        trust(jump);
    }
    return jump->block;
}

void bw_jumps_add(uint64_t pc, TranslationBlock *block)
{
    bool is_plain = !block->cs_base && tb_cflags(block) == (bw_cpu->tcg_cflags | CF_USE_ICOUNT);
    bool has_second = tb_page_addr1(block) != (tb_page_addr_t)-1;
    uintptr_t second_host = has_second ? code_after_page(pc) : 0;
    BwJump *jump = bw_jump_for(pc, variant_of(block->flags, tb_cflags(block)));

    if (jump->pc != pc) {
        *neighbour_of(jump) = *jump;
    }
    *jump = (BwJump){
        .pc = pc,
        .code = block->tc.ptr,
        .flags = is_plain ? block->flags : BW_NO_FLAGS,
        .block = block,
        .host = has_second && !second_host ? 0 : bw_soft_tlb_code_at(pc),
        .second_host = second_host,
    };
    trust(jump);
}
