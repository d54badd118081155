#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/mmu/translate.h"
#include "engine/passes/races/conflicts.h"
#include "engine/passes/races/pairs.h"
#include "engine/passes/races/races.h"
#include "engine/passes/trace/probes.h"
#include "engine/play/file/reader.h"
#include "engine/play/timed_events.h"

/* So many rows stay in the second-level cache. */
#define ROWS_AT_ONCE 4096
/* IRET reads at least RIP, CS and the flags. */
#define READS_OF_IRET 3

/* From the chapter on the APIC in volume 3 of the Intel manual. */
#define XAPIC_PAGE 0xfee00000
#define XAPIC_COMMAND 0xfee00300
#define X2APIC_COMMAND 0x830
enum { DELIVER_NMI = 4, DELIVER_INIT, DELIVER_STARTUP };

/* Something besides an access that orders the running CPU. It waits until the rows are read. */
typedef struct Note {
    uint64_t time;
    enum { WALK, SEND, ARRIVAL } kind;
    union {
        uint64_t entry;
        unsigned signal;
        BwPlace place;
    };
} Note;

static GArray *notes;
static const uint64_t *stalls;
static size_t stalls_left;

/* The running CPU as the last steps left it. */
static struct {
    unsigned number;
    bool halted;
    uint64_t pauses;
} before;

/* The last step that made accesses, and how many it made. */
static uint64_t last_step, its_accesses;

static void add_note(Note note)
{
    g_array_append_val(notes, note);
}

static void note_translation(const BwTranslation *translation, uintptr_t ra)
{
    add_note((Note){bw_position(ra).time, WALK, .entry = translation->leaf_address});
}

/* A page that was filled and then mapped is ordered by the walk that finds it. */
static int filling(const BwFill *fill)
{
    if (fill->walked) {
        note_translation(fill->translation, fill->ra);
    }
    return 0;
}

static unsigned signal_of(uint32_t command)
{
    switch (extract32(command, 8, 3)) {
    case DELIVER_NMI:
        return BW_SIGNAL_NMI;
    case DELIVER_INIT:
    case DELIVER_STARTUP:
        return BW_SIGNAL_START;
    default:
        return (uint8_t)command;
    }
}

static void output(const BwEvent *write)
{
    bool is_msr = write->kind == BW_MSR_WRITE;

    if (write->address == (is_msr ? X2APIC_COMMAND : XAPIC_COMMAND)) {
        add_note((Note){write->time, SEND, .signal = signal_of(write->value)});
    } else if (!is_msr && BW_PAGE_OF(write->address) != XAPIC_PAGE) {
        add_note((Note){write->time, SEND, .signal = BW_SIGNAL_DEVICE});
    }
}

/* An IRET always ends up here, or else in after_steps. */
static bool breaks_at(uint64_t pc G_GNUC_UNUSED, uint64_t time)
{
    add_note((Note){time, ARRIVAL, .place = {bw_env->eip, bw_context()}});
    return false;
}

static void apply(const Note *note)
{
    const BwPastAccess *write;

    switch (note->kind) {
    case WALK:
        if ((write = bw_shadow_last_write(note->entry)) && write->at.traits) {
            bw_order_learn(before.number, &write->at);
        }
        break;
    case SEND:
        bw_order_send(before.number, note->signal, note->time);
        break;
    case ARRIVAL:
        if (last_step + 1 == note->time && its_accesses >= READS_OF_IRET) {
            bw_order_resume(before.number, &note->place, note->time);
        }
        break;
    }
}

static bool is_written_back(const BwTraceRow *read, const BwTraceRow *next)
{
    return next->time == read->time && next->actor == BW_ACTOR_CPU &&
           next->access == BW_ACCESS_WRITE && next->paddr == read->paddr &&
           next->size == read->size;
}

