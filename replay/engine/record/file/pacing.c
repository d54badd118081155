#include "engine/qemu.h"

#include "engine/format/limits.h"
#include "engine/machine/memory/footprint.h"
#include "engine/machine/memory/ram.h"
#include "engine/machine/memory/usage.h"
#include "engine/machine/vcpu.h"
#include "engine/process/cache.h"
#include "engine/record/file/pacing.h"

/* A seek replays up to one interval, so this is about the longest that it usually takes. */
#define USUAL_RUNNING_NS (100 * SCALE_MS)
/* Under KVM a checkpoint costs an exit for each page in use, and waypoints shorten the seeks. */
#define USUAL_RUNNING_NS_ON_HARDWARE (400 * SCALE_MS)
/* For a guest that mostly sleeps. */
#define USUAL_WALL_NS (500 * SCALE_MS)
#define USUAL_LOG_BYTES (4 * MiB)

/* An interval lasts at least this many times as long as its checkpoint takes. */
#define SHARE 5
/* What cheap checkpoints leave of their share is kept for a burst, up to this much. */
#define MOST_SAVED_NS (250 * SCALE_MS)
/* A boot begins with a larger burst. */
#define SAVED_AT_START_NS NANOSECONDS_PER_SECOND
/* So many entries of a TLB or a summary take as long to store as one page does. */
#define ENTRIES_LIKE_A_PAGE 32
/* With more pages than this waiting for the writer, the guest might have to wait too. */
#define CACHED_PAGES (BW_CACHE_FOR_PAGES / BW_PAGE_SIZE)
/* The estimate weighs as much as this work. Small checkpoints teach little but their fixed cost. */
#define WEIGHT_OF_ESTIMATE 4096
#define LEAST_WORK_TO_LEARN_FROM 1024
/* On a busy host the guest is slow too. Past this, the writer is rather waiting for its disk. */
#define MOST_SLOWDOWN 2

/* It is less than a page, so an interval whose pages came by DMA gains nothing by going on. */
#define LOG_BYTES_FOR_A_PAGE (3 * KiB)
#define MOST_LOG_BYTES (128 * MiB)
/* The timing pass adds events of its own. */
#define MOST_EVENTS (BW_MOST_EVENTS / 4 * (bw_on_hardware ? 1 : 3))
#define MOST_NOTES_BESIDE_PAGES (1 << 20)
#define MOST_RUNNING_NS (100 * NANOSECONDS_PER_SECOND)

static int64_t ns_per_page = 15000;
/* Below 0, it is a debt. */
static int64_t saved_ns = SAVED_AT_START_NS;
/* How much longer than their estimates the checkpoints have taken, since the last one began. */
static int64_t overrun_ns;
/* How long the guest has waited for the current checkpoint. */
static int64_t waited_ns;
/* The writer's own: what it has spent on the current checkpoint. */
static int64_t spent_ns, processor_spent_ns;
static uint64_t backlog, footprint_at_start;
/* For tests. Unless it is 0, an interval ends with this many written pages, whatever the time. */
static uint64_t fixed_pages;

void bw_pacing_start(void)
{
    fixed_pages = g_ascii_strtoull(getenv("BACKWALK_CHECKPOINT_PAGES") ?: "", NULL, 10);
}

static uint64_t work_so_far(void)
{
    uint64_t entries = bw_usage_count();

    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        entries += bw_vcpus[i].tlb.in_spaces + bw_vcpus[i].tlb.global.count;
    }
    return bw_ram_written()->len + entries / ENTRIES_LIKE_A_PAGE;
}

bool bw_pacing_is_due(const BwProgress *progress, bool is_idle)
{
    return progress->running_ns >=
               (bw_on_hardware ? USUAL_RUNNING_NS_ON_HARDWARE : USUAL_RUNNING_NS) ||
           (is_idle && progress->wall_ns >= USUAL_WALL_NS);
}

/*
 * A page's first version must be stored sooner or later, so to wait saves nothing. Those are free,
 * as long as they fit the cache, and so cannot hold up a guest that writes them again.
 */
static BwWork estimate(void)
{
    BwWork work = {.pages = work_so_far()};

    work.charged_pages =
        work.pages - MIN(MIN(bw_footprint_pages() - footprint_at_start, CACHED_PAGES), work.pages);
    work.charged_ns = work.charged_pages * qatomic_read(&ns_per_page);
    return work;
}

bool bw_pacing_can_afford(const BwProgress *progress)
{
    int64_t charged_ns = estimate().charged_ns;
    /* A debt is paid in parts, so that it makes no interval much longer than the others. */
    int64_t owed_ns = MIN(qatomic_read(&overrun_ns) - saved_ns, charged_ns / 2);

    return !fixed_pages && qatomic_read(&backlog) <= CACHED_PAGES &&
           progress->wall_ns / SHARE >= charged_ns + owed_ns;
}

bool bw_pacing_is_full(const BwProgress *progress)
{
    uint64_t pages = bw_ram_written()->len;

    return (progress->log_bytes >= USUAL_LOG_BYTES &&
            progress->log_bytes >= MIN(work_so_far() * LOG_BYTES_FOR_A_PAGE, MOST_LOG_BYTES)) ||
           progress->events >= MOST_EVENTS || progress->running_ns >= MOST_RUNNING_NS ||
           bw_usage_count() >= MOST_NOTES_BESIDE_PAGES + 2 * pages ||
           (fixed_pages && pages >= fixed_pages);
}

BwWork bw_pacing_take_work(int64_t wall_ns)
{
    BwWork work = estimate();
    int64_t before_ns = saved_ns - qatomic_xchg(&overrun_ns, 0);

    /* A checkpoint that was forced adds no debt, which would only lengthen later intervals. */
    saved_ns = CLAMP(before_ns + wall_ns / SHARE - work.charged_ns, MIN(before_ns, 0),
                     MAX(saved_ns, MOST_SAVED_NS));
    footprint_at_start = bw_footprint_pages();
    qatomic_add(&backlog, work.pages);
    return work;
}

uint64_t bw_pacing_backlog(void)
{
    return qatomic_read(&backlog);
}

static int64_t processor_ns(void)
{
    struct timespec used;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * NANOSECONDS_PER_SECOND + used.tv_nsec;
}

void bw_pacing_start_clock(void)
{
    spent_ns -= get_clock();
    processor_spent_ns -= processor_ns();
}

void bw_pacing_stop_clock(void)
{
    spent_ns += get_clock();
    processor_spent_ns += processor_ns();
}

void bw_pacing_note_wait(int64_t ns)
{
    qatomic_add(&waited_ns, ns);
}

void bw_pacing_note_done(const BwWork *work)
{
    int64_t felt_ns = MAX(MOST_SLOWDOWN * processor_spent_ns, qatomic_xchg(&waited_ns, 0));
    int64_t took_ns = MIN(spent_ns, felt_ns);

    if (work->pages >= LEAST_WORK_TO_LEARN_FROM) {
        qatomic_set(&ns_per_page, (ns_per_page * WEIGHT_OF_ESTIMATE + took_ns) /
                                      (WEIGHT_OF_ESTIMATE + work->pages));
        qatomic_add(&overrun_ns, took_ns / work->pages * work->charged_pages - work->charged_ns);
    }
    spent_ns = processor_spent_ns = 0;
    qatomic_sub(&backlog, work->pages);
}
