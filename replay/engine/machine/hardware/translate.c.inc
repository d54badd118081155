/*
 * A part of QEMU's translator, which includes it. It translates instructions as a real CPU carries
 * them out, for a recording whose host has the trait BW_BY_THE_MANUAL.
 */
#include "engine/machine/hardware/helpers.h"

#define HELPER_H "engine/machine/hardware/helper_list.h"
#include "exec/helper-gen.h.inc"
#include "exec/helper-info.c.inc"
#undef HELPER_H

static bool has_operand_in(X86DecodedInsn *decode, X86OpUnit unit)
{
    return decode->op[0].unit == unit || decode->op[1].unit == unit || decode->op[2].unit == unit;
}

static bool is_scalar_fma(X86DecodedInsn *decode)
{
    return decode->e.cpuid == X86_FEAT_FMA && decode->b & 8 && decode->b & 1;
}

static bool is_vector_shift(X86DecodedInsn *decode)
{
    return decode->e.special == X86_SPECIAL_MMX && decode->b >= 0xd1 &&
           memchr("\xd1\xd2\xd3\xe1\xe2\xf1\xf2\xf3", decode->b, 8);
}

/* QEMU's tables give some operands the wrong size or alignment. */
static void correct_operands(DisasContext *s, X86DecodedInsn *decode)
{
    X86GenFunc gen = decode->e.gen;
    X86DecodedOp *source = &decode->op[2];

    if (!CODE64(s) && (gen == gen_VBLENDVPS || gen == gen_VBLENDVPD || gen == gen_VPBLENDVB)) {
        /* The immediate names a register. */
        decode->immediate &= 0x7f;
    }
    if (!source->has_ea) {
        return;
    }
    if (is_scalar_fma(decode)) {
        source->ot = s->vex_w ? MO_64 : MO_32;
    } else if (gen == gen_VCVTDQ2PD) {
        source->ot--;
    } else if (source->unit == X86_OP_MMX && decode->b >= 0x60 && decode->b <= 0x62) {
        /* PUNPCKL */
        source->ot = MO_32;
    } else if (gen == gen_CVTPx2PI || gen == gen_CVTTPx2PI) {
        decode->e.vex_class = 4;
    } else if (is_vector_shift(decode) && source->unit == X86_OP_SSE) {
        source->ot = MO_128;
        decode->e.vex_class = 4;
    } else if (decode->e.cpuid == X86_FEAT_SHA_NI && BW_HOST(BW_ALIGNS_SHA_OPERANDS)) {
        decode->e.vex_class = 4;
    }
}

static void gen_probe(DisasContext *s, unsigned size, MMUAccessType type)
{
    gen_helper_bw_probe(tcg_env, s->A0, tcg_constant_i32(size), tcg_constant_i32(type));
}

static void gen_real_x87(DisasContext *s, X86DecodedInsn *decode)
{
    unsigned opcode = (decode->b & 7) << 8 | s->modrm;

    if (s->flags & (HF_EM_MASK | HF_TS_MASK)) {
        gen_x87(s, decode);
    } else if (s->modrm < 0xc0 && bw_x87_takes_memory_form(opcode)) {
        TCGv offset = tcg_temp_new();

        tcg_gen_ext_tl(offset, gen_lea_modrm_1(s, decode->mem, false), s->aflag);
        gen_lea_v_seg(s, offset, decode->mem.def_seg, s->override);
        gen_helper_bw_x87_memory(
            tcg_env, tcg_constant_i32(opcode), s->A0, offset,
            tcg_constant_i32(s->override >= 0 ? s->override : decode->mem.def_seg),
            tcg_constant_i32(s->dflag != MO_16));
    } else if (s->modrm >= 0xc0 && bw_x87_waits(opcode)) {
        /* FCMOV and FCOMI are among these. */
        if (decode->b == 0xda || decode->b == 0xdb || decode->b == 0xdf) {
            gen_compute_eflags(s);
        }
        gen_helper_bw_x87_begin(tcg_env);
        gen_x87(s, decode);
        gen_helper_bw_x87_end(tcg_env, tcg_constant_i32(opcode));
    } else {
        gen_x87(s, decode);
        if (decode->b == 0xdb && s->modrm == 0xe3) {
            tcg_gen_st16_i32(tcg_constant_i32(0), tcg_env, offsetof(CPUX86State, fpop));
        }
    }
}

