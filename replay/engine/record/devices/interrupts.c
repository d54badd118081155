#include "engine/qemu.h"

#include "hw/i386/apic.h"

#include "engine/machine/landmark.h"
#include "engine/machine/vcpu.h"
#include "engine/record/devices/bus.h"
#include "engine/record/devices/interrupts.h"

static bool take_request(int request)
{
    bool was_made = bw_cpu->interrupt_request & request;

    cpu_reset_interrupt(bw_cpu, request);
    return was_made;
}

static void reset_on_request(int request, void (*reset)(X86CPU *cpu))
{
    if (take_request(request)) {
        bw_bus_begin_outside();
        reset(env_archcpu(bw_env));
        bw_bus_end_outside();
    }
}

bool bw_accept_interrupt(BwEvent *event, int held_back)
{
    X86CPU *cpu = env_archcpu(bw_env);
    int request, vector;

    BQL_LOCK_GUARD();
    take_request(CPU_INTERRUPT_SMI | CPU_INTERRUPT_EXITTB);
    reset_on_request(CPU_INTERRUPT_INIT, do_cpu_init);
    reset_on_request(CPU_INTERRUPT_SIPI, do_cpu_sipi);
    if (take_request(CPU_INTERRUPT_POLL)) {
        apic_poll_irq(cpu->apic_state);
    }
    request = x86_cpu_pending_interrupt(bw_cpu, bw_cpu->interrupt_request & ~held_back);
    if (!request) {
        return false;
    }
    *event = bw_event_here(BW_TRAP, 0);
    event->own_step = true;
    if (bw_cpu->halted && bw_env->eflags & TF_MASK && !bw_on_hardware) {
        /* HLT's single-step trap comes when it wakes, ahead of what woke it. */
        event->value = EXCP01_DB;
        return true;
    }
    take_request(request);
    if (request == CPU_INTERRUPT_HARD) {
        event->kind = BW_INTERRUPT;
        event->value = vector = cpu_get_pic_interrupt(bw_env);
        return vector >= 0;
    }
    event->kind = request == CPU_INTERRUPT_NMI ? BW_NMI : BW_TRAP;
    event->value = request == CPU_INTERRUPT_NMI ? EXCP02_NMI : EXCP12_MCHK;
    return true;
}
