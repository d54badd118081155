#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/passes/stale/ipis.h"
#include "engine/passes/stale/left_out.h"
#include "engine/passes/stale/threads.h"
#include "engine/play/timed_events.h"

/* From the chapter on the APIC in volume 3 of the Intel manual. */
#define XAPIC_COMMAND_LOW 0xfee00300
#define XAPIC_COMMAND_HIGH 0xfee00310
#define X2APIC_COMMAND 0x830
#define LOGICAL_DESTINATION (1 << 11)
enum { DELIVER_FIXED, DELIVER_INIT = 5, DELIVER_STARTUP };
enum { NO_SHORTHAND, TO_SELF };

#define FIRST_GAP 3
#define EVERY_CPU ((1u << BW_MOST_CPUS) - 1)
#define UNKNOWN_DESTINATION UINT32_MAX
/* For each CPU. It takes several rounds of turns until the next holder of a lock can send. */
#define STEPS_TO_PASS_LOCK 500000

static uint32_t xapic_destinations[BW_MOST_CPUS];
static unsigned pending;
static uint64_t last_sent, next_own_step;
/* When an interrupt that each CPU sent was last pending, or 0. */
static uint64_t last_pending[BW_MOST_CPUS];
static unsigned last_sender;

void bw_ipis_start(void)
{
    for (unsigned i = 0; i < BW_MOST_CPUS; i++) {
        xapic_destinations[i] = UNKNOWN_DESTINATION;
        last_pending[i] = 0;
    }
    pending = 0;
    last_sent = 0;
    next_own_step = bw_timed_next_own_step();
}

/* A kernel with a user mode shows when a writer has finished, and needs no such evidence. */
static unsigned logical_targets(uint8_t vector, uint64_t time)
{
    unsigned targets = EVERY_CPU;

    for (unsigned i = 0; i < bw_vcpu_count && !bw_threads_have_seen_user_mode(); i++) {
        const BwVcpu *vcpu = &bw_vcpus[i];

        if (vcpu != bw_vcpu && vcpu->present && bw_is_left_out(vcpu, vector, time)) {
            targets &= ~(1u << i);
        }
    }
    return targets;
}

static unsigned targets_of(uint32_t command, uint32_t destination, uint64_t time)
{
    unsigned mode = extract32(command, 8, 3), shorthand = extract32(command, 18, 2);

    if (mode == DELIVER_INIT || mode == DELIVER_STARTUP || shorthand == TO_SELF) {
        return 0;
    }
    if (shorthand != NO_SHORTHAND) {
        return EVERY_CPU;
    }
    if (command & LOGICAL_DESTINATION) {
        return mode == DELIVER_FIXED ? logical_targets(command, time) : EVERY_CPU;
    }
    /* An APIC ID is the CPU's number, plus the gaps that a topology can leave from ID 3 on. */
    if (destination <= FIRST_GAP) {
        return 1u << destination;
    }
    return destination >= 0xff
               ? EVERY_CPU
               : MAKE_64BIT_MASK(FIRST_GAP, MIN(destination, BW_MOST_CPUS - 1) - FIRST_GAP + 1);
}

unsigned bw_ipis_note_output(const BwEvent *write)
{
    uint32_t *destination = &xapic_destinations[bw_vcpu->number];
    unsigned targets = 0;

    if (write->kind == BW_MSR_WRITE && write->address == X2APIC_COMMAND) {
        targets = targets_of(write->value, write->value >> 32, write->time);
    } else if (write->kind == BW_MMIO_WRITE && write->address == XAPIC_COMMAND_LOW) {
        targets = targets_of(write->value, *destination, write->time);
    } else if (write->kind == BW_MMIO_WRITE && write->address == XAPIC_COMMAND_HIGH) {
        *destination = extract32(write->value, 24, 8);
    }
    targets &= ~(1u << bw_vcpu->number);
    pending |= targets;
    if (targets) {
        last_sender = bw_vcpu->number;
        last_sent = last_pending[last_sender] = write->time;
    }
    return targets;
}

void bw_ipis_after_step(void)
{
    uint64_t step = bw_now() - 1;

    if (next_own_step == step && bw_vcpu->last_delivery.time == step &&
        bw_ipi_is_pending(bw_vcpu->number)) {
        last_pending[last_sender] = step;
        pending &= ~(1u << bw_vcpu->number);
    }
    next_own_step = bw_timed_next_own_step();
}

bool bw_ipi_is_pending(unsigned cpu)
{
    return pending >> cpu & 1;
}

bool bw_ipis_were_under_way(uint64_t since)
{
    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        if (bw_ipi_is_pending(i) && bw_vcpus[i].present && !bw_vcpus[i].cpu->halted) {
            return true;
        }
        if (i != bw_vcpu->number && last_pending[i] &&
            bw_now() - last_pending[i] < bw_vcpu_count * STEPS_TO_PASS_LOCK) {
            return true;
        }
    }
    return last_sent >= since;
}
