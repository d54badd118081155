#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/mmu/tlb.h"
#include "engine/machine/tcg/blocks.h"
#include "engine/record/devices/schedule.h"
#include "engine/record/hunt/stalls.h"
#include "engine/record/hunt/steady.h"

#define NEVER UINT64_MAX

typedef struct Armed {
    BwStall stall;
    uint64_t hits, last_hit_time;
    bool awaits_code;
    /* When it begins, if that is known and has not come. */
    uint64_t due_time;
} Armed;

static Armed *armed;
static size_t armed_count;
static DECLARE_BITMAP(page_offsets, BW_PAGE_SIZE);
/* The stall that the running CPU has stopped for, and the first that waits for a time. */
static Armed *reached, *next_by_time;
static GArray *done;

static struct Wait {
    /* NULL for a CPU that does not wait. */
    const Armed *cause;
    uint64_t start_ns, end_ns, other_code;
    /* Its place in `done`. */
    unsigned row;
} waits[BW_MOST_CPUS];

/* The wait whose other_code the running CPU is about to run, and the time after that step. */
static struct Wait *relieved;
static uint64_t relief_time;
static bool relief_is_new;

/* As a fetch would find it, but with no side effect. */
static uint64_t code_at(uint64_t pc)
{
    const BwTranslation *cached = bw_env->cr[0] & CR0_PG_MASK ? bw_tlb_find(pc) : NULL;
    uint64_t paddr;

    if (cached) {
        paddr = bw_leaf_target(cached->leaf, bw_translation_bits(cached), pc);
    } else if (!bw_translate(pc, &paddr)) {
        return BW_NO_CODE;
    }
    paddr &= x86_get_a20_mask(bw_env);
    return bw_map_find(paddr) ? bw_map_offset(paddr) : BW_NO_CODE;
}

static void count_hit(uint64_t code, uint64_t time)
{
    for (Armed *one = armed; one < armed + armed_count; one++) {
        if (one->stall.code == code && one->awaits_code && one->last_hit_time != time) {
            one->last_hit_time = time;
            if (++one->hits >= one->stall.hit && !reached) {
                reached = one;
            }
        }
    }
    for (unsigned i = 0; i < bw_vcpu_count && !reached && !relieved; i++) {
        if (waits[i].cause && waits[i].other_code == code) {
            relieved = &waits[i];
            relief_time = time + 1;
            /* The CPU must stop, to get a budget of one step. */
            relief_is_new = true;
        }
    }
}

bool bw_stalls_break_at(uint64_t pc, uint64_t time)
{
    uint64_t code;

    if (!reached && test_bit(BW_IN_PAGE(pc), page_offsets) && (code = code_at(pc)) != BW_NO_CODE) {
        count_hit(code, time);
    }
    return reached || relief_is_new;
}

static void find_next_by_time(void)
{
    next_by_time = NULL;
    for (Armed *one = armed; one < armed + armed_count; one++) {
        if (one->due_time < (next_by_time ? next_by_time->due_time : NEVER)) {
            next_by_time = one;
        }
    }
}

static void arm_one(uint64_t code, bool is_armed)
{
    if (code != BW_NO_CODE) {
        bw_blocks_arm_one(code, code, is_armed);
        (is_armed ? set_bit : clear_bit)(BW_IN_PAGE(code), page_offsets);
    }
}

static void arm_code(bool is_armed)
{
    for (Armed *one = armed; one < armed + armed_count; one++) {
        arm_one(one->stall.code, is_armed);
        arm_one(one->stall.other_code, is_armed);
    }
}

void bw_stalls_arm(const BwStall *stalls, size_t count)
{
    arm_code(false);
    armed = g_renew(Armed, armed, count);
    armed_count = count;
    for (size_t i = 0; i < count; i++) {
        bool has_code = stalls[i].code != BW_NO_CODE;

        armed[i] = (Armed){stalls[i], 0, NEVER, has_code, has_code ? NEVER : stalls[i].hit};
    }
    arm_code(true);
    find_next_by_time();
    reached = NULL;
    done = done ? g_array_set_size(done, 0) : g_array_new(false, false, sizeof(BwStalled));
    memset(waits, 0, sizeof(waits));
    relieved = NULL;
}

static void begin_wait(const Armed *cause, uint64_t other_code)
{
    BwStalled row = {cause - armed, bw_now(), bw_vcpu->number, cause->stall.ns};

    waits[bw_vcpu->number] =
        (struct Wait){cause, bw_steady.ns, bw_steady.ns + row.ns, other_code, done->len};
    g_array_append_val(done, row);
}

static void change_places(struct Wait *wait)
{
    if (wait->cause && wait->end_ns > (uint64_t)bw_steady.ns) {
        g_array_index(done, BwStalled, wait->row).ns -= wait->end_ns - bw_steady.ns;
        wait->end_ns = bw_steady.ns;
        begin_wait(wait->cause, BW_NO_CODE);
    }
}

void bw_stalls_update(void)
{
    uint32_t held = 0;

    relief_is_new = false;
    if (relieved && relief_time <= bw_now()) {
        change_places(g_steal_pointer(&relieved));
    }
    if (reached) {
        reached->awaits_code = false;
        reached->due_time = bw_now() + reached->stall.delay;
        reached = NULL;
        find_next_by_time();
    }
    while (next_by_time && next_by_time->due_time <= bw_now()) {
        begin_wait(next_by_time, next_by_time->stall.other_code);
        next_by_time->due_time = NEVER;
        find_next_by_time();
    }
    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        waits[i].cause = waits[i].end_ns > (uint64_t)bw_steady.ns ? waits[i].cause : NULL;
        held |= !!waits[i].cause << i;
    }
    bw_schedule_hold(held);
}

uint64_t bw_stalls_next_time(void)
{
    return MIN(next_by_time ? next_by_time->due_time : NEVER, relieved ? relief_time : NEVER);
}

uint64_t bw_stalls_next_ns(void)
{
    uint64_t first = NEVER;

    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        first = MIN(first, waits[i].cause ? waits[i].end_ns : NEVER);
    }
    return first;
}

uint64_t bw_stalls_waited_ns(void)
{
    uint64_t start_ns = 0;

    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        start_ns = MAX(start_ns, waits[i].cause ? waits[i].start_ns : 0);
    }
    return start_ns ? bw_steady.ns - start_ns : 0;
}

const GArray *bw_stalls_done(void)
{
    return done;
}
