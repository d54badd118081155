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
    BwVcpu *vcpu = &bw_vcpus[bw_vcpu_count];

    g_assert(bw_vcpu_count < BW_MOST_CPUS);
    vcpu->cpu = cpu;
    vcpu->last_delivery.time = UINT64_MAX;
    vcpu->tlb.local.epoch = vcpu->tlb.global.epoch = 1;
    bw_vcpu_count++;
    return vcpu;
}

void bw_flush_soft_tlbs(void)
{
    for (unsigned i = 0; i < bw_vcpu_count; i++) {
        tlb_flush(bw_vcpus[i].cpu);
    }
}
