#include "engine/qemu.h"

#include "engine/machine/clock.h"

#define BUDGET (bw_cpu->icount_budget)
#define ATTENTION (bw_cpu->neg.icount_decr.u16.high)
#define PLACE_CACHE_SIZE 4096

typedef struct Place {
    /* Counting the instruction itself. */
    unsigned instructions_left;
    uint64_t rip;
} Place;

uint64_t bw_deadline;

void bw_grant_budget(uint64_t steps)
{
    bw_deadline = bw_now() + steps;
    BUDGET = steps;
}

BwContext bw_context(void)
{
    bool in_user_mode = (bw_env->hflags & HF_CPL_MASK) == 3;

    return (BwContext){bw_env->segs[R_SS].base + bw_env->regs[R_ESP], bw_env->segs[R_CS].selector,
                       in_user_mode ? BW_PAGE_OF(bw_env->cr[3]) : 0};
}

void bw_set_now(uint64_t time)
{
    bw_deadline = time;
    BUDGET = 0;
    bw_vcpu->in_block = bw_vcpu->step_open = false;
    bw_vcpu->exceptions.count = bw_vcpu->exceptions.reported = 0;
}

uint64_t bw_linear(uint64_t rip)
{
    return bw_env->hflags & HF_CS64_MASK ? rip : (uint32_t)(bw_env->segs[R_CS].base + rip);
}

/* Where in the running block the return address lies. */
static Place place_in_block(uintptr_t ra)
{
    static struct Site {
        uintptr_t ra;
        const TranslationBlock *block;
        unsigned flush_count;
        uint16_t instructions_left, page_offset;
    } sites[PLACE_CACHE_SIZE];
    struct Site *site = &sites[(ra ^ ra >> 12) % PLACE_CACHE_SIZE];
    uint64_t rip, cs_base;

    if (site->ra != ra || site->flush_count != tb_ctx.tb_flush_count) {
        TranslationBlock *block = tcg_tb_lookup(ra);
        uint64_t data[TARGET_INSN_START_WORDS];
        int left = cpu_unwind_data_from_tb(block, ra, data);

        g_assert(left > 0);
        *site = (struct Site){ra, block, tb_ctx.tb_flush_count, left, data[0]};
    }
    /* Inside a block, EIP is right only about the page. */
    cs_base = site->block->cs_base;
    rip = (BW_PAGE_OF(bw_env->eip + cs_base) | site->page_offset) - cs_base;
    return (Place){site->instructions_left,
                   site->block->flags & HF_CS64_MASK ? rip : (uint32_t)rip};
}

BwPosition bw_position(uintptr_t ra)
{
    Place place;

    if (!bw_vcpu->in_block) {
        return (BwPosition){bw_now(), bw_env->eip};
    }
    if (!ra) {
        g_assert(bw_cpu->neg.can_do_io);
        return (BwPosition){bw_now() - 1, bw_env->eip};
    }
    place = place_in_block(ra);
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
    return bw_vcpu->in_block && !bw_cpu->neg.can_do_io;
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
        bw_vcpu->in_block = false;
    }
    bw_cpu->exception_index = BW_BETWEEN_STEPS;
    cpu_loop_exit_restore(bw_cpu, ra);
}

void bw_on_unwind(void)
{
    bw_vcpu->in_block = false;
}

void bw_on_loop_exit(void)
{
    /* Nothing unwound the block, so this is its last instruction, which is not done yet. */
    if (bw_vcpu->in_block) {
        g_assert(bw_cpu->neg.can_do_io);
        BUDGET++;
        bw_vcpu->in_block = false;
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
