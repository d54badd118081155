#include "engine/qemu.h"

#include "hw/boards.h"
#include "system/system.h"

#include "engine/machine/clock.h"
#include "engine/machine/tcg/state.h"
#include "engine/record/devices/hotplug.h"
#include "engine/record/devices/hotplug_hooks.h"

static GBytes *model;
/* A bit for each CPU. */
static uint32_t ejected;

GBytes *bw_hotplug_start(void)
{
    /* Where there are several CPUs, QEMU's MWAIT does not wait, and an idle guest would spin. */
    if (current_machine->smp.max_cpus > 1) {
        bw_env->features[FEAT_1_ECX] &= ~CPUID_EXT_MONITOR;
    }
    model = bw_model_save();
    bw_hotplug_adopt_new();
    return model;
}

void bw_hotplug_adopt_new(void)
{
    CPUState *cpu;

    CPU_FOREACH (cpu) {
        if (cpu->cpu_index >= BW_MOST_CPUS || !bw_vcpus[cpu->cpu_index].cpu) {
            /* The CPUs share translated code, so they must have the same features. */
            BW_WITH_CPU (bw_vcpu_add(cpu)) {
                bw_model_load(model);
            }
        }
    }
}

bool bw_on_eject(CPUState *cpu)
{
    if (bw_active) {
        ejected |= 1u << cpu->cpu_index;
        bw_request_attention();
    }
    return bw_active;
}

int bw_hotplug_ejected(void)
{
    return ejected ? ctz32(ejected) : -1;
}

void bw_hotplug_remove(unsigned number)
{
    BwVcpu *vcpu = &bw_vcpus[number];
    DeviceState *device = DEVICE(vcpu->cpu);

    ejected &= ~(1u << number);
    vcpu->present = false;
    vcpu->cpu = NULL;
    hotplug_handler_unplug(qdev_get_hotplug_handler(device), device, NULL);
    object_unparent(OBJECT(device));
}

bool bw_on_cpu_removed(CPUState *cpu)
{
    if (bw_active) {
        /* QEMU frees these with the CPU, and the others still use the shared ones. */
        cpu->thread = g_new0(QemuThread, 1);
        cpu->halt_cond = g_new0(QemuCond, 1);
        qemu_cond_init(cpu->halt_cond);
        /* QEMU would leave it in its list, which the next CPU joins. */
        qemu_remove_machine_init_done_notifier(&X86_CPU(cpu)->machine_done);
    }
    return bw_active;
}
