#include "engine/qemu.h"

#include "engine/format/page_versions.h"
#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/stored_pages.h"
#include "engine/play/file/waypoints.h"
#include "engine/play/pages.h"

/*
 * Contents have numbers: those of checkpoints from 0 up, those of waypoints from OF_WAYPOINTS up,
 * and copies in memory from -2 down.
 */
#define UNKNOWN (-1)
#define OF_WAYPOINTS ((int64_t)1 << BW_WAYPOINT_KEY_BITS)

typedef struct Copy {
    int64_t content;
    uint32_t page;
    uint32_t references;
    /* Only in a copy in memory. */
    uint8_t bytes[];
} Copy;

struct BwOverlay {
    size_t count;
    Copy *copies[];
};

typedef struct Page {
    /* The last version that was looked up. */
    BwVersion stored;
    Copy *copy;
    /* What RAM holds, unless the page has been written since. */
    int64_t held;
} Page;

static Page *pages;
static uint32_t base;
static uint64_t copy_count;
/* Page numbers: those with a copy, and scratch. */
static GArray *overlaid, *listed;

#define PAGE_AT(array, i) g_array_index(array, uint32_t, i)

static uint32_t page_count(void)
{
    return bw_ram_size() >> BW_PAGE_BITS;
}

static uint8_t *bytes_of(uint32_t page)
{
    return bw_ram_host(page * BW_PAGE_SIZE);
}

void bw_pages_init(void)
{
    pages = g_new0(Page, page_count());
    overlaid = g_array_new(false, false, sizeof(uint32_t));
    listed = g_array_new(false, false, sizeof(uint32_t));
}

static int64_t stored_content(uint32_t page, uint32_t checkpoint)
{
    BwVersion *version = &pages[page].stored;

    if (checkpoint < version->first || checkpoint >= version->end) {
        *version = bw_read_version(page, checkpoint);
    }
    return version->content;
}

static int64_t due_content(uint32_t page)
{
    return pages[page].copy ? pages[page].copy->content : stored_content(page, base);
}

static bool is_in_memory(const Copy *copy)
{
    return copy->content < 0;
}

static const uint8_t *bytes_in(const Copy *copy)
{
    return is_in_memory(copy) ? copy->bytes
                              : bw_read_waypoint_content(base, copy->content - OF_WAYPOINTS);
}

static const uint8_t *due_bytes(uint32_t page)
{
    return pages[page].copy ? bytes_in(pages[page].copy) : bw_read_content(due_content(page));
}

static bool is_current(uint32_t page)
{
    return bw_ram_is_written(page) || pages[page].held == due_content(page);
}

static void invalidate_differences(uint64_t offset, const uint8_t *old, const uint8_t *new)
{
    const unsigned stride = 64;

    for (unsigned at = 0; at < BW_PAGE_SIZE && bw_ram_has_code(offset); at += stride) {
        if (memcmp(old + at, new + at, stride)) {
            tb_invalidate_phys_range(offset + at, offset + at + stride - 1);
        }
    }
}

void bw_pages_need(uint64_t offset)
{
    uint32_t page = offset >> BW_PAGE_BITS;
    const uint8_t *due;

    if (is_current(page)) {
        return;
    }
    due = due_bytes(page);
    invalidate_differences(BW_PAGE_OF(offset), bytes_of(page), due);
    memcpy(bytes_of(page), due, BW_PAGE_SIZE);
    pages[page].held = due_content(page);
}

const uint8_t *bw_pages_peek(uint64_t offset)
{
    uint32_t page = offset >> BW_PAGE_BITS;

    if (bw_ram_is_written(page)) {
        return bytes_of(page);
    }
    return due_content(page) ? due_bytes(page) : NULL;
}

static void release(Copy *copy)
{
    if (!--copy->references) {
        copy_count -= is_in_memory(copy);
        g_free(copy);
    }
}

static void lay_over(Copy *copy)
{
    Page *page = &pages[copy->page];

    copy->references++;
    if (page->copy) {
        release(page->copy);
    } else {
        g_array_append_val(overlaid, copy->page);
    }
    page->copy = copy;
}

static void clear_overlay(void)
{
    for (unsigned i = 0; i < overlaid->len; i++) {
        g_clear_pointer(&pages[PAGE_AT(overlaid, i)].copy, release);
    }
    g_array_set_size(overlaid, 0);
}

