/* Reads the code of a block that has just been translated. */
#pragma once

#include "engine/machine/memory/ram.h"

/* The offset counts from the block's first page. Code in MMIO reads as 0. */
static inline uint8_t bw_block_byte(const TranslationBlock *block, unsigned offset)
{
    tb_page_addr_t page = offset < BW_PAGE_SIZE ? tb_page_addr0(block) : tb_page_addr1(block);

    return page == (tb_page_addr_t)-1 ? 0 : *bw_ram_host(BW_PAGE_OF(page) + BW_IN_PAGE(offset));
}

/* Any prefix but LOCK. */
static inline bool bw_is_plain_prefix(uint8_t byte, bool has_rex)
{
    static const uint8_t legacy[] = {0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65, 0x66, 0x67, 0xf2, 0xf3};

    return memchr(legacy, byte, sizeof(legacy)) || (has_rex && byte >> 4 == 4);
}
