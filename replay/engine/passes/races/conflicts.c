#include "engine/qemu.h"

#include "engine/passes/races/conflicts.h"
#include "engine/passes/races/pairs.h"

/* In a CPU's own steps: from a read to the write that makes an update with it. */
#define UPDATE_STEPS 32
/* Between two accesses that belong together, such as a check and a use, or two turns of a loop. */
#define NEARBY_STEPS 100

static uint64_t last_store[BW_MOST_CPUS], last_locked[BW_MOST_CPUS], last_pause[BW_MOST_CPUS];

void bw_conflicts_start(void)
{
    memset(last_store, 0, sizeof(last_store));
    memset(last_locked, 0, sizeof(last_locked));
    memset(last_pause, 0, sizeof(last_pause));
}

void bw_conflicts_pause(unsigned cpu, uint64_t time)
{
    last_pause[cpu] = time;
}

/* This CPU's last access to the cell, if that was only a few steps ago. */
static const BwPastAccess *own_nearby(const BwCell *cell, const BwPoint *now)
{
    const BwPastAccess *own = &cell->latest[cell->latest[0].at.cpu != now->cpu];

    return own->at.traits && own->at.cpu == now->cpu &&
                   now->own_steps - own->at.own_steps <= NEARBY_STEPS
               ? own
               : NULL;
}

static bool is_spinning(const BwPastAccess *own, const BwPastAccess *read)
{
    unsigned cpu = read->at.cpu;

    return own->rip == read->rip &&
           (last_store[cpu] < own->at.time || last_pause[cpu] > own->at.time);
}

/* Whether the three would not give the same if the other CPU's came first or last. */
static bool is_interleaved(const BwPastAccess *own, const BwPastAccess *other,
                           const BwPastAccess *access)
{
    if (!own || own->at.time > other->at.time || own->rip == access->rip ||
        BW_HAS(access->at.traits, LOCKED)) {
        return false;
    }
    if (BW_HAS(other->at.traits, WRITES)) {
        return !BW_HAS(own->at.traits, WRITES) || BW_HAS(access->at.traits, READS);
    }
    return BW_HAS(own->at.traits, WRITES);
}

static void compare(const BwCell *cell, const BwPastAccess *other, const BwPastAccess *access,
                    uint64_t paddr, uint64_t vaddr)
{
    if (other->at.traits && !bw_is_ordered_before(&other->at, access->at.cpu) &&
        !BW_HAS(other->at.traits & access->at.traits, LOCKED)) {
        bool interleaved = is_interleaved(own_nearby(cell, &access->at), other, access);

        bw_pairs_add(other, access, paddr, vaddr,
                     interleaved << BW_PAIR_INTERLEAVED | cell->was_locked << BW_PAIR_ON_ATOMIC);
    }
}

static void add_traits(const BwCell *cell, BwPastAccess *access, bool changes, uint64_t paddr)
{
    const BwPastAccess *own = own_nearby(cell, &access->at);

    if (!BW_HAS(access->at.traits, WRITES)) {
        if (own && is_spinning(own, access)) {
            access->at.traits |= BIT(BW_IT_SPINS);
            if (!BW_HAS(own->at.traits, SPINS)) {
                bw_pairs_note_spin(access->rip);
            }
        }
        return;
    }
    access->at.traits |= changes << BW_IT_CHANGES;
    /* Code that looks, takes a lock and then writes has looked again, or does not care. */
    if (own && !BW_HAS(own->at.traits, WRITES) && last_locked[own->at.cpu] < own->at.time &&
        access->at.own_steps - own->at.own_steps <= UPDATE_STEPS) {
        /* A loop that waits for a flag and then clears it loses nothing. */
        access->at.traits |= !BW_HAS(own->at.traits, SPINS) << BW_IT_UPDATES;
        bw_pairs_note_update(own, access, paddr);
    }
}

static void access_cell(BwCell *cell, BwPastAccess access, uint64_t old, uint64_t value,
                        uint64_t paddr, uint64_t vaddr)
{
    unsigned cpu = access.at.cpu, traits = access.at.traits;
    bool is_known = BW_HAS(traits, READS) || cell->latest[0].at.traits;

    add_traits(cell, &access, !is_known || value != (BW_HAS(traits, READS) ? old : cell->value),
               paddr);
    cell->was_locked |= BW_HAS(traits, LOCKED);
    if (cell->write.at.cpu != cpu) {
        compare(cell, &cell->write, &access, paddr, vaddr);
    }
    for (unsigned i = 0; i < 2 && BW_HAS(traits, WRITES); i++) {
        if (cell->latest[i].at.cpu != cpu && !BW_HAS(cell->latest[i].at.traits, WRITES)) {
            compare(cell, &cell->latest[i], &access, paddr, vaddr);
        }
    }
    if (BW_HAS(traits, READS) && cell->write.at.traits) {
        bw_order_learn(cpu, &cell->write.at);
        access.at.knowledge = bw_point_at(cpu, access.at.time).knowledge;
    }
    if (BW_HAS(traits, WRITES)) {
        cell->write = access;
    }
    if (cell->latest[0].at.cpu != cpu) {
        cell->latest[1] = cell->latest[0];
    }
    cell->latest[0] = access;
    cell->value = value;
}

/* Runs its body for each cell of a row, with `done` at the offset of that cell's bytes. */
#define FOR_EACH_CELL(row)                                                                         \
    for (unsigned done = 0, width, end;                                                            \
         done < (row)->size && (cell = cells_from(row, done, &end, &width));)                      \
        for (; done < end; done += width, cell++)

/* Those of the row's bytes from `done` to `*end`, which lie in one line. */
static BwCell *cells_from(const BwTraceRow *row, unsigned done, unsigned *end, unsigned *width)
{
    uint64_t paddr = row->paddr + done;

    *end = MIN(row->size, done + BW_LINE_SIZE - paddr % BW_LINE_SIZE);
    return bw_shadow_cells(paddr, *end - done, row->time, width);
}

void bw_conflicts_access(const BwTraceRow *read, const BwTraceRow *write)
{
    const BwTraceRow *row = write ?: read;
    BwPastAccess access = {bw_point_at(row->cpu, row->time), row->rip};
    uint64_t old = read ? read->value : 0;
    BwCell *cell;

    access.at.traits = !!read << BW_IT_READS | !!write << BW_IT_WRITES |
                       row->locked << BW_IT_LOCKED | (read && write) << BW_IT_UPDATES;
    access.at.first_byte = row->paddr % 8;
    access.at.last_byte = (row->paddr + row->size - 1) % 8;
    FOR_EACH_CELL (row) {
        access_cell(cell, access, extract64(old, 8 * done, 8 * width),
                    extract64(row->value, 8 * done, 8 * width), row->paddr + done,
                    row->vaddr + done);
    }
    if (write) {
        last_store[row->cpu] = row->time;
    }
    if (write && row->locked) {
        last_locked[row->cpu] = row->time;
    }
}

void bw_conflicts_overwritten(const BwTraceRow *write)
{
    BwCell *cell;

    FOR_EACH_CELL (write) {
        *cell = (BwCell){0};
    }
}