/* The opcode map of a floating-point SSE or AVX instruction, and 0 for any other. */
static unsigned floating_point_map(X86DecodedInsn *decode)
{
    static const char first_map[] =
        "\x2a\x2c\x2d\x2e\x2f\x51\x52\x53\x58\x59\x5a\x5b\x5c\x5d\x5e\x5f\x7c\x7d\xc2\xd0\xe6";
    X86GenFunc gen = decode->e.gen;

    if (gen == gen_VROUNDPS || gen == gen_VROUNDPD || gen == gen_VROUNDSS || gen == gen_VROUNDSD ||
        gen == gen_VDDPS || gen == gen_VDDPD || gen == gen_VCVTPS2PH) {
        return 3;
    }
    if (decode->e.cpuid == X86_FEAT_FMA || gen == gen_VCVTPH2PS) {
        return 2;
    }
    return (decode->e.cpuid == X86_FEAT_None || decode->e.cpuid == X86_FEAT_SSE3) &&
           has_operand_in(decode, X86_OP_SSE) &&
           memchr(first_map, decode->b, sizeof(first_map) - 1);
}

static BwForm form_of(DisasContext *s, X86DecodedInsn *decode, unsigned map)
{
    X86GenFunc gen = decode->e.gen;
    bool vex = s->prefix & PREFIX_VEX;
    uint8_t used_bits = gen == gen_VCMP        ? (vex ? 31 : 7)
                        : gen == gen_VCVTPS2PH ? 7
                        : decode->b >= 0x40    ? 255
                                               : 15;

    return (BwForm){
        .map = map,
        .prefix = s->prefix & PREFIX_REPNZ  ? 3
                  : s->prefix & PREFIX_REPZ ? 2
                                            : !!(s->prefix & PREFIX_DATA),
        .opcode = decode->b,
        .immediate = decode->immediate & used_bits,
        .vex = vex,
        .wide = decode->e.cpuid == X86_FEAT_FMA
                    ? s->vex_w
                    : has_operand_in(decode, X86_OP_INT) && s->dflag == MO_64,
        .ymm = s->vex_l,
    };
}

static TCGv_ptr vector_or(X86DecodedInsn *decode, int n, TCGv_ptr otherwise)
{
    X86OpUnit unit = decode->op[n].unit;

    return unit == X86_OP_SSE || unit == X86_OP_MMX ? op_ptr(decode, n) : otherwise;
}

static void gen_floating_point(DisasContext *s, X86DecodedInsn *decode, unsigned map)
{
    X86DecodedOp *target = &decode->op[0];
    bool stores = target->has_ea;
    BwDestination destination = target->unit == X86_OP_SKIP  ? BW_TO_FLAGS
                                : target->unit == X86_OP_INT ? BW_TO_INTEGER
                                : target->unit == X86_OP_MMX ? BW_TO_MMX
                                : s->vex_l                   ? BW_TO_YMM
                                                             : BW_TO_XMM;
    TCGv_ptr written = vector_or(decode, 0, tcg_env), first = vector_or(decode, 1, written);
    TCGv result = destination == BW_TO_FLAGS ? cpu_cc_src : s->T0, integer = tcg_temp_new();

    if (destination == BW_TO_FLAGS) {
        gen_compute_eflags(s);
        tcg_gen_mov_tl(integer, cpu_cc_src);
    } else {
        tcg_gen_mov_tl(integer, decode->op[2].unit == X86_OP_INT ? s->T1 : tcg_constant_tl(0));
        tcg_gen_movi_tl(result, 0);
    }
    if (stores) {
        gen_probe(s, 1 << target->ot, MMU_DATA_STORE);
    }
    gen_helper_bw_sse_begin(tcg_env, written, first, vector_or(decode, 2, first));
    target->has_ea = false;
    decode->e.gen(s, decode);
    target->has_ea = stores;
    gen_helper_bw_sse_end(result, tcg_env,
                          tcg_constant_i32(bw_plan_for(form_of(s, decode, map), destination)),
                          written, result, integer);
    if (stores) {
        gen_store_sse(s, decode, target->offset);
        gen_helper_bw_commit_result();
    }
}

