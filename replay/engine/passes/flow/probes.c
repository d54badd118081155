#include "engine/qemu.h"

#include "exec/helper-head.h.inc"
#include "tcg/helper-info.h"
#include "tcg/tcg-internal.h"
#include "tcg/tcg-op.h"
#include "tcg/tcg-temp-internal.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/tcg/blocks.h"
#include "engine/passes/flow/probes.h"
#include "engine/play/file/failure.h"
#include "engine/play/player.h"

#define GENERAL MAKE_64BIT_MASK(BW_GENERAL_BIT, 16)
#define VECTORS MAKE_64BIT_MASK(BW_VECTOR_BIT, 16)
#define X87 BIT_ULL(BW_X87_BIT)

static BwRegisterListener listener;

static void on_block(BwProbedBlock *block, uint64_t repeats)
{
    listener.block(block, repeats, bw_now() - 1);
}

static void on_conditional_move(uint64_t written, uint64_t instructions_left)
{
    if (written & listener.registers && listener.conditional_move) {
        listener.conditional_move(bw_now() - instructions_left);
    }
}

#define PROBE(function)                                                                            \
    {                                                                                              \
        .func = function, .name = #function, .flags = TCG_CALL_NO_RWG,                             \
        .typemask = dh_typemask(i64, 1) | dh_typemask(i64, 2)                                      \
    }

static TCGHelperInfo block_probe = PROBE(on_block), move_probe = PROBE(on_conditional_move);

/* What the operations of one instruction show. */
typedef struct Findings {
    uint64_t written, pointed_to, by_helpers;
    bool calls_helper;
    TCGOp *last_movcond;
} Findings;

static uint64_t register_at(size_t offset)
{
    size_t general = (offset - offsetof(CPUX86State, regs)) / sizeof(target_ulong);
    size_t vector = (offset - offsetof(CPUX86State, xmm_regs)) / sizeof(ZMMReg);
    size_t x87 = (offset - offsetof(CPUX86State, fpregs)) / sizeof(FPReg);

    return general < 16  ? BIT_ULL(BW_GENERAL_BIT + general)
           : vector < 16 ? BIT_ULL(BW_VECTOR_BIT + vector)
           : x87 < 8     ? X87
                         : 0;
}

static bool is_env(TCGArg argument)
{
    return arg_temp(argument) == tcgv_ptr_temp(tcg_env);
}

static void examine_call(const TCGHelperInfo *helper, Findings *found)
{
    if (!strcmp(helper->name, "memset")) {
        found->by_helpers |= VECTORS; /* VZEROALL */
    } else if (g_str_has_prefix(helper->name, "pcmp") && strstr(helper->name, "str")) {
        found->by_helpers |= BIT_ULL(BW_GENERAL_BIT + R_ECX) | BIT_ULL(BW_VECTOR_BIT);
    } else if (!(helper->flags & TCG_CALL_NO_SIDE_EFFECTS)) {
        found->calls_helper |= strcmp(helper->name, "bw_breakpoint") != 0;
    }
}

static void examine(TCGOp *op, Findings *found)
{
    int outputs = op->opc == INDEX_op_call ? TCGOP_CALLO(op) : tcg_op_defs[op->opc].nb_oargs;

    for (int i = 0; i < outputs; i++) {
        if (arg_temp(op->args[i])->kind == TEMP_GLOBAL) {
            found->written |= register_at(arg_temp(op->args[i])->mem_offset);
        }
    }
    switch (op->opc) {
    case INDEX_op_st8_i32:
    case INDEX_op_st16_i32:
    case INDEX_op_st_i32:
    case INDEX_op_st8_i64:
    case INDEX_op_st16_i64:
    case INDEX_op_st32_i64:
    case INDEX_op_st_i64:
    case INDEX_op_st_vec:
        found->written |= is_env(op->args[1]) ? register_at(op->args[2]) : 0;
        break;
    case INDEX_op_add_i64:
        if (is_env(op->args[1]) && arg_temp(op->args[2])->kind == TEMP_CONST) {
            found->pointed_to |= register_at(arg_temp(op->args[2])->val);
        }
        break;
    case INDEX_op_movcond_i64:
        found->last_movcond = op;
        break;
    case INDEX_op_call:
        examine_call(tcg_call_info(op), found);
        break;
    default:
        break;
    }
}

/* The first two bytes after the prefixes, or UINT_MAX for code in MMIO. */
static unsigned opcode_of(const BwEncoding *encoding)
{
    for (unsigned i = 0; i < encoding->size; i++) {
        uint8_t byte = encoding->code[i];

        if (!memchr("\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3", byte, 11) &&
            !(encoding->code_bits == 64 && byte >> 4 == 4)) {
            return byte << 8 | (i + 1 < encoding->size ? encoding->code[i + 1] : 0);
        }
    }
    return UINT_MAX;
}

static uint64_t may_write(const Findings *found, unsigned opcode)
{
    uint64_t named = found->written | found->pointed_to | found->by_helpers;

    if (opcode >> 11 == 0xd8 >> 3) {
        named |= X87;
    } else if (found->calls_helper && !found->pointed_to) {
        /* The group of FXRSTOR and XRSTOR, or an instruction that is not known. */
        named |= opcode == 0x0fae || opcode == UINT_MAX ? GENERAL | VECTORS | X87 : GENERAL;
    }
    return named | BIT_ULL(BW_RIP_AND_FLAGS_BIT);
}

