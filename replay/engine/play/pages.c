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
/* A guest that needs this many pages will probably need most of those that it has just written. */
#define SEARCHES_LIKE_A_LIST 2048

typedef struct Page {
    /* The last version that was looked up. */
    BwVersion stored;
    /* What RAM holds, unless the page has been written since. */
    int64_t held;
    /* The last comparison with a checkpoint that has found it equal. */
    uint64_t compared;
} Page;

static Page *pages;
static uint32_t base;
/* How many versions at that checkpoint have been looked up one by one. */
static uint32_t searches;
/* The pages that have been copied since that checkpoint. */
static BwOverlay *overlaid;
/* Scratch for page numbers. */
static GArray *listed;

#define PAGE_AT(array, i) g_array_index(array, uint32_t, i)

static uint32_t page_count(void)
{
    return bw_ram_size() >> BW_PAGE_BITS;
}

static uint8_t *bytes_of(uint32_t page)
{
    return bw_ram_host(page * BW_PAGE_SIZE);
}

static void before_first_write(uint32_t page)
{
    bw_overlays_vacate(page, overlaid);
}

void bw_pages_init(void)
{
    pages = g_new0(Page, page_count());
    bw_overlays_init();
    bw_ram_before_first_write = before_first_write;
    overlaid = bw_overlay_new();
    listed = g_array_new(false, false, sizeof(uint32_t));
}

static bool holds_at(const BwVersion *version, uint32_t checkpoint)
{
    return version->first <= checkpoint && checkpoint < version->end;
}

/* It is empty if it is damaged, since the rows of page_versions say the same. */
static GArray *list_of(uint32_t checkpoint)
{
    return bw_read_page_list(checkpoint) ?: g_array_new(false, false, 1);
}

static bool is_in_range(BwListedPage one)
{
    return one.page < page_count() && one.content < OF_WAYPOINTS;
}

static void take_versions_from_list(uint32_t checkpoint)
{
    GArray *list = list_of(checkpoint);
    BW_DEFER(g_array_unref, list);

    for (unsigned i = 0; i < list->len; i++) {
        BwListedPage one = g_array_index(list, BwListedPage, i);

        if (is_in_range(one) && !holds_at(&pages[one.page].stored, checkpoint)) {
            pages[one.page].stored = (BwVersion){one.content, checkpoint, checkpoint + 1};
        }
    }
}

static int64_t stored_content(uint32_t page, uint32_t checkpoint)
{
    BwVersion *version = &pages[page].stored;

    if (!holds_at(version, checkpoint)) {
        *version = bw_read_version(page, checkpoint);
        if (checkpoint == base && ++searches == SEARCHES_LIKE_A_LIST) {
            take_versions_from_list(checkpoint);
        }
    }
    return version->content;
}

static int64_t due_content(uint32_t page)
{
    const BwCopy *copy = bw_overlay_find(overlaid, page);

    return copy ? copy->content : stored_content(page, base);
}

static bool is_in_memory(const BwCopy *copy)
{
    return copy->content < 0;
}

static const uint8_t *bytes_in(const BwCopy *copy)
{
    return is_in_memory(copy) ? bw_copy_bytes(copy)
                              : bw_read_waypoint_content(base, copy->content - OF_WAYPOINTS);
}

static const uint8_t *due_bytes(uint32_t page)
{
    const BwCopy *copy = bw_overlay_find(overlaid, page);

    return copy ? bytes_in(copy) : bw_read_content(due_content(page));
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
    BwCopy *copy;

    if (is_current(page)) {
        return;
    }
    bw_overlays_vacate(page, NULL);
    due = due_bytes(page);
    invalidate_differences(BW_PAGE_OF(offset), bytes_of(page), due);
    memcpy(bytes_of(page), due, BW_PAGE_SIZE);
    pages[page].held = due_content(page);
    if ((copy = bw_overlay_find(overlaid, page)) && is_in_memory(copy)) {
        bw_copy_move_into_ram(copy);
    }
}

const uint8_t *bw_pages_peek(uint64_t offset)
{
    uint32_t page = offset >> BW_PAGE_BITS;

    if (bw_ram_is_written(page)) {
        return bytes_of(page);
    }
    return due_content(page) ? due_bytes(page) : NULL;
}

#define FOR_EACH_COPY(copy, overlay)                                                               \
    for (const BwCopy *copy = bw_overlay_next(overlay, 0); copy;                                   \
         copy = bw_overlay_next(overlay, copy->page + 1))

