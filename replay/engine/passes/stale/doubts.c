#include "engine/qemu.h"

#include <xxhash.h>

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/passes/stale/doubts.h"
#include "engine/passes/stale/ipis.h"

/*
 * A writer's shootdown ends so many of its own steps after its last flush. That is several turns,
 * so a CPU that polls for requests has had its chance too. listings/stale.py quotes the number.
 */
#define SHOOTDOWN_STEPS 100000
/* From a local flush to the interrupt that belongs to it, if the writer need not wait for a lock.
 */
#define STEPS_TO_SEND 200
#define PAUSE_OPCODE 0x90f3

/* A time that is yet to come is shared by pointer, and is BW_NEVER until then. */
typedef uint64_t Future;

/* A writer's last flush of some kind. Its time is 0 if there was none. */
typedef struct BwWriterFlush {
    uint64_t time;
    unsigned cpu;
    /* Where a walk of the flushed address ended, which tells address spaces apart. */
    uint64_t entry;
    const Future *shootdown_end;
} Flush;

typedef struct Writer {
    Flush of_all, of_anything;
    /* Its count of steps at its last flush, and when it last had a reason to wait. */
    uint64_t steps_at_flush, steps_at_wait;
    /* When it last flushed, or was last seen to run. */
    uint64_t last_seen;
    Future *shootdown_end, *next_run;
    /* When it last sent each CPU an interrupt. */
    uint64_t last_ipi[BW_MOST_CPUS];
} Writer;

typedef struct PageFlush {
    const BwThread *thread;
    uint64_t page;
    Flush flush;
} PageFlush;

typedef struct Doubt {
    uint64_t use_number, time, flushed;
    unsigned cpu;
    BwDuty duty;
    const Writer *writer;
    /* Where the writer was parked, or 0 if that is no evidence. */
    uint64_t stack;
    /* Set if the use was on another CPU than the writer's. */
    const Future *next_run;
    /* Set if that CPU was passed over. */
    const Future *shootdown_end;
} Doubt;

typedef enum Standing { REFUTED, OPEN, PROVEN } Standing;

static const Future already = 0, never = BW_NEVER;

static GPtrArray *futures;
static Future *next_ipi[BW_MOST_CPUS];
/* A Writer for each thread, and the set of PageFlush for the translations that they spoiled. */
static GHashTable *writers, *page_flushes;
static GArray *doubts;
static bool has_flushed;

static const Future *await(Future **future)
{
    if (!*future) {
        *future = g_memdup2(&never, sizeof(never));
        g_ptr_array_add(futures, *future);
    }
    return *future;
}

static void fulfil(Future **future, uint64_t time)
{
    if (*future) {
        **future = time;
        *future = NULL;
    }
}

static guint hash_page_flush(gconstpointer one)
{
    return XXH3_64bits(one, offsetof(PageFlush, flush));
}

static gboolean are_one_page_flush(gconstpointer one, gconstpointer other)
{
    return !memcmp(one, other, offsetof(PageFlush, flush));
}

void bw_doubts_start(void)
{
    if (!doubts) {
        futures = g_ptr_array_new_with_free_func(g_free);
        writers = g_hash_table_new_full(NULL, NULL, NULL, g_free);
        page_flushes = g_hash_table_new_full(hash_page_flush, are_one_page_flush, g_free, NULL);
        doubts = g_array_new(false, false, sizeof(Doubt));
    }
    g_ptr_array_set_size(futures, 0);
    g_hash_table_remove_all(writers);
    g_hash_table_remove_all(page_flushes);
    g_array_set_size(doubts, 0);
    memset(next_ipi, 0, sizeof(next_ipi));
    bw_ipis_start();
}

static Writer *running_writer(void)
{
    return bw_running_thread() ? g_hash_table_lookup(writers, bw_running_thread()) : NULL;
}

static Flush *page_flush_for(const BwThread *thread, uint64_t page)
{
    PageFlush key = {.thread = thread, .page = page};
    PageFlush *known = g_hash_table_lookup(page_flushes, &key);

    if (!known) {
        known = g_memdup2(&key, sizeof(key));
        g_hash_table_add(page_flushes, known);
    }
    return &known->flush;
}

BwDuty bw_duty_adopt(const BwCase *given)
{
    BwDuty duty = {.store_cpu = bw_vcpu->number};

    duty.thread = given->writer == BW_BY_DMA ? NULL : bw_thread_adopt(given->time);
    if (!duty.thread || duty.thread->finished != BW_NEVER) {
        return duty;
    }
    if (!running_writer()) {
        g_hash_table_insert(writers, duty.thread, g_new0(Writer, 1));
    }
    /* Any INVLPG empties the paging-structure caches. */
    duty.page_flush =
        given->is_table ? &running_writer()->of_anything : page_flush_for(duty.thread, given->page);
    duty.first_ipi = bw_ipi_is_pending(given->cpu) ? &already : await(&next_ipi[given->cpu]);
    return duty;
}

