#include "engine/qemu.h"

#include "engine/machine/landmark.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/mmu/logged_tlb.h"
#include "engine/machine/tcg/steps.h"
#include "engine/passes/timing/untimed_events.h"
#include "engine/play/effects.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"

/* KVM reads a `rep ins` ahead by up to 1,024 bytes before it walks to their destination. */
#define FARTHEST_LOOK 1100

static GByteArray *log_bytes;
static GArray *untimed, *timed;
static unsigned next, next_other;
/* KVM and TCG split an MMIO access differently, so the next untimed event may be partly used. */
static unsigned bytes_used;

#define UNTIMED(index) (&g_array_index(untimed, BwEvent, index))

const BwEvent *bw_untimed_event(unsigned ahead)
{
    return next + ahead < untimed->len ? UNTIMED(next + ahead) : NULL;
}

unsigned bw_untimed_leading_writes(void)
{
    next_other = MAX(next_other, next);
    while (next_other < untimed->len &&
           (bw_is_part_of_refill(UNTIMED(next_other)) || bw_is_new_root(UNTIMED(next_other)))) {
        next_other++;
    }
    return next_other - next;
}

/* A CR8 event says what the APIC has made of CR8, and is no step of the guest's. */
static void take_cr8_events(void)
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
    take_cr8_events();
    coming = bw_untimed_event(bw_untimed_leading_writes());
    if (!coming || coming->kind == BW_MARK) {
        bw_request_attention();
    }
}

void bw_untimed_load(uint32_t interval)
{
    if (!untimed) {
        log_bytes = g_byte_array_new();
        untimed = g_array_new(false, false, sizeof(BwEvent));
        timed = g_array_new(false, false, sizeof(BwEvent));
    }
    bw_read_events(interval, false, log_bytes, untimed);
    bw_untimed_rewind((BwUntimedPosition){0});
    take_cr8_events();
}

BwUntimedPosition bw_untimed_position(void)
{
    return (BwUntimedPosition){next, timed->len, bw_env->int_ctl};
}

void bw_untimed_rewind(BwUntimedPosition position)
{
    next = next_other = position.events_taken;
    bytes_used = 0;
    g_array_set_size(timed, position.events_timed);
    bw_env->int_ctl = position.cr8;
}

GArray *bw_timed_so_far(void)
{
    return timed;
}

