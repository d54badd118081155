#include "engine/qemu.h"

#include "qemu/processor.h"

#include "engine/record/handover.h"

/* The vCPU stops at its next block, unless it is in a device or translates. */
#define MAIN_LOOP_SPINS_NS (10 * SCALE_US)
/* Enough for a timer or a small request. */
#define VCPU_SPINS_NS (50 * SCALE_US)
/* The main loop still holds the BQL when it unparks the vCPU. */
#define UNLOCKING_NS 300

static QemuEvent left_guest;
static bool is_in_guest;
static int vcpu_core, main_loop_core;

static void spin_while(const bool *condition, int64_t most_ns)
{
    for (int64_t end = get_clock() + most_ns; qatomic_read(condition) && get_clock() < end;) {
        cpu_relax();
    }
}

static bool have_own_cores(void)
{
    return qatomic_read(&vcpu_core) != qatomic_read(&main_loop_core);
}

void bw_handover_init(void)
{
    qemu_event_init(&left_guest, true);
}

void bw_handover_enter_guest(void)
{
    qemu_event_reset(&left_guest);
    qatomic_set(&is_in_guest, true);
    qatomic_set(&vcpu_core, sched_getcpu());
}

void bw_handover_leave_guest(const bool *parked)
{
    qatomic_set(&is_in_guest, false);
    qemu_event_set(&left_guest);
    if (qatomic_read(parked) && have_own_cores()) {
        spin_while(parked, VCPU_SPINS_NS);
        spin_while(&(bool){true}, UNLOCKING_NS);
    }
}

void bw_handover_wait(void)
{
    qatomic_set(&main_loop_core, sched_getcpu());
    if (have_own_cores()) {
        spin_while(&is_in_guest, MAIN_LOOP_SPINS_NS);
    }
    qemu_event_wait(&left_guest);
}
