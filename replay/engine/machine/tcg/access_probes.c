#include "engine/qemu.h"

#include "tcg/tcg-op.h"
#include "tcg/tcg-temp-internal.h"

#include "engine/machine/tcg/access_probes.h"

void bw_prepare_access_probes(void)
{
    /* A temporary that is free by now may be in use where a probe goes. */
    tcg_temp_ebb_reset_freed(tcg_ctx);
}

bool bw_find_access(TCGOp *op, BwAccessOp *access)
{
    bool is_wide = op->opc == INDEX_op_qemu_ld_i128 || op->opc == INDEX_op_qemu_st_i128;
    bool is_store = op->opc == INDEX_op_qemu_st_i128 || op->opc == INDEX_op_qemu_st_i64 ||
                    op->opc == INDEX_op_qemu_st_i32 || op->opc == INDEX_op_qemu_st8_i32;
    unsigned words = is_wide ? 2 : 1;

    if (!is_wide && !is_store && op->opc != INDEX_op_qemu_ld_i64 &&
        op->opc != INDEX_op_qemu_ld_i32) {
        return false;
    }
    /* The operation's arguments are the words of the value, the address, and the kind of access. */
    *access = (BwAccessOp){op, op->args[words + 1], is_store, words};
    return true;
}

static TCGTemp *constant(uint64_t value)
{
    return tcgv_i64_temp(tcg_constant_i64(value));
}

void bw_probe_access(const BwAccessOp *access, unsigned words, TCGHelperInfo *probe, uint64_t first,
                     const uint64_t *second)
{
    TCGOp *op = access->op;
    TCGv_i64 address = tcg_temp_ebb_new_i64(), wide = tcg_temp_ebb_new_i64();

    /* A load may overwrite its own address. */
    tcg_ctx->emit_before_op = op;
    tcg_gen_mov_i64(address, temp_tcgv_i64(arg_temp(op->args[access->words])));
    tcg_ctx->emit_before_op = QTAILQ_NEXT(op, link);
    for (unsigned i = 0; i < words; i++) {
        TCGTemp *value = arg_temp(op->args[i]);

        if (value->type == TCG_TYPE_I32) {
            tcg_gen_extu_i32_i64(wide, temp_tcgv_i32(value));
            value = tcgv_i64_temp(wide);
        }
        tcg_gen_addi_i64(address, address, 8 * i);
        if (second) {
            tcg_gen_call4(probe->func, probe, NULL, tcgv_i64_temp(address), value, constant(first),
                          constant(*second));
        } else {
            tcg_gen_call3(probe->func, probe, NULL, tcgv_i64_temp(address), value, constant(first));
        }
    }
    tcg_ctx->emit_before_op = NULL;
    tcg_temp_free_i64(address);
    tcg_temp_free_i64(wide);
}
