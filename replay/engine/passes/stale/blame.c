#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/passes/stale/blame.h"
#include "engine/passes/stale/detour.h"
#include "engine/passes/stale/stacks.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"

typedef struct Case {
    const BwSuspect *suspect;
    uint64_t number;
    bool matches;
} Case;

static Case *cases;
/* Arrays of cases: by the address of an entry, and by the cached page. */
static GHashTable *by_entry, *by_page;
static GHashTable *frames;
static GByteArray *clues;

static bool is_cached(const BwSuspect *suspect)
{
    bool holds = false;

    if (suspect->cpu < bw_vcpu_count) {
        BW_WITH_CPU (&bw_vcpus[suspect->cpu]) {
            holds = bw_tlb_holds(&suspect->cached);
        }
    }
    return holds;
}

/* A CPU that is not there yet has nothing cached, and is asked again when it walks. */
static bool matches_tables(const BwSuspect *suspect)
{
    bool matches = false;

    if (suspect->cpu < bw_vcpu_count) {
        BW_WITH_CPU (&bw_vcpus[suspect->cpu]) {
            BwWalk walk = bw_walk((BwRoot){suspect->root, suspect->paging}, suspect->page,
                                  bw_env->efer & MSR_EFER_NXE);

            matches =
                bw_leads_to_table(&suspect->cached)
                    ? bw_walk_passes(&suspect->cached, suspect->paging, &walk, suspect->lost_bits)
                    : bw_walk_matches(&suspect->cached, suspect->paging, &walk, suspect->page,
                                      suspect->lost_bits);
        }
    }
    return matches;
}

static bool matches_entry(const BwSuspect *suspect, uint64_t value)
{
    return bw_leads_to_table(&suspect->cached)
               ? bw_link_matches(&suspect->cached, suspect->paging, value, suspect->lost_bits)
               : bw_leaf_matches(&suspect->cached, value, suspect->lost_bits);
}

static void add_clue(const Case *one, BwClueKind kind, BwChange change)
{
    BwClue clue = {one->number, kind, change, {0}};

    if (kind != BW_CLUE_CACHED) {
        bw_guess_return_addresses(clue.callers);
    }
    g_byte_array_append(clues, (uint8_t *)&clue, sizeof(clue));
}

static unsigned level_of(const BwSuspect *suspect, uint64_t entry)
{
    unsigned level = bw_top_level(suspect->paging);

    if (entry == suspect->cached.leaf_address) {
        return bw_leaf_level(suspect->paging, bw_translation_bits(&suspect->cached));
    }
    for (const uint64_t *walked = suspect->entries; *walked != entry; walked++) {
        level--;
    }
    return level;
}

static void examine(Case *one, BwChange change)
{
    const BwSuspect *suspect = one->suspect;
    bool did_match = one->matches;

    one->matches = matches_tables(suspect);
    if (!is_cached(suspect)) {
        return;
    }
    change.level = level_of(suspect, change.entry);
    if (did_match && !one->matches) {
        add_clue(one, BW_CLUE_WALK_CHANGED, change);
    } else if (change.entry == suspect->cached.leaf_address && matches_entry(suspect, change.old) &&
               !matches_entry(suspect, change.new)) {
        add_clue(one, BW_CLUE_LEAF_CHANGED, change);
    }
}

static bool watches(uint64_t frame)
{
    return g_hash_table_contains(frames, GSIZE_TO_POINTER(frame));
}

static void changed(const BwChange *word)
{
    for (uint64_t entry = word->entry; entry < word->entry + 8; entry += 4) {
        const GPtrArray *concerned = g_hash_table_lookup(by_entry, GSIZE_TO_POINTER(entry));

        for (unsigned i = 0; concerned && i < concerned->len; i++) {
            Case *one = concerned->pdata[i];
            BwChange entries[2];

            for (unsigned j = bw_entries_changed(word, one->suspect->paging, entries); j--;) {
                if (entries[j].entry == entry) {
                    examine(one, entries[j]);
                }
            }
        }
    }
}