BwOverlay *bw_pages_capture(void)
{
    static int64_t last_content = UNKNOWN;
    const GArray *written = bw_ram_written();
    BwOverlay *overlay;

    for (unsigned i = 0; i < written->len; i++) {
        Copy *copy = g_malloc(sizeof(Copy) + BW_PAGE_SIZE);

        copy->page = PAGE_AT(written, i);
        copy->content = pages[copy->page].held = --last_content;
        copy->references = 0;
        memcpy(copy->bytes, bytes_of(copy->page), BW_PAGE_SIZE);
        copy_count++;
        lay_over(copy);
    }
    bw_ram_forget_writes();
    overlay = g_malloc(sizeof(*overlay) + overlaid->len * sizeof(Copy *));
    overlay->count = overlaid->len;
    for (unsigned i = 0; i < overlaid->len; i++) {
        overlay->copies[i] = pages[PAGE_AT(overlaid, i)].copy;
        overlay->copies[i]->references++;
    }
    return overlay;
}

const GArray *bw_pages_changed(void)
{
    const GArray *written = bw_ram_written();

    g_array_append_vals(g_array_set_size(listed, 0), written->data, written->len);
    for (unsigned i = 0; i < overlaid->len; i++) {
        if (!bw_ram_is_written(PAGE_AT(overlaid, i))) {
            g_array_append_val(listed, PAGE_AT(overlaid, i));
        }
    }
    return listed;
}

BwOverlay *bw_overlay_of_waypoint(const GArray *stored)
{
    BwOverlay *overlay = g_malloc(sizeof(*overlay) + stored->len * sizeof(Copy *));

    overlay->count = stored->len;
    for (unsigned i = 0; i < stored->len; i++) {
        BwWaypointPage one = g_array_index(stored, BwWaypointPage, i);

        overlay->copies[i] = g_new(Copy, 1);
        *overlay->copies[i] = (Copy){OF_WAYPOINTS + one.key, one.page, 1};
    }
    return overlay;
}

void bw_overlay_free(BwOverlay *overlay)
{
    for (size_t i = 0; i < overlay->count; i++) {
        release(overlay->copies[i]);
    }
    g_free(overlay);
}

void bw_overlay_visit(const BwOverlay *overlay,
                      void (*visit)(uint32_t page, const uint8_t *bytes, void *opaque),
                      void *opaque)
{
    for (size_t i = 0; i < overlay->count; i++) {
        visit(overlay->copies[i]->page, bytes_in(overlay->copies[i]), opaque);
    }
}

uint64_t bw_overlay_bytes(void)
{
    return copy_count * (sizeof(Copy) + BW_PAGE_SIZE);
}

/* QEMU's code bitmap has a clear bit for each page with translated code. */
static void refresh_code_pages(void)
{
    DirtyMemoryBlocks *bitmaps = qatomic_rcu_read(&ram_list.dirty_memory[DIRTY_MEMORY_CODE]);

    for (uint64_t first = 0; first < page_count(); first += DIRTY_MEMORY_BLOCK_SIZE) {
        const unsigned long *bitmap = bitmaps->blocks[first / DIRTY_MEMORY_BLOCK_SIZE];
        uint64_t size = MIN(page_count() - first, DIRTY_MEMORY_BLOCK_SIZE);

        for (uint64_t i = 0; (i = find_next_zero_bit(bitmap, size, i)) < size; i++) {
            bw_pages_need((first + i) * BW_PAGE_SIZE);
        }
    }
}

void bw_pages_forget(void)
{
    for (uint32_t page = 0; page < page_count(); page++) {
        /* Most hold the zeros that they began with, and writing to those would take memory. */
        if (pages[page].held) {
            pages[page].held = UNKNOWN;
        }
    }
}

static void replace_overlay(const BwOverlay *overlay)
{
    const GArray *written = bw_ram_written();

    for (unsigned i = 0; i < written->len; i++) {
        pages[PAGE_AT(written, i)].held = UNKNOWN;
    }
    bw_ram_forget_writes();
    clear_overlay();
    for (size_t i = 0; overlay && i < overlay->count; i++) {
        lay_over(overlay->copies[i]);
    }
}

void bw_pages_restore(uint32_t checkpoint, const BwOverlay *overlay)
{
    base = checkpoint;
    replace_overlay(overlay);
    refresh_code_pages();
}

static char *describe_page(uint32_t page)
{
    uint64_t offset = page * BW_PAGE_SIZE;
    size_t count;
    const BwMapRange *range = bw_map_ranges(&count);

    for (; count--; range++) {
        if (offset - range->offset < range->size) {
            return g_strdup_printf("physical address %#" PRIx64,
                                   range->address + offset - range->offset);
        }
    }
    return g_strdup_printf("unmapped page %u", page);
}

