#include "engine/qemu.h"

#include "exec/helper-head.h.inc"
#include "tcg/helper-info.h"
#include "tcg/tcg-op.h"
#include "tcg/tcg-temp-internal.h"

#include "engine/machine/tcg/blocks.h"
#include "engine/passes/code_bytes.h"
#include "engine/passes/trace/accesses.h"
#include "engine/passes/trace/probes.h"

/* A probe reads only what the access before it has had written back, and never leaves the block. */
#define PROBE(function, arguments)                                                                 \
    {                                                                                              \
        .func = function, .name = #function, .flags = TCG_CALL_NO_RWG, .typemask = arguments       \
    }

static TCGHelperInfo data_probe =
    PROBE(bw_probe_data, dh_typemask(i64, 1) | dh_typemask(i64, 2) | dh_typemask(i64, 3));
static TCGHelperInfo fetch_probe = PROBE(bw_probe_fetch, dh_typemask(i64, 1));
static TCGHelperInfo restart_probe = PROBE(bw_probe_restart, 0);

/*
 * A bit that QEMU leaves free. Code that is mapped twice gets a block with it and one without, and
 * no direct jump joins the two kinds, since such jumps stay within a virtual page.
 */
#define CF_PROBE_FETCHES 0x00800000

static unsigned probed;
static BwByteRange probed_code;

void bw_probes_choose(unsigned accesses, BwByteRange hull)
{
    bool moved = hull.first != probed_code.first || hull.last != probed_code.last;

    if (accesses != probed || (accesses >> BW_ACCESS_FETCH & 1 && moved)) {
        probed = accesses;
        probed_code = hull;
        tb_flush(bw_cpu);
    }
}

static uint32_t cflags_at(uint64_t pc)
{
    bool wanted = probed >> BW_ACCESS_FETCH & 1 && pc >= BW_PAGE_OF(probed_code.first) &&
                  BW_PAGE_OF(pc) <= probed_code.last;

    return wanted ? CF_PROBE_FETCHES : 0;
}

static TCGTemp *as_argument(BwSite site)
{
    return tcgv_i64_temp(tcg_constant_i64(site.bits));
}

/* The operation's arguments are `words` of the value, the address, and the kind of access. */
static void probe_data(TCGOp *op, BwSite site, BwAccess access, unsigned words)
{
    MemOpIdx oi = op->args[words + 1];
    TCGv_i64 address, wide;

    if (!(probed >> access & 1)) {
        return;
    }
    site.access = access;
    site.size = MIN(memop_size(get_memop(oi)), 8);
    site.mmu_idx = get_mmuidx(oi);
    site.swapped = get_memop(oi) & MO_BSWAP;
    address = tcg_temp_ebb_new_i64();
    wide = tcg_temp_ebb_new_i64();
    /* A load may overwrite its own address. */
    tcg_ctx->emit_before_op = op;
    tcg_gen_mov_i64(address, temp_tcgv_i64(arg_temp(op->args[words])));
    tcg_ctx->emit_before_op = QTAILQ_NEXT(op, link);
    for (unsigned i = 0; i < words; i++) {
        TCGTemp *value = arg_temp(op->args[i]);

        if (value->type == TCG_TYPE_I32) {
            tcg_gen_extu_i32_i64(wide, temp_tcgv_i32(value));
            value = tcgv_i64_temp(wide);
        }
        tcg_gen_addi_i64(address, address, 8 * i);
        tcg_gen_call3(data_probe.func, &data_probe, NULL, tcgv_i64_temp(address), value,
                      as_argument(site));
    }
    tcg_temp_free_i64(address);
    tcg_temp_free_i64(wide);
}

static void probe_fetch(TCGOp *before, BwSite site)
{
    if (tb_cflags(tcg_ctx->gen_tb) & CF_PROBE_FETCHES) {
        tcg_ctx->emit_before_op = before;
        tcg_gen_call1(fetch_probe.func, &fetch_probe, NULL, as_argument(site));
    }
}

static uint64_t page_offset_of(TCGOp *instruction)
{
    return BW_IN_PAGE(tcg_get_insn_start_param(instruction, 0));
}

/* Whether the instruction has a LOCK prefix, or is an XCHG. */
static bool is_locked(const TranslationBlock *block, BwSite site)
{
    for (unsigned i = 0; i < site.size; i++) {
        uint8_t byte = bw_block_byte(block, site.page_offset + i);

        if (!bw_is_plain_prefix(byte, block->flags & HF_CS64_MASK)) {
            return byte == 0xf0 || byte == 0x86 || byte == 0x87;
        }
    }
    return false;
}

/* `block_end` is the page offset after the block's last byte. */
static BwSite site_of(TCGOp *instruction, unsigned instructions_left, uint64_t block_end)
{
    TCGOp *next = instruction;

    do {
        next = QTAILQ_NEXT(next, link);
    } while (next && next->opc != INDEX_op_insn_start);
    return (BwSite){.size = (next ? page_offset_of(next) : block_end) - page_offset_of(instruction),
                    .mmu_idx = cpu_mmu_index(bw_cpu, true),
                    .instructions_left = instructions_left,
                    .page_offset = page_offset_of(instruction)};
}

static void add_probes(TranslationBlock *block)
{
    BwSite site = {.instructions_left = block->icount + 1};
    uint64_t block_end = 0;
    TCGOp *op, *next;

    if (!probed) {
        return;
    }
    /* A temporary that is free by now may be in use where a probe goes. */
    tcg_temp_ebb_reset_freed(tcg_ctx);
    QTAILQ_FOREACH_SAFE(op, &tcg_ctx->ops, link, next)
    {
        switch (op->opc) {
        case INDEX_op_insn_start:
            block_end = block_end ?: page_offset_of(op) + block->size;
            site = site_of(op, site.instructions_left - 1, block_end);
            site.locked = is_locked(block, site);
            if (tb_cflags(block) & CF_NOIRQ) {
                tcg_ctx->emit_before_op = next;
                tcg_gen_call0(restart_probe.func, &restart_probe, NULL);
            }
            probe_fetch(next, site);
            break;
        case INDEX_op_qemu_ld_i32:
        case INDEX_op_qemu_ld_i64:
        case INDEX_op_qemu_ld_i128:
            probe_data(op, site, BW_ACCESS_READ, op->opc == INDEX_op_qemu_ld_i128 ? 2 : 1);
            break;
        case INDEX_op_qemu_st8_i32:
        case INDEX_op_qemu_st_i32:
        case INDEX_op_qemu_st_i64:
        case INDEX_op_qemu_st_i128:
            probe_data(op, site, BW_ACCESS_WRITE, op->opc == INDEX_op_qemu_st_i128 ? 2 : 1);
            break;
        default:
            /* Within an instruction, that begins a further iteration of a rep. */
            if (block_end && bw_charges_step(op)) {
                probe_fetch(next, site);
            }
        }
    }
    tcg_ctx->emit_before_op = NULL;
}

const BwProbes bw_access_probes = {.add = add_probes, .cflags = cflags_at};