static void forget_writes(void)
{
    const GArray *written = bw_ram_written();

    for (unsigned i = 0; i < written->len; i++) {
        /* Otherwise a write has come without bw_ram_will_change, and has changed the past. */
        g_assert(!bw_overlays_live_in(PAGE_AT(written, i)));
    }
    bw_ram_forget_writes();
}

static void lay_over(const BwOverlay *overlay)
{
    BwOverlay *old = overlaid;

    overlaid = overlay ? bw_overlay_duplicate(overlay) : bw_overlay_new();
    bw_overlay_free(old);
}

BwOverlay *bw_pages_capture(void)
{
    const GArray *written = bw_ram_written();

    for (unsigned i = 0; i < written->len; i++) {
        pages[PAGE_AT(written, i)].held = bw_overlay_add_from_ram(overlaid, PAGE_AT(written, i));
    }
    bw_ram_forget_writes();
    return bw_overlay_duplicate(overlaid);
}

/* Adds the pages that may differ from the checkpoint, each once. */
static void list_changed(void)
{
    const GArray *written = bw_ram_written();

    g_array_append_vals(listed, written->data, written->len);
    FOR_EACH_COPY (copy, overlaid) {
        if (!bw_ram_is_written(copy->page)) {
            g_array_append_vals(listed, &copy->page, 1);
        }
    }
}

const GArray *bw_pages_changed(void)
{
    g_array_set_size(listed, 0);
    list_changed();
    return listed;
}

BwOverlay *bw_overlay_of_waypoint(const GArray *stored)
{
    BwOverlay *overlay = bw_overlay_new();

    for (unsigned i = 0; i < stored->len; i++) {
        BwWaypointPage one = g_array_index(stored, BwWaypointPage, i);

        bw_overlay_add_stored(overlay, one.page, OF_WAYPOINTS + one.key);
    }
    return overlay;
}

void bw_overlay_visit(const BwOverlay *overlay,
                      void (*visit)(uint32_t page, const uint8_t *bytes, void *opaque),
                      void *opaque)
{
    FOR_EACH_COPY (copy, overlay) {
        visit(copy->page, bytes_in(copy), opaque);
    }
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
    forget_writes();
    lay_over(overlay);
}

void bw_pages_restore(uint32_t checkpoint, const BwOverlay *overlay)
{
    searches = base == checkpoint ? searches : 0;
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

/*
 * The checkpoint's own list needs no search for versions, and has the contents in the order of
 * the file. Marks the written pages that are as it says, which is nearly always all of them.
 */
static void compare_by_list(uint32_t checkpoint, uint64_t mark)
{
    GArray *list = list_of(checkpoint);
    BW_DEFER(g_array_unref, list);

    for (unsigned i = 0; i < list->len; i++) {
        BwListedPage one = g_array_index(list, BwListedPage, i);
        BwHash ours, theirs;

        if (is_in_range(one) && bw_ram_is_written(one.page)) {
            ours = bw_hash(bytes_of(one.page), BW_PAGE_SIZE);
            theirs = bw_read_hash(one.content);
            if (!memcmp(&ours, &theirs, sizeof(ours))) {
                pages[one.page] =
                    (Page){{one.content, checkpoint, checkpoint + 1}, one.content, mark};
            }
        }
    }
}

void bw_pages_reach(uint32_t checkpoint, BwPatcher *patch)
{
    static uint64_t mark;
    unsigned left = 0;

    compare_by_list(checkpoint, ++mark);
    bw_read_stored_pages(checkpoint, listed);
    list_changed();
    for (unsigned i = 0; i < listed->len; i++) {
        if (pages[PAGE_AT(listed, i)].compared != mark) {
            PAGE_AT(listed, left++) = PAGE_AT(listed, i);
        }
    }
    g_array_sort(g_array_set_size(listed, left), by_number);
    for (unsigned i = 0; i < listed->len; i++) {
        if (!i || PAGE_AT(listed, i) != PAGE_AT(listed, i - 1)) {
            compare_with_recorded(PAGE_AT(listed, i), checkpoint, patch);
            pages[PAGE_AT(listed, i)].held = stored_content(PAGE_AT(listed, i), checkpoint);
        }
    }
    forget_writes();
    lay_over(NULL);
    base = checkpoint;
    searches = 0;
}

void bw_pages_reach_waypoint(const BwOverlay *overlay)
{
    g_array_set_size(listed, 0);
    list_changed();
    FOR_EACH_COPY (copy, overlay) {
        g_array_append_vals(listed, &copy->page, 1);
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
        } else if (bw_overlay_find(overlaid, page)) {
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
