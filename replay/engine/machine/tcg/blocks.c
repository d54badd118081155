#include "engine/qemu.h"

#include "exec/helper-proto.h"
#include "tcg/tcg-op.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/chains.h"
#include "engine/machine/memory/jump_cache.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/usage.h"
#include "engine/machine/observer.h"
#include "engine/machine/tcg/blocks.h"
#include "engine/machine/tcg/debug_registers.h"

/* Each armed offset slows one instruction in 4,096, so unused ones are cheap but not free. */
#define SPARE_ARMED_OFFSETS 64
#define LONGEST_SCRAMBLED_BLOCK 8

static GRand *scrambler;

/* Blocks are shared by all addresses that map their code, so only a page offset can be armed. */
static DECLARE_BITMAP(armed_offsets, BW_PAGE_SIZE);

typedef struct Key {
    vaddr pc;
    uint64_t cs_base;
    uint32_t flags;
    uint32_t cflags;
} Key;

/* Linux runs the same code with and without a null SS, whose size means nothing to 64-bit code. */
static inline void locate(CPUX86State *env, Key *key)
{
    cpu_get_tb_cpu_state(env, &key->pc, &key->cs_base, &key->flags);
    if (key->flags & HF_CS64_MASK) {
        key->flags |= HF_SS32_MASK;
    }
}

static inline Key key_at_pc(uint32_t cflags)
{
    Key key = {.cflags = bw_cpu->tcg_cflags | CF_USE_ICOUNT | cflags};

    locate(bw_env, &key);
    if (bw_probes && bw_probes->cflags) {
        key.cflags |= bw_probes->cflags(key.pc);
    }
    return key;
}

static inline bool suits(const TranslationBlock *block, const Key *key)
{
    return block->cs_base == key->cs_base && block->flags == key->flags &&
           tb_cflags(block) == key->cflags;
}

static bool is_in_ram(const TranslationBlock *block)
{
    return tb_page_addr0(block) != (tb_page_addr_t)-1;
}

static TranslationBlock *look_up(const Key *key, bool may_translate)
{
    TranslationBlock *block = bw_jump_block(key->pc, key->flags, key->cflags);

    if (block && suits(block, key)) {
        return block;
    }
    if (may_translate) {
        bw_usage_note_code(key->pc, NULL);
    }
    bw_vcpu->lookup = may_translate ? BW_TRANSLATING : BW_CHAINING;
    block = tb_htable_lookup(bw_cpu, key->pc, key->cs_base, key->flags, key->cflags);
    if (!block && may_translate) {
        block = tb_gen_code(bw_cpu, key->pc, key->cs_base, key->flags, key->cflags);
    }
    bw_vcpu->lookup = BW_NO_LOOKUP;
    bw_usage_note_code(key->pc, block);
    /* Code in MMIO is fetched anew for each step. */
    if (block && is_in_ram(block)) {
        bw_jumps_add(key->pc, block);
    }
    return block;
}

static TranslationBlock *block_at_pc(uint32_t cflags)
{
    Key key = key_at_pc(cflags);

    if (bw_dr_guards_page(key.pc)) {
        key.cflags = (key.cflags & ~CF_COUNT_MASK) | CF_NO_GOTO_TB | 1;
    }
    return look_up(&key, true);
}

TranslationBlock *bw_block_of_one(void)
{
    return block_at_pc(CF_NOIRQ | 1);
}

TranslationBlock *bw_block_within(unsigned budget, uintptr_t last_exit)
{
    TranslationBlock *last = tcg_splitwx_to_rw((void *)(last_exit & ~TB_EXIT_MASK));
    unsigned slot = last_exit & TB_EXIT_MASK;
    TranslationBlock *block;

    if (budget == 1) {
        return bw_block_of_one();
    }
    block = block_at_pc(0);
    if (block->icount > budget) {
        return block_at_pc(budget);
    }
    /* The mapping of a block's second page can change under a direct jump. */
    if (last && slot <= TB_EXIT_IDXMAX && is_in_ram(block) &&
        tb_page_addr1(block) == (tb_page_addr_t)-1 && !(tb_cflags(block) & CF_COUNT_MASK)) {
        bw_chains_link(last, slot, block);
    }
    return block;
}

static __attribute__((noinline)) const void *find_next_block(void)
{
    Key key = key_at_pc(0);
    TranslationBlock *block;
    const void *code;

    if (!QTAILQ_EMPTY(&bw_cpu->breakpoints) && bw_dr_guards_page(key.pc)) {
        return tcg_code_gen_epilogue;
    }
    if (!key.cs_base && !bw_probes && (code = bw_jump_code_in_doubt(key.pc, key.flags))) {
        return code;
    }
    block = look_up(&key, false);
    return block ? block->tc.ptr : tcg_code_gen_epilogue;
}

const void *bw_next_block(CPUState *cpu)
{
    const void *code = NULL;
    Key key;

    locate(cpu_env(cpu), &key);
    if (likely(!key.cs_base && QTAILQ_EMPTY(&cpu->breakpoints))) {
        code = bw_jump_code(key.pc, key.flags);
    }
    return likely(code) ? code : find_next_block();
}

