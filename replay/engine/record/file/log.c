#include "engine/qemu.h"

#include "engine/format/limits.h"
#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/usage.h"
#include "engine/machine/tcg/cpus.h"
#include "engine/record/file/log.h"
#include "engine/record/file/pacing.h"
#include "engine/record/file/page_copies.h"
#include "engine/record/file/writer.h"

/* How often the log commits while its checkpoint is put off. */
#define PIECE_NS (300 * SCALE_MS)

static const BwCheckpointHooks *hooks;
static BwJob *job;
static bool beginning_is_due, checkpoint_is_due;
static BwEventCodec codec;
static uint64_t interval_steps, last_time;
static int64_t started_ns, last_ns, running_ns;
/* Where the last piece of the log ended. */
static struct {
    uint64_t time;
    size_t bytes;
    int64_t wall_ns, running_ns;
} handed;

static void open_interval(int64_t ending_checkpoint)
{
    job = g_new0(BwJob, 1);
    job->checkpoint = ending_checkpoint;
    job->log = g_byte_array_new();
    job->console = g_array_new(false, false, sizeof(BwConsoleByte));
    job->dma_pages = bw_dma_pages_new();
    job->roots_seen = bw_roots_seen_new();
    codec = (BwEventCodec){.time = last_time};
    running_ns = 0;
    checkpoint_is_due = false;
    handed = (typeof(handed)){.time = last_time, .wall_ns = last_ns};
}

/* It holds the rest of the log, and neither that nor the CPUs' states yet. */
static BwPiece cut_piece(void)
{
    BwPiece piece = {
        .reach = {job->checkpoint - 1, job->event_count, bw_now(), get_clock() - started_ns},
        .start = handed.bytes,
        .running_ns = running_ns - handed.running_ns,
        .cut_ns = get_clock(),
    };

    handed = (typeof(handed)){bw_now(), job->log->len, get_clock(), running_ns};
    return piece;
}

static void commit_without_checkpoint(void)
{
    BwPiece piece = cut_piece();

    /* Under KVM, the log's last mark has the registers. */
    piece.cpu = bw_on_hardware ? NULL : bw_cpus_save_states();
    piece.log = g_byte_array_append(g_byte_array_new(), job->log->data + piece.start,
                                    job->log->len - piece.start);
    piece.start = 0;
    bw_writer_submit_piece(&piece);
}

static void close_interval(void)
{
    int64_t paused_since_ns = get_clock(), checkpoint = job->checkpoint;
    const GArray *written = bw_ram_written();
    BwPageCopies *copies;

    if (hooks) {
        hooks->prepare();
    }
    BW_FOR_EACH_CPU {
        bw_log_note_root();
    }
    job->time = last_time = bw_now();
    job->work = bw_pacing_take_work(paused_since_ns - last_ns);
    last_ns = get_clock();
    job->elapsed_ns = last_ns - started_ns;
    job->cpu_count = bw_vcpu_count;
    job->cpu = bw_cpus_save_states();
    job->tlb = bw_cpus_save_unsorted_tlbs();
    job->map = g_bytes_ref(bw_map_latest());
    job->pages = g_array_append_vals(g_array_new(false, false, sizeof(uint32_t)), written->data,
                                     written->len);
    job->copies = copies = bw_page_copies_make(job->pages);
    if (!bw_on_hardware) {
        job->usage = bw_usage_detach();
    }
    bw_ram_forget_writes();
    if (checkpoint) {
        BwPiece last = cut_piece();

        last.cpu = g_bytes_ref(job->cpu);
        last.log = g_byte_array_ref(job->log);
        bw_tail_add(&last);
    }
    bw_writer_submit(job, paused_since_ns);
    bw_page_copies_complete(copies);
    open_interval(checkpoint + 1);
}

void bw_log_prepare(uint64_t most_steps, const BwCheckpointHooks *checkpoint_hooks)
{
    bw_pacing_start();
    hooks = checkpoint_hooks;
    interval_steps = MIN(most_steps ?: UINT64_MAX, BW_MOST_SOFTWARE_STEPS);
}

void bw_log_begin(void)
{
    bw_set_now(0);
    started_ns = last_ns = get_clock();
    if (!bw_on_hardware) {
        bw_usage_start();
    }
    open_interval(0);
    close_interval();
}

void bw_log_begin_after_step(void)
{
    beginning_is_due = true;
    cpu_exit(bw_cpu);
}

bool bw_log_has_begun(void)
{
    return job;
}

void bw_log_add(const BwEvent *event)
{
    if (!job) {
        return;
    }
    bw_event_encode(&codec, event, job->log);
    job->event_count++;
    bw_usage_note_event(event);
    if (event->kind == BW_CONSOLE) {
        BwConsoleByte byte = {event->time, event->value};

        g_array_append_val(job->console, byte);
    } else if (event->kind == BW_DMA) {
        bw_dma_pages_note(job->dma_pages, event, job->log);
    }
}

void bw_log_note_root(void)
{
    /* On hardware the recorder sees few of them, and the timing pass all. */
    if (job && !bw_on_hardware) {
        bw_roots_seen_note(job->roots_seen);
    }
}

uint64_t bw_log_limit(void)
{
    return job ? last_time + interval_steps : UINT64_MAX;
}

void bw_log_tick(int64_t ran_ns)
{
    BwProgress progress;
    int64_t now_ns;

    if (!job) {
        if (beginning_is_due) {
            bw_log_begin();
        }
        return;
    }
    running_ns += ran_ns;
    if (bw_now() == last_time) {
        return;
    }
    progress = (BwProgress){running_ns, 0, job->log->len, job->event_count};
    checkpoint_is_due |= bw_pacing_is_full(&progress);
    /* A guest may come here after every few steps, so it seldom pays for a look at the clock. */
    if (!checkpoint_is_due && (!ran_ns || bw_pacing_is_due(&progress, false))) {
        now_ns = get_clock();
        progress.wall_ns = now_ns - last_ns;
        if (bw_pacing_is_due(&progress, !ran_ns)) {
            checkpoint_is_due = bw_pacing_can_afford(&progress);
            if (!checkpoint_is_due && bw_now() > handed.time &&
                now_ns - handed.wall_ns >= PIECE_NS) {
                commit_without_checkpoint();
            }
        }
    }
    if (bw_now() >= bw_log_limit() || (checkpoint_is_due && (!hooks || hooks->is_ready()))) {
        bw_log_checkpoint();
    }
}

void bw_log_checkpoint(void)
{
    if (job && bw_now() > last_time) {
        close_interval();
    }
}
