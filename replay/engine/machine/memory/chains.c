#include "engine/qemu.h"

#include "engine/format/summary.h"
#include "engine/machine/memory/chains.h"
#include "engine/machine/memory/ram.h"

/* Linking all of a busy kernel again takes about a tenth of an interval. */
#define LONGEST_WAIT 32

typedef struct Page {
    uint64_t lines;
    /* They are gone if all code was flushed since. */
    GPtrArray *targets;
    unsigned flush_count;
    uint32_t last_cut, wait;
} Page;

static Page *page_at(uint32_t number)
{
    static Page *pages;
    Page *page;

    pages = pages ?: g_new0(Page, bw_ram_size() >> BW_PAGE_BITS);
    page = &pages[number];
    if (page->flush_count != tb_ctx.tb_flush_count) {
        page->flush_count = tb_ctx.tb_flush_count;
        g_clear_pointer(&page->targets, g_ptr_array_unref);
    }
    return page;
}

void bw_chains_link(TranslationBlock *from, unsigned slot, TranslationBlock *to)
{
    Page *page;

    /* A call into the guest may run code in its scratch memory, which lies beyond RAM. */
    if (tb_page_addr0(to) >= bw_ram_size()) {
        return tb_add_jump(from, slot, to);
    }
    page = page_at(tb_page_addr0(to) >> BW_PAGE_BITS);
    page->lines |= bw_lines_of(tb_page_addr0(to), to->size);
    if (!to->jmp_list_head) {
        g_ptr_array_add(page->targets = page->targets ?: g_ptr_array_new(), to);
    }
    tb_add_jump(from, slot, to);
}

uint64_t bw_chains_lines(uint32_t page)
{
    return page_at(page)->lines;
}

void bw_chains_cut_if_due(uint32_t number, uint32_t interval)
{
    Page *page = page_at(number);
    uint32_t waited = interval - page->last_cut;

    if (!page->lines || waited < page->wait) {
        return;
    }
    for (unsigned i = 0; page->targets && i < page->targets->len; i++) {
        tb_jmp_unlink(page->targets->pdata[i]);
    }
    g_clear_pointer(&page->targets, g_ptr_array_unref);
    page->lines = 0;
    page->last_cut = interval;
    page->wait = waited <= 2 * page->wait ? MIN(2 * page->wait, LONGEST_WAIT) : 1;
    page->wait = MAX(page->wait, 1);
}
