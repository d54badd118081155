#include "engine/qemu.h"

#include "engine/format/mark.h"
#include "engine/machine/memory/mmio.h"
#include "engine/machine/tcg/debug_registers.h"
#include "engine/machine/tcg/state.h"
#include "engine/machine/vcpu.h"

#define MOST_DIFFERENCES_NAMED 6

typedef struct Field {
    const char *name;
    size_t offset, size;
    /* How it may differ between hardware and TCG after the same instructions. */
    enum { NOT_AT_ALL, IN_FLAGS, IF_EMPTY, FREELY } leeway;
} Field;

/* clang-format off */
#define PART(name, member, size) {name, offsetof(X86CPU, member), size, NOT_AT_ALL}
#define WITH_LEEWAY(name, member, leeway) \
    {name, offsetof(X86CPU, env.member), sizeof_field(CPUX86State, member), leeway}
#define WHOLE(name, member) WITH_LEEWAY(name, member, NOT_AT_ALL)
#define LOOSE(name, member) WITH_LEEWAY(name, member, FREELY)
#define GPR(name, n) WITH_LEEWAY(name, regs[n], IN_FLAGS)
#define SEGMENT(name, member, BASE) \
    WHOLE(name, member.selector), BASE(name "_base", member.base), \
    LOOSE(name "_limit", member.limit), LOOSE(name "_flags", member.flags)
#define X87(n) {"fpr" #n, offsetof(X86CPU, env.fpregs[n]), 10, IF_EMPTY}
#define YMM(n) PART("ymm" #n, env.xmm_regs[n], 32)

static const Field state_fields[] = {
    GPR("rax", 0), GPR("rcx", 1), GPR("rdx", 2), GPR("rbx", 3),
    GPR("rsp", 4), GPR("rbp", 5), GPR("rsi", 6), GPR("rdi", 7),
    GPR("r8", 8), GPR("r9", 9), GPR("r10", 10), GPR("r11", 11),
    GPR("r12", 12), GPR("r13", 13), GPR("r14", 14), GPR("r15", 15),
    WHOLE("rip", eip), WITH_LEEWAY("rflags", eflags, IN_FLAGS),
    SEGMENT("es", segs[R_ES], LOOSE), SEGMENT("cs", segs[R_CS], WHOLE),
    SEGMENT("ss", segs[R_SS], LOOSE), SEGMENT("ds", segs[R_DS], LOOSE),
    SEGMENT("fs", segs[R_FS], WHOLE), SEGMENT("gs", segs[R_GS], WHOLE),
    SEGMENT("ldtr", ldt, LOOSE), SEGMENT("tr", tr, WHOLE),
    WHOLE("gdtr_base", gdt.base), WHOLE("gdtr_limit", gdt.limit),
    WHOLE("idtr_base", idt.base), WHOLE("idtr_limit", idt.limit),
    WHOLE("cr0", cr[0]), WHOLE("cr2", cr[2]), WHOLE("cr3", cr[3]), WHOLE("cr4", cr[4]),
    WHOLE("efer", efer), WHOLE("xcr0", xcr0), WHOLE("pkru", pkru), WHOLE("pkrs", pkrs),
    WHOLE("dr0", dr[0]), WHOLE("dr1", dr[1]), WHOLE("dr2", dr[2]), WHOLE("dr3", dr[3]),
    LOOSE("dr6", dr[6]), WHOLE("dr7", dr[7]),
    LOOSE("hflags", hflags), LOOSE("hflags2", hflags2), WHOLE("a20_mask", a20_mask),
    LOOSE("old_exception", old_exception), PART("halted", parent_obj.halted, 4),
    WHOLE("fpu_top", fpstt), LOOSE("fpu_status", fpus), WHOLE("fpu_control", fpuc),
    WHOLE("fpu_empty", fptags), LOOSE("fpu_opcode", fpop), LOOSE("fpu_cs", fpcs),
    LOOSE("fpu_ds", fpds), LOOSE("fpu_ip", fpip), LOOSE("fpu_dp", fpdp),
    X87(0), X87(1), X87(2), X87(3), X87(4), X87(5), X87(6), X87(7),
    LOOSE("mxcsr", mxcsr),
    YMM(0), YMM(1), YMM(2), YMM(3), YMM(4), YMM(5), YMM(6), YMM(7),
    YMM(8), YMM(9), YMM(10), YMM(11), YMM(12), YMM(13), YMM(14), YMM(15),
    WHOLE("bnd", bnd_regs), WHOLE("bndcsr", bndcs_regs), WHOLE("bndcfgs", msr_bndcfgs),
    WHOLE("sysenter_cs", sysenter_cs), LOOSE("sysenter_esp", sysenter_esp),
    LOOSE("sysenter_eip", sysenter_eip), WHOLE("star", star), WHOLE("lstar", lstar),
    WHOLE("cstar", cstar), WHOLE("fmask", fmask), WHOLE("kernel_gs_base", kernelgsbase),
    WHOLE("tsc_aux", tsc_aux), WHOLE("misc_enable", msr_ia32_misc_enable), WHOLE("pat", pat),
    WHOLE("vm_hsave", vm_hsave), WHOLE("mtrr_fixed", mtrr_fixed),
    WHOLE("mtrr_default", mtrr_deftype), WHOLE("mtrr_variable", mtrr_var),
    WHOLE("mcg_status", mcg_status), WHOLE("mcg_ctl", mcg_ctl), WHOLE("mce_banks", mce_banks),
    {NULL, 0, 0, NOT_AT_ALL},
};

