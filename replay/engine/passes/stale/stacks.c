#include "engine/qemu.h"

#include "exec/helper-head.h.inc"
#include "tcg/helper-info.h"
#include "tcg/tcg-internal.h"
#include "tcg/tcg-op.h"

#include "engine/machine/clock.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/mmu/walk.h"
#include "engine/passes/stale/stacks.h"

#define TSS_STACK_0 4

BwStackLoad bw_last_stack_load = {.time = UINT64_MAX};

static void probe(uint32_t is_iret)
{
    bw_stop_after_step(GETPC());
    bw_last_stack_load = (BwStackLoad){bw_position(GETPC()).time, bw_context().stack, is_iret};
}

static TCGHelperInfo probe_info = {
    .func = probe, .name = "stack_probe", .typemask = dh_typemask(i32, 1)};

static bool is_register(const TCGTemp *temp, int number)
{
    return temp->kind == TEMP_GLOBAL &&
           temp->mem_offset == (intptr_t)offsetof(CPUX86State, regs[number]);
}

/* A temporary's `state` says whether this instruction has computed it from RSP or RBP. */
static bool is_on_the_stack(const TCGTemp *temp)
{
    return temp->kind == TEMP_GLOBAL ? is_register(temp, R_ESP) || is_register(temp, R_EBP)
                                     : temp->kind != TEMP_CONST && temp->state;
}

static bool loads_stack_pointer(const TCGOp *op)
{
    const TCGOpDef *definition = &tcg_op_defs[op->opc];
    bool is_derived = false, loads = false;

    for (int i = 0; i < definition->nb_iargs && !(definition->flags & TCG_OPF_SIDE_EFFECTS); i++) {
        is_derived |= is_on_the_stack(arg_temp(op->args[definition->nb_oargs + i]));
    }
    for (int i = 0; i < definition->nb_oargs; i++) {
        arg_temp(op->args[i])->state = is_derived;
        loads |= !is_derived && is_register(arg_temp(op->args[i]), R_ESP);
    }
    return loads;
}

static bool calls(TCGOp *op, const char *const *helpers)
{
    return op->opc == INDEX_op_call && g_strv_contains(helpers, tcg_call_info(op)->name);
}

static void add_probes(TranslationBlock *block G_GNUC_UNUSED)
{
    static const char *const irets[] = {"iret_protected", NULL};
    static const char *const transfers[] = {
        "lret_protected", "ljmp_protected", "lcall_protected", "syscall",
        "sysret",         "sysenter",       "sysexit",         NULL};
    TCGOp *op, *instruction = NULL;

    QTAILQ_FOREACH (op, &tcg_ctx->ops, link) {
        if (op->opc == INDEX_op_insn_start) {
            instruction = op;
        } else if (instruction &&
                   (loads_stack_pointer(op) || calls(op, irets) || calls(op, transfers))) {
            tcg_ctx->emit_before_op = QTAILQ_NEXT(instruction, link);
            tcg_gen_call1(probe_info.func, &probe_info, NULL,
                          tcgv_i32_temp(tcg_constant_i32(calls(op, irets))));
            instruction = NULL;
        }
    }
    tcg_ctx->emit_before_op = NULL;
}

const BwProbes bw_stack_probes = {.add = add_probes};

static unsigned word_size(void)
{
    return bw_env->hflags & HF_LMA_MASK ? 8 : 4;
}

/* 0 if it is not in one page of RAM. */
static uint64_t word_at(uint64_t vaddr)
{
    uint64_t paddr;

    return BW_IN_PAGE(vaddr) + word_size() <= BW_PAGE_SIZE && bw_translate(vaddr, &paddr) &&
                   bw_map_find(paddr)
               ? ldn_le_p(bw_map_host(paddr), word_size())
               : 0;
}

uint64_t bw_entry_stack(void)
{
    return bw_env->tr.selector ? word_at(bw_env->tr.base + TSS_STACK_0) : 0;
}

void bw_guess_return_addresses(uint64_t words[2])
{
    words[0] = word_at(bw_context().stack);
    words[1] = word_at(bw_env->segs[R_SS].base + bw_env->regs[R_EBP] + word_size());
}
