#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/machine/memory/store_marks.h"
#include "engine/machine/memory/vga_window.h"
#include "engine/passes/index/aliases.h"
#include "engine/passes/index/code.h"
#include "engine/passes/index/writes.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"

/* A page with marks that generated code does not leave. */
typedef struct Page {
    uint64_t key;
    /* The last slice that wrote all of it, or 0. Most DMA needs no more than that. */
    uint8_t whole;
    uint8_t *marks;
} Page;

static BwWrites *writes, *code;
static uint8_t slice;
static uint64_t end;
static BwEvent last_written;
static bool (*tables_are_known)(uint64_t time);

static GHashTable *pages;
/* The BwRuns of the CPU's stores to each page of RAM, by the page's offset. */
static GHashTable *stored;
/* The frames that were written from outside, in order, and the BwRuns of each. */
static GArray *outside_frames, *outside_runs;

static void free_page(gpointer page)
{
    g_free(((Page *)page)->marks);
    g_free(page);
}

static void mark(uint64_t key, uint64_t address, size_t size)
{
    Page *page = g_hash_table_lookup(pages, GSIZE_TO_POINTER(key));

    if (!page) {
        page = g_memdup2(&(Page){.key = key}, sizeof(Page));
        g_hash_table_insert(pages, GSIZE_TO_POINTER(key), page);
    }
    if (size == BW_PAGE_SIZE || page->whole) {
        page->whole = slice;
    } else {
        page->marks = page->marks ?: g_malloc0(BW_PAGE_SIZE);
        memset(page->marks + BW_IN_PAGE(address), slice,
               MIN(size, BW_PAGE_SIZE - BW_IN_PAGE(address)));
    }
}

static void mark_in(BwKeySpace space, uint64_t address, size_t size)
{
    mark(BW_KEY(space, address), address, size);
}

static int watch_flags(uint64_t vaddr G_GNUC_UNUSED, uint64_t paddr)
{
    const BwMapRange *range = bw_map_find(paddr);

    return range && range->kind == BW_RAM ? 0 : BP_MEM_WRITE;
}

static void mark_planes(uint64_t paddr)
{
    BwVgaPlace place = bw_vga_store_place(paddr);

    for (unsigned plane = 0; plane < 4; plane++) {
        if (place.planes >> plane & 1) {
            mark_in(BW_KEY_OFFSET, place.offset + plane, 1);
        }
    }
}

/* A store to a device or to ROM. */
static void watched_access(uint64_t vaddr, uint64_t paddr, unsigned size, int flags,
                           uintptr_t ra G_GNUC_UNUSED)
{
    if (!(flags & watch_flags(vaddr, paddr))) {
        return;
    }
    mark_in(BW_KEY_VIRTUAL, vaddr, size);
    if (!bw_map_is_flash(paddr)) {
        mark_in(BW_KEY_PHYSICAL, paddr, size);
    }
    if (bw_map_find(paddr)) {
        mark_in(BW_KEY_OFFSET, bw_map_offset(paddr), size);
    } else if (bw_is_in_vga_window(paddr)) {
        for (unsigned i = 0; i < size; i++) {
            mark_planes(paddr + i);
        }
    }
}

static void before_write(const BwEvent *event, uint64_t paddr, const uint8_t *bytes G_GNUC_UNUSED,
                         size_t size, uintptr_t ra G_GNUC_UNUSED)
{
    bool has_paging = bw_current_root().paging != BW_PAGING_OFF;

    mark_in(BW_KEY_OUTSIDE, paddr, size);
    if (!has_paging) {
        mark_in(BW_KEY_VIRTUAL, paddr, size);
    }
    if (*bw_a20_mask() != -1 ||
        ((has_paging || bw_vcpu_count > 1) && !tables_are_known(event->time))) {
        mark(BW_KEY_UNPLACED, paddr, size);
    }
}

/* It comes once for each page of the event. */
static void after_write(const BwEvent *event)
{
    uint64_t stop = event->address + event->size, paddr;

    if (event->kind == BW_MMU ||
        (event->time == last_written.time && event->address == last_written.address &&
         event->size == last_written.size)) {
        return;
    }
    last_written = *event;
    for (uint64_t at = event->address; at < stop; at = BW_PAGE_OF(at) + BW_PAGE_SIZE) {
        if (!bw_map_fixed_address(at, &paddr)) {
            mark_in(BW_KEY_OFFSET, at, MIN(stop, BW_PAGE_OF(at) + BW_PAGE_SIZE) - at);
        }
    }
}

/* A breakpoint can hit here too, where the fetch is about to fault. */
static bool breaks_at(uint64_t pc, uint64_t time G_GNUC_UNUSED)
{
    mark_in(BW_KEY_CODE, pc, 1);
    return false;
}

static void keep_stores(uint64_t offset, const uint8_t *marks)
{
    BwRuns runs = bw_writes_scan(writes, marks);

    if (runs.count) {
        g_hash_table_insert(stored, GSIZE_TO_POINTER(offset >> BW_PAGE_BITS),
                            GSIZE_TO_POINTER((uint64_t)runs.first << 32 | runs.count));
    }
}

/* RAM forgets which pages were written as soon as the replay has reached the checkpoint. */
static void after_steps(uint64_t start G_GNUC_UNUSED)
{
    if (bw_now() == end) {
        bw_marks_take(keep_stores);
    }
}

