#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/passes/calls/instructions.h"
#include "engine/passes/calls/peeking.h"
#include "engine/passes/code_bytes.h"

/* A loop to the start closes within so many bytes. */
#define LONGEST_LOOP 4096

unsigned bw_page_offset_of(TCGOp *start)
{
    return BW_IN_PAGE(tcg_get_insn_start_param(start, 0));
}

uint64_t bw_pc_in_block(unsigned page_offset)
{
    return BW_PAGE_OF(bw_linear(bw_env->eip)) | page_offset;
}

static BwTransferKind kind_of(uint8_t opcode, uint8_t next)
{
    unsigned extension = next >> 3 & 7;

    switch (opcode) {
    case 0xe8:
        return BW_TRANSFER_CALL;
    case 0xc2:
    case 0xc3:
        return BW_TRANSFER_RETURN;
    case 0xe9:
    case 0xeb:
        return BW_TRANSFER_JUMP;
    case 0xcf:
        return BW_TRANSFER_RESUME;
    case 0xff:
        return extension == 2   ? BW_TRANSFER_CALL
               : extension == 4 ? BW_TRANSFER_JUMP
                                : BW_NO_TRANSFER;
    case 0x0f:
        return next == 0x05 || next == 0x34   ? BW_TRANSFER_SYSTEM_CALL
               : next == 0x07 || next == 0x35 ? BW_TRANSFER_RESUME
                                              : BW_NO_TRANSFER;
    default:
        return BW_NO_TRANSFER;
    }
}

BwLastInstruction bw_last_instruction(const TranslationBlock *block)
{
    BwLastInstruction last = {.start = QTAILQ_LAST(&tcg_ctx->ops), .kind = BW_NO_TRANSFER};
    TCGOp *first = QTAILQ_FIRST(&tcg_ctx->ops);
    unsigned at, end;

    while (first->opc != INDEX_op_insn_start) {
        first = QTAILQ_NEXT(first, link);
    }
    while (last.start->opc != INDEX_op_insn_start) {
        last.start = QTAILQ_PREV(last.start, link);
    }
    at = last.page_offset = bw_page_offset_of(last.start);
    end = bw_page_offset_of(first) + block->size;
    last.size = end - at;
    while (at < end && bw_is_plain_prefix(bw_block_byte(block, at), block->flags & HF_CS64_MASK)) {
        at++;
    }
    if (at < end) {
        last.kind =
            kind_of(bw_block_byte(block, at), at + 1 < end ? bw_block_byte(block, at + 1) : 0);
    }
    return last;
}

static bool starts_with_rep(const uint8_t *code)
{
    uint8_t opcode = code[1 + bw_is_plain_prefix(code[1], true)];

    return (code[0] | 1) == 0xf3 && (opcode >> 4 == 0xa || opcode >> 2 == 0x6c >> 2);
}

bool bw_may_loop_to_start(uint64_t function, uint64_t size)
{
    uint8_t code[LONGEST_LOOP + 8] = {0};
    int length;

    bw_peek_afresh();
    length = bw_peek(function, code, MIN(size, LONGEST_LOOP));
    for (int at = 0; at < length; at++) {
        uint8_t opcode = code[at];
        bool is_short = opcode >> 4 == 7 || opcode == 0xeb || opcode >> 2 == 0xe0 >> 2;
        bool is_near = opcode == 0xe9 || (at && code[at - 1] == 0x0f && opcode >> 4 == 8);

        if ((is_short && (int8_t)code[at + 1] == -(at + 2)) ||
            (is_near && ldl_le_p(&code[at + 1]) == -(at + 5))) {
            return true;
        }
    }
    return starts_with_rep(code);
}
