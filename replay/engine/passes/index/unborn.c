#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/passes/index/unborn.h"
#include "engine/passes/live_tables.h"

#define HALVES (BW_PAGE_SIZE / 4)
/* Each can take 80 KiB. */
#define MOST_FRAMES 1024
/* A frame that gets more stores than this, with no birth, is in use for something else. */
#define MOST_STORES 16384

typedef struct Frame {
    /* What it is likely to become. */
    BwPaging paging;
    unsigned level;
    bool is_root, is_recent;
    unsigned stores;
    /* For each 4 bytes, the last change to them since the frame's last birth. */
    DECLARE_BITMAP(has_changed, HALVES);
    BwChange last[HALVES];
} Frame;

typedef struct Guess {
    uint64_t address;
    BwPaging paging;
    unsigned level;
} Guess;

static GHashTable *frames;
static uint64_t watched_until = UINT64_MAX;
/* From the steps that are under way: new links, and frames that have had too many stores. */
static GArray *linked, *busy;

static gpointer key_of(uint64_t address)
{
    return GSIZE_TO_POINTER(address >> BW_PAGE_BITS);
}

static Frame *frame_at(uint64_t address)
{
    return g_hash_table_lookup(frames, key_of(address));
}

/* NULL if it cannot be watched. */
static Frame *watch(Guess guess)
{
    Frame *frame = frame_at(guess.address);
    uint64_t offset;

    if (!frame) {
        if (g_hash_table_size(frames) == MOST_FRAMES || !bw_map_is_fixed(guess.address, &offset)) {
            return NULL;
        }
        frame = memset(g_new(Frame, 1), 0, offsetof(Frame, last));
        g_hash_table_insert(frames, key_of(guess.address), frame);
    }
    frame->paging = guess.paging;
    frame->level = guess.level;
    frame->is_recent = true;
    frame->stores = 0;
    return frame;
}

static gboolean has_aged(gpointer key G_GNUC_UNUSED, gpointer value, gpointer data G_GNUC_UNUSED)
{
    Frame *frame = value;
    bool aged = !frame->is_recent;

    frame->is_root = frame->is_recent = false;
    return aged;
}

void bw_unborn_begin(const BwIdleRoot *likely, size_t count)
{
    if (!frames) {
        frames = g_hash_table_new_full(NULL, NULL, NULL, g_free);
        linked = g_array_new(false, false, sizeof(Guess));
        busy = g_array_new(false, false, sizeof(uint64_t));
    }
    if (watched_until != bw_now()) {
        g_hash_table_remove_all(frames);
    }
    watched_until = UINT64_MAX;
    g_array_set_size(linked, 0);
    g_array_set_size(busy, 0);
    g_hash_table_foreach_remove(frames, has_aged, NULL);
    for (; count--; likely++) {
        if (likely->paging >= BW_PAGING_32 && likely->paging <= BW_PAGING_5_LEVEL) {
            Frame *frame =
                watch((Guess){likely->address, likely->paging, bw_top_level(likely->paging)});

            if (frame) {
                frame->is_root = true;
            }
        }
    }
}

void bw_unborn_end(void)
{
    watched_until = bw_now();
}

bool bw_unborn_watches(uint64_t frame)
{
    return frame_at(frame);
}

void bw_unborn_storing(uint64_t address)
{
    Frame *frame = frame_at(address);

    if (!frame) {
        return;
    }
    if (++frame->stores == MOST_STORES) {
        g_array_append_val(busy, address);
    }
    /* It may be a link, to a table that is about to be filled. */
    if (frame->level > 1) {
        bw_request_attention();
    }
}

static void follow_links(const Frame *frame, const BwChange *word)
{
    BwChange entries[2];

    for (unsigned i = bw_entries_changed(word, frame->paging, entries); i--;) {
        Guess child = {0, frame->paging, frame->level - 1};

        if (bw_points_to_table(frame->paging, frame->level, entries[i].new, &child.address)) {
            g_array_append_val(linked, child);
        }
    }
}

void bw_unborn_changed(const BwChange *word)
{
    Frame *frame = frame_at(word->entry);

    for (unsigned i = 0; frame && i < 2; i++) {
        if (extract64(word->old ^ word->new, 32 * i, 32)) {
            set_bit(BW_IN_PAGE(word->entry) / 4 + i, frame->has_changed);
            frame->last[BW_IN_PAGE(word->entry) / 4 + i] = *word;
        }
    }
    if (frame && frame->level > 1 && !bw_tables_in(word->entry)) {
        follow_links(frame, word);
    }
}

/* The last change to an entry, which is then forgotten. */
static const BwChange *take_last(Frame *frame, uint64_t entry, unsigned size)
{
    const BwChange *last = NULL;

    for (unsigned half = BW_IN_PAGE(entry) / 4; size; half++, size -= 4) {
        const BwChange *one = &frame->last[half];

        if (test_and_clear_bit(half, frame->has_changed) &&
            (!last || one->time > last->time ||
             (one->time == last->time && one->turn > last->turn))) {
            last = one;
        }
    }
    return last;
}

static void report_origins(Frame *frame, const BwBirth *birth, GByteArray *origins)
{
    unsigned size = bw_entry_size(birth->paging);

    for (unsigned slot = 0; slot < bw_entry_count(birth->paging, birth->level); slot++) {
        uint64_t entry = birth->address + slot * size;
        const BwChange *word = take_last(frame, entry, size);

        if (word && birth->filled[slot / 8] >> slot % 8 & 1) {
            BwChange entries[2];
            unsigned count = bw_entries_changed(word, birth->paging, entries);
            BwOrigin origin = {birth->time, entries[entries[0].entry == entry ? 0 : count - 1]};

            origin.change.level = birth->level;
            g_byte_array_append(origins, (uint8_t *)&origin, sizeof(origin));
        }
    }
    frame->stores = 0;
}

static bool is_blank(uint64_t address)
{
    const uint8_t *bytes = bw_map_host(address);

    return bytes && buffer_is_zero(bytes, BW_PAGE_SIZE);
}

void bw_unborn_after_step(const BwBirth *births, size_t count, GByteArray *origins,
                          GArray *rewatched)
{
    /* In recursive tables, the highest level has the origins. */
    for (unsigned level = BW_MOST_LEVELS; count && level; level--) {
        for (const BwBirth *birth = births; birth < births + count; birth++) {
            Frame *frame = birth->level == level ? frame_at(birth->address) : NULL;

            if (frame) {
                report_origins(frame, birth, origins);
                /* A root's frame is often the next root's too. */
                if (!frame->is_root) {
                    g_hash_table_remove(frames, key_of(birth->address));
                }
            }
        }
    }
    for (; busy->len; g_array_set_size(busy, busy->len - 1)) {
        uint64_t address = g_array_index(busy, uint64_t, busy->len - 1);

        g_hash_table_remove(frames, key_of(address));
        g_array_append_val(rewatched, address);
    }
    for (; linked->len; g_array_set_size(linked, linked->len - 1)) {
        Guess guess = g_array_index(linked, Guess, linked->len - 1);

        if (!bw_tables_in(guess.address) && is_blank(guess.address) && watch(guess)) {
            g_array_append_val(rewatched, guess.address);
        }
    }
}