static void add_stores(void)
{
    const GArray *mappings = bw_marks_mappings();

    for (unsigned i = 0; i < mappings->len; i++) {
        const BwMapping *mapping = &g_array_index(mappings, BwMapping, i);
        uint64_t found = GPOINTER_TO_SIZE(
            g_hash_table_lookup(stored, GSIZE_TO_POINTER(mapping->offset >> BW_PAGE_BITS)));
        BwRuns runs = {found >> 32, (uint32_t)found};
        uint64_t paddr;

        if (!(mapping->rights & PAGE_WRITE)) {
            continue;
        }
        bw_writes_add(writes, BW_KEY(BW_KEY_VIRTUAL, mapping->vaddr), runs);
        bw_writes_add(writes, BW_KEY(BW_KEY_PHYSICAL, mapping->paddr), runs);
        if (!bw_map_fixed_address(mapping->offset, &paddr) || paddr != mapping->paddr) {
            bw_writes_add(writes, BW_KEY(BW_KEY_OFFSET, mapping->offset), runs);
        }
    }
}

static void add_alias(size_t frame, uint64_t vaddr)
{
    bw_writes_add(writes, vaddr == BW_COUNTLESS ? BW_KEY_UNPLACED : BW_KEY(BW_KEY_VIRTUAL, vaddr),
                  g_array_index(outside_runs, BwRuns, frame));
}

static gint by_key(gconstpointer one, gconstpointer other)
{
    uint64_t a = ((const Page *)one)->key, b = ((const Page *)other)->key;

    return (a > b) - (a < b);
}

static void add_other_marks(void)
{
    GList *sorted = g_list_sort(g_hash_table_get_values(pages), by_key);
    BW_DEFER(g_list_free, sorted);
    uint8_t whole[BW_PAGE_SIZE];

    for (GList *link = sorted; link; link = link->next) {
        const Page *page = link->data;
        uint64_t frame = (page->key - BW_KEY(BW_KEY_OUTSIDE, 0)) << BW_PAGE_BITS;
        BwWrites *set = page->key < BW_FIRST_CODE_KEY ? writes : code;
        BwRuns runs = bw_writes_scan(set, page->whole ? memset(whole, page->whole, sizeof(whole))
                                                      : page->marks);

        bw_writes_add(set, page->key, runs);
        if (page->key == BW_KEY(BW_KEY_OUTSIDE, frame)) {
            bw_writes_add(writes, BW_KEY(BW_KEY_PHYSICAL, frame), runs);
            bw_writes_add(writes, BW_KEY_ALL_OUTSIDE, runs);
            g_array_append_val(outside_frames, frame);
            g_array_append_val(outside_runs, runs);
        }
    }
    bw_aliases_find((const uint64_t *)outside_frames->data, outside_frames->len, add_alias);
}

static void clean_up(void *opaque G_GNUC_UNUSED)
{
    bw_marks_choose(0);
    bw_writes_free(writes);
    bw_writes_free(code);
    g_hash_table_unref(pages);
    g_hash_table_unref(stored);
    g_array_unref(outside_frames);
    g_array_unref(outside_runs);
}

void bw_note_writes(uint32_t interval, const BwStoreWatcher *watcher,
                    bool (*aliases_hold)(uint64_t time), GByteArray *out)
{
    static const BwObserver observer = {.breaks_at = breaks_at,
                                        .probes = &bw_code_probes,
                                        .watch_flags = watch_flags,
                                        .watched_access = watched_access,
                                        .before_write = before_write,
                                        .after_write = after_write,
                                        .after_steps = after_steps};
    BwWritesScope scope = {bw_now(), bw_checkpoint_time(interval + 1), 0, BW_FIRST_CODE_KEY};

    if (!bw_marks_begin()) {
        bw_fail(BW_REFUSED, bw_now(), "the index needs address space for a second copy of RAM");
    }
    bw_code_begin();
    writes = bw_writes_new();
    code = bw_writes_new();
    pages = g_hash_table_new_full(NULL, NULL, NULL, free_page);
    stored = g_hash_table_new(NULL, NULL);
    outside_frames = g_array_new(false, false, sizeof(uint64_t));
    outside_runs = g_array_new(false, false, sizeof(BwRuns));
    BW_DEFER(clean_up, NULL);

    tables_are_known = aliases_hold;
    end = scope.until;
    last_written.size = 0;
    bw_watch_stores(watcher, observer, bw_now());
    for (slice = 1; bw_now() < end; slice++) {
        bw_marks_choose(slice);
        bw_keep_watching_stores(MIN(end, scope.since + slice * bw_slice_steps(end - scope.since)));
    }
    add_stores();
    add_other_marks();
    bw_code_add_blocks(code);
    bw_writes_encode(writes, &scope, out);
    bw_writes_encode(code, &(BwWritesScope){scope.since, end, BW_FIRST_CODE_KEY, BW_END_OF_KEYS},
                     out);
}

void bw_unite_writes(const BwWritesScope *scope, bool keeps_slices, const uint8_t *blobs,
                     size_t size, GByteArray *out)
{
    BwWrites *all = bw_writes_new();
    BW_DEFER(bw_writes_free, all);

    for (uint64_t length; size; blobs += 8 + length, size -= 8 + length) {
        if (size < 8 || (length = ldq_le_p(blobs)) > size - 8 || !length ||
            !bw_writes_decode(all, scope, keeps_slices ? blobs[8] * BW_SLICES : -1, blobs + 9,
                              length - 1)) {
            return;
        }
    }
    bw_writes_encode(all, scope, out);
}
