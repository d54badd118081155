/*
 * x87 instructions, as a real CPU carries them out. QEMU's helpers compute them. What nearly every
 * one adds to that, such as C1, is worked out here. What is rare, such as a stack fault or an
 * unmasked exception, comes from the host's CPU or from the log.
 */
#include "engine/qemu.h"

#include "exec/cpu_ldst.h"
#include "fpu/softfloat.h"
#include "target/i386/tcg/access.h"

#include "engine/machine/clock.h"
#include "engine/machine/hardware/accesses.h"
#include "engine/machine/hardware/helpers.h"
#include "engine/machine/hardware/native.h"
#include "engine/machine/hardware/results.h"
#include "engine/machine/hardware/x87_images.h"

#define C1 0x200
#define CONDITION_CODES 0x4700
/* The unmasked exceptions that keep a store from taking place: invalid, overflow, underflow. */
#define STOPS_STORE 0x19

#define OPCODE(first, modrm) (((first)&7) << 8 | (modrm))
#define FORM_OF(opcode) BW_X87_FORM((opcode) >> 8, (opcode) >> 3 & 7)
#define IS_REGISTER_FORM(opcode) (((opcode)&0xc0) == 0xc0)

typedef struct Stack {
    FPReg registers[8];
    uint8_t empty[8];
    unsigned top;
    uint16_t status;
} Stack;

/* Its layout is part of the file format. The registers are in the order of the stack. */
typedef struct QEMU_PACKED Outcome {
    uint8_t operand[10];
    uint16_t flags, status;
    uint8_t in_use, registers[8][10];
} Outcome;

typedef enum Format { NONE, F32, F64, F80, I16, I32, I64, BCD } Format;
typedef enum Action { COMPUTE, LOAD, STORE, STORE_POP, TRUNCATE_POP } Action;

static const uint8_t sizes[] = {
    [F32] = 4, [F64] = 8, [F80] = 10, [I16] = 2, [I32] = 4, [I64] = 8, [BCD] = 10};

/* clang-format off */
#define ARITHMETIC(first, format) [BW_X87_FORM(first, 0) ... BW_X87_FORM(first, 7)] = {format, COMPUTE}
#define MOVES(first, format) \
    [BW_X87_FORM(first, 0)] = {format, LOAD}, [BW_X87_FORM(first, 2)] = {format, STORE}, \
    [BW_X87_FORM(first, 3)] = {format, STORE_POP}

static const struct {
    Format format;
    Action action;
} memory_forms[64] = {
    ARITHMETIC(0xd8, F32), ARITHMETIC(0xda, I32), ARITHMETIC(0xdc, F64), ARITHMETIC(0xde, I16),
    MOVES(0xd9, F32), MOVES(0xdb, I32), MOVES(0xdd, F64), MOVES(0xdf, I16),
    [BW_X87_FORM(0xdb, 1)] = {I32, TRUNCATE_POP}, [BW_X87_FORM(0xdd, 1)] = {I64, TRUNCATE_POP},
    [BW_X87_FORM(0xdf, 1)] = {I16, TRUNCATE_POP},
    [BW_X87_FORM(0xdb, 5)] = {F80, LOAD}, [BW_X87_FORM(0xdb, 7)] = {F80, STORE_POP},
    [BW_X87_FORM(0xdf, 4)] = {BCD, LOAD}, [BW_X87_FORM(0xdf, 6)] = {BCD, STORE_POP},
    [BW_X87_FORM(0xdf, 5)] = {I64, LOAD}, [BW_X87_FORM(0xdf, 7)] = {I64, STORE_POP},
};
/* clang-format on */

static Stack before;
static uint64_t flags_before;

#define ST(n) (env->fpregs[(env->fpstt + (n)) % 8].d)
#define OLD_ST(n) (before.registers[(before.top + (n)) % 8].d)

bool bw_x87_waits(unsigned opcode)
{
    if (IS_REGISTER_FORM(opcode)) {
        return (opcode & ~7) != OPCODE(0xdb, 0xe0) && opcode != OPCODE(0xdf, 0xe0);
    }
    return (FORM_OF(opcode) | 1) != BW_X87_FORM(0xd9, 7) &&
           (FORM_OF(opcode) | 1) != BW_X87_FORM(0xdd, 7);
}

