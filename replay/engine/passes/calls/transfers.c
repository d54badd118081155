#include "engine/qemu.h"

#include "exec/helper-head.h.inc"
#include "tcg/helper-info.h"
#include "tcg/tcg-op.h"

#include "engine/machine/clock.h"
#include "engine/passes/calls/peeking.h"
#include "engine/passes/calls/transfers.h"
#include "engine/play/file/failure.h"
#include "engine/play/player.h"

/* A CALL moves the stack pointer by at most this. */
#define WORD 8

/* NULL outside a request, when the probes stay in the code. */
static BwTransfer *ring;
static size_t room, count;
static uint64_t wanted_slot;
static const BwJumpEnds *ignored_jumps;
static size_t ignored_jump_count;
/* What is known of a transfer before its step. */
static BwTransfer begun;

static void probe(uint32_t kind, uint32_t page_offset, uint32_t size)
{
    uint64_t stack = bw_context().stack;

    if (!ring || (wanted_slot && kind != BW_TRANSFER_RESUME && stack - wanted_slot > WORD)) {
        return;
    }
    begun = (BwTransfer){.time = bw_now() - 1,
                         .slot = stack,
                         .space = bw_space_of_stack(stack),
                         .after = bw_pc_in_block(page_offset) + size,
                         .kind = kind};
    /* The instruction is the last of its block, so after_steps comes right after it. */
    bw_request_attention();
}

static TCGHelperInfo probe_info = {.func = probe,
                                   .name = "transfer_probe",
                                   .flags = TCG_CALL_NO_WG,
                                   .typemask = dh_typemask(i32, 1) | dh_typemask(i32, 2) |
                                               dh_typemask(i32, 3)};

static TCGTemp *constant(uint32_t value)
{
    return tcgv_i32_temp(tcg_constant_i32(value));
}

static void add_probe(TranslationBlock *block)
{
    BwLastInstruction last = bw_last_instruction(block);

    if (last.kind != BW_NO_TRANSFER) {
        tcg_ctx->emit_before_op = QTAILQ_NEXT(last.start, link);
        tcg_gen_call3(probe_info.func, &probe_info, NULL, constant(last.kind),
                      constant(last.page_offset), constant(last.size));
        tcg_ctx->emit_before_op = NULL;
    }
}

static BwTransfer delivered(const BwDelivery *delivery)
{
    const BwContext *context = &delivery->context;

    return (BwTransfer){.time = delivery->time,
                        .slot = context->stack,
                        .space = bw_space_of_context(context),
                        .after = delivery->rip,
                        .kind = BW_TRANSFER_INTERRUPT};
}

static int by_ends(const void *first, const void *second)
{
    const BwJumpEnds *one = first, *other = second;

    if (one->after != other->after) {
        return one->after < other->after ? -1 : 1;
    }
    return (one->target > other->target) - (one->target < other->target);
}

static bool is_wanted(const BwTransfer *transfer)
{
    BwJumpEnds ends = {transfer->after, transfer->target};

    if (transfer->kind != BW_TRANSFER_JUMP) {
        return !wanted_slot || transfer->slot == wanted_slot;
    }
    return !wanted_slot &&
           !bsearch(&ends, ignored_jumps, ignored_jump_count, sizeof(ends), by_ends);
}

static void after_steps(uint64_t start)
{
    uint64_t step = bw_now() - 1;
    BwTransfer transfer = begun;

    if (bw_now() == start) {
        return;
    }
    if (bw_vcpu->last_delivery.time == step) {
        transfer = delivered(&bw_vcpu->last_delivery);
    } else if (transfer.time != step) {
        return;
    } else if (transfer.kind == BW_TRANSFER_CALL || transfer.kind == BW_TRANSFER_RESUME) {
        transfer.slot = bw_context().stack;
        transfer.space = bw_space_of_stack(transfer.slot);
    }
    transfer.target = bw_linear(bw_env->eip);
    transfer.cpu = bw_vcpu->number;
    if (is_wanted(&transfer)) {
        ring[count++ % room] = transfer;
    }
}

static void stop(void *opaque G_GNUC_UNUSED)
{
    g_clear_pointer(&ring, g_free);
}

void bw_list_transfers(uint64_t until, size_t most, uint64_t slot, const BwJumpEnds *ignored,
                       size_t ignored_count, GByteArray *out)
{
    static const BwProbes probes = {.add = add_probe};
    static const BwObserver observer = {.after_steps = after_steps, .probes = &probes};
    BW_DEFER(stop, NULL);

    ring = g_new(BwTransfer, most);
    room = most;
    count = 0;
    wanted_slot = slot;
    ignored_jumps = ignored;
    ignored_jump_count = ignored_count;
    begun.time = UINT64_MAX;
    bw_player_observe(&observer, until);
    for (size_t i = count - MIN(count, room); i < count; i++) {
        g_byte_array_append(out, (uint8_t *)&ring[i % room], sizeof(BwTransfer));
    }
}