static BwEncoding encoding_at(const TranslationBlock *block, unsigned start, unsigned end)
{
    BwEncoding encoding = {.code_bits = block->flags & HF_CS64_MASK   ? 64
                                        : block->flags & HF_CS32_MASK ? 32
                                                                      : 16};
    tb_page_addr_t first = tb_page_addr0(block);

    if (first != (tb_page_addr_t)-1) {
        encoding.size = MIN(end - start, sizeof(encoding.code));
        for (unsigned i = 0; i < encoding.size; i++) {
            uint64_t at = BW_IN_PAGE(first) + start + i;
            uint64_t page = at < BW_PAGE_SIZE ? BW_PAGE_OF(first) : tb_page_addr1(block);

            encoding.code[i] = *bw_ram_host(page + BW_IN_PAGE(at));
        }
    }
    return encoding;
}

static void call_probe(TCGHelperInfo *probe, TCGv_i64 first, uint64_t second)
{
    tcg_gen_call2(probe->func, probe, NULL, tcgv_i64_temp(first),
                  tcgv_i64_temp(tcg_constant_i64(second)));
}

static void probe_block(TCGOp *after, BwProbedBlock *probed, uint64_t writes, bool repeats)
{
    TCGLabel *unwanted = gen_new_label();
    TCGv_i64 wanted = tcg_temp_ebb_new_i64();

    tcg_ctx->emit_before_op = QTAILQ_NEXT(after, link);
    tcg_gen_ld_i64(wanted, tcg_constant_ptr(&listener.registers), 0);
    tcg_gen_brcondi_i64(TCG_COND_TSTEQ, wanted, writes, unwanted);
    call_probe(&block_probe, tcg_constant_i64((uintptr_t)probed), repeats);
    gen_set_label(unwanted);
    tcg_temp_free_i64(wanted);
}

static void probe_move(TCGOp *movcond, uint64_t writes, unsigned instructions_left)
{
    TCGv_i64 written = tcg_temp_ebb_new_i64();

    tcg_ctx->emit_before_op = movcond;
    tcg_gen_movcond_i64(movcond->args[5], written, temp_tcgv_i64(arg_temp(movcond->args[1])),
                        temp_tcgv_i64(arg_temp(movcond->args[2])), tcg_constant_i64(writes),
                        tcg_constant_i64(0));
    call_probe(&move_probe, written, instructions_left);
    tcg_temp_free_i64(written);
}

/* It lasts as long as the code that points to it. */
static BwProbedBlock *new_probed_block(int count)
{
    static GPtrArray *all;
    static unsigned flush_count;
    BwProbedBlock *probed = g_malloc0(sizeof(*probed) + count * sizeof(BwProbedInstruction));

    if (!all) {
        all = g_ptr_array_new_with_free_func(g_free);
    }
    if (flush_count != tb_ctx.tb_flush_count) {
        flush_count = tb_ctx.tb_flush_count;
        g_ptr_array_set_size(all, 0);
    }
    g_ptr_array_add(all, probed);
    probed->count = count;
    return probed;
}

static unsigned offset_in_block(TCGOp *instruction, TCGOp *first)
{
    return BW_IN_PAGE(tcg_get_insn_start_param(instruction, 0) -
                      tcg_get_insn_start_param(first, 0));
}

static void add_probes(TranslationBlock *block)
{
    BwProbedBlock *probed = new_probed_block(block->icount);
    TCGOp *first = QTAILQ_FIRST(&tcg_ctx->ops), *op;
    uint64_t writes = 0;

    /* A temporary that is free by now may be in use where a probe goes. */
    tcg_temp_ebb_reset_freed(tcg_ctx);
    while (first->opc != INDEX_op_insn_start) {
        first = QTAILQ_NEXT(first, link);
    }
    op = first;
    for (int i = 0; i < probed->count; i++) {
        BwProbedInstruction *instruction = &probed->instructions[i];
        unsigned start = offset_in_block(op, first), opcode;
        TCGOp *repetition = NULL;
        Findings found = {0};

        while ((op = QTAILQ_NEXT(op, link)) && op->opc != INDEX_op_insn_start) {
            examine(op, &found);
            repetition = bw_charges_step(op) ? op : repetition;
        }
        instruction->encoding =
            encoding_at(block, start, op ? offset_in_block(op, first) : block->size);
        opcode = opcode_of(&instruction->encoding);
        writes |= instruction->writes = may_write(&found, opcode);
        if (opcode >> 4 == 0x0f4 && found.last_movcond) {
            probe_move(found.last_movcond, found.written, probed->count - i);
        } else {
            instruction->is_unsure = opcode >> 4 == 0x0f4 || !instruction->encoding.size;
        }
        if (repetition) {
            probe_block(repetition, probed, instruction->writes, true);
        }
    }
    probe_block(first, probed, writes, false);
    tcg_ctx->emit_before_op = NULL;
}

const BwProbes bw_register_probes = {.add = add_probes};

static void stop_listening(void *opaque G_GNUC_UNUSED)
{
    listener.registers = 0;
}

void bw_listen_to_registers(const BwRegisterListener *wanted, const BwObserver *observer,
                            uint64_t until)
{
    BW_DEFER(stop_listening, NULL);

    listener = *wanted;
    bw_player_observe(observer, until);
}