static uint64_t last_entry_for(uint64_t vaddr)
{
    BwRoot root = bw_current_root();
    BwWalk walk = root.paging == BW_PAGING_OFF ? (BwWalk){0} : bw_walk(root, vaddr, true);

    return walk.count ? walk.entries[walk.count - 1].address : BW_NO_ENTRY;
}

static bool end_shootdown_if_due(Writer *writer, uint64_t time)
{
    uint64_t steps = bw_running_thread_steps(time) - writer->steps_at_wait;

    if (!writer->shootdown_end || steps < SHOOTDOWN_STEPS) {
        return false;
    }
    fulfil(&writer->shootdown_end, time - (steps - SHOOTDOWN_STEPS));
    return true;
}

void bw_doubts_note_flush(const uint64_t *vaddr, uint64_t time)
{
    Writer *writer = running_writer();
    Flush flush;

    if (!writer) {
        return;
    }
    end_shootdown_if_due(writer, time);
    flush = (Flush){time, bw_vcpu->number, vaddr ? last_entry_for(*vaddr) : BW_NO_ENTRY,
                    await(&writer->shootdown_end)};
    writer->steps_at_flush = writer->steps_at_wait = bw_running_thread_steps(time);
    writer->last_seen = time;
    writer->of_anything = flush;
    writer->of_all = vaddr ? writer->of_all : flush;
    for (size_t i = 0; vaddr && i < ARRAY_SIZE(bw_page_sizes); i++) {
        PageFlush key = {.thread = bw_running_thread(),
                         .page = deposit64(*vaddr, 0, bw_page_sizes[i], bw_page_sizes[i])};
        PageFlush *known = g_hash_table_lookup(page_flushes, &key);

        if (known) {
            known->flush = flush;
        }
    }
    has_flushed = true;
}

void bw_doubts_note_output(const BwEvent *write)
{
    unsigned targets = bw_ipis_note_output(write);
    Writer *writer = targets ? running_writer() : NULL;

    for (unsigned cpu = 0; targets >> cpu; cpu++) {
        if (targets >> cpu & 1) {
            fulfil(&next_ipi[cpu], write->time);
            if (writer) {
                writer->last_ipi[cpu] = write->time;
            }
        }
    }
}

bool bw_doubts_after_step(void)
{
    Writer *writer = running_writer();
    bool has_news = has_flushed && bw_vcpu_count > 1;

    bw_ipis_after_step();
    has_flushed = false;
    if (writer) {
        fulfil(&writer->next_run, bw_now());
        /* While another shootdown goes on, it may be waiting for the lock to make its own. */
        if (bw_ipis_were_under_way(writer->last_seen)) {
            writer->steps_at_wait = bw_running_thread()->steps;
        }
        writer->last_seen = bw_now();
        has_news |= end_shootdown_if_due(writer, bw_now());
    }
    return has_news;
}

/* The writer's own flush that covers the entry, or NULL. */
static const Flush *own_flush(const BwCase *given, const BwDuty *duty, const BwSuspect *suspect)
{
    const Writer *writer = g_hash_table_lookup(writers, duty->thread);
    const Flush *flush = duty->page_flush;

    /*
     * A CPU that leaves a process needs no interrupt, and may leave while the shootdown goes on.
     * And a writer that reclaims other processes' pages can flush for reasons of its own.
     */
    if (suspect->cached.rights & PG_USER_MASK && bw_threads_have_seen_user_mode()) {
        return flush->time > given->time && flush->entry == given->entry &&
                       *flush->shootdown_end != BW_NEVER
                   ? flush
                   : NULL;
    }
    flush = flush->time > given->time ? flush : &writer->of_all;
    return flush->time > given->time ? flush : NULL;
}

bool bw_is_passed_over(const BwCase *given, const BwDuty *duty, const BwSuspect *suspect)
{
    const Flush *flush = own_flush(given, duty, suspect);

    return flush && flush->cpu != suspect->cpu &&
           (*duty->first_ipi == BW_NEVER || *duty->first_ipi > *flush->shootdown_end);
}