static void compare_with_recorded(uint32_t page, uint32_t checkpoint, BwPatcher *patch)
{
    int64_t content;
    BwHash ours, theirs;

    bw_pages_need(page * BW_PAGE_SIZE);
    content = stored_content(page, checkpoint);
    ours = bw_hash(bytes_of(page), BW_PAGE_SIZE);
    theirs = bw_read_hash(content);
    if (memcmp(&ours, &theirs, sizeof(ours))) {
        uint8_t recorded[BW_PAGE_SIZE];

        memcpy(recorded, bw_read_content(content), BW_PAGE_SIZE);
        if (patch) {
            patch(page * BW_PAGE_SIZE, recorded);
        }
        for (unsigned at = 0; at < BW_PAGE_SIZE; at++) {
            if (recorded[at] != bytes_of(page)[at]) {
                char *where = describe_page(page);
                BW_DEFER(g_free, where);

                bw_fail(
                    BW_DIVERGED, bw_now(),
                    "at this checkpoint, RAM differs: the byte at %s + %#x is %#x, recorded as %#x",
                    where, at, bytes_of(page)[at], recorded[at]);
            }
        }
    }
}

static gint by_number(gconstpointer one, gconstpointer other)
{
    uint32_t a = *(const uint32_t *)one, b = *(const uint32_t *)other;

    return (a > b) - (a < b);
}

/* It spares a search of the table for each page that the replay has written too. */
static void take_versions_from_list(uint32_t checkpoint)
{
    GArray *list = bw_read_page_list(checkpoint);

    for (unsigned i = 0; list && i < list->len; i++) {
        BwListedPage one = g_array_index(list, BwListedPage, i);

        if (one.page < page_count() && bw_ram_is_written(one.page) && one.content < OF_WAYPOINTS) {
            pages[one.page].stored = (BwVersion){one.content, checkpoint, checkpoint + 1};
        }
    }
    g_clear_pointer(&list, g_array_unref);
}

void bw_pages_reach(uint32_t checkpoint, BwPatcher *patch)
{
    const GArray *written = bw_ram_written();

    take_versions_from_list(checkpoint);
    bw_read_stored_pages(checkpoint, listed);
    g_array_append_vals(listed, written->data, written->len);
    g_array_append_vals(listed, overlaid->data, overlaid->len);
    g_array_sort(listed, by_number);
    for (unsigned i = 0; i < listed->len; i++) {
        if (!i || PAGE_AT(listed, i) != PAGE_AT(listed, i - 1)) {
            compare_with_recorded(PAGE_AT(listed, i), checkpoint, patch);
            pages[PAGE_AT(listed, i)].held = stored_content(PAGE_AT(listed, i), checkpoint);
        }
    }
    bw_ram_forget_writes();
    clear_overlay();
    base = checkpoint;
}

void bw_pages_reach_waypoint(const BwOverlay *overlay)
{
    const GArray *written = bw_ram_written();

    g_array_set_size(listed, 0);
    g_array_append_vals(listed, written->data, written->len);
    g_array_append_vals(listed, overlaid->data, overlaid->len);
    for (size_t i = 0; i < overlay->count; i++) {
        g_array_append_val(listed, overlay->copies[i]->page);
    }
    for (unsigned i = 0; i < listed->len; i++) {
        bw_pages_need(PAGE_AT(listed, i) * BW_PAGE_SIZE);
    }
    replace_overlay(overlay);
    for (unsigned i = 0; i < listed->len; i++) {
        uint32_t page = PAGE_AT(listed, i);

        if (!is_current(page) && memcmp(bytes_of(page), due_bytes(page), BW_PAGE_SIZE)) {
            char *where = describe_page(page);
            BW_DEFER(g_free, where);

            bw_fail(BW_DIVERGED, bw_now(), "at this waypoint, RAM differs in the page at %s",
                    where);
        }
        pages[page].held = due_content(page);
    }
}

BwHash bw_pages_digest(void)
{
    GByteArray *summary = g_byte_array_new();
    BW_DEFER(g_byte_array_unref, summary);
    const BwHash blank = bw_read_hash(0);

    for (uint32_t page = 0; page < page_count(); page++) {
        BwHash hash;

        if (!bw_ram_is_written(page) && !due_content(page)) {
            continue;
        }
        if (is_current(page)) {
            hash = bw_hash(bytes_of(page), BW_PAGE_SIZE);
        } else if (pages[page].copy) {
            hash = bw_hash(due_bytes(page), BW_PAGE_SIZE);
        } else {
            hash = bw_read_sound_hash(due_content(page));
        }
        if (memcmp(&hash, &blank, sizeof(hash))) {
            g_byte_array_append(summary, (uint8_t *)&page, sizeof(page));
            g_byte_array_append(summary, hash.bytes, sizeof(hash));
        }
    }
    return bw_hash(summary->data, summary->len);
}