void bw_blocks_abandon_lookup(void)
{
    bw_vcpu->lookup = BW_NO_LOOKUP;
    if (tcg_ctx->gen_tb) {
        tb_unlock_pages(tcg_ctx->gen_tb);
        tcg_ctx->gen_tb = NULL;
    }
}

#define FROM_ENV(member)                                                                           \
    ((intptr_t)offsetof(ArchCPU, parent_obj.member) - (intptr_t)offsetof(ArchCPU, env))

/* As a plain emulator, the binary charges QEMU's own budget under -icount, and else none. */
TCGOp *bw_gen_charge(TCGLabel *stop)
{
    intptr_t budget = bw_active ? FROM_ENV(icount_budget) : FROM_ENV(neg.icount_decr.u16.low);
    bool counts = tb_cflags(tcg_ctx->gen_tb) & CF_USE_ICOUNT;
    TCGv_i32 left = tcg_temp_new_i32(), attention = tcg_temp_new_i32();
    TCGOp *subtraction = NULL;

    tcg_gen_ld16s_i32(attention, tcg_env, FROM_ENV(neg.icount_decr.u16.high));
    if (counts) {
        (bw_active ? tcg_gen_ld_i32 : tcg_gen_ld16u_i32)(left, tcg_env, budget);
        tcg_gen_sub_i32(left, left, tcg_constant_i32(1));
        subtraction = tcg_last_op();
        tcg_gen_or_i32(attention, attention, left);
    }
    if (stop) {
        tcg_gen_brcondi_i32(TCG_COND_LT, attention, 0, stop);
    }
    if (counts) {
        (bw_active ? tcg_gen_st_i32 : tcg_gen_st16_i32)(left, tcg_env, budget);
    }
    return subtraction;
}

bool bw_charges_step(const TCGOp *op)
{
    return op->opc == INDEX_op_st_i32 && arg_temp(op->args[1]) == tcgv_ptr_temp(tcg_env) &&
           (intptr_t)op->args[2] == FROM_ENV(icount_budget);
}

bool bw_may_break_at(uint64_t pc)
{
    return test_bit(BW_IN_PAGE(pc), armed_offsets);
}

bool bw_rep_may_loop(uint64_t pc)
{
    return !(tb_cflags(tcg_ctx->gen_tb) & CF_SINGLE_STEP) && !bw_may_break_at(pc);
}

void helper_bw_breakpoint(CPUX86State *env G_GNUC_UNUSED)
{
    BwPosition here = bw_position(GETPC());

    if (bw_observer.breaks_at && bw_observer.breaks_at(bw_linear(here.rip), here.time)) {
        bw_leave_before_step(GETPC());
    }
}

typedef struct Search {
    const unsigned long *offsets;
    GPtrArray *found;
} Search;

static gboolean collect_if_covering(gpointer key G_GNUC_UNUSED, gpointer value, gpointer opaque)
{
    TranslationBlock *block = value;
    Search *search = opaque;
    uint64_t start = BW_IN_PAGE(tb_page_addr0(block));
    uint64_t end = MIN(start + block->size, BW_PAGE_SIZE);

    if (is_in_ram(block) && !(tb_cflags(block) & CF_INVALID) &&
        find_next_bit(search->offsets, end, start) < end) {
        g_ptr_array_add(search->found, block);
    }
    return false;
}

void bw_blocks_arm_breakpoints(const uint64_t *addresses, size_t count)
{
    DECLARE_BITMAP(added, BW_PAGE_SIZE) = {0};
    g_autoptr(GPtrArray) found = g_ptr_array_new();
    Search search = {added, found};

    if ((size_t)bitmap_count_one(armed_offsets, BW_PAGE_SIZE) > count + SPARE_ARMED_OFFSETS) {
        bitmap_zero(armed_offsets, BW_PAGE_SIZE);
        tb_flush(bw_cpu);
    }
    for (size_t i = 0; i < count; i++) {
        if (!test_and_set_bit(BW_IN_PAGE(addresses[i]), armed_offsets)) {
            set_bit(BW_IN_PAGE(addresses[i]), added);
        }
    }
    if (!bitmap_empty(added, BW_PAGE_SIZE)) {
        tcg_tb_foreach(collect_if_covering, &search);
    }
    for (unsigned i = 0; i < found->len; i++) {
        tb_phys_invalidate(found->pdata[i], -1);
    }
}

void bw_blocks_arm_one(uint64_t pc, uint64_t offset, bool armed)
{
    (armed ? set_bit : clear_bit)(BW_IN_PAGE(pc), armed_offsets);
    if (offset < bw_ram_size() && bw_ram_has_code(offset)) {
        tb_invalidate_phys_range(offset, offset);
    }
}

int bw_block_length(int most)
{
    return scrambler ? MIN(most, g_rand_int_range(scrambler, 1, LONGEST_SCRAMBLED_BLOCK + 1))
                     : most;
}

void bw_blocks_scramble(uint32_t seed)
{
    g_clear_pointer(&scrambler, g_rand_free);
    scrambler = seed ? g_rand_new_with_seed(seed) : NULL;
    tb_flush(bw_cpu);
}
