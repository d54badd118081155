#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/machine/memory/soft_tlb.h"
#include "engine/machine/mmu/coherent_tlb.h"
#include "engine/machine/observer.h"
#include "engine/machine/tcg/blocks.h"
#include "engine/machine/tcg/debug_registers.h"
#include "engine/machine/tcg/exceptions.h"
#include "engine/machine/tcg/state.h"
#include "engine/machine/tcg/steps.h"

static bool defers_interrupts;

void bw_switch_to(BwVcpu *vcpu)
{
    bw_look_at(vcpu);
    current_cpu = bw_cpu;
    bw_set_now(bw_now());
    /* The jump cache is shared, and this CPU may map its addresses to other code. */
    bw_jumps_doubt();
}

static void note_delivery(void)
{
    bw_vcpu->last_delivery = (BwDelivery){bw_now(), bw_env->eip, bw_context()};
}

void bw_clean_up_after_jump(void)
{
    bw_blocks_abandon_lookup();
    bw_cpu->neg.can_do_io = true;
    bw_cpu->cflags_next_tb = -1;
    if (bql_locked()) {
        bql_unlock();
    }
}

/* Deals with whatever made QEMU longjmp. A fault in a delivery comes back here. */
static void recover(void)
{
    int cause = bw_cpu->exception_index;
    bool out_of_code_space = cause == EXCP_INTERRUPT && bw_is_translating();

    bw_clean_up_after_jump();
    bw_vcpu->step_open = cause < 0 || out_of_code_space;
    if (!bw_vcpu->step_open && cause != BW_BETWEEN_STEPS) {
        if (cause < EXCP_INTERRUPT) {
            note_delivery();
            bw_exceptions_delivering();
            x86_cpu_do_interrupt(bw_cpu);
            bw_exceptions_forget();
            bw_dr_forget_hits();
        }
        bw_vcpu->pauses += cause == EXCP_INTERRUPT;
        bw_count_steps(1);
    }
    bw_cpu->exception_index = -1;
}

static void close_step(void)
{
    if (bw_dr_take_data_hit()) {
        /* The trap belongs to the step that made the access. */
        bw_count_steps(-1);
        raise_exception(bw_env, EXCP01_DB);
    }
    bw_map_commit();
    bw_coherent_after_step();
}

static bool interrupt_due(void)
{
    int requests = qatomic_read(&bw_cpu->interrupt_request);

    return requests && !defers_interrupts && x86_cpu_pending_interrupt(bw_cpu, requests);
}

static bool must_return(uint64_t limit)
{
    /* A budget that only paces the caller is not worth translating a shorter block for. */
    bool spent = bw_deadline == limit ? bw_budget_left() == 0 : bw_budget_left() < TCG_MAX_INSNS;

    return spent || bw_attention_requested() || bw_cpu->halted || interrupt_due() ||
           (bw_observer.breaks_at && bw_observer.breaks_at(bw_linear(bw_env->eip), bw_now()));
}

static void run_blocks(uint64_t limit)
{
    uintptr_t last_exit = 0;

    while (bw_vcpu->step_open || !must_return(limit)) {
        uint64_t start = bw_now();
        TranslationBlock *block;

        if (bw_vcpu->step_open) {
            block = bw_block_of_one();
        } else {
            bw_dr_check_instruction();
            block = bw_block_within(bw_budget_left(), last_exit);
        }
        bw_vcpu->in_block = true;
        last_exit = tcg_qemu_tb_exec(bw_env, block->tc.ptr);
        bw_vcpu->in_block = false;
        bw_cpu->neg.can_do_io = true;
        bw_vcpu->step_open = bw_now() == start;
    }
}

void bw_run(uint64_t limit)
{
    bw_run_about(UINT16_MAX, limit);
}

void bw_run_one(void)
{
    defers_interrupts = true;
    bw_run(bw_now() + 1);
    defers_interrupts = false;
}

void bw_run_about(uint16_t steps, uint64_t limit)
{
    bw_grant_budget(MIN(limit - bw_now(), steps));
    if (!sigsetjmp(bw_cpu->jmp_env, 0)) {
        run_blocks(limit);
    } else {
        recover();
        if (bw_vcpu->step_open) {
            run_blocks(limit);
        }
    }
    close_step();
    bw_soft_tlb_grow_if_crowded();
}

void bw_deliver(const BwEvent *event)
{
    if (sigsetjmp(bw_cpu->jmp_env, 0)) {
        recover();
    } else {
        bw_cpu->halted = 0;
        if (bw_on_hardware) {
            bw_state_adopt_unsure_flags(event->address);
            bw_env->hflags &= ~HF_INHIBIT_IRQ_MASK;
        }
        if (event->kind == BW_NMI) {
            bw_env->hflags2 |= HF2_NMI_MASK;
        } else if (event->kind == BW_TRAP && event->value == EXCP01_DB) {
            bw_env->dr[6] |= DR6_BS;
        }
        note_delivery();
        do_interrupt_x86_hardirq(bw_env, (uint8_t)event->value, event->kind != BW_TRAP);
        bw_count_steps(1);
    }
    bw_dr_forget_hits();
    bw_map_commit();
    bw_coherent_after_step();
}
