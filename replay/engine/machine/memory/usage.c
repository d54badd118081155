#include "engine/qemu.h"

#include "engine/machine/memory/card.h"
#include "engine/machine/memory/chains.h"
#include "engine/machine/memory/jump_cache.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/usage.h"

/* Holds what Linux touches in an interval, and still fits the host's second-level cache. */
#define FEWEST_NOTE_BITS 13
/* Each of these takes QEMU's slow path. After them, the whole page counts as written. */
#define MOST_STORES_NOTED 48
/* Once an interval has written so many pages, each store counts for its whole page. */
#define MOST_PAGES_NOTED_BY_LINE 8192
#define ALL_LINES UINT64_MAX
#define NO_FRAME UINT32_MAX

/* What a page of RAM has seen since RAM last forgot its writes. */
typedef struct Frame {
    uint64_t written_lines, writes;
} Frame;

/* The lines of a use are complete only once the frame's are added. No key is 0. */
typedef struct Note {
    BwUsedPage used;
    uint64_t target;
    uint32_t frame;
} Note;

static bool gathering;
static uint32_t intervals, maps;
static BwSummary gathered;
static Frame *frames;
/* A hash table with linear probing, which has one note for each key and target. */
static struct {
    Note *slots;
    unsigned bits;
    size_t count;
} notes;

#define FOR_EACH_NOTE(note)                                                                        \
    for (Note *note = notes.slots; note < notes.slots + BIT(notes.bits); note++)                   \
        if (note->used.key)

static Frame *frame_at(uint64_t offset)
{
    if (unlikely(!frames)) {
        frames = g_new0(Frame, bw_ram_size() >> BW_PAGE_BITS);
    }
    return &frames[offset >> BW_PAGE_BITS];
}

/* The next interval will probably need as many as the last. */
static void forget_notes(void)
{
    unsigned bits = MAX(FEWEST_NOTE_BITS, ctz64(pow2ceil(2 * notes.count + 1)));

    if (bits == notes.bits) {
        memset(notes.slots, 0, sizeof(Note) << bits);
    } else {
        g_free(notes.slots);
        notes.slots = g_new0(Note, BIT(notes.bits = bits));
    }
    notes.count = 0;
    bw_jumps_note_again();
}

static void start_summary(void)
{
    g_clear_pointer(&gathered.pages, g_array_unref);
    gathered = (BwSummary){.pages = g_array_new(false, false, sizeof(BwUsedPage))};
    intervals++;
}

void bw_usage_start(void)
{
    start_summary();
    forget_notes();
    gathering = true;
}

void bw_usage_stop(void)
{
    bw_usage_settle();
    gathering = false;
}

/* Eight neighbouring pages get neighbouring slots, which spares a sweep most misses of the cache.
 */
static inline Note *slot_for(uint64_t key, uint64_t target)
{
    uint64_t page = key >> BW_PAGE_BITS, group = (page >> 3) + (key << 61) + (target - page) * 5;
    uint64_t at = (group * 0x9e3779b97f4a7c15 >> (64 - notes.bits)) + page % 8;

    for (;; at++) {
        Note *slot = &notes.slots[at & (BIT(notes.bits) - 1)];

        if (!slot->used.key || (slot->used.key == key && slot->target == target)) {
            return slot;
        }
    }
}

static void grow_notes(void)
{
    g_autofree Note *old = notes.slots;
    size_t size = BIT(notes.bits);

    notes.slots = g_new0(Note, BIT(++notes.bits));
    for (const Note *note = old; note < old + size; note++) {
        if (note->used.key) {
            *slot_for(note->used.key, note->target) = *note;
        }
    }
}

/* A new note has no lines and no frame. */
static inline Note *note_for(uint64_t key, uint64_t target)
{
    Note *slot = slot_for(key, target);

    if (!slot->used.key) {
        if (++notes.count > BIT(notes.bits - 1)) {
            grow_notes();
            slot = slot_for(key, target);
        }
        *slot = (Note){{key, 0}, target, NO_FRAME};
    }
    return slot;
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
    /* Under another map, the same physical page may be another frame. */
    note = may_store ? note_for(BW_PAGE_OF(vaddr) | BW_STORED,
                                (uint64_t)maps << 40 | paddr >> BW_PAGE_BITS)
                     : note_for(BW_PAGE_OF(vaddr) | BW_LOADED, vaddr >> BW_PAGE_BITS);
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
    bool by_line;

    if (!gathering) {
        return false;
    }
    frame = frame_at(offset);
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
            set_bit(BW_IN_PAGE(at) / 8, gathered.outside_words);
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
    FOR_EACH_NOTE (note) {
        settle(note);
    }
    FOR_EACH_NOTE (note) {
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
    forget_notes();
}

size_t bw_usage_count(void)
{
    return notes.count;
}

BwSummary bw_usage_take(void)
{
    BwSummary summary;

    bw_usage_settle();
    summary = gathered;
    gathered.pages = NULL;
    start_summary();
    return summary;
}