void bw_doubts_add(const BwCase *given, const BwDuty *duty, const BwBinding *binding,
                   uint64_t use_number, uint64_t time)
{
    const BwThread *thread = duty->thread;
    Writer *writer = g_hash_table_lookup(writers, thread);
    Doubt doubt = {.use_number = use_number,
                   .time = time,
                   .flushed = binding->flushed,
                   .cpu = given->cpu,
                   .duty = *duty,
                   .writer = writer};
    bool is_remote = given->cpu != duty->store_cpu || given->cpu != thread->cpu;

    if (bw_thread_is_parked(thread) && !(is_remote && thread->is_interrupted)) {
        doubt.stack = thread->parked_stack;
        doubt.next_run = is_remote ? await(&writer->next_run) : NULL;
    }
    if (bw_is_passed_over(given, duty, &binding->suspect)) {
        doubt.shootdown_end = own_flush(given, duty, &binding->suspect)->shootdown_end;
    } else if (is_remote && !bw_thread_is_parked(thread) && !bw_threads_have_seen_user_mode() &&
               !own_flush(given, duty, &binding->suspect)) {
        /* It may have forgotten its own TLB too, which only the recording's end can show. */
        doubt.shootdown_end = &never;
    }
    if (doubt.stack || doubt.shootdown_end) {
        g_array_append_val(doubts, doubt);
    }
}

static bool has_flushed_since(const Doubt *doubt)
{
    return MAX(doubt->writer->of_all.time, doubt->duty.page_flush->time) >= doubt->time;
}

static Standing by_rest(const Doubt *doubt, const BwVerdictRequest *request)
{
    const BwThread *thread = doubt->duty.thread;

    if (!doubt->stack || thread->finished != BW_NEVER || has_flushed_since(doubt) ||
        doubt->writer->last_ipi[doubt->cpu] > doubt->time ||
        !bw_thread_rests_at(thread, doubt->stack)) {
        return REFUTED;
    }
    /* It was waiting for that CPU's flush. */
    if (doubt->next_run && *doubt->next_run != BW_NEVER && doubt->flushed < *doubt->next_run) {
        return REFUTED;
    }
    return request->is_last &&
                   (request->guest_ended || !bw_thread_may_be_cut_off(thread, doubt->time))
               ? PROVEN
               : OPEN;
}

static bool has_just_paused(void)
{
    uint64_t paddr;

    return bw_translate(bw_linear(bw_env->eip) - 2, &paddr) && bw_map_find(paddr) &&
           BW_IN_PAGE(paddr) < BW_PAGE_SIZE - 1 && lduw_le_p(bw_map_host(paddr)) == PAUSE_OPCODE;
}

/* At the recording's end: whether the writer was not about to send an interrupt. */
static bool had_moved_on(const Doubt *doubt, bool guest_ended)
{
    const BwThread *thread = doubt->duty.thread;
    bool is_halted = bw_vcpus[thread->cpu].cpu->halted, is_waiting = false;

    if (bw_thread_is_parked(thread)) {
        return !thread->is_interrupted && (guest_ended || is_halted);
    }
    BW_WITH_CPU (&bw_vcpus[thread->cpu]) {
        is_waiting = has_just_paused();
    }
    is_waiting |= doubt->shootdown_end != &never &&
                  thread->steps - doubt->writer->steps_at_flush > STEPS_TO_SEND;
    return is_halted || (guest_ended && (is_waiting || thread->cpu == bw_vcpu->number));
}

static Standing by_passing_over(const Doubt *doubt, const BwVerdictRequest *request)
{
    uint64_t reached = MIN(*doubt->duty.first_ipi, doubt->flushed);

    if (!doubt->shootdown_end || (doubt->shootdown_end == &never && has_flushed_since(doubt))) {
        return REFUTED;
    }
    if (MIN(*doubt->shootdown_end, doubt->duty.thread->finished) < reached &&
        doubt->shootdown_end != &never) {
        return PROVEN;
    }
    if (reached < bw_now()) {
        return REFUTED;
    }
    return request->is_last && had_moved_on(doubt, request->guest_ended) ? PROVEN : OPEN;
}

/* While the newest doubt is open the replay goes on anyway, so the older ones can wait. */
bool bw_doubts_settle(const BwVerdictRequest *request, GArray *unflushed)
{
    while (doubts->len) {
        const Doubt *doubt = &g_array_index(doubts, Doubt, doubts->len - 1);
        Standing standing = MAX(by_rest(doubt, request), by_passing_over(doubt, request));

        if (standing == OPEN && !request->is_last) {
            return true;
        }
        if (standing == PROVEN) {
            g_array_append_val(unflushed, doubt->use_number);
        }
        g_array_set_size(doubts, doubts->len - 1);
    }
    return false;
}
