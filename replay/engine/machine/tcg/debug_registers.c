#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/usage.h"
#include "engine/machine/tcg/debug_registers.h"

bool bw_dr_guards_page(uint64_t pc)
{
    CPUBreakpoint *breakpoint;

    QTAILQ_FOREACH (breakpoint, &bw_cpu->breakpoints, entry) {
        if (BW_PAGE_OF(breakpoint->pc) == BW_PAGE_OF(pc)) {
            return true;
        }
    }
    return false;
}

void bw_dr_check_instruction(void)
{
    if (cpu_breakpoint_test(bw_cpu, bw_linear(bw_env->eip), BP_CPU) &&
        !(bw_env->eflags & RF_MASK)) {
        /* A debugger stops here, though no block is looked up. */
        bw_usage_note_code(bw_linear(bw_env->eip), NULL);
        check_hw_breakpoints(bw_env, true);
        raise_exception(bw_env, EXCP01_DB);
    }
}

void bw_dr_check_access(uint64_t vaddr, unsigned size, int flags, uintptr_t ra)
{
    CPUWatchpoint *watch;

    QTAILQ_FOREACH (watch, &bw_cpu->watchpoints, entry) {
        if (watch->flags & flags && ranges_overlap(vaddr, size, watch->vaddr, watch->len)) {
            bw_stop_after_step(ra);
            watch->flags |= BP_WATCHPOINT_HIT;
            bw_vcpu->hit_data_breakpoint = true;
        }
    }
}

bool bw_dr_take_data_hit(void)
{
    bool due = bw_vcpu->hit_data_breakpoint && check_hw_breakpoints(bw_env, false);

    bw_dr_forget_hits();
    return due;
}

void bw_dr_forget_hits(void)
{
    CPUWatchpoint *watch;

    QTAILQ_FOREACH (watch, &bw_cpu->watchpoints, entry) {
        watch->flags &= ~BP_WATCHPOINT_HIT;
    }
    bw_vcpu->hit_data_breakpoint = false;
}

void bw_dr_reload(void)
{
    uint32_t dr7 = bw_env->dr[7];

    cpu_breakpoint_remove_all(bw_cpu, BP_CPU);
    cpu_watchpoint_remove_all(bw_cpu, BP_CPU);
    memset(bw_env->cpu_breakpoint, 0, sizeof(bw_env->cpu_breakpoint));
    bw_vcpu->hit_data_breakpoint = false;
    bw_env->dr[7] = dr7 & ~(DR7_GLOBAL_BP_MASK | DR7_LOCAL_BP_MASK);
    cpu_x86_update_dr7(bw_env, dr7);
}
