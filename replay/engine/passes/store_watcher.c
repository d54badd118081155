#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/passes/store_watcher.h"
#include "engine/play/player.h"

#define WORDS (BW_PAGE_SIZE / 8)
#define PASS_ON(callback, ...) (other.callback ? other.callback(__VA_ARGS__) : (void)0)

/* The words from `first` up to `end` of a frame that the current step writes. */
typedef struct Pending {
    uint64_t frame;
    const uint64_t *memory;
    unsigned first, end;
    uint64_t old[WORDS];
    uint8_t turns[WORDS];
} Pending;

static const BwStoreWatcher *watcher;
/* The caller's observer, and the one that passes its calls on to that. */
static BwObserver other, own;
static BwChange step;
static Pending *pending;
static size_t pending_count, pending_room;
static bool cpu_has_stored;

static void report(Pending *frame, BwWriter writer)
{
    for (unsigned i = frame->first; i < frame->end; i++) {
        if (frame->memory[i] != frame->old[i]) {
            BwChange change = step;

            change.entry = frame->frame + i * 8;
            change.turn = frame->turns[i]++;
            change.old = frame->old[i];
            change.new = frame->old[i] = frame->memory[i];
            change.writer = writer;
            watcher->changed(&change);
        }
    }
}

static void report_cpu_stores(void)
{
    for (size_t i = 0; cpu_has_stored && i < pending_count; i++) {
        report(&pending[i], BW_BY_CPU);
    }
}

static void end_step(void)
{
    report_cpu_stores();
    pending_count = 0;
    cpu_has_stored = false;
}

static void note_words(Pending *frame, unsigned first, unsigned end)
{
    for (unsigned i = first; i < end; i++) {
        frame->old[i] = frame->memory[i];
        frame->turns[i] = 0;
    }
}

static Pending *note(uint64_t paddr, unsigned size, BwPosition here)
{
    unsigned first = BW_IN_PAGE(paddr) / 8, end = (BW_IN_PAGE(paddr) + size + 7) / 8;
    Pending *frame = pending;

    if (!pending_count || here.time != step.time) {
        end_step();
        step = (BwChange){
            .time = here.time, .rip = here.rip, .cr3 = bw_env->cr[3], .cpu = bw_vcpu->number};
    }
    while (frame < pending + pending_count && frame->frame != BW_PAGE_OF(paddr)) {
        frame++;
    }
    if (frame == pending + pending_count) {
        if (pending_count == pending_room) {
            pending_room = pending_room * 2 + 4;
            pending = g_renew(Pending, pending, pending_room);
        }
        frame = &pending[pending_count++];
        frame->frame = BW_PAGE_OF(paddr);
        frame->memory = (const uint64_t *)bw_map_host(frame->frame);
        frame->first = frame->end = first;
    }
    note_words(frame, first, frame->first);
    note_words(frame, frame->end, end);
    frame->first = MIN(frame->first, first);
    frame->end = MAX(frame->end, end);
    return frame;
}

static bool watches(uint64_t paddr)
{
    return watcher->watches(BW_PAGE_OF(paddr)) && bw_map_find(paddr);
}

static int watch_flags(uint64_t vaddr, uint64_t paddr)
{
    return (watches(paddr) ? BP_MEM_WRITE : 0) |
           (other.watch_flags ? other.watch_flags(vaddr, paddr) : 0);
}

static void watched_access(uint64_t vaddr, uint64_t paddr, unsigned size, int flags, uintptr_t ra)
{
    if (flags & BP_MEM_WRITE && watches(paddr)) {
        if (watcher->is_urgent && watcher->is_urgent(BW_PAGE_OF(paddr))) {
            bw_stop_after_step(ra);
        }
        note(paddr, size, bw_position(ra));
        if (watcher->storing) {
            watcher->storing(paddr, bw_position(ra));
        }
        cpu_has_stored = true;
    }
    PASS_ON(watched_access, vaddr, paddr, size, flags, ra);
}

/* The frames of the write in progress, by index. One RAM page can have several addresses. */
static size_t written[8], written_count;

static void before_write(const BwEvent *event, uint64_t paddr, const uint8_t *bytes, size_t size,
                         uintptr_t ra)
{
    PASS_ON(before_write, event, paddr, bytes, size, ra);
    if (watches(paddr) && written_count < ARRAY_SIZE(written)) {
        Pending *frame = note(paddr, size, (BwPosition){event->time, event->rip});

        report_cpu_stores();
        written[written_count++] = frame - pending;
        if (event->kind == BW_DMA) {
            bw_request_attention();
        }
    }
}

static void after_write(const BwEvent *event)
{
    while (written_count) {
        report(&pending[written[--written_count]], bw_event_writer(event));
    }
    PASS_ON(after_write, event);
}

static void control_write(void)
{
    watcher->control_write();
    bw_request_attention();
}

static void after_steps(uint64_t start)
{
    end_step();
    if (watcher->after_step) {
        watcher->after_step();
    }
    PASS_ON(after_steps, start);
}

void bw_watch_stores(const BwStoreWatcher *with, BwObserver observer, uint64_t until)
{
    watcher = with;
    other = observer;
    pending_count = written_count = 0;
    cpu_has_stored = false;
    observer.watch_flags = watch_flags;
    observer.watched_access = watched_access;
    observer.before_write = before_write;
    observer.after_write = after_write;
    observer.control_write = with->control_write ? control_write : NULL;
    observer.after_steps = after_steps;
    own = observer;
    bw_flush_soft_tlbs();
    bw_keep_watching_stores(until);
}

void bw_keep_watching_stores(uint64_t until)
{
    bw_player_observe(&own, until);
}

unsigned bw_entries_changed(const BwChange *word, BwPaging paging, BwChange entries[2])
{
    unsigned size = bw_entry_size(paging), count = 0;

    for (unsigned at = 0; at < 8; at += size) {
        BwChange *entry = &entries[count];

        *entry = *word;
        entry->entry += at;
        entry->old = extract64(word->old, at * 8, size * 8);
        entry->new = extract64(word->new, at * 8, size * 8);
        count += entry->old != entry->new;
    }
    return count;
}
