#include "engine/qemu.h"

#include "engine/machine/landmark.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/tcg/steps.h"
#include "engine/passes/timing/untimed_events.h"
#include "engine/play/effects.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"

/* KVM reads a `rep ins` ahead by up to 1,024 bytes before it walks to their destination. */
#define FARTHEST_LOOK 1100

static GByteArray *log_bytes;
static GArray *cues, *timed;
static unsigned next, next_other;
/* KVM and TCG split an MMIO access differently, so the next cue may be partly used. */
static unsigned bytes_used;

#define CUE(index) (&g_array_index(cues, BwEvent, index))

const BwEvent *bw_untimed_event(unsigned ahead)
{
    return next + ahead < cues->len ? CUE(next + ahead) : NULL;
}

unsigned bw_untimed_leading_writes(void)
{
    next_other = MAX(next_other, next);
    while (next_other < cues->len && CUE(next_other)->kind == BW_MMU) {
        next_other++;
    }
    return next_other - next;
}

/* A CR8 cue says what the APIC has made of CR8, and is no step of the guest's. */
static void take_cr8_cues(void)
{
    for (; bw_untimed_event(0) && bw_untimed_event(0)->kind == BW_CR8; next++) {
        bw_env->int_ctl = bw_untimed_event(0)->value & V_TPR_MASK;
    }
}

static void take(void)
{
    const BwEvent *coming;

    next++;
    bytes_used = 0;
    take_cr8_cues();
    coming = bw_untimed_event(bw_untimed_leading_writes());
    if (!coming || coming->kind == BW_MARK) {
        bw_request_attention();
    }
}

void bw_untimed_load(uint32_t interval)
{
    if (!cues) {
        log_bytes = g_byte_array_new();
        cues = g_array_new(false, false, sizeof(BwEvent));
        timed = g_array_new(false, false, sizeof(BwEvent));
    }
    bw_read_events(interval, false, log_bytes, cues);
    bw_untimed_rewind((BwUntimedPosition){0});
    take_cr8_cues();
}

BwUntimedPosition bw_untimed_position(void)
{
    return (BwUntimedPosition){next, timed->len, bw_env->int_ctl};
}

void bw_untimed_rewind(BwUntimedPosition position)
{
    next = next_other = position.cues_taken;
    bytes_used = 0;
    g_array_set_size(timed, position.events_timed);
    bw_env->int_ctl = position.cr8;
}

GArray *bw_untimed_output(void)
{
    return timed;
}

/* The cue, as an event of the step that `here` is in. */
static const BwEvent *add_timed(const BwEvent *cue, const BwEvent *here)
{
    BwEvent event = *cue;

    event.time = here->time;
    event.rip = here->rip;
    event.landmark = here->landmark;
    event.own_step = here->own_step;
    g_array_append_val(timed, event);
    return &g_array_index(timed, BwEvent, timed->len - 1);
}

void bw_untimed_pass_mark(void)
{
    take();
}

void bw_untimed_play_step(unsigned count)
{
    BwEvent here = bw_event_here(bw_untimed_event(0)->kind, 0);

    here.own_step = true;
    if (bw_event_is_delivery(here.kind)) {
        BwEvent interrupt = *add_timed(bw_untimed_event(0), &here);

        take();
        return bw_deliver(&interrupt);
    }
    for (; count--; take()) {
        bw_effect_play(add_timed(bw_untimed_event(0), &here));
    }
    bw_set_now(here.time + 1);
    bw_map_commit();
}

static bool is_read(const BwEvent *cue)
{
    return cue->kind == BW_PORT_READ || cue->kind == BW_MMIO_READ;
}

/* Finds the cue for one bit among those of this instruction, whose order differs between CPUs. */
static bool take_bit(const BwEvent *wanted, uint64_t bit)
{
    const BwEvent *cue;

    for (unsigned ahead = 0; ahead < FARTHEST_LOOK && (cue = bw_untimed_event(ahead)); ahead++) {
        if (cue->kind == BW_MMU && cue->address == wanted->address && cue->value == bit &&
            (!ahead || cue->rip == wanted->rip)) {
            BwEvent found = *cue;
            unsigned used = bytes_used;

            memmove(CUE(next + 1), CUE(next), ahead * sizeof(BwEvent));
            *CUE(next) = found;
            next_other = ahead ? next : next_other;
            next++;
            bytes_used = used;
            return true;
        }
        if (cue->rip != wanted->rip || !(cue->kind == BW_MMU || is_read(cue))) {
            break;
        }
    }
    return false;
}

