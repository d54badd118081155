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

/* It is less than a page, so an interval whose pages came by DMA gains nothing by going on. */
#define LOG_BYTES_FOR_A_PAGE (3 * KiB)
#define MOST_LOG_BYTES (128 * MiB)
/* The timing pass adds events of its own. */
#define MOST_EVENTS (BW_MOST_EVENTS / 4 * (bw_on_hardware ? 1 : 3))
#define MOST_NOTES_BESIDE_PAGES (1 << 20)
#define MOST_RUNNING_NS (100 * NANOSECONDS_PER_SECOND)

static int64_t ns_per_page = 20000, saved_ns = SAVED_AT_START_NS;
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
static int64_t balance_ns(int64_t wall_ns)
{
    uint64_t free_pages = MIN(bw_footprint_pages() - footprint_at_start, CACHED_PAGES);

    return saved_ns + wall_ns / SHARE - (work_so_far() - free_pages) * qatomic_read(&ns_per_page);
}

bool bw_pacing_can_afford(const BwProgress *progress)
{
    return !fixed_pages && qatomic_read(&backlog) <= CACHED_PAGES &&
           balance_ns(progress->wall_ns) >= 0;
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

uint64_t bw_pacing_take_work(int64_t wall_ns)
{
    uint64_t work = work_so_far();

    saved_ns = CLAMP(balance_ns(wall_ns), 0, MAX(saved_ns, MOST_SAVED_NS));
    footprint_at_start = bw_footprint_pages();
    qatomic_add(&backlog, work);
    return work;
}

uint64_t bw_pacing_backlog(void)
{
    return qatomic_read(&backlog);
}

void bw_pacing_note_done(uint64_t work, int64_t spent_ns)
{
    if (work >= LEAST_WORK_TO_LEARN_FROM) {
        qatomic_set(&ns_per_page,
                    (ns_per_page * WEIGHT_OF_ESTIMATE + spent_ns) / (WEIGHT_OF_ESTIMATE + work));
    }
    qatomic_sub(&backlog, work);
}
