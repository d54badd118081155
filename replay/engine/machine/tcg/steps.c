#include "engine/qemu.h"

#include "engine/machine/driver.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/mmu/coherent_tlb.h"
#include "engine/machine/tcg/blocks.h"
#include "engine/machine/tcg/debug_registers.h"
#include "engine/machine/tcg/exceptions.h"
#include "engine/machine/tcg/state.h"
#include "engine/machine/tcg/steps.h"

#define BUDGET (bw_cpu->icount_budget)
#define ATTENTION (bw_cpu->neg.icount_decr.u16.high)
#define BETWEEN_STEPS EXCP_DEBUG

uint64_t bw_budget_end;

/* Generated code is running, and its whole block is charged. */
static bool in_block;

/*
 * The step at bw_now() has had side effects, such as the walk for its fetch. It must run before
 * anything may stop, interrupt or save the machine.
 */
static bool step_open;

BwDelivery bw_last_delivery = {.time = UINT64_MAX};

BwContext bw_context(void)
{
    bool in_user_mode = (bw_env->hflags & HF_CPL_MASK) == 3;

    return (BwContext){bw_env->segs[R_SS].base + bw_env->regs[R_ESP], bw_env->segs[R_CS].selector,
                       in_user_mode ? BW_PAGE_OF(bw_env->cr[3]) : 0};
}

static void note_delivery(void)
{
    bw_last_delivery = (BwDelivery){bw_now(), bw_env->eip, bw_context()};
}

void bw_set_now(uint64_t time)
{
    bw_budget_end = time;
    BUDGET = 0;
    in_block = step_open = false;
    bw_exceptions_forget();
}

uint64_t bw_linear(uint64_t rip)
{
    return bw_env->hflags & HF_CS64_MASK ? rip : (uint32_t)(bw_env->segs[R_CS].base + rip);
}

BwPosition bw_position(uintptr_t ra)
{
    BwPlaceInBlock place;

    if (!in_block) {
        return (BwPosition){bw_now(), bw_env->eip};
    }
    if (!ra) {
        g_assert(bw_cpu->neg.can_do_io);
        return (BwPosition){bw_now() - 1, bw_env->eip};
    }
    place = bw_place_in_block(ra);
    return (BwPosition){bw_now() - place.instructions_left, place.rip};
}

void bw_request_attention(void)
{
    qatomic_set(&ATTENTION, UINT16_MAX);
}

void bw_clear_attention(void)
{
    qatomic_set_mb(&ATTENTION, 0);
}

/* QEMU sets can_do_io for exactly the last instruction of a block. */
static bool in_mid_block(void)
{
    return in_block && !bw_cpu->neg.can_do_io;
}

void bw_stop_after_step(uintptr_t ra)
{
    if (in_mid_block()) {
        bw_cpu->exception_index = -1;
        cpu_loop_exit_restore(bw_cpu, ra);
    }
    bw_request_attention();
}

void bw_leave_before_step(uintptr_t ra)
{
    if (!ra) {
        in_block = false;
    }
    bw_cpu->exception_index = BETWEEN_STEPS;
    cpu_loop_exit_restore(bw_cpu, ra);
}

void bw_on_unwind(void)
{
    in_block = false;
}

void bw_on_loop_exit(void)
{
    /* Nothing unwound the block, so this is its last instruction, which is not done yet. */
    if (in_block) {
        g_assert(bw_cpu->neg.can_do_io);
        BUDGET++;
        in_block = false;
    }
}

bool bw_on_code_write(void)
{
    if (!bw_active) {
        return true;
    }
    bw_request_attention();
    return in_mid_block();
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
    bool out_of_code_space = cause == EXCP_INTERRUPT && bw_blocks_translating();

    bw_clean_up_after_jump();
    step_open = cause < 0 || out_of_code_space;
    if (!step_open && cause != BETWEEN_STEPS) {
        if (cause < EXCP_INTERRUPT) {
            note_delivery();
            bw_exceptions_delivering();
            x86_cpu_do_interrupt(bw_cpu);
            bw_exceptions_forget();
            bw_dr_forget_hits();
        }
        bw_budget_end++;
    }
    bw_cpu->exception_index = -1;
}

static void close_step(void)
{
    if (bw_dr_take_data_hit()) {
        /* The trap belongs to the step that made the access. */
        bw_budget_end--;
        raise_exception(bw_env, EXCP01_DB);
    }
    bw_map_commit();
    bw_coherent_after_step();
}

static bool interrupt_due(void)
{
    int requests = qatomic_read(&bw_cpu->interrupt_request);

    return requests && x86_cpu_pending_interrupt(bw_cpu, requests);
}

static bool must_return(uint64_t limit)
{
    /* A budget that only paces the caller is not worth translating a shorter block for. */
    bool spent = bw_budget_end == limit ? BUDGET == 0 : BUDGET < TCG_MAX_INSNS;

    return spent || qatomic_read(&ATTENTION) || bw_cpu->halted || interrupt_due() ||
           (bw_driver->breaks_at && bw_driver->breaks_at(bw_linear(bw_env->eip), bw_now()));
}

static void run_blocks(uint64_t limit)
{
    uintptr_t last_exit = 0;

    while (step_open || !must_return(limit)) {
        uint64_t start = bw_now();
        TranslationBlock *block;

        if (step_open) {
            block = bw_block_of_one();
        } else {
            bw_dr_check_instruction();
            block = bw_block_within(BUDGET, last_exit);
        }
        in_block = true;
        last_exit = tcg_qemu_tb_exec(bw_env, block->tc.ptr);
        in_block = false;
        bw_cpu->neg.can_do_io = true;
        step_open = bw_now() == start;
    }
}

void bw_run(uint64_t limit)
{
    uint64_t now = bw_now();

    BUDGET = MIN(limit - now, UINT16_MAX);
    bw_budget_end = now + BUDGET;
    if (!sigsetjmp(bw_cpu->jmp_env, 0)) {
        run_blocks(limit);
    } else {
        recover();
        if (step_open) {
            run_blocks(limit);
        }
    }
    close_step();
}

void bw_deliver(const BwEvent *event)
{
    if (sigsetjmp(bw_cpu->jmp_env, 0)) {
        recover();
    } else {
        bw_cpu->halted = 0;
        if (bw_on_hardware) {
            bw_state_set_flags((bw_env->eflags & ~BW_UNSURE_FLAGS) | (bw_env->df & DF_MASK) |
                               (event->address & BW_UNSURE_FLAGS));
            bw_env->hflags &= ~HF_INHIBIT_IRQ_MASK;
        }
        if (event->kind == BW_NMI) {
            bw_env->hflags2 |= HF2_NMI_MASK;
        } else if (event->kind == BW_TRAP && event->value == EXCP01_DB) {
            bw_env->dr[6] |= DR6_BS;
        }
        note_delivery();
        do_interrupt_x86_hardirq(bw_env, (uint8_t)event->value, event->kind != BW_TRAP);
        bw_budget_end++;
    }
    bw_dr_forget_hits();
    bw_map_commit();
    bw_coherent_after_step();
}