static void note_cached(uint64_t page, uintptr_t ra)
{
    const GPtrArray *concerned = g_hash_table_lookup(by_page, GSIZE_TO_POINTER(page));

    for (unsigned i = 0; concerned && i < concerned->len; i++) {
        Case *one = concerned->pdata[i];
        const BwTranslation *cached = &one->suspect->cached;
        BwCacheKind kind = bw_translation_kind(cached);

        if (one->suspect->cpu == bw_vcpu->number && kind != BW_PDPTE &&
            (kind == BW_GLOBAL || bw_translation_pcid(cached) == bw_current_pcid()) &&
            is_cached(one->suspect)) {
            one->matches = matches_tables(one->suspect);
            add_clue(one, BW_CLUE_CACHED, (BwChange){.time = bw_position(ra).time});
        }
    }
}

static int filling(const BwFill *fill)
{
    BwPaging paging = bw_current_root().paging;
    unsigned level, top;

    if (!fill->walked) {
        return 0;
    }
    top = fill->start ? bw_leaf_level(paging, bw_translation_bits(fill->start)) - 1
                      : bw_top_level(paging);
    for (level = bw_leaf_level(paging, bw_translation_bits(fill->translation)); level <= top;
         level++) {
        unsigned bits = bw_span_bits(paging, level);

        note_cached(deposit64(fill->vaddr, 0, bits, bits), fill->ra);
    }
    return 0;
}

static void cached_from_log(const BwTranslation *translation, uintptr_t ra)
{
    note_cached(translation->page, ra);
}

static void add_to_list(GHashTable *table, uint64_t key, Case *one)
{
    GPtrArray *filed = g_hash_table_lookup(table, GSIZE_TO_POINTER(key));

    if (!filed) {
        filed = g_ptr_array_new();
        g_hash_table_insert(table, GSIZE_TO_POINTER(key), filed);
    }
    if (!filed->len || filed->pdata[filed->len - 1] != one) {
        g_ptr_array_add(filed, one);
    }
}

static void add_case(Case *one)
{
    const BwSuspect *suspect = one->suspect;

    one->matches = matches_tables(suspect);
    if (!is_cached(suspect)) {
        add_clue(one, BW_CLUE_CACHED, (BwChange){.time = bw_now()});
    }
    add_to_list(by_page, suspect->cached.page, one);
    for (unsigned i = 0; i <= BW_MOST_LEVELS; i++) {
        if (suspect->entries[i] != BW_NO_ENTRY) {
            add_to_list(by_entry, suspect->entries[i], one);
            g_hash_table_add(frames, GSIZE_TO_POINTER(BW_PAGE_OF(suspect->entries[i])));
        }
    }
}

static void reset(size_t count)
{
    if (!frames) {
        frames = g_hash_table_new(NULL, NULL);
        by_entry = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
        by_page = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_ptr_array_unref);
    }
    g_hash_table_remove_all(frames);
    g_hash_table_remove_all(by_entry);
    g_hash_table_remove_all(by_page);
    cases = g_renew(Case, cases, count);
}

void bw_stale_blame(uint32_t interval, uint64_t until, const BwSuspect *suspects, size_t count,
                    GByteArray *out)
{
    /* Each store is urgent, since it is judged by the TLB as it was then. */
    static const BwStoreWatcher watcher = {
        .watches = watches, .changed = changed, .is_urgent = watches};

    bw_player_seek(bw_checkpoint_time(interval));
    reset(count);
    clues = out;
    for (size_t i = 0; i < count; i++) {
        cases[i] = (Case){.suspect = &suspects[i], .number = i};
        add_case(&cases[i]);
    }
    bw_watch_stores(&watcher, (BwObserver){.filling = filling, .cached_from_log = cached_from_log},
                    MIN(until, bw_checkpoint_time(interval + 1)));
}