/* The untimed event, as an event of the step that `here` is in. */
static const BwEvent *add_timed(const BwEvent *logged, const BwEvent *here)
{
    BwEvent event = *logged;

    event.time = here->time;
    event.rip = here->rip;
    event.landmark = here->landmark;
    event.own_step = here->own_step;
    if (event.kind == BW_FILL) {
        event.value &= ~BW_ON_MISS;
    }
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

static bool is_read(const BwEvent *logged)
{
    return logged->kind == BW_PORT_READ || logged->kind == BW_MMIO_READ;
}

/* Makes a later event the next one. */
static void bring_forward(unsigned ahead)
{
    BwEvent found = *bw_untimed_event(ahead);

    memmove(UNTIMED(next + 1), UNTIMED(next), ahead * sizeof(BwEvent));
    *UNTIMED(next) = found;
    next_other = ahead ? next : next_other;
}

/* Finds the write of one bit among this instruction's, whose order differs between CPUs. */
static bool take_bit(const BwEvent *wanted, uint64_t bit)
{
    const BwEvent *logged;

    for (unsigned ahead = 0; ahead < FARTHEST_LOOK && (logged = bw_untimed_event(ahead)); ahead++) {
        if (logged->kind == BW_MMU && logged->address == wanted->address && logged->value == bit &&
            (!ahead || logged->rip == wanted->rip)) {
            bring_forward(ahead);
            next++;
            return true;
        }
        if (logged->rip != wanted->rip || !(logged->kind == BW_MMU || is_read(logged))) {
            break;
        }
    }
    return false;
}

void bw_untimed_mmu_write(const BwEvent *wanted, uintptr_t ra)
{
    BwEvent made = *wanted;

    made.value = 0;
    for (uint64_t bit = PG_ACCESSED_MASK; bit <= PG_DIRTY_MASK; bit <<= 1) {
        made.value |= wanted->value & bit && take_bit(wanted, bit) ? bit : 0;
    }
    if (made.value) {
        bw_effect_set_bits(add_timed(&made, &made), ra);
    }
}

/*
 * How far ahead the fill is that serves a miss, or -1. The CPUs differ in the order of one
 * instruction's accesses, and the hardware may have missed in an access that TCG does not make.
 * Such fills may lie before it, but not the bits that another instruction set.
 */
static int find_refill(uint64_t vaddr, uint64_t rip, unsigned *other_fills)
{
    const BwEvent *logged;
    bool has_foreign_bits = false;

    for (int ahead = 0; ahead < FARTHEST_LOOK && (logged = bw_untimed_event(ahead)); ahead++) {
        if (is_read(logged) ? logged->rip != rip : !bw_is_part_of_refill(logged)) {
            break;
        }
        has_foreign_bits |= logged->kind == BW_MMU && logged->rip != rip;
        if (logged->kind != BW_FILL) {
            continue;
        }
        /* KVM may have moved RIP, as it does to deliver an INT n again. */
        if (bw_fill_covers(logged, vaddr) &&
            (logged->rip == rip ||
             (!*other_fills &&
              (!has_foreign_bits || BW_PAGE_OF(logged->address) == BW_PAGE_OF(vaddr))))) {
            return ahead;
        }
        if (has_foreign_bits) {
            break;
        }
        ++*other_fills;
    }
    return -1;
}

bool bw_untimed_refill(uint64_t vaddr, uintptr_t ra)
{
    BwEvent here = bw_event_here(BW_FILL, ra), *fill;
    unsigned other_fills = 0, reads = 0;
    int last = find_refill(vaddr, here.rip, &other_fills);

    if (last < 0) {
        return false;
    }
    if (other_fills) {
        bw_stop_after_step(ra);
    }
    for (; last >= 0; last--) {
        if (is_read(bw_untimed_event(reads))) {
            reads++;
        } else {
            BwEvent event = *bw_untimed_event(reads);

            event.time = here.time;
            bw_effect_refill(&event, ra);
            add_timed(&event, &here);
            bring_forward(reads);
            next++;
        }
    }
    fill = &g_array_index(timed, BwEvent, timed->len - 1);
    fill->address = vaddr;
    fill->value |= BW_ON_MISS;
    return true;
}

static G_NORETURN void fail_on(const BwEvent *logged, const BwEvent *made)
{
    bw_fail(BW_DIVERGED, made->time, "the replay makes %s, but the recording has %s",
            bw_event_describe(made).text, logged ? bw_event_describe(logged).text : "no more");
}

/* A test for CPUID leaves flags in ECX, and CPUs differ in which of two accesses faults first. */
static uint64_t unsure_address_bits(BwEventKind kind)
{
    return kind == BW_FAULT ? UINT64_MAX : kind == BW_CPUID ? BW_UNSURE_FLAGS << 32 : 0;
}

/* Plays what came with the access, and returns its own untimed event, which is not taken yet. */
static const BwEvent *event_for(const BwEvent *made, BwOverrun *overrun)
{
    const BwEvent *logged = bw_untimed_event(bw_untimed_leading_writes());

    if (logged && logged->kind == BW_MARK) {
        overrun(made);
    }
    for (; (logged = bw_untimed_event(0)) && !logged->own_step; take()) {
        if (logged->kind == BW_MMU && logged->rip != made->rip) {
            fail_on(logged, made);
        } else if (bw_is_side_effect(logged)) {
            bw_effect_play(add_timed(logged, made));
        } else if (logged->kind == BW_CONSOLE) {
            add_timed(logged, made);
        } else if (!(made->kind == BW_FAULT && is_read(logged) && logged->rip == made->rip)) {
            /* KVM reads the device before it finds that the store faults. TCG does not. */
            break;
        }
    }
    if (!logged || logged->kind != made->kind ||
        ((logged->address + bytes_used) ^ made->address) & ~unsure_address_bits(made->kind)) {
        fail_on(logged, made);
    }
    if (logged->landmark && !bytes_used) {
        uint32_t ours = bw_untimed_landmark(bw_env->regs);

        if (logged->rip != made->rip) {
            fail_on(logged, made);
        }
        if (logged->landmark != ours) {
            bw_fail(BW_DIVERGED, made->time, "at %s, %s differs from the recording",
                    bw_event_describe(logged).text,
                    bw_landmark_culprit(logged->landmark, ours) ?: "more than one register");
        }
    }
    return logged;
}

void bw_untimed_new_root(uint64_t cr3, uintptr_t ra, BwOverrun *overrun)
{
    BwEvent here = bw_event_here(BW_FILL, ra);
    const BwEvent *logged;
    unsigned ahead = 0;

    while ((logged = bw_untimed_event(ahead)) && bw_is_part_of_refill(logged)) {
        ahead++;
    }
    here.address = cr3;
    if (logged && logged->kind == BW_MARK) {
        overrun(&here);
    }
    if (!logged || !bw_is_new_root(logged) || logged->address != cr3 ||
        (ra && logged->rip != here.rip)) {
        fail_on(logged, &here);
    }
    for (ahead++; ahead--; take()) {
        logged = bw_untimed_event(0);
        if (ra && logged->kind == BW_MMU && logged->rip != here.rip) {
            fail_on(logged, &here);
        }
        bw_effect_play(add_timed(logged, &here));
    }
}

/* The value that the untimed events have for a port or MMIO access. */
static uint64_t take_bytes(const BwEvent *made, BwOverrun *overrun)
{
    BwEvent rest = *made;
    uint64_t value = 0;

    for (unsigned at = 0, size; at < made->size; at += size, rest.address += size) {
        const BwEvent *logged = event_for(&rest, overrun);

        if (!logged->size || logged->size > 8) {
            bw_fail(BW_DAMAGED, 0, "%s is malformed", bw_event_describe(logged).text);
        }
        size = MIN(made->size - at, logged->size - bytes_used);
        value = deposit64(value, at * 8, size * 8, logged->value >> bytes_used * 8);
        if ((bytes_used += size) == logged->size) {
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
        BwEvent logged = *event_for(event, overrun);

        logged.address = event->kind == BW_FAULT ? logged.address : event->address;
        *event = *add_timed(&logged, event);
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

void bw_untimed_pass_vga_access(const BwEvent *access, BwOverrun *overrun)
{
    if (access->kind == BW_MMIO_WRITE) {
        bw_untimed_check_output(access, overrun);
    } else {
        take_bytes(access, overrun);
    }
}
