#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/passes/stale/first_uses.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"

#define ROW(index) (&g_array_index(rows, BwFirstUse, index))

static GArray *rows;
static uint64_t room_for_again;
/* For each suspect, its latest row. */
static GHashTable *latest;
/* Local and global translations that are still cached: for each `page`, an array of its rows. */
static GHashTable *held[2];
/* The frames of the suspects' tables, and when each word in them last changed. */
static GHashTable *tables, *changed_at;
static uint64_t first_cleared[2];
static GHashTable *first_dropped;

static bool is_global(const BwTranslation *translation)
{
    return translation->rights & PG_GLOBAL_MASK;
}

static const BwFirstUse *row_while_cached(const BwSuspect *suspect)
{
    gpointer index;

    return g_hash_table_lookup_extended(latest, suspect, NULL, &index) &&
                   ROW(GPOINTER_TO_SIZE(index))->flushed == BW_NEVER
               ? ROW(GPOINTER_TO_SIZE(index))
               : NULL;
}

static bool tables_changed_since(const BwSuspect *suspect, uint64_t time)
{
    for (unsigned i = 0; i <= BW_MOST_LEVELS; i++) {
        gpointer word = GSIZE_TO_POINTER(suspect->entries[i] & -8);

        if (GPOINTER_TO_SIZE(g_hash_table_lookup(changed_at, word)) >= time) {
            return true;
        }
    }
    return false;
}

static bool wants(const BwSuspect *suspect)
{
    const BwFirstUse *row = row_while_cached(suspect);

    return !row || (row->novelty != BW_STALE_TOO_OFTEN && tables_changed_since(suspect, row->time));
}

static BwNovelty novelty_of(const BwSuspect *suspect)
{
    if (!row_while_cached(suspect)) {
        return BW_NEW_SUSPECT;
    }
    return room_for_again && room_for_again-- ? BW_STALE_AGAIN : BW_STALE_TOO_OFTEN;
}

static void used(const BwSuspect *suspect, const BwStaleUse *use)
{
    BwFirstUse row = {*suspect, use->time, novelty_of(suspect), BW_NEVER};
    GHashTable *its_kind = held[is_global(&suspect->cached)];
    GArray *its_rows = g_hash_table_lookup(its_kind, GSIZE_TO_POINTER(suspect->cached.page));

    if (!its_rows) {
        its_rows = g_array_new(false, false, sizeof(rows->len));
        g_hash_table_insert(its_kind, GSIZE_TO_POINTER(suspect->cached.page), its_rows);
    }
    g_array_append_val(its_rows, rows->len);
    g_hash_table_insert(latest, g_memdup2(suspect, sizeof(*suspect)), GSIZE_TO_POINTER(rows->len));
    g_array_append_val(rows, row);
    /* Under another root, they are no longer watched for the soft TLB's sake. */
    for (unsigned i = 0; i <= BW_MOST_LEVELS; i++) {
        g_hash_table_add(tables, GSIZE_TO_POINTER(BW_PAGE_OF(suspect->entries[i])));
    }
}

static gboolean note_flush(gpointer page G_GNUC_UNUSED, gpointer its_rows, gpointer time)
{
    const GArray *indexes = its_rows;

    for (unsigned i = 0; i < indexes->len; i++) {
        ROW(g_array_index(indexes, guint, i))->flushed = GPOINTER_TO_SIZE(time);
    }
    return true;
}

static void dropping(const BwTranslation *translation, uintptr_t ra)
{
    gpointer page = GSIZE_TO_POINTER(translation->page);
    gpointer time = GSIZE_TO_POINTER(bw_position(ra).time);
    GArray *its_rows = g_hash_table_lookup(held[is_global(translation)], page);

    if (bw_translation_kind(translation) == BW_UPPER) {
        return;
    }
    if (its_rows) {
        note_flush(page, its_rows, time);
        g_hash_table_remove(held[is_global(translation)], page);
    }
    if (first_cleared[is_global(translation)] == BW_NEVER &&
        !g_hash_table_contains(first_dropped, page)) {
        g_hash_table_insert(first_dropped, page, time);
    }
}

static void clearing(int pcid G_GNUC_UNUSED, unsigned kinds)
{
    uint64_t time = bw_position(0).time;

    for (int kind = 0; kinds & BW_LOCAL && kind <= !!(kinds & BW_GLOBAL); kind++) {
        first_cleared[kind] = MIN(first_cleared[kind], time);
        g_hash_table_foreach_remove(held[kind], note_flush, GSIZE_TO_POINTER(time));
    }
}

static bool watches(uint64_t frame)
{
    return g_hash_table_contains(tables, GSIZE_TO_POINTER(frame));
}

static void changed(const BwChange *word)
{
    if (word->writer != BW_BY_MMU && watches(BW_PAGE_OF(word->entry))) {
        g_hash_table_insert(changed_at, GSIZE_TO_POINTER(word->entry),
                            GSIZE_TO_POINTER(word->time));
    }
}

static void reset(void)
{
    if (!rows) {
        rows = g_array_new(false, false, sizeof(BwFirstUse));
        latest = bw_suspect_table_new(g_free);
        for (size_t kind = 0; kind < ARRAY_SIZE(held); kind++) {
            held[kind] = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
        }
        tables = g_hash_table_new(NULL, NULL);
        changed_at = g_hash_table_new(NULL, NULL);
        first_dropped = g_hash_table_new(NULL, NULL);
    }
    g_array_set_size(rows, 0);
    g_hash_table_remove_all(latest);
    g_hash_table_remove_all(tables);
    g_hash_table_remove_all(changed_at);
    g_hash_table_remove_all(first_dropped);
    for (size_t kind = 0; kind < ARRAY_SIZE(held); kind++) {
        g_hash_table_remove_all(held[kind]);
        first_cleared[kind] = BW_NEVER;
    }
}

static void append_pair(gpointer page, gpointer time, gpointer out)
{
    BwDroppedPage pair = {GPOINTER_TO_SIZE(page), GPOINTER_TO_SIZE(time)};

    g_byte_array_append(out, (uint8_t *)&pair, sizeof(pair));
}

void bw_stale_first_uses(uint32_t interval, uint64_t most_again, GByteArray *out)
{
    static const BwUseWatcher watcher = {
        .wants = wants,
        .used = used,
        .observer = {.dropping = dropping, .clearing = clearing},
        .stores = {.watches = watches, .changed = changed},
    };
    BwFlushes flushes;

    bw_player_seek(bw_checkpoint_time(interval));
    reset();
    room_for_again = most_again;
    bw_watch_stale_uses(&watcher, bw_checkpoint_time(interval + 1));
    flushes = (BwFlushes){first_cleared[0], first_cleared[1], g_hash_table_size(first_dropped)};
    g_byte_array_append(out, (uint8_t *)&flushes, sizeof(flushes));
    g_hash_table_foreach(first_dropped, append_pair, out);
    g_byte_array_append(out, (uint8_t *)rows->data, rows->len * sizeof(BwFirstUse));
}
