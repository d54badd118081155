#include "engine/qemu.h"

#include <xxhash.h>

#include "engine/machine/clock.h"
#include "engine/passes/stale/first_uses.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"

#define ROW(index) (&g_array_index(rows, BwFirstUse, index))

static GArray *rows;
static uint64_t room_for_again;
/* For each suspect, its latest row. */
static GHashTable *latest;
/* What is still cached: for each scope, and in that for each `page`, an array of its rows. */
static GHashTable *held;
/* The frames of the suspects' tables, and when each word in them last changed. */
static GHashTable *tables, *changed_at;
/* A set of BwFlush, which has only the first for each scope and page. */
static GHashTable *flushes;

static uint64_t scope_for(BwCacheKind kind, int pcid)
{
    return (uint64_t)bw_vcpu->number << 32 | kind << 16 | (pcid & BW_ANY_PCID_IN_SCOPE);
}

static uint64_t scope_of(const BwTranslation *translation)
{
    return scope_for(bw_translation_kind(translation), bw_translation_pcid(translation));
}

static guint hash_flush(gconstpointer flush)
{
    return XXH3_64bits(flush, offsetof(BwFlush, time));
}

static gboolean flush_the_same(gconstpointer one, gconstpointer other)
{
    return !memcmp(one, other, offsetof(BwFlush, time));
}

static bool has_flushed(uint64_t scope, uint64_t page)
{
    return g_hash_table_contains(flushes, &(BwFlush){.scope = scope, .page = page});
}

static void add_flush(BwFlush flush)
{
    if (!has_flushed(flush.scope, 0) && !has_flushed(flush.scope, flush.page)) {
        g_hash_table_add(flushes, g_memdup2(&flush, sizeof(flush)));
    }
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

static GArray *rows_to_flush(uint64_t scope, uint64_t page)
{
    GHashTable *pages = g_hash_table_lookup(held, GSIZE_TO_POINTER(scope));
    GArray *its_rows;

    if (!pages) {
        pages = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
        g_hash_table_insert(held, GSIZE_TO_POINTER(scope), pages);
    }
    its_rows = g_hash_table_lookup(pages, GSIZE_TO_POINTER(page));
    if (!its_rows) {
        its_rows = g_array_new(false, false, sizeof(rows->len));
        g_hash_table_insert(pages, GSIZE_TO_POINTER(page), its_rows);
    }
    return its_rows;
}

static void used(const BwSuspect *suspect, const BwStaleUse *use)
{
    BwFirstUse row = {*suspect, use->time, novelty_of(suspect), scope_of(&suspect->cached),
                      BW_NEVER};
    GArray *its_rows = rows_to_flush(row.scope, suspect->cached.page);

    g_array_append_val(its_rows, rows->len);
    g_hash_table_insert(latest, g_memdup2(suspect, sizeof(*suspect)), GSIZE_TO_POINTER(rows->len));
    g_array_append_val(rows, row);
    /* Under another root, they are no longer watched for the soft TLB's sake. */
    for (unsigned i = 0; i <= BW_MOST_LEVELS; i++) {
        g_hash_table_add(tables, GSIZE_TO_POINTER(BW_PAGE_OF(suspect->entries[i])));
    }
}

static void note_flush(gpointer page G_GNUC_UNUSED, gpointer its_rows, gpointer time)
{
    const GArray *indexes = its_rows;

    for (unsigned i = 0; i < indexes->len; i++) {
        ROW(g_array_index(indexes, guint, i))->flushed = GPOINTER_TO_SIZE(time);
    }
}

static void dropping(const BwTranslation *translation, uintptr_t ra)
{
    BwFlush flush = {scope_of(translation), translation->page, bw_position(ra).time};
    GHashTable *pages = g_hash_table_lookup(held, GSIZE_TO_POINTER(flush.scope));
    GArray *its_rows = pages ? g_hash_table_lookup(pages, GSIZE_TO_POINTER(flush.page)) : NULL;

    if (its_rows) {
        note_flush(NULL, its_rows, GSIZE_TO_POINTER(flush.time));
        g_hash_table_remove(pages, GSIZE_TO_POINTER(flush.page));
    }
    add_flush(flush);
}

static gboolean empty_if_covered(gpointer scope, gpointer pages, gpointer opaque)
{
    const BwFlush *flush = opaque;
    bool is_covered = GPOINTER_TO_SIZE(scope) == flush->scope ||
                      (GPOINTER_TO_SIZE(scope) | BW_ANY_PCID_IN_SCOPE) == flush->scope;

    if (is_covered) {
        g_hash_table_foreach(pages, note_flush, GSIZE_TO_POINTER(flush->time));
    }
    return is_covered;
}

static void clearing(int pcid, unsigned kinds)
{
    for (BwCacheKind kind = 1; kind <= kinds; kind *= 2) {
        BwFlush flush = {scope_for(kind, kind & (BW_GLOBAL | BW_PDPTE) ? BW_EVERY_PCID : pcid), 0,
                         bw_position(0).time};

        if (kinds & kind) {
            g_hash_table_foreach_remove(held, empty_if_covered, &flush);
            add_flush(flush);
        }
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
        held = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_hash_table_unref);
        tables = g_hash_table_new(NULL, NULL);
        changed_at = g_hash_table_new(NULL, NULL);
        flushes = g_hash_table_new_full(hash_flush, flush_the_same, g_free, NULL);
    }
    g_array_set_size(rows, 0);
    g_hash_table_remove_all(latest);
    g_hash_table_remove_all(tables);
    g_hash_table_remove_all(changed_at);
    g_hash_table_remove_all(flushes);
    g_hash_table_remove_all(held);
}

static void append_flush(gpointer flush, gpointer same G_GNUC_UNUSED, gpointer out)
{
    g_byte_array_append(out, flush, sizeof(BwFlush));
}

void bw_stale_first_uses(uint32_t interval, uint64_t most_again, GByteArray *out)
{
    static const BwUseWatcher watcher = {
        .wants = wants,
        .used = used,
        .observer = {.dropping = dropping, .clearing = clearing},
        .stores = {.watches = watches, .changed = changed},
    };
    uint64_t flush_count;

    bw_player_seek(bw_checkpoint_time(interval));
    reset();
    room_for_again = most_again;
    bw_watch_stale_uses(&watcher, bw_checkpoint_time(interval + 1));
    flush_count = g_hash_table_size(flushes);
    g_byte_array_append(out, (uint8_t *)&flush_count, sizeof(flush_count));
    g_hash_table_foreach(flushes, append_flush, out);
    g_byte_array_append(out, (uint8_t *)rows->data, rows->len * sizeof(BwFirstUse));
}
