#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/passes/races/shadow.h"

/* With cells of 8 bytes, that covers the last 16 MiB that the guest has used. */
#define MOST_BYTES (192 * MiB)
#define LINES (BW_PAGE_SIZE / BW_LINE_SIZE)
#define AT_HAND 1024

typedef struct Page {
    uint64_t frame, last_used;
    /* Each line has BW_LINE_SIZE >> shift cells. */
    uint8_t shifts[LINES];
    BwCell *lines[LINES];
} Page;

static GHashTable *pages;
static Page *at_hand[AT_HAND];
static size_t bytes;

static size_t size_of_line(unsigned shift)
{
    return (BW_LINE_SIZE >> shift) * sizeof(BwCell);
}

static void free_page(void *pointer)
{
    Page *page = pointer;

    for (unsigned i = 0; i < LINES; i++) {
        bytes -= page->lines[i] ? size_of_line(page->shifts[i]) : 0;
        g_free(page->lines[i]);
    }
    at_hand[page->frame % AT_HAND] = NULL;
    bytes -= sizeof(Page);
    g_free(page);
}

void bw_shadow_clear(void)
{
    pages = pages ?: g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, free_page);
    g_hash_table_remove_all(pages);
}

static gint by_last_use(gconstpointer one, gconstpointer other)
{
    const Page *a = one, *b = other;

    if (a->last_used == b->last_used) {
        return (a->frame > b->frame) - (a->frame < b->frame);
    }
    return a->last_used > b->last_used ? 1 : -1;
}

static void drop_oldest_pages(void)
{
    GList *all = g_list_sort(g_hash_table_get_values(pages), by_last_use);

    for (GList *next = all; bytes > MOST_BYTES / 4 * 3; next = next->next) {
        Page *page = next->data;

        bw_order_forget_before(page->last_used + 1);
        g_hash_table_remove(pages, &page->frame);
    }
    g_list_free(all);
}

static Page *known_page(uint64_t frame)
{
    Page **slot = &at_hand[frame % AT_HAND];

    if (!*slot || (*slot)->frame != frame) {
        *slot = g_hash_table_lookup(pages, &frame);
    }
    return *slot;
}

static Page *new_page(uint64_t frame)
{
    const BwMapRange *range = bw_map_find(frame << BW_PAGE_BITS);
    Page *page;

    if (!range || range->kind != BW_RAM) {
        return NULL;
    }
    page = g_new0(Page, 1);
    page->frame = frame;
    bytes += sizeof(Page);
    g_hash_table_insert(pages, &page->frame, page);
    return page;
}

static void split_line(Page *page, unsigned line, unsigned shift)
{
    BwCell *old = page->lines[line], *cells = g_malloc0(size_of_line(shift));
    unsigned old_shift = page->shifts[line];

    for (unsigned at = 0; old && at < BW_LINE_SIZE; at += 1 << shift) {
        BwCell *cell = &cells[at >> shift];

        *cell = old[at >> old_shift];
        cell->value = extract64(cell->value, 8 * (at % (1 << old_shift)), 8 << shift);
    }
    bytes += size_of_line(shift) - (old ? size_of_line(old_shift) : 0);
    g_free(old);
    page->lines[line] = cells;
    page->shifts[line] = shift;
}

BwCell *bw_shadow_cells(uint64_t paddr, unsigned size, uint64_t time, unsigned *width)
{
    unsigned line = BW_IN_PAGE(paddr) / BW_LINE_SIZE, shift = ctz64(paddr | size | 8);
    Page *page;

    if (bytes > MOST_BYTES) {
        drop_oldest_pages();
    }
    if (!(page = known_page(paddr >> BW_PAGE_BITS) ?: new_page(paddr >> BW_PAGE_BITS))) {
        return NULL;
    }
    page->last_used = time;
    if (!page->lines[line] || page->shifts[line] > shift) {
        split_line(page, line, shift);
    }
    *width = 1 << page->shifts[line];
    return &page->lines[line][paddr % BW_LINE_SIZE >> page->shifts[line]];
}

const BwPastAccess *bw_shadow_last_write(uint64_t paddr)
{
    const Page *page = known_page(paddr >> BW_PAGE_BITS);
    unsigned line = BW_IN_PAGE(paddr) / BW_LINE_SIZE;

    if (!page || !page->lines[line]) {
        return NULL;
    }
    return &page->lines[line][paddr % BW_LINE_SIZE >> page->shifts[line]].write;
}
