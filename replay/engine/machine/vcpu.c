#include "engine/qemu.h"

#include "engine/machine/vcpu.h"

bool bw_scrambles_flags;
uint32_t bw_mxcsr_mask = 0xffff;

BwVcpu bw_vcpus[BW_MOST_CPUS];
unsigned bw_vcpu_count;

/* It is never NULL, since QEMU calls some hooks as a plain emulator too. */
BwVcpu *bw_vcpu = bw_vcpus;
CPUState *bw_cpu;
CPUX86State *bw_env;

BwVcpu *bw_vcpu_add(CPUState *cpu)
{
    BwVcpu *vcpu;

    g_assert(cpu->cpu_index < BW_MOST_CPUS);
    vcpu = &bw_vcpus[cpu->cpu_index];
    vcpu->cpu = cpu;
    vcpu->number = cpu->cpu_index;
    vcpu->present = true;
    vcpu->last_delivery.time = UINT64_MAX;
    bw_vcpu_count = MAX(bw_vcpu_count, vcpu->number + 1u);
    return vcpu;
}

BwVcpu *bw_look_at(BwVcpu *vcpu)
{
    BwVcpu *before = bw_vcpu;

    /* The budget is a part of the machine's time. */
    vcpu->cpu->icount_budget = bw_cpu ? bw_cpu->icount_budget : 0;
    bw_vcpu = vcpu;
    bw_cpu = vcpu->cpu;
    bw_env = cpu_env(bw_cpu);
    return before;
}

BwVcpu *bw_look_at_next(BwVcpu *after, BwVcpu *back)
{
    for (BwVcpu *next = after ? after + 1 : bw_vcpus; next < bw_vcpus + bw_vcpu_count; next++) {
        if (next->present) {
            bw_look_at(next);
            return next;
        }
    }
    bw_look_at(back);
    return NULL;
}

void bw_do_queued_work(void)
{
    CPUState *cpu;

    CPU_FOREACH (cpu) {
        qemu_wait_io_event_common(cpu);
    }
}

bool bw_has_queued_work(void)
{
    CPUState *cpu;

    CPU_FOREACH (cpu) {
        if (cpu->stop || !cpu_work_list_empty(cpu)) {
            return true;
        }
    }
    return false;
}

void bw_flush_soft_tlbs(void)
{
    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        if (bw_vcpus[i].present) {
            tlb_flush(bw_vcpus[i].cpu);
        }
    }
}