/* All that TCG reads of the CPU's model, apart from CPUID's answers, which are events. */
static const Field model_fields[] = {
    WHOLE("1.edx", features[FEAT_1_EDX]), WHOLE("1.ecx", features[FEAT_1_ECX]),
    WHOLE("7.0.ebx", features[FEAT_7_0_EBX]), WHOLE("7.0.ecx", features[FEAT_7_0_ECX]),
    WHOLE("7.1.eax", features[FEAT_7_1_EAX]), WHOLE("d.1.eax", features[FEAT_XSAVE]),
    WHOLE("d.0.eax", features[FEAT_XSAVE_XCR0_LO]), WHOLE("d.0.edx", features[FEAT_XSAVE_XCR0_HI]),
    WHOLE("80000001.edx", features[FEAT_8000_0001_EDX]),
    WHOLE("80000001.ecx", features[FEAT_8000_0001_ECX]),
    WHOLE("0.ebx", cpuid_vendor1), WHOLE("0.edx", cpuid_vendor2), WHOLE("0.ecx", cpuid_vendor3),
    WHOLE("0.eax", cpuid_level), WHOLE("mcg_cap", mcg_cap),
    PART("phys_bits", phys_bits, 4), PART("microcode", ucode_rev, 8),
    {NULL, 0, 0, NOT_AT_ALL},
};
/* clang-format on */

static size_t packed_size(const Field *fields)
{
    size_t size = 0;

    for (; fields->name; fields++) {
        size += fields->size;
    }
    return size;
}

static GBytes *gather(const Field *fields)
{
    size_t size = packed_size(fields);
    uint8_t *bytes = g_malloc(size), *out = bytes;

    for (; fields->name; out += fields++->size) {
        const uint8_t *in = (uint8_t *)bw_cpu + fields->offset;

        /* The recorder does this twice in each turn of the main loop, so most need no call. */
        if (fields->size == 8) {
            memcpy(out, in, 8);
        } else if (fields->size == 4) {
            memcpy(out, in, 4);
        } else {
            memcpy(out, in, fields->size);
        }
    }
    return g_bytes_new_take(bytes, size);
}

static bool scatter(const Field *fields, GBytes *bytes)
{
    size_t size;
    const uint8_t *in = g_bytes_get_data(bytes, &size);

    if (size != packed_size(fields)) {
        return false;
    }
    for (; fields->name; in += fields++->size) {
        memcpy((uint8_t *)bw_cpu + fields->offset, in, fields->size);
    }
    return true;
}

size_t bw_state_size(void)
{
    return packed_size(state_fields);
}

GBytes *bw_state_save(void)
{
    uint64_t lazy_flags = bw_env->eflags;
    uint32_t hflags2 = bw_env->hflags2;
    GBytes *state;

    update_mxcsr_from_sse_status(bw_env);
    bw_env->eflags = cpu_compute_eflags(bw_env);
    /* IGNNE is the chipset's. It only decides whether IRQ 13 is raised. */
    bw_env->hflags2 &= ~HF2_IGNNE_MASK;
    state = gather(state_fields);
    bw_env->eflags = lazy_flags;
    bw_env->hflags2 = hflags2;
    return state;
}