bool bw_x87_takes_memory_form(unsigned opcode)
{
    unsigned form = FORM_OF(opcode);

    return memory_forms[form].format ||
           (form >= BW_X87_FORM(0xd9, 4) && form <= BW_X87_FORM(0xd9, 6)) ||
           form == BW_X87_FORM(0xdd, 4) || form == BW_X87_FORM(0xdd, 6);
}

static void wait_for_x87(CPUX86State *env, uintptr_t ra)
{
    if (bw_x87_pending(env) && env->cr[0] & CR0_NE_MASK) {
        raise_exception_ra(env, EXCP10_COPR, ra);
    }
}

void helper_bw_x87_wait(CPUX86State *env)
{
    wait_for_x87(env, GETPC());
}

static void save_stack(const CPUX86State *env, Stack *stack)
{
    memcpy(stack->registers, env->fpregs, sizeof(stack->registers));
    memcpy(stack->empty, env->fptags, sizeof(stack->empty));
    stack->top = env->fpstt;
    stack->status = env->fpus;
}

static void load_stack(CPUX86State *env, const Stack *stack)
{
    memcpy(env->fpregs, stack->registers, sizeof(stack->registers));
    memcpy(env->fptags, stack->empty, sizeof(stack->empty));
    env->fpstt = stack->top;
    env->fpus = stack->status;
}

static void describe(const Stack *stack, Outcome *outcome)
{
    outcome->status = deposit32(stack->status, 11, 3, stack->top);
    outcome->in_use = 0;
    for (unsigned i = 0; i < 8; i++) {
        outcome->in_use |= !stack->empty[i] << i;
        memcpy(outcome->registers[i], &stack->registers[(stack->top + i) % 8], 10);
    }
}

static void apply(CPUX86State *env, const Outcome *outcome)
{
    env->fpstt = extract32(outcome->status, 11, 3);
    env->fpus = deposit32(outcome->status, 11, 3, 0);
    for (unsigned i = 0; i < 8; i++) {
        env->fptags[i] = !(outcome->in_use >> i & 1);
        memcpy(&ST(i), outcome->registers[i], 10);
    }
}

static bool ask_host(const CPUX86State *env, unsigned opcode, const uint8_t *input, Outcome *hosts)
{
    static X86LegacyXSaveArea image QEMU_ALIGNED(16);
    uint64_t flags = flags_before;

    describe(&before, hosts);
    memcpy(hosts->operand, input, sizeof(hosts->operand));
    image.fcw = env->fpuc;
    image.fsw = hosts->status;
    image.ftw = hosts->in_use;
    for (unsigned i = 0; i < 8; i++) {
        memcpy(&image.fpregs[i], hosts->registers[i], 10);
    }
    if (bw_native_run_x87(opcode, &image, hosts->operand, &flags) != BW_NATIVE_DONE) {
        return false;
    }
    hosts->flags = flags;
    hosts->status = image.fsw;
    hosts->in_use = image.ftw;
    for (unsigned i = 0; i < 8; i++) {
        memcpy(hosts->registers[i], &image.fpregs[i], 10);
    }
    return true;
}

static bool is_among(unsigned opcode, uint16_t last_digits)
{
    return opcode >> 4 == OPCODE(0xd9, 0xf0) >> 4 && last_digits >> (opcode & 15) & 1;
}

static bool is_transcendental(unsigned opcode)
{
    return is_among(opcode, 0xca0f);
}

/* FPTAN, FSINCOS, FSIN and FCOS. */
static bool uses_c_library(unsigned opcode)
{
    return is_among(opcode, 0xc804);
}

static bool sets_flags(unsigned opcode)
{
    unsigned form = FORM_OF(opcode) | BW_X87_FORM(4, 0);

    return IS_REGISTER_FORM(opcode) &&
           (form == BW_X87_FORM(0xdf, 5) || form == BW_X87_FORM(0xdf, 6));
}

