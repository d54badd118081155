/* The results of floating-point SSE and AVX instructions, and integer ones that are undefined. */
#include "engine/qemu.h"

#include "fpu/softfloat.h"

#include "engine/machine/driver.h"
#include "engine/machine/hardware/helpers.h"
#include "engine/machine/hardware/native.h"
#include "engine/machine/hardware/results.h"
#include "engine/machine/hooks.h"
#include "engine/machine/vcpu.h"

#define EXCP13_SIMD 19
#define MXCSR_FLAGS 0x3f
#define ARITHMETIC_FLAGS (CC_O | CC_S | CC_Z | CC_A | CC_P | CC_C)

typedef union Plan {
    struct {
        uint16_t stub;
        uint8_t destination;
        bool varies : 1, reads_destination : 1;
    };
    uint32_t packed;
} Plan;

/* Its layout is part of the file format. */
typedef struct Outcome {
    uint8_t faults, mxcsr_flags, value[32];
} Outcome;

static const uint8_t sizes[] = {
    [BW_TO_INTEGER] = 8, [BW_TO_FLAGS] = 8, [BW_TO_MMX] = 8, [BW_TO_XMM] = 16, [BW_TO_YMM] = 32};

/* The destination and the two sources, as the instruction found them. */
static BwNativeRegisters before;

uint32_t bw_plan_for(BwForm form, BwDestination destination)
{
    Plan plan = {.packed = 0};

    plan.stub = bw_native_stub(form);
    plan.destination = destination;
    plan.varies = form.map == 1 && (form.opcode == 0x52 || form.opcode == 0x53);
    plan.reads_destination = form.map == 2 && form.opcode >= 0x96;
    return plan.packed;
}

void helper_bw_sse_begin(CPUX86State *env, void *destination, void *first, void *second)
{
    /* Of two NaNs the first wins. TCG has the x87's rule here. */
    set_float_2nan_prop_rule(float_2nan_prop_ab, &env->sse_status);
    if (!bw_driver->logged_result) {
        update_mxcsr_from_sse_status(env);
        before.mxcsr = env->mxcsr;
        memcpy(before.vectors[0], destination, 32);
        memcpy(before.vectors[1], first, 32);
        memcpy(before.vectors[2], second, 32);
    }
}

static bool ask_host(Plan plan, uint64_t integer, Outcome *outcome)
{
    BwNativeRegisters registers = before;
    BwNativeEnd end;

    if (!plan.reads_destination) {
        memcpy(registers.vectors[0], before.vectors[1], 32);
    }
    registers.rdx = integer;
    end = bw_native_run(plan.stub, plan.destination == BW_TO_MMX, &registers);
    *outcome = (Outcome){end == BW_NATIVE_FAULTED, registers.mxcsr & MXCSR_FLAGS, {0}};
    if (plan.destination >= BW_TO_MMX) {
        memcpy(outcome->value, (outcome->faults ? &before : &registers)->vectors[0],
               sizes[plan.destination]);
    } else if (!outcome->faults) {
        stq_le_p(outcome->value, plan.destination == BW_TO_FLAGS
                                     ? registers.flags & ARITHMETIC_FLAGS
                                     : registers.rax);
    }
    return end != BW_NATIVE_UNKNOWN;
}

/* `result` is the engine's, unless that is a vector. `integer` is a source, or the old flags. */
target_ulong helper_bw_sse_end(CPUX86State *env, uint32_t packed_plan, void *destination,
                               target_ulong result, target_ulong integer)
{
    Plan plan = {.packed = packed_plan};
    BwResultSource source = bw_result_source(plan.varies, GETPC());
    void *value = plan.destination >= BW_TO_MMX ? destination : &result;
    Outcome ours = {0}, hosts;

    if (source == BW_FROM_ENGINE || (source == BW_FROM_HOST && !ask_host(plan, integer, &hosts))) {
        return result;
    }
    update_mxcsr_from_sse_status(env);
    ours.mxcsr_flags = env->mxcsr & MXCSR_FLAGS;
    memcpy(ours.value, value, sizes[plan.destination]);
    bw_result_correct(&ours, source == BW_FROM_HOST ? &hosts : NULL, sizeof(ours));
    memcpy(value, ours.value, sizes[plan.destination]);
    cpu_set_mxcsr(env, deposit32(env->mxcsr, 0, 6, ours.mxcsr_flags));
    if (ours.faults) {
        if (plan.destination == BW_TO_FLAGS) {
            env->cc_src = integer;
        }
        bw_result_commit(GETPC());
        raise_exception_ra(env, env->cr[4] & CR4_OSXMMEXCPT_MASK ? EXCP13_SIMD : EXCP06_ILLOP,
                           GETPC());
    }
    /* The store of a conversion to memory is still to come. */
    if (destination != &env->xmm_t0) {
        bw_result_commit(GETPC());
    }
    return plan.destination == BW_TO_FLAGS ? result & ARITHMETIC_FLAGS : result;
}

target_ulong helper_bw_undefined_integer(uint32_t packed_plan, target_ulong result,
                                         target_ulong first, target_ulong second,
                                         target_ulong count)
{
    BwResultSource source = bw_result_source(true, GETPC());
    BwNativeRegisters registers = {.rax = first, .rdx = second, .rcx = count};
    uint16_t ours = result;

    if (source == BW_FROM_LOG) {
        bw_result_correct(&ours, NULL, sizeof(ours));
    } else if (source == BW_FROM_HOST && bw_native_run((Plan){.packed = packed_plan}.stub, false,
                                                       &registers) == BW_NATIVE_DONE) {
        bw_result_correct(&ours, &registers.rax, sizeof(ours));
    }
    return deposit64(result, 0, 16, ours);
}

void bw_check_mxcsr(uint32_t value, uintptr_t ra)
{
    if (BW_HOST(BW_BY_THE_MANUAL) && value & ~bw_mxcsr_mask) {
        raise_exception_ra(bw_env, EXCP0D_GPF, ra);
    }
}

void helper_bw_check_mxcsr(target_ulong value)
{
    bw_check_mxcsr(value, GETPC());
}