/* 16-bit SHLD and SHRD by more than 16, and 16-bit BSWAP. */
static void gen_undefined_integer(DisasContext *s, X86DecodedInsn *decode)
{
    bool swaps = decode->e.gen == gen_BSWAP;
    BwForm form = {.map = 1, .prefix = 1, .opcode = swaps ? 0xc8 : decode->b | 1};
    TCGv first = tcg_temp_new(), second = tcg_temp_new(), count = tcg_temp_new();

    tcg_gen_mov_tl(first, swaps ? cpu_regs[decode->op[0].n] : s->T0);
    tcg_gen_mov_tl(second, swaps ? first : s->T1);
    tcg_gen_mov_tl(count, decode->b & 1 ? cpu_regs[R_ECX] : tcg_constant_tl(decode->immediate));
    if (swaps) {
        decode->op[0].ot = MO_16;
        tcg_gen_movi_tl(s->T0, 0);
    } else {
        decode->e.gen(s, decode);
    }
    gen_helper_bw_undefined_integer(s->T0, tcg_constant_i32(bw_plan_for(form, BW_TO_INTEGER)),
                                    s->T0, first, second, count);
    gen_writeback(s, decode, 0, s->T0);
    gen_helper_bw_commit_result();
}

static void gen_whole_register_scan(DisasContext *s, X86DecodedInsn *decode)
{
    TCGv source = tcg_temp_new();

    tcg_gen_mov_tl(source, s->T0);
    decode->e.gen(s, decode);
    tcg_gen_movcond_tl(TCG_COND_EQ, s->T0, source, tcg_constant_tl(0), cpu_regs[decode->op[0].n],
                       s->T0);
    decode->op[0].ot = MO_64;
}

static void gen_short_selector_push(DisasContext *s)
{
    TCGv top = tcg_temp_new();

    tcg_gen_subi_tl(top, cpu_regs[R_ESP], 4);
    gen_lea_ss_ofs(s, s->A0, top, 0);
    gen_op_st_v(s, MO_16, s->T0, s->A0);
    gen_op_mov_reg_v(s, mo_stacksize(s), R_ESP, top);
}

/* ARPL stores only a selector that it changes. */
static void gen_sparing_arpl(DisasContext *s, X86DecodedInsn *decode)
{
    TCGLabel *unchanged = gen_new_label();
    TCGv old = tcg_temp_new();

    tcg_gen_mov_tl(old, s->T0);
    gen_ARPL(s, decode);
    tcg_gen_brcond_tl(TCG_COND_EQ, old, s->T0, unchanged);
    gen_writeback(s, decode, 0, s->T0);
    gen_set_label(unchanged);
}

static void gen_operation(DisasContext *s, X86DecodedInsn *decode)
{
    X86GenFunc gen = decode->e.gen;
    unsigned map = floating_point_map(decode);

    if (map) {
        gen_floating_point(s, decode, map);
    } else if (gen == gen_x87) {
        gen_real_x87(s, decode);
    } else if ((gen == gen_SHLD || gen == gen_SHRD || gen == gen_BSWAP) && s->dflag == MO_16) {
        gen_undefined_integer(s, decode);
    } else if ((gen == gen_BSF || gen == gen_BSR) && s->dflag == MO_32 && CODE64(s) &&
               BW_HOST(BW_SCAN_KEEPS_REGISTER)) {
        gen_whole_register_scan(s, decode);
    } else if (gen == gen_PUSH && decode->op[1].unit == X86_OP_SEG && s->dflag == MO_32 &&
               !CODE64(s) && BW_HOST(BW_PUSHES_SHORT_SELECTORS)) {
        gen_short_selector_push(s);
    } else if (gen == gen_ARPL) {
        gen_sparing_arpl(s, decode);
    } else {
        gen(s, decode);
    }
    if (gen == gen_RET && decode->e.op1 == X86_TYPE_I && decode->immediate & 0x8000) {
        /* TCG takes the count as signed. */
        gen_stack_update(s, 0x10000);
    } else if (decode->e.cpuid == X86_FEAT_SSE4A && decode->b >= 0x78) {
        /* EXTRQ and INSERTQ */
        tcg_gen_st_i64(tcg_constant_i64(0), tcg_env, vector_elem_offset(&decode->op[0], MO_64, 1));
    }
}