/* The engine has carried the instruction out. It found `input` and left `output` as its operand. */
static void correct(CPUX86State *env, unsigned opcode, const uint8_t *input, uint8_t *output,
                    uintptr_t ra)
{
    BwResultSource source = bw_result_source(is_transcendental(opcode), ra);
    Outcome ours, hosts;
    Stack after;

    if (source == BW_FROM_ENGINE ||
        (source == BW_FROM_HOST && !ask_host(env, opcode, input, &hosts))) {
        return;
    }
    save_stack(env, &after);
    describe(&after, &ours);
    memcpy(ours.operand, output, sizeof(ours.operand));
    ours.flags = sets_flags(opcode) ? env->cc_src : 0;
    hosts.flags = sets_flags(opcode) ? hosts.flags : 0;
    /* Another machine's library may round differently, so nothing of its result may be relied on.
     */
    if (uses_c_library(opcode)) {
        ours.flags = UINT16_MAX;
        memset(ours.registers, 0, 2 * sizeof(ours.registers[0]));
    }
    bw_result_correct(&ours, source == BW_FROM_HOST ? &hosts : NULL, sizeof(ours));
    apply(env, &ours);
    memcpy(output, ours.operand, sizeof(ours.operand));
    if (sets_flags(opcode)) {
        env->cc_src = ours.flags & (CC_O | CC_S | CC_Z | CC_A | CC_P | CC_C);
    }
}

static float_status truncating(const CPUX86State *env)
{
    float_status status = env->fp_status;

    set_float_rounding_mode(float_round_to_zero, &status);
    return status;
}

/* C1 tells whether the result was rounded up, and so is not the truncated one. */
static void set_c1(CPUX86State *env, floatx80 result, floatx80 truncated)
{
    env->fpus &= ~C1;
    env->fpus |= result.low != truncated.low || result.high != truncated.high ? C1 : 0;
}

static bool is_comparison(unsigned operation)
{
    return operation == 2 || operation == 3;
}

static floatx80 truncated_arithmetic(const CPUX86State *env, unsigned operation, floatx80 other)
{
    static floatx80 (*const functions[8])(floatx80, floatx80, float_status *) = {
        floatx80_add, floatx80_mul, [4] = floatx80_sub, floatx80_sub, floatx80_div, floatx80_div};
    float_status status = truncating(env);

    return operation == 5 || operation == 7 ? functions[operation](other, OLD_ST(0), &status)
                                            : functions[operation](OLD_ST(0), other, &status);
}

static void set_c1_of_register_form(CPUX86State *env, unsigned opcode)
{
    unsigned first = 0xd8 | opcode >> 8, operation = opcode >> 3 & 7, other = opcode & 7;
    float_status status = truncating(env);

    if ((first == 0xd8 || first == 0xdc || first == 0xde) && !is_comparison(operation)) {
        set_c1(env, env->fpregs[(before.top + (first == 0xd8 ? 0 : other)) % 8].d,
               truncated_arithmetic(env, operation, OLD_ST(other)));
    } else if (opcode == OPCODE(0xd9, 0xfa)) {
        set_c1(env, ST(0), floatx80_sqrt(OLD_ST(0), &status));
    } else if (opcode == OPCODE(0xd9, 0xfc)) {
        set_c1(env, ST(0), floatx80_round_to_int(OLD_ST(0), &status));
    } else if (is_among(opcode, 0xc0)) {
        /* FDECSTP and FINCSTP */
        env->fpus = (env->fpus & ~CONDITION_CODES) | (before.status & CONDITION_CODES & ~C1);
    } else if (opcode != OPCODE(0xd9, 0xe5) && opcode != OPCODE(0xd9, 0xd0) &&
               !is_among(opcode, 0x120) && !((first == 0xda || first == 0xdb) && operation < 4)) {
        /* It is none of FXAM, FNOP, FPREM, FPREM1 and FCMOV. */
        env->fpus &= ~C1;
    }
}

static void keep_opcode(CPUX86State *env, unsigned opcode)
{
    if (BW_HOST(BW_KEEPS_X87_OPCODE) || bw_x87_pending(env)) {
        env->fpop = opcode;
    }
}

