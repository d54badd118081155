/*
 * Maps a virtual address to its translated block, in place of QEMU's small jump cache. Where QEMU
 * would flush, this only marks all entries as doubted. A doubted entry becomes valid again once the
 * soft TLB is seen to map its address to the same code, so a change of address space is cheap.
 * All CPUs share it, and a switch between them doubts it too.
 */
#pragma once

/* Linux enters about 10,000 blocks in a fork and an exec, and two in one slot evict each other. */
#define BW_JUMP_BITS 16
/* No block has these. */
#define BW_NO_FLAGS UINT32_MAX

typedef struct BwJump {
    uint64_t pc, epoch;
    const void *code;
    /* Those of a block of full length with a CS base of 0, so that a hit need not read it. */
    uint32_t flags;
    TranslationBlock *block;
    /* Where its first byte is in the host, and its second page, if it has one. */
    uintptr_t host, second_host;
} QEMU_ALIGNED(64) BwJump;

extern BwJump *bw_jumps;
extern uint64_t bw_jump_epoch;

void bw_jumps_init(void);

/* The blocks at one address have slots by their variant: their flags, plus a limit on their length.
 */
static inline BwJump *bw_jump_for(uint64_t pc, uint32_t variant)
{
    return &bw_jumps[(pc + ((uint64_t)variant << 32)) * 0x9e3779b97f4a7c15 >> (64 - BW_JUMP_BITS)];
}

/* Every return and every jump to another page comes here. NULL if it takes a closer look. */
static inline const void *bw_jump_code(uint64_t pc, uint32_t flags)
{
    const BwJump *jump = bw_jump_for(pc, flags);

    return jump->pc == pc && jump->epoch == bw_jump_epoch && jump->flags == flags ? jump->code
                                                                                  : NULL;
}

/* The same for a doubted entry, if that can be settled without reading its block. */
const void *bw_jump_code_in_doubt(uint64_t pc, uint32_t flags);

/* The caller still checks the block's flags. It never fills the soft TLB. */
TranslationBlock *bw_jump_block(uint64_t pc, uint32_t flags, uint32_t cflags);

/* Right after a lookup has found the block. */
void bw_jumps_add(uint64_t pc, TranslationBlock *block);

/* Makes each block's next lookup note it in the summary. */
void bw_jumps_note_again(void);
