#include "engine/qemu.h"

#include "exec/helper-head.h.inc"
#include "tcg/helper-info.h"
#include "tcg/tcg-op.h"

#include "engine/machine/tcg/access_probes.h"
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

static void probe_data(const BwAccessOp *access, BwSite site)
{
    site.access = access->is_store ? BW_ACCESS_WRITE : BW_ACCESS_READ;
    site.size = MIN(memop_size(get_memop(access->oi)), 8);
    site.mmu_idx = get_mmuidx(access->oi);
    site.swapped = get_memop(access->oi) & MO_BSWAP;
    if (probed >> site.access & 1) {
        bw_probe_access(access, access->words, &data_probe, site.bits, NULL);
    }
}

static void probe_fetch(TCGOp *before, BwSite site)
{
    if (tb_cflags(tcg_ctx->gen_tb) & CF_PROBE_FETCHES) {
        tcg_ctx->emit_before_op = before;
        tcg_gen_call1(fetch_probe.func, &fetch_probe, NULL,
                      tcgv_i64_temp(tcg_constant_i64(site.bits)));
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
    bw_prepare_access_probes();
    QTAILQ_FOREACH_SAFE(op, &tcg_ctx->ops, link, next)
    {
        BwAccessOp access;

        if (op->opc == INDEX_op_insn_start) {
            block_end = block_end ?: page_offset_of(op) + block->size;
            site = site_of(op, site.instructions_left - 1, block_end);
            site.locked = is_locked(block, site);
            if (tb_cflags(block) & CF_NOIRQ) {
                tcg_ctx->emit_before_op = next;
                tcg_gen_call0(restart_probe.func, &restart_probe, NULL);
            }
            probe_fetch(next, site);
        } else if (bw_find_access(op, &access)) {
            probe_data(&access, site);
        } else if (block_end && bw_charges_step(op)) {
            /* Within an instruction, that begins a further iteration of a rep. */
            probe_fetch(next, site);
        }
    }
    tcg_ctx->emit_before_op = NULL;
}

const BwProbes bw_access_probes = {.add = add_probes, .cflags = cflags_at};