static void read_rows_and_notes(void)
{
    const Note *note = (const Note *)notes->data, *last_note = note + notes->len;
    size_t count;
    const BwTraceRow *row = bw_take_accesses(&count);

    for (; count; count--, row++) {
        for (; note < last_note && note->time <= row->time; note++) {
            apply(note);
        }
        its_accesses = row->time == last_step ? its_accesses + 1 : 1;
        last_step = row->time;
        if (row->actor != BW_ACTOR_CPU) {
            bw_conflicts_overwritten(row);
        } else if (row->access == BW_ACCESS_WRITE) {
            bw_conflicts_access(NULL, row);
        } else if (count > 1 && is_written_back(row, row + 1)) {
            bw_conflicts_access(row, row + 1);
            count--, row++;
        } else if (count > 3 && is_written_back(row, row + 2) &&
                   is_written_back(row + 1, row + 3)) {
            /* It has 16 bytes, or crosses a page. */
            bw_conflicts_access(row, row + 2);
            bw_conflicts_access(row + 1, row + 3);
            count -= 3, row += 3;
        } else {
            bw_conflicts_access(row, NULL);
        }
    }
    for (; note < last_note; note++) {
        apply(note);
    }
    g_array_set_size(notes, 0);
}

static void on_delivery(unsigned signal, uint64_t time)
{
    const BwDelivery *delivery = &bw_vcpu->last_delivery;

    /* Code that waits in HLT goes on only because of the interrupt. */
    if (!before.halted) {
        bw_order_interrupt(before.number, &(BwPlace){delivery->rip, delivery->context}, time);
    }
    bw_order_receive(before.number, signal);
    bw_order_receive(before.number, BW_SIGNAL_DEVICE);
}

static void on_switch(uint64_t time)
{
    for (; stalls_left && *stalls <= time; stalls_left--, stalls++) {
        bw_pairs_note_stall(bw_point_at(before.number, *stalls));
    }
    bw_order_switch(before.number, bw_vcpu->number, time);
}

static void follow_own_step(uint64_t time)
{
    size_t count;
    const BwEvent *events = bw_timed_events(bw_checkpoint_before(time), &count);

    for (size_t i = bw_timed_position(); i-- && events[i].time == time;) {
        const BwEvent *event = &events[i];

        if (event->kind == BW_INTERRUPT || event->kind == BW_NMI) {
            on_delivery(event->kind == BW_NMI ? BW_SIGNAL_NMI : (uint8_t)event->value, time);
        } else if (event->kind == BW_RESET) {
            bw_order_receive(event->cpu, BW_SIGNAL_START);
        } else if (event->kind == BW_SWITCH) {
            on_switch(time);
        }
    }
}

static void look_at_cpu(void)
{
    before.number = bw_vcpu->number;
    before.halted = bw_cpu->halted;
    before.pauses = bw_vcpu->pauses;
}

static void after_steps(uint64_t start)
{
    if (bw_now() == start + 1) {
        follow_own_step(start);
    }
    if (bw_vcpu->number == before.number) {
        breaks_at(0, bw_now());
    }
    read_rows_and_notes();
    if (bw_vcpu->number == before.number && bw_vcpu->pauses != before.pauses) {
        bw_conflicts_pause(before.number, bw_now());
    }
    look_at_cpu();
}

void bw_find_races(uint64_t start, uint64_t until, const uint64_t *its_stalls, size_t stall_count,
                   GByteArray *out)
{
    const BwFilter everything = {.accesses = BIT(BW_ACCESS_READ) | BIT(BW_ACCESS_WRITE),
                                 .actors = BIT(BW_ACTOR_CPU) | BIT(BW_ACTOR_DMA)};
    const BwObserver observer = {
        .breaks_at = breaks_at,
        .after_steps = after_steps,
        .output = output,
        .filling = filling,
        .cached_from_log = note_translation,
        .probes = &bw_access_probes,
    };

    notes = notes ?: g_array_sized_new(false, false, sizeof(Note), 64);
    g_array_set_size(notes, 0);
    stalls = its_stalls;
    stalls_left = stall_count;
    its_accesses = 0;
    look_at_cpu();
    bw_order_start();
    bw_shadow_clear();
    bw_conflicts_start();
    bw_pairs_start(start);

    bw_filter_set((const uint8_t *)&everything, sizeof(everything));
    bw_probes_choose(everything.accesses, bw_filter_hull());
    bw_observe_accesses(observer, until, ROWS_AT_ONCE);
    bw_pairs_list(out);
    bw_shadow_clear();
}
