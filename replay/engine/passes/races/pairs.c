#include "engine/qemu.h"

#include "engine/passes/races/pairs.h"
#include "engine/play/file/failure.h"

/* A read's pair waits here for the write that may make it part of an update. */
#define MOST_WAITING 16
/* Code that writes itself anew can race at ever more addresses. */
#define MOST_ROWS (1 << 20)
#define LATEST_STALLS 32

static struct {
    unsigned count;
    BwRaceRow rows[MOST_WAITING];
} waiting[BW_MOST_CPUS];

static GHashTable *rows, *spinning;
static GArray *stalls;
static uint64_t counted_from;

static guint hash_row(gconstpointer key)
{
    const BwRaceRow *row = key;

    return (row->first.rip * 31 + row->second.rip) * 31 + row->first.traits + row->second.traits;
}

static gboolean is_alike(gconstpointer one, gconstpointer other)
{
    const BwRaceRow *a = one, *b = other;

    return a->first.rip == b->first.rip && a->second.rip == b->second.rip &&
           a->first.traits == b->first.traits && a->second.traits == b->second.traits &&
           a->traits == b->traits;
}

void bw_pairs_start(uint64_t start)
{
    if (!rows) {
        rows = g_hash_table_new_full(hash_row, is_alike, g_free, NULL);
        spinning = g_hash_table_new(NULL, NULL);
        stalls = g_array_new(false, false, sizeof(BwPoint));
    }
    g_hash_table_remove_all(rows);
    g_hash_table_remove_all(spinning);
    g_array_set_size(stalls, 0);
    memset(waiting, 0, sizeof(waiting));
    counted_from = start;
}

static void file_row(const BwRaceRow *row)
{
    BwRaceRow *known = g_hash_table_lookup(rows, row);

    if (!known && g_hash_table_size(rows) == MOST_ROWS) {
        bw_fail(BW_REFUSED, row->second.time, "more than %u pairs of instructions race", MOST_ROWS);
    } else if (!known) {
        g_hash_table_add(rows, g_memdup2(row, sizeof(*row)));
    } else {
        uint64_t count = known->count + 1;

        if (row->steps_from_stall < known->steps_from_stall) {
            *known = *row;
        }
        known->count = count;
    }
}

static BwRacer racer_of(const BwPastAccess *access, uint64_t paddr)
{
    const BwPoint *at = &access->at;

    return (BwRacer){at->time,
                     access->rip,
                     paddr - (paddr - at->first_byte) % 8,
                     (unsigned)(at->last_byte - at->first_byte) % 8 + 1,
                     at->cpu,
                     at->traits};
}

static void find_stall(BwRaceRow *row, const BwPoint *first, const BwPoint *second)
{
    row->stall = UINT64_MAX;
    row->steps_from_stall = UINT32_MAX;
    for (unsigned i = stalls->len - MIN(stalls->len, LATEST_STALLS); i < stalls->len; i++) {
        const BwPoint *stall = &g_array_index(stalls, BwPoint, i);
        uint32_t steps = UINT32_MAX;

        if (stall->cpu == first->cpu && stall->time > first->time) {
            steps = stall->own_steps - first->own_steps;
        } else if (stall->cpu == second->cpu && stall->time < first->time) {
            steps = second->own_steps - stall->own_steps;
        }
        if (steps < row->steps_from_stall) {
            row->stall = stall->time;
            row->steps_from_stall = steps;
        }
    }
}

void bw_pairs_add(const BwPastAccess *first, const BwPastAccess *second, uint64_t paddr,
                  uint64_t vaddr, unsigned traits)
{
    BwRaceRow row = {racer_of(first, paddr), racer_of(second, paddr), .count = 1, .traits = traits};
    BwRaceRow *queue = waiting[row.second.cpu].rows;
    unsigned *count = &waiting[row.second.cpu].count;

    if (row.second.time < counted_from) {
        return;
    }
    /* Two accesses can meet in several cells. */
    for (unsigned i = *count; i-- && queue[i].second.time == row.second.time;) {
        if (queue[i].first.time == row.first.time && queue[i].second.paddr == row.second.paddr) {
            queue[i].first.traits |= row.first.traits;
            queue[i].second.traits |= row.second.traits;
            queue[i].traits |= traits;
            return;
        }
    }
    row.vaddr = vaddr - (paddr - row.second.paddr);
    find_stall(&row, &first->at, &second->at);
    if (*count == MOST_WAITING) {
        file_row(queue);
        memmove(queue, queue + 1, --*count * sizeof(row));
    }
    queue[(*count)++] = row;
}

void bw_pairs_note_update(const BwPastAccess *read, const BwPastAccess *write, uint64_t paddr)
{
    BwRaceRow *queue = waiting[read->at.cpu].rows;

    for (unsigned i = waiting[read->at.cpu].count; i-- && queue[i].second.time >= read->at.time;) {
        BwRacer *racer = &queue[i].second;

        if (racer->time != read->at.time || paddr - racer->paddr >= racer->size) {
            continue;
        }
        if (BW_HAS(write->at.traits, LOCKED)) {
            queue[i].traits |= BIT(BW_PAIR_ON_ATOMIC);
        } else {
            racer->traits |= write->at.traits & (BIT(BW_IT_UPDATES) | BIT(BW_IT_CHANGES));
        }
    }
}

void bw_pairs_note_spin(uint64_t rip)
{
    g_hash_table_add(spinning, GSIZE_TO_POINTER(rip));
}

void bw_pairs_note_stall(BwPoint point)
{
    g_array_append_val(stalls, point);
}

static void mark_spin(BwRacer *racer)
{
    if (g_hash_table_contains(spinning, GSIZE_TO_POINTER(racer->rip))) {
        racer->traits |= BIT(BW_IT_SPINS);
    }
}

void bw_pairs_list(GByteArray *out)
{
    GHashTableIter all;
    gpointer found;

    for (unsigned cpu = 0; cpu < BW_MOST_CPUS; cpu++) {
        for (unsigned i = 0; i < waiting[cpu].count; i++) {
            file_row(&waiting[cpu].rows[i]);
        }
        waiting[cpu].count = 0;
    }
    for (g_hash_table_iter_init(&all, rows); g_hash_table_iter_next(&all, &found, NULL);) {
        BwRaceRow row = *(BwRaceRow *)found;

        mark_spin(&row.first);
        mark_spin(&row.second);
        g_byte_array_append(out, (uint8_t *)&row, sizeof(row));
    }
}
