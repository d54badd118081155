#include "engine/qemu.h"

#include "engine/passes/index/origins.h"
#include "engine/passes/store_watcher.h"
#include "engine/play/file/reader.h"
#include "engine/play/player.h"

/* A table that is not born yet. */
typedef struct Unborn {
    const BwBirth *birth;
    /* The last change to each entry, made when the first one comes. A level of 0 means none. */
    BwChange *last;
} Unborn;

/* For each frame, a queue of Unborn by time. */
static GHashTable *frames;
static GByteArray *found;

static unsigned entry_count(const BwBirth *birth)
{
    return bw_entry_count(birth->paging, birth->level);
}

static void report_and_free(gpointer data)
{
    Unborn *unborn = data;

    for (unsigned i = 0; found && unborn->last && i < entry_count(unborn->birth); i++) {
        if (unborn->last[i].level) {
            BwOrigin origin = {unborn->birth->time, unborn->last[i]};

            g_byte_array_append(found, (uint8_t *)&origin, sizeof(origin));
        }
    }
    g_free(unborn->last);
    g_free(unborn);
}

static void free_queue(gpointer queue)
{
    g_queue_free_full(queue, report_and_free);
}

static GQueue *queue_of(uint64_t address)
{
    return g_hash_table_lookup(frames, GSIZE_TO_POINTER(BW_PAGE_OF(address)));
}

static bool watches(uint64_t frame)
{
    GQueue *queue = queue_of(frame);

    return queue && queue->head;
}

static void remember(Unborn *unborn, const BwChange *word)
{
    const BwBirth *birth = unborn->birth;
    BwChange entries[2];

    for (unsigned i = 0, count = bw_entries_changed(word, birth->paging, entries); i < count; i++) {
        unsigned slot = (entries[i].entry - birth->address) / bw_entry_size(birth->paging);

        if (birth->filled[slot / 8] >> slot % 8 & 1) {
            unborn->last = unborn->last ?: g_new0(BwChange, entry_count(birth));
            unborn->last[slot] = entries[i];
            unborn->last[slot].level = birth->level;
        }
    }
}

static void changed(const BwChange *word)
{
    GQueue *queue = queue_of(word->entry);

    while (queue->head && ((Unborn *)queue->head->data)->birth->time <= word->time) {
        report_and_free(g_queue_pop_head(queue));
    }
    /* Only PAE roots share a frame, so this is nearly always the first. */
    for (GList *link = queue->head; link; link = link->next) {
        const BwBirth *birth = ((Unborn *)link->data)->birth;

        if (word->entry - birth->address < bw_table_size(birth->paging, birth->level)) {
            return remember(link->data, word);
        }
    }
}

void bw_find_origins(uint32_t interval, const BwBirth *births, size_t count, GByteArray *out)
{
    static const BwStoreWatcher watcher = {.watches = watches, .changed = changed};
    uint64_t until = 0;

    /* A failure may have left the last request's births behind. */
    found = NULL;
    g_clear_pointer(&frames, g_hash_table_unref);
    frames = g_hash_table_new_full(NULL, NULL, NULL, free_queue);
    found = out;
    for (; count--; births++) {
        Unborn unborn = {births, NULL};

        if (!queue_of(births->address)) {
            g_hash_table_insert(frames, GSIZE_TO_POINTER(BW_PAGE_OF(births->address)),
                                g_queue_new());
        }
        g_queue_push_tail(queue_of(births->address), g_memdup2(&unborn, sizeof(unborn)));
        until = births->time;
    }
    bw_player_seek(bw_checkpoint_time(interval));
    bw_watch_stores(&watcher, (BwObserver){0}, MIN(until, bw_checkpoint_time(interval + 1)));
    g_hash_table_remove_all(frames);
}
