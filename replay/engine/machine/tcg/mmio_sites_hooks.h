/* The calls that the patches make about instructions that reach MMIO. */
#pragma once

/* The instruction at the PC has done so in the middle of this block, which has been left. */
void bw_on_mmio_in_block(TranslationBlock *block);
/* Whether the block that is being translated should end after the instruction at `pc`. */
bool bw_often_reaches_mmio(const TranslationBlock *block, uint64_t pc);