void helper_bw_x87_begin(CPUX86State *env)
{
    wait_for_x87(env, GETPC());
    save_stack(env, &before);
    /* The translator has computed the flags for the instructions that use them. */
    flags_before = env->cc_src;
}

void helper_bw_x87_end(CPUX86State *env, uint32_t opcode)
{
    uint8_t no_operand[10] = {0};
    unsigned form = FORM_OF(opcode);

    if (form == BW_X87_FORM(0xdd, 2) || form == BW_X87_FORM(0xdd, 3)) {
        /* FST and FSTP fill their destination, unless it is what FSTP pops. */
        env->fptags[(before.top + opcode) % 8] = opcode == OPCODE(0xdd, 0xd8);
    }
    set_c1_of_register_form(env, opcode);
    correct(env, opcode, no_operand, no_operand, GETPC());
    keep_opcode(env, opcode);
    bw_result_commit(GETPC());
}

static void transfer(CPUX86State *env, uint64_t address, uint8_t *operand, unsigned size,
                     MMUAccessType type, uintptr_t ra)
{
    bool stores = type == MMU_DATA_STORE;
    X86Access access;

    if (size == 10) {
        access_prepare(&access, env, address, size, type, ra);
        if (stores) {
            access_stq(&access, address, ldq_le_p(operand));
            access_stw(&access, address + 8, lduw_le_p(operand + 8));
        } else {
            stq_le_p(operand, access_ldq(&access, address));
            stw_le_p(operand + 8, access_ldw(&access, address + 8));
        }
    } else if (!stores) {
        stq_le_p(operand, size == 8   ? cpu_ldq_data_ra(env, address, ra)
                          : size == 4 ? cpu_ldl_data_ra(env, address, ra)
                                      : cpu_lduw_data_ra(env, address, ra));
    } else if (size == 8) {
        cpu_stq_data_ra(env, address, ldq_le_p(operand), ra);
    } else {
        (size == 4 ? cpu_stl_data_ra : cpu_stw_data_ra)(env, address, ldl_le_p(operand), ra);
    }
}

static void push_decimal(CPUX86State *env, const uint8_t *operand)
{
    int64_t number = 0;

    for (int i = 8; i >= 0; i--) {
        number = number * 100 + (operand[i] >> 4) * 10 + (operand[i] & 15);
    }
    helper_fildll_ST0(env, number);
    ST(0).high |= (operand[9] & 0x80) << 8;
}

static void push(CPUX86State *env, Format format, const uint8_t *operand)
{
    uint64_t bits = ldq_le_p(operand);

    if (format == F32) {
        helper_flds_ST0(env, bits);
    } else if (format == F64) {
        helper_fldl_ST0(env, bits);
    } else if (format == F80) {
        helper_fpush(env);
        memcpy(&ST(0), operand, 10);
    } else if (format == BCD) {
        push_decimal(env, operand);
    } else {
        helper_fildll_ST0(env, sextract64(bits, 0, 8 * sizes[format]));
    }
}

static void compute(CPUX86State *env, unsigned operation, Format format, const uint8_t *operand)
{
    static void (*const helpers[8])(CPUX86State *) = {
        helper_fadd_ST0_FT0, helper_fmul_ST0_FT0,  helper_fcom_ST0_FT0, helper_fcom_ST0_FT0,
        helper_fsub_ST0_FT0, helper_fsubr_ST0_FT0, helper_fdiv_ST0_FT0, helper_fdivr_ST0_FT0};
    FloatX80RoundPrec precision = get_floatx80_rounding_precision(&env->fp_status);
    uint64_t bits = ldq_le_p(operand);

    /* The precision in the control word is for the result alone. */
    set_floatx80_rounding_precision(floatx80_precision_x, &env->fp_status);
    if (format == F32) {
        helper_flds_FT0(env, bits);
    } else if (format == F64) {
        helper_fldl_FT0(env, bits);
    } else {
        helper_fildl_FT0(env, sextract64(bits, 0, 8 * sizes[format]));
    }
    set_floatx80_rounding_precision(precision, &env->fp_status);
    helpers[operation](env);
    if (!is_comparison(operation)) {
        set_c1(env, ST(0), truncated_arithmetic(env, operation, env->ft0));
    } else if (operation == 3) {
        helper_fpop(env);
    }
}