static void gen_checks(DisasContext *s, X86DecodedInsn *decode)
{
    X86GenFunc gen = decode->e.gen;

    if (gen == gen_LDMXCSR) {
        gen_helper_bw_check_mxcsr(s->T0);
    } else if (gen == gen_FXSAVE || gen == gen_FXRSTOR || gen == gen_XSAVE || gen == gen_XRSTOR) {
        tcg_gen_st_i32(tcg_constant_i32(s->dflag == MO_64),
                       tcg_constant_ptr(&bw_x87_image_is_wide), 0);
    } else if (gen == gen_NOP && decode->b == 0xae) {
        /* CLFLUSH, CLFLUSHOPT and CLWB */
        gen_probe(s, 1, MMU_DATA_LOAD);
    } else if (gen == gen_MASKMOV) {
        if (decode->op[1].unit == X86_OP_MMX) {
            gen_helper_enter_mmx(tcg_env);
        }
        /* Even the bytes that the mask leaves out. */
        gen_lea_v_seg(s, cpu_regs[R_EDI], R_DS, s->override);
        gen_probe(s, vector_len(s, decode), MMU_DATA_STORE);
    } else if (gen == gen_AAM) {
        tcg_gen_ext8u_tl(s->T1, s->T1);
    } else if (gen == gen_ENTER) {
        decode->op[1].imm &= 0xffff;
    } else if (decode->op[0].has_ea && decode->op[0].ot == MO_256 && gen == gen_MOVDQ &&
               decode->e.vex_class != 1) {
        /* TCG stores the halves one by one. */
        gen_probe(s, 32, MMU_DATA_STORE);
    }
}

static void gen_sources(DisasContext *s, X86DecodedInsn *decode)
{
    X86GenFunc gen = decode->e.gen;
    bool loads = gen == gen_VMASKMOVPS || gen == gen_VMASKMOVPD || gen == gen_VPMASKMOV;
    bool stores = gen == gen_VMASKMOVPS_st || gen == gen_VMASKMOVPD_st || gen == gen_VPMASKMOV_st;
    bool wide = decode->b >= 0x8c ? s->vex_w : decode->b & 1;

    gen_load(s, decode, 1, s->T0);
    if (loads) {
        compute_xmm_offset(&decode->op[2]);
    } else {
        gen_load(s, decode, 2, s->T1);
    }
    if (loads || stores) {
        (loads ? gen_helper_bw_load_masked : gen_helper_bw_probe_masked)(
            tcg_env, s->A0, op_ptr(decode, loads ? 1 : 2), tcg_constant_i32(16 << s->vex_l),
            tcg_constant_i32(4 << wide));
    }
}

static bool uses_mmx_register(X86DecodedInsn *decode)
{
    for (int n = 0; n < 3; n++) {
        if (decode->op[n].unit == X86_OP_MMX && !decode->op[n].has_ea) {
            return true;
        }
    }
    return decode->e.gen == gen_EMMS;
}

/* An MMX instruction changes the x87's stack only once it can no longer fault. */
static void gen_mmx_effects(X86DecodedInsn *decode, X86DecodedOp written)
{
    if (decode->e.gen == gen_EMMS) {
        tcg_gen_st_i32(tcg_constant_i32(0), tcg_env, offsetof(CPUX86State, fpstt));
        return;
    }
    gen_helper_enter_mmx(tcg_env);
    if (written.unit == X86_OP_MMX && !written.has_ea) {
        tcg_gen_st16_i32(tcg_constant_i32(0xffff), tcg_env,
                         offsetof(CPUX86State, fpregs[written.n].d.high));
    }
}

/* Takes the place of the loads, the operation and the write-back of an unlocked instruction. */
static void gen_as_on_hardware(DisasContext *s, X86DecodedInsn *decode)
{
    X86DecodedOp written = decode->op[0];
    bool is_mmx = uses_mmx_register(decode);

    if (is_mmx) {
        gen_helper_bw_x87_wait(tcg_env);
    }
    correct_operands(s, decode);
    gen_sources(s, decode);
    gen_checks(s, decode);
    gen_operation(s, decode);
    gen_writeback(s, decode, 0, s->T0);
    if (is_mmx) {
        gen_mmx_effects(decode, written);
    }
}
