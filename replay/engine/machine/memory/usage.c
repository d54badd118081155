#include "engine/qemu.h"

#include "engine/machine/memory/card.h"
#include "engine/machine/memory/chains.h"
#include "engine/machine/memory/jump_cache.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/notes.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/usage.h"

/* Each of these takes QEMU's slow path. After them, the whole page counts as written. */
#define MOST_STORES_NOTED 48
/* Once an interval has written so many pages, each store counts for its whole page. */
#define MOST_PAGES_NOTED_BY_LINE 8192
#define ALL_LINES UINT64_MAX

/* What a page of RAM has seen since RAM last forgot its writes. */
typedef struct Frame {
    uint64_t written_lines, writes;
} Frame;

struct BwUsage {
    BwSummary summary;
    /* Of loads and stores. */
    BwNotes mappings;
    Frame *frames;
    bool has_writes;
};

static bool gathering;
static uint32_t intervals, maps;
/* The spare one is empty. It has come back from another thread. */
static BwUsage *current, *spare;
static BwNotes code;

static void start_summary(BwUsage *usage)
{
    usage->summary = (BwSummary){.pages = g_array_new(false, false, sizeof(BwUsedPage))};
}

static BwUsage *empty_usage(void)
{
    BwUsage *usage = qatomic_xchg(&spare, NULL);

    if (!usage) {
        usage = g_new0(BwUsage, 1);
        usage->frames = g_new0(Frame, bw_ram_size() >> BW_PAGE_BITS);
        bw_notes_clear(&usage->mappings);
        start_summary(usage);
    }
    return usage;
}

void bw_usage_start(void)
{
    current = current ?: empty_usage();
    g_array_unref(current->summary.pages);
    start_summary(current);
    bw_notes_clear(&current->mappings);
    bw_notes_clear(&code);
    bw_jumps_note_again();
    gathering = true;
    intervals++;
}

void bw_usage_stop(void)
{
    bw_usage_settle();
    gathering = false;
}

void bw_usage_note_code(uint64_t pc, const TranslationBlock *block)
{
    uint32_t frame;
    BwNote *note;

    if (!gathering) {
        return;
    }
    frame = block ? MIN(tb_page_addr0(block) >> BW_PAGE_BITS, BW_NO_FRAME) : BW_NO_FRAME;
    note = bw_note_for(&code, BW_PAGE_OF(pc) | BW_RAN, frame);
    note->used.lines |= bw_lines_of(pc, block ? block->size : 1);
    note->frame = frame;
}

void bw_usage_note_mapping(uint64_t vaddr, uint64_t paddr, bool may_store)
{
    BwNote *note;

    if (!gathering) {
        return;
    }
    /* Under another map, the same physical page may be another frame. */
    note = may_store ? bw_note_for(&current->mappings, BW_PAGE_OF(vaddr) | BW_STORED,
                                   (uint64_t)maps << 40 | paddr >> BW_PAGE_BITS)
                     : bw_note_for(&current->mappings, BW_PAGE_OF(vaddr) | BW_LOADED,
                                   vaddr >> BW_PAGE_BITS);
    if (!note->used.lines && note->frame == BW_NO_FRAME) {
        const BwMapRange *range = may_store ? bw_map_find(paddr) : NULL;

        if (range && range->kind == BW_RAM) {
            note->frame = bw_map_offset(paddr) >> BW_PAGE_BITS;
        } else {
            note->used.lines = ALL_LINES;
        }
    }
}

bool bw_usage_note_write(uint64_t offset, uint64_t size)
{
    Frame *frame;
    bool by_line;

    if (!gathering) {
        return false;
    }
    frame = &current->frames[offset >> BW_PAGE_BITS];
    current->has_writes = true;
    by_line =
        ++frame->writes < MOST_STORES_NOTED && bw_ram_written()->len <= MOST_PAGES_NOTED_BY_LINE;
    frame->written_lines |= by_line ? bw_lines_of(offset, size) : ALL_LINES;
    return frame->written_lines != ALL_LINES;
}

void bw_usage_note_event(const BwEvent *event)
{
    if (gathering && (event->kind == BW_MMU || event->kind == BW_DMA || event->kind == BW_PATCH)) {
        uint64_t end = event->address + MIN(event->size, BW_PAGE_SIZE);

        /* In the VGA's window, these bytes have other places in their page. */
        if (event->kind == BW_DMA && bw_card_holds(event->address, event->size)) {
            end = event->address + BW_PAGE_SIZE;
        }
        for (uint64_t at = event->address & ~7; at < end; at += 8) {
            set_bit(BW_IN_PAGE(at) / 8, current->summary.outside_words);
        }
    }
}

void bw_usage_note_new_map(void)
{
    if (gathering) {
        maps++;
        bw_jumps_note_again();
    }
}

static void add(BwUsage *usage, uint64_t key, uint64_t lines)
{
    BwUsedPage used = {key, lines};

    if (lines) {
        g_array_append_val(usage->summary.pages, used);
    }
}

static void settle_code(void)
{
    BW_FOR_EACH_NOTE (note, &code) {
        add(current, note->used.key,
            note->used.lines | (note->frame == BW_NO_FRAME ? 0 : bw_chains_lines(note->frame)));
    }
    BW_FOR_EACH_NOTE (note, &code) {
        if (note->frame != BW_NO_FRAME) {
            bw_chains_cut_if_due(note->frame, intervals);
        }
    }
    if (code.count) {
        bw_notes_clear(&code);
    }
    bw_jumps_note_again();
}

static void settle_data(BwUsage *usage, const GArray *written)
{
    BW_FOR_EACH_NOTE (note, &usage->mappings) {
        add(usage, note->used.key,
            note->used.lines |
                (note->frame == BW_NO_FRAME ? 0 : usage->frames[note->frame].written_lines));
        if (BW_IN_PAGE(note->used.key) == BW_STORED) {
            add(usage, BW_PAGE_OF(note->used.key) | BW_LOADED, ALL_LINES);
        }
    }
    for (unsigned i = 0; usage->has_writes && i < written->len; i++) {
        uint64_t page = g_array_index(written, uint32_t, i);

        add(usage, page * BW_PAGE_SIZE | BW_RAM_WRITTEN, usage->frames[page].written_lines);
        usage->frames[page] = (Frame){0};
    }
    usage->has_writes = false;
    if (usage->mappings.count) {
        bw_notes_clear(&usage->mappings);
    }
}

void bw_usage_settle(void)
{
    if (gathering) {
        settle_code();
        settle_data(current, bw_ram_written());
    }
}

size_t bw_usage_count(void)
{
    return gathering ? code.count + current->mappings.count : 0;
}

BwUsage *bw_usage_detach(void)
{
    BwUsage *usage = current;

    settle_code();
    current = empty_usage();
    intervals++;
    return usage;
}

BwSummary bw_usage_finish(BwUsage *usage, const GArray *written)
{
    BwSummary summary;

    settle_data(usage, written);
    summary = usage->summary;
    start_summary(usage);
    if ((usage = qatomic_xchg(&spare, usage))) {
        g_array_unref(usage->summary.pages);
        g_free(usage->mappings.slots);
        g_free(usage->frames);
        g_free(usage);
    }
    return summary;
}

BwSummary bw_usage_take(void)
{
    return bw_usage_finish(bw_usage_detach(), bw_ram_written());
}
