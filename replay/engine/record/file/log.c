#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/usage.h"
#include "engine/machine/tcg/cpus.h"
#include "engine/record/file/log.h"
#include "engine/record/file/page_copies.h"
#include "engine/record/file/writer.h"

/* A seek replays up to one interval, so this is about the longest that it takes. */
#define MOST_RUNNING_NS (100 * SCALE_MS)
/* Under KVM a checkpoint costs an exit for each page in use, and waypoints shorten the seeks. */
#define MOST_RUNNING_NS_ON_HARDWARE (400 * SCALE_MS)
/* What a killed recorder loses of a guest that mostly sleeps. */
#define MOST_WALL_NS (500 * SCALE_MS)
/* The writer needs about as long for these as the guest runs in an interval. */
#define MOST_WRITTEN_PAGES 4096
#define MOST_SUMMARY_NOTES (1 << 17)
#define MOST_LOG_BYTES (4 * MiB)

static const BwCheckpointHooks *hooks;
static BwJob *job;
static bool beginning_is_due, checkpoint_is_due;
static BwEventCodec codec;
static uint64_t interval_steps, last_time;
static int64_t started_ns, last_ns, running_ns;

static void open_interval(void)
{
    job = g_new0(BwJob, 1);
    job->log = g_byte_array_new();
    job->console = g_array_new(false, false, sizeof(BwConsoleByte));
    job->roots_seen = bw_roots_seen_new();
    codec = (BwEventCodec){.time = last_time};
    running_ns = 0;
    checkpoint_is_due = false;
}

static void close_interval(void)
{
    int64_t paused_since_ns = get_clock();
    const GArray *written = bw_ram_written();
    BwPageCopies *copies;

    if (hooks) {
        hooks->prepare();
    }
    BW_FOR_EACH_CPU {
        bw_log_note_root();
    }
    job->time = last_time = bw_now();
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
        job->summary = bw_usage_take();
    }
    bw_ram_forget_writes();
    bw_writer_submit(job, paused_since_ns);
    bw_page_copies_complete(copies);
    open_interval();
}

void bw_log_prepare(uint64_t most_steps, const BwCheckpointHooks *checkpoint_hooks)
{
    hooks = checkpoint_hooks;
    interval_steps = most_steps;
}

void bw_log_begin(void)
{
    bw_set_now(0);
    started_ns = get_clock();
    if (!bw_on_hardware) {
        bw_usage_start();
    }
    open_interval();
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
    return job && interval_steps ? last_time + interval_steps : UINT64_MAX;
}

static bool interval_is_full(int64_t ran_ns)
{
    return running_ns >= (bw_on_hardware ? MOST_RUNNING_NS_ON_HARDWARE : MOST_RUNNING_NS) ||
           bw_ram_written()->len >= MOST_WRITTEN_PAGES || job->log->len >= MOST_LOG_BYTES ||
           (!bw_on_hardware && bw_usage_count() >= MOST_SUMMARY_NOTES) ||
           (!ran_ns && get_clock() - last_ns >= MOST_WALL_NS);
}

void bw_log_tick(int64_t ran_ns)
{
    if (!job) {
        if (beginning_is_due) {
            bw_log_begin();
        }
        return;
    }
    running_ns += ran_ns;
    checkpoint_is_due |= bw_now() > last_time && interval_is_full(ran_ns);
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