static uint64_t converted(CPUX86State *env, Format format, bool truncates)
{
    switch (format) {
    case F32:
        return helper_fsts_ST0(env);
    case F64:
        return helper_fstl_ST0(env);
    case I16:
        return (uint16_t)(truncates ? helper_fistt_ST0 : helper_fist_ST0)(env);
    case I32:
        return (uint32_t)(truncates ? helper_fisttl_ST0 : helper_fistl_ST0)(env);
    default:
        return (truncates ? helper_fisttll_ST0 : helper_fistll_ST0)(env);
    }
}

static void encode_decimal(CPUX86State *env, uint8_t *operand)
{
    int64_t number = ldq_le_p(operand);
    uint64_t digits = number < 0 ? -(uint64_t)number : (uint64_t)number;

    for (unsigned i = 0; i < 9; i++, digits /= 100) {
        operand[i] = digits % 10 | digits / 10 % 10 << 4;
    }
    operand[9] = ST(0).high >> 8 & 0x80;
    if (digits) {
        /* Too large: the invalid operation, and its indefinite value. */
        env->fpus = (before.status & ~C1) | 1;
        memcpy(operand, "\0\0\0\0\0\0\0\xc0\xff\xff", 10);
    }
}

static void convert(CPUX86State *env, Format format, Action action, uint8_t *operand)
{
    FloatRoundMode mode = get_float_rounding_mode(&env->fp_status);
    uint64_t truncated, rounded;

    if (format == F80) {
        memcpy(operand, &ST(0), 10);
        return;
    }
    set_float_rounding_mode(float_round_to_zero, &env->fp_status);
    truncated = converted(env, format, true);
    set_float_rounding_mode(mode, &env->fp_status);
    env->fpus = before.status & ~C1;
    rounded = converted(env, format, action == TRUNCATE_POP);
    env->fpus |= rounded != truncated ? C1 : 0;
    stq_le_p(operand, rounded);
    if (format == BCD) {
        encode_decimal(env, operand);
    }
}

void helper_bw_x87_memory(CPUX86State *env, uint32_t opcode, target_ulong address,
                          target_ulong offset, uint32_t segment, uint32_t is_32_bit)
{
    const uintptr_t ra = GETPC();
    Format format = memory_forms[FORM_OF(opcode)].format;
    Action action = memory_forms[FORM_OF(opcode)].action;
    uint8_t input[10] = {0}, output[10] = {0};
    Stack after;

    if (bw_x87_waits(opcode)) {
        wait_for_x87(env, ra);
    }
    if (bw_x87_move_image(env, FORM_OF(opcode), address, is_32_bit, ra)) {
        return;
    }
    if (action < STORE) {
        transfer(env, address, input, sizes[format], MMU_DATA_LOAD, ra);
        memcpy(output, input, sizeof(input));
    }
    save_stack(env, &before);
    env->fpus &= ~C1;
    if (action == COMPUTE) {
        compute(env, opcode >> 3 & 7, format, input);
    } else if (action == LOAD) {
        push(env, format, input);
    } else {
        convert(env, format, action, output);
    }
    if (action > STORE) {
        helper_fpop(env);
    }
    correct(env, opcode, input, output, ra);
    if (action >= STORE) {
        /* If the store faults, or starts the instruction again, nothing may have changed. */
        save_stack(env, &after);
        load_stack(env, &before);
        if (after.status & ~env->fpuc & STOPS_STORE) {
            bw_probe(env, address, sizes[format], MMU_DATA_STORE, ra);
        } else {
            transfer(env, address, output, sizes[format], MMU_DATA_STORE, ra);
        }
        load_stack(env, &after);
    }
    keep_opcode(env, opcode);
    env->fpip = bw_position(ra).rip;
    env->fpcs = env->segs[R_CS].selector;
    if (BW_HOST(BW_KEEPS_X87_OPERAND) || bw_x87_pending(env)) {
        env->fpdp = offset;
        env->fpds = env->segs[segment].selector;
    }
    bw_result_commit(ra);
}
