#include "engine/qemu.h"

#include "engine/machine/memory/card.h"
#include "engine/machine/memory/chains.h"
#include "engine/machine/memory/jump_cache.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/usage.h"

/* Holds what Linux touches in an interval, and still fits the host's second-level cache. */
#define RECENT_BITS 13
/* Each of these takes QEMU's slow path. After them, the whole page counts as written. */
#define MOST_STORES_NOTED 48
#define ALL_LINES UINT64_MAX
#define NO_FRAME UINT32_MAX

/* What a page of RAM has seen since RAM last forgot its writes. */
typedef struct Frame {
    uint64_t written_lines, writes;
} Frame;

/* The lines of a use are complete only once the frame's are added. */
typedef struct Note {
    BwUsedPage used;
    uint32_t frame;
} Note;

static bool gathering;
static uint32_t intervals;
static BwSummary gathered;
static Frame *frames;
static GArray *notes;
/* Spares most repeats: the note that a key and a target were last given, counted from 1. */
static struct Recent {
    uint64_t key;
    uint32_t target, note;
} recent[1 << RECENT_BITS];

static Frame *frame_at(uint64_t offset)
{
    if (unlikely(!frames)) {
        frames = g_new0(Frame, bw_ram_size() >> BW_PAGE_BITS);
    }
    return &frames[offset >> BW_PAGE_BITS];
}

static void forget_repeats(void)
{
    memset(recent, 0, sizeof(recent));
    bw_jumps_note_again();
}

void bw_usage_start(void)
{
    g_clear_pointer(&gathered.pages, g_array_unref);
    gathered = (BwSummary){.pages = g_array_new(false, false, sizeof(BwUsedPage))};
    notes = notes ? g_array_set_size(notes, 0) : g_array_new(false, false, sizeof(Note));
    forget_repeats();
    gathering = true;
    intervals++;
}

void bw_usage_stop(void)
{
    bw_usage_settle();
    gathering = false;
}

/* A new note has no lines and no frame. */
static inline Note *note_for(uint64_t key, uint32_t target)
{
    struct Recent *slot = &recent[(key + target * 5ull) * 0x9e3779b97f4a7c15 >> (64 - RECENT_BITS)];

    if (slot->key != key || slot->target != target) {
        Note note = {{key, 0}, NO_FRAME};

        g_array_append_val(notes, note);
        *slot = (struct Recent){key, target, notes->len};
    }
    return &g_array_index(notes, Note, slot->note - 1);
}

void bw_usage_note_code(uint64_t pc, const TranslationBlock *block)
{
    uint32_t frame;
    Note *note;

    if (!gathering) {
        return;
    }
    frame = block ? MIN(tb_page_addr0(block) >> BW_PAGE_BITS, NO_FRAME) : NO_FRAME;
    note = note_for(BW_PAGE_OF(pc) | BW_RAN, frame);
    note->used.lines |= bw_lines_of(pc, block ? block->size : 1);
    note->frame = frame;
}

void bw_usage_note_mapping(uint64_t vaddr, uint64_t paddr, bool may_store)
{
    Note *note;

    if (!gathering) {
        return;
    }
    note = note_for(BW_PAGE_OF(vaddr) | (may_store ? BW_STORED : BW_LOADED),
                    may_store ? paddr >> BW_PAGE_BITS : 0);
    if (!note->used.lines && note->frame == NO_FRAME) {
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

    if (!gathering) {
        return false;
    }
    frame = frame_at(offset);
    frame->written_lines |=
        ++frame->writes < MOST_STORES_NOTED ? bw_lines_of(offset, size) : ALL_LINES;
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
            set_bit(BW_IN_PAGE(at) / 8, gathered.outside_words);
        }
    }
}

void bw_usage_note_new_map(void)
{
    if (gathering) {
        forget_repeats();
    }
}

static void add(uint64_t key, uint64_t lines)
{
    BwUsedPage used = {key, lines};

    if (lines) {
        g_array_append_val(gathered.pages, used);
    }
}

static void settle(const Note *note)
{
    BwUse use = BW_IN_PAGE(note->used.key);
    uint64_t lines = note->used.lines;

    if (note->frame != NO_FRAME) {
        lines |= use == BW_RAN ? bw_chains_lines(note->frame)
                               : frame_at(note->frame * BW_PAGE_SIZE)->written_lines;
    }
    add(note->used.key, lines);
    if (use == BW_STORED) {
        add(BW_PAGE_OF(note->used.key) | BW_LOADED, ALL_LINES);
    }
}

void bw_usage_settle(void)
{
    const GArray *written = bw_ram_written();

    if (!gathering) {
        return;
    }
    for (unsigned i = 0; i < notes->len; i++) {
        settle(&g_array_index(notes, Note, i));
    }
    for (unsigned i = 0; i < notes->len; i++) {
        const Note *note = &g_array_index(notes, Note, i);

        if (BW_IN_PAGE(note->used.key) == BW_RAN && note->frame != NO_FRAME) {
            bw_chains_cut_if_due(note->frame, intervals);
        }
    }
    for (unsigned i = 0; i < written->len; i++) {
        uint64_t offset = g_array_index(written, uint32_t, i) * BW_PAGE_SIZE;
        Frame *frame = frame_at(offset);

        add(offset | BW_RAM_WRITTEN, frame->written_lines);
        frame->written_lines = frame->writes = 0;
    }
    g_array_set_size(notes, 0);
    forget_repeats();
}

size_t bw_usage_count(void)
{
    return notes->len;
}

BwSummary bw_usage_take(void)
{
    BwSummary summary;

    bw_usage_settle();
    summary = gathered;
    gathered.pages = NULL;
    bw_usage_start();
    return summary;
}
