#include "engine/qemu.h"

#include "exec/helper-head.h.inc"
#include "tcg/helper-info.h"
#include "tcg/tcg-op.h"
#include "tcg/tcg-temp-internal.h"

#include "engine/passes/calls/instructions.h"
#include "engine/passes/calls/probes.h"

static TCGHelperInfo entry_probe = {.func = bw_on_entry,
                                    .name = "entry_probe",
                                    .flags = TCG_CALL_NO_WG,
                                    .typemask = dh_typemask(i32, 1) | dh_typemask(i32, 2)};
/* It reads only what the access before it has had written back. */
static TCGHelperInfo slot_probe = {.func = bw_on_use_of_slot,
                                   .name = "slot_probe",
                                   .flags = TCG_CALL_NO_RWG,
                                   .typemask = dh_typemask(i64, 1) | dh_typemask(i64, 2)};

/* Blocks are shared by all addresses that map their code. */
static DECLARE_BITMAP(entry_offsets, BW_PAGE_SIZE);

void bw_probe_entries_at(uint64_t address)
{
    if (!test_and_set_bit(BW_IN_PAGE(address), entry_offsets) && bw_probes == &bw_call_probes) {
        tb_flush(bw_cpu);
    }
}

/* After the access, since nothing in the instruction can fault from there on. */
static void probe_slot(const BwLastInstruction *last)
{
    bool is_call = last->kind == BW_TRANSFER_CALL;
    TCGOp *op = last->start;
    TCGv_i64 slot;

    while (op && op->opc != (is_call ? INDEX_op_qemu_st_i64 : INDEX_op_qemu_ld_i64)) {
        op = QTAILQ_NEXT(op, link);
    }
    if (!op) {
        return;
    }
    /* A temporary that is free by now may be in use where the probe goes. */
    tcg_temp_ebb_reset_freed(tcg_ctx);
    slot = tcg_temp_ebb_new_i64();
    /* RET's load overwrites its own address. */
    tcg_ctx->emit_before_op = op;
    tcg_gen_mov_i64(slot, temp_tcgv_i64(arg_temp(op->args[1])));
    tcg_ctx->emit_before_op = QTAILQ_NEXT(op, link);
    tcg_gen_call2(slot_probe.func, &slot_probe, NULL, tcgv_i64_temp(slot),
                  is_call ? tcgv_i64_temp(tcg_constant_i64(0)) : arg_temp(op->args[0]));
    tcg_temp_free_i64(slot);
}

static void add_probes(TranslationBlock *block)
{
    BwLastInstruction last = bw_last_instruction(block);
    unsigned steps_left = block->icount;
    TCGOp *op;

    if (last.kind == BW_TRANSFER_CALL || last.kind == BW_TRANSFER_RETURN) {
        probe_slot(&last);
    }
    QTAILQ_FOREACH (op, &tcg_ctx->ops, link) {
        if (op->opc != INDEX_op_insn_start) {
            continue;
        }
        if (test_bit(bw_page_offset_of(op), entry_offsets)) {
            tcg_ctx->emit_before_op = QTAILQ_NEXT(op, link);
            tcg_gen_call2(entry_probe.func, &entry_probe, NULL,
                          tcgv_i32_temp(tcg_constant_i32(bw_page_offset_of(op))),
                          tcgv_i32_temp(tcg_constant_i32(steps_left)));
        }
        steps_left--;
    }
    tcg_ctx->emit_before_op = NULL;
}

const BwProbes bw_call_probes = {.add = add_probes};