void bw_untimed_mmu_write(const BwEvent *wanted, uintptr_t ra G_GNUC_UNUSED)
{
    BwEvent made = *wanted;

    made.value = 0;
    for (uint64_t bit = PG_ACCESSED_MASK; bit <= PG_DIRTY_MASK; bit <<= 1) {
        made.value |= wanted->value & bit && take_bit(wanted, bit) ? bit : 0;
    }
    if (made.value) {
        bw_effect_set_bits(add_timed(&made, &made));
    }
}

static G_NORETURN void fail_on(const BwEvent *cue, const BwEvent *made)
{
    bw_fail(BW_DIVERGED, made->time, "the replay makes %s, but the recording has %s",
            bw_event_describe(made).text, cue ? bw_event_describe(cue).text : "no more");
}

/* A test for CPUID leaves flags in ECX, and CPUs differ in which of two accesses faults first. */
static uint64_t unsure_address_bits(BwEventKind kind)
{
    return kind == BW_FAULT ? UINT64_MAX : kind == BW_CPUID ? BW_UNSURE_FLAGS << 32 : 0;
}

/* Plays what came with the access, and returns its own cue, which is not taken yet. */
static const BwEvent *cue_for(const BwEvent *made, BwOverrun *overrun)
{
    const BwEvent *cue = bw_untimed_event(bw_untimed_leading_writes());

    if (cue && cue->kind == BW_MARK) {
        overrun(made);
    }
    for (; (cue = bw_untimed_event(0)) && !cue->own_step; take()) {
        if (cue->kind == BW_MMU && cue->rip != made->rip) {
            fail_on(cue, made);
        } else if (bw_is_side_effect(cue->kind)) {
            bw_effect_play(add_timed(cue, made));
        } else if (cue->kind == BW_CONSOLE) {
            add_timed(cue, made);
        } else if (!(made->kind == BW_FAULT && is_read(cue) && cue->rip == made->rip)) {
            /* KVM reads the device before it finds that the store faults. TCG does not. */
            break;
        }
    }
    if (!cue || cue->kind != made->kind ||
        ((cue->address + bytes_used) ^ made->address) & ~unsure_address_bits(made->kind)) {
        fail_on(cue, made);
    }
    if (cue->landmark && !bytes_used) {
        uint32_t ours = bw_untimed_landmark(bw_env->regs);

        if (cue->rip != made->rip) {
            fail_on(cue, made);
        }
        if (cue->landmark != ours) {
            bw_fail(BW_DIVERGED, made->time, "at %s, %s differs from the recording",
                    bw_event_describe(cue).text,
                    bw_landmark_culprit(cue->landmark, ours) ?: "more than one register");
        }
    }
    return cue;
}

/* The value that the cues have for a port or MMIO access. */
static uint64_t take_bytes(const BwEvent *made, BwOverrun *overrun)
{
    BwEvent rest = *made;
    uint64_t value = 0;

    for (unsigned at = 0, size; at < made->size; at += size, rest.address += size) {
        const BwEvent *cue = cue_for(&rest, overrun);

        if (!cue->size || cue->size > 8) {
            bw_fail(BW_DAMAGED, 0, "%s is malformed", bw_event_describe(cue).text);
        }
        size = MIN(made->size - at, cue->size - bytes_used);
        value = deposit64(value, at * 8, size * 8, cue->value >> bytes_used * 8);
        if ((bytes_used += size) == cue->size) {
            take();
        }
    }
    return value;
}

void bw_untimed_supply_input(BwEvent *event, BwOverrun *overrun)
{
    if (event->kind == BW_RANDOM) {
        bw_fail(BW_DIVERGED, event->time, "the guest uses RDRAND or RDSEED, which KVM cannot log");
    } else if (event->kind == BW_CR8) {
        event->value = bw_env->int_ctl & V_TPR_MASK;
        add_timed(event, event);
    } else if (is_read(event)) {
        event->value = take_bytes(event, overrun);
        add_timed(event, event);
    } else {
        BwEvent cue = *cue_for(event, overrun);

        cue.address = event->kind == BW_FAULT ? cue.address : event->address;
        *event = *add_timed(&cue, event);
        take();
    }
}

void bw_untimed_check_output(const BwEvent *event, BwOverrun *overrun)
{
    uint64_t recorded = take_bytes(event, overrun);

    if (recorded != extract64(event->value, 0, event->size * 8)) {
        bw_fail(BW_DIVERGED, event->time, "%s has the value %#" PRIx64 ", recorded as %#" PRIx64,
                bw_event_describe(event).text, event->value, recorded);
    }
}