void bw_state_set_flags(uint64_t rflags)
{
    /* Generated code keeps these flags apart from the rest. */
    cpu_load_eflags(bw_env, rflags, 0);
    bw_env->eflags = rflags & ~(uint64_t)(DF_MASK | CC_O | CC_S | CC_Z | CC_A | CC_P | CC_C);
}

void bw_state_adopt_unsure_flags(uint64_t recorded)
{
    bw_state_set_flags((bw_env->eflags & ~BW_UNSURE_FLAGS) | (bw_env->df & DF_MASK) |
                       (recorded & BW_UNSURE_FLAGS));
}

/* Nothing is recorded in SMM or in a nested guest, and the replay machine has no means for them. */
static bool is_in_known_mode(void)
{
    return !(bw_env->hflags & (HF_SMM_MASK | HF_GUEST_MASK | HF_SVME_MASK)) &&
           !(bw_env->hflags2 & HF2_NPT_MASK);
}

bool bw_state_load(GBytes *state)
{
    if (!scatter(state_fields, state) || !is_in_known_mode()) {
        return false;
    }
    bw_state_set_flags(bw_env->eflags);
    bw_env->fpstt &= 7;
    update_fp_status(bw_env);
    update_mxcsr_status(bw_env);
    bw_dr_reload();
    bw_mmio_forget_fetches();
    bw_cpu->exception_index = -1;
    tlb_flush(bw_cpu);
    return true;
}

static bool agrees(const Field *field, const uint8_t *ours, const uint8_t *theirs)
{
    size_t x87_register = (field->offset - offsetof(X86CPU, env.fpregs)) / sizeof(FPReg);

    switch (bw_on_hardware ? field->leeway : NOT_AT_ALL) {
    case FREELY:
        return true;
    case IN_FLAGS:
        return !((ldq_le_p(ours) ^ ldq_le_p(theirs)) & ~BW_UNSURE_FLAGS);
    case IF_EMPTY:
        return bw_env->fptags[x87_register] || !memcmp(ours, theirs, field->size);
    default:
        return !memcmp(ours, theirs, field->size);
    }
}

char *bw_state_differences(GBytes *recorded)
{
    g_autoptr(GBytes) replayed = bw_state_save();
    const uint8_t *ours = g_bytes_get_data(replayed, NULL);
    const uint8_t *theirs = g_bytes_get_data(recorded, NULL);
    GString *text = g_string_new(NULL);
    unsigned named = 0;

    for (const Field *field = state_fields; field->name; field++) {
        if (!agrees(field, ours, theirs) && named++ < MOST_DIFFERENCES_NAMED) {
            g_string_append_printf(text, "%s%s ", text->len ? "; " : "", field->name);
            if (field->size <= 8) {
                g_string_append_printf(text, "is %#" PRIx64 ", recorded as %#" PRIx64,
                                       ldn_le_p(ours, field->size), ldn_le_p(theirs, field->size));
            } else {
                g_string_append(text, "differs");
            }
        }
        ours += field->size;
        theirs += field->size;
    }
    if (named > MOST_DIFFERENCES_NAMED) {
        g_string_append_printf(text, "; and %u more", named - MOST_DIFFERENCES_NAMED);
    }
    return g_string_free(text, !named);
}

char *bw_state_layout(void)
{
    GString *text = g_string_new(NULL);

    for (const Field *field = state_fields; field->name; field++) {
        g_string_append_printf(text, "%s %zu\n", field->name, field->size);
    }
    return g_string_free(text, false);
}

GBytes *bw_model_save(void)
{
    return gather(model_fields);
}

bool bw_model_load(GBytes *model)
{
    /* QEMU indexes an array by the number of machine-check banks. */
    return scatter(model_fields, model) && env_archcpu(bw_env)->phys_bits - 32 <= 20 &&
           (bw_env->mcg_cap & MCG_CAP_BANKS_MASK) <= MCE_BANKS_DEF &&
           !(bw_env->features[FEAT_8000_0001_ECX] & CPUID_EXT3_SVM);
}

uint64_t bw_vector_hash(void)
{
    uint64_t hash = 0;

    for (unsigned i = 0; i < 64; i++) {
        hash += bw_hash_word(bw_env->xmm_regs[i / 4].ZMM_Q(i % 4), i);
    }
    for (unsigned i = 0; i < 8; i++) {
        if (!bw_env->fptags[i]) {
            hash += bw_hash_word(bw_env->fpregs[i].d.low, 64 + i) +
                    bw_hash_word(bw_env->fpregs[i].d.high, 72 + i);
        }
    }
    return hash;
}
