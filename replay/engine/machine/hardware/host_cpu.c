#include "engine/qemu.h"

#include "engine/format/mark.h"
#include "engine/machine/hardware/host_cpu.h"
#include "engine/machine/hooks.h"

#define SAMPLES 64
#define X87_C1 0x200

typedef struct Cpu {
    char name[128];
    uint64_t traits;
} Cpu;

/* Their order is part of the file format. */
static const struct {
    FeatureWord word;
    uint32_t bit;
} instruction_sets[] = {
    {FEAT_1_ECX, CPUID_EXT_SSE3},
    {FEAT_1_ECX, CPUID_EXT_PCLMULQDQ},
    {FEAT_1_ECX, CPUID_EXT_SSSE3},
    {FEAT_1_ECX, CPUID_EXT_FMA},
    {FEAT_1_ECX, CPUID_EXT_CX16},
    {FEAT_1_ECX, CPUID_EXT_SSE41},
    {FEAT_1_ECX, CPUID_EXT_SSE42},
    {FEAT_1_ECX, CPUID_EXT_MOVBE},
    {FEAT_1_ECX, CPUID_EXT_POPCNT},
    {FEAT_1_ECX, CPUID_EXT_AES},
    {FEAT_1_ECX, CPUID_EXT_AVX},
    {FEAT_1_ECX, CPUID_EXT_F16C},
    {FEAT_7_0_EBX, CPUID_7_0_EBX_BMI1},
    {FEAT_7_0_EBX, CPUID_7_0_EBX_AVX2},
    {FEAT_7_0_EBX, CPUID_7_0_EBX_BMI2},
    {FEAT_7_0_EBX, CPUID_7_0_EBX_ADX},
    {FEAT_7_0_EBX, CPUID_7_0_EBX_CLFLUSHOPT},
    {FEAT_7_0_EBX, CPUID_7_0_EBX_CLWB},
    {FEAT_7_0_EBX, CPUID_7_0_EBX_SHA_NI},
    {FEAT_7_0_ECX, CPUID_7_0_ECX_VAES},
    {FEAT_8000_0001_ECX, CPUID_EXT3_LAHF_LM},
    {FEAT_8000_0001_ECX, CPUID_EXT3_SSE4A},
};

uint64_t bw_host_traits;
static Cpu assumed, own;
static bool assumed_is_own;

uint32_t bw_host_instruction_sets(unsigned word)
{
    uint32_t bits = 0;

    for (size_t i = 0; bw_host_traits && i < ARRAY_SIZE(instruction_sets); i++) {
        if (instruction_sets[i].word == word && BW_HOST(BW_FIRST_INSTRUCTION_SET + i)) {
            bits |= instruction_sets[i].bit;
        }
    }
    return bits;
}

static void note(BwTrait trait, bool has)
{
    own.traits |= (uint64_t)has << trait;
}

static void probe_instruction_sets(void)
{
    uint32_t words[FEATURE_WORDS] = {0}, last_leaf;

    host_cpuid(0, 0, &last_leaf, NULL, NULL, NULL);
    host_cpuid(1, 0, NULL, NULL, &words[FEAT_1_ECX], NULL);
    host_cpuid(0x80000001, 0, NULL, NULL, &words[FEAT_8000_0001_ECX], NULL);
    if (last_leaf >= 7) {
        host_cpuid(7, 0, NULL, &words[FEAT_7_0_EBX], &words[FEAT_7_0_ECX], NULL);
    }
    for (size_t i = 0; i < ARRAY_SIZE(instruction_sets); i++) {
        note(BW_FIRST_INSTRUCTION_SET + i,
             words[instruction_sets[i].word] & instruction_sets[i].bit);
    }
}

static void probe_bit_scans(void)
{
    uint64_t trailing = 0, leading = 0, kept = UINT64_MAX;

    asm("tzcnt %k3, %k0; lzcnt %k3, %k1; bsf %k3, %k2"
        : "+&r"(trailing), "+&r"(leading), "+&r"(kept)
        : "r"(0)
        : "cc");
    note(BW_HAS_TZCNT, trailing == 32);
    note(BW_HAS_LZCNT, leading == 32);
    note(BW_SCAN_KEEPS_REGISTER, kept == UINT64_MAX);
}

static void probe_x87(void)
{
    static const float three = 3;
    uint32_t environment[7];
    X86LegacyXSaveArea image QEMU_ALIGNED(16);
    bool by_the_manual = false, opcode = false, operand = false, selectors = false, saved = false;

    /* A switch to another task can lose the pointers, but hardly each time. */
    for (unsigned i = 0; i < SAMPLES; i++) {
        /* A third is rounded up, which C1 must tell. */
        asm volatile("fninit; fld1; fdivs %2; fnstenv %0; fxsave64 %1; fninit"
                     : "=m"(environment), "=m"(image)
                     : "m"(three));
        by_the_manual |= environment[1] & X87_C1;
        opcode |= environment[4] >> 16 & 0x7ff;
        selectors |= environment[4] & 0xffff;
        operand |= environment[5];
        saved |= image.fpip;
    }
    note(BW_BY_THE_MANUAL, by_the_manual);
    note(BW_KEEPS_X87_OPCODE, opcode);
    note(BW_KEEPS_X87_OPERAND, operand);
    note(BW_KEEPS_X87_SELECTORS, selectors);
    note(BW_FXSAVES_X87_POINTERS, saved);
}

/* It tells an emulator from the CPU whose name it takes. */
static uint32_t hash_of_estimates(void)
{
    uint64_t hash = 0;

    for (unsigned i = 0; i < SAMPLES; i++) {
        float estimate = 3.1f + i;
        long double sine = estimate;
        uint32_t bits;

        asm("rcpss %0, %0; rsqrtss %0, %0; movd %0, %1" : "+x"(estimate), "=r"(bits));
        asm("fsin" : "+t"(sine));
        hash += bw_hash_word(bits ^ ldq_le_p(&sine), i);
    }
    return hash;
}

static const Cpu *own_cpu(void)
{
    uint32_t vendor[4] = {0}, brand[13] = {0}, signature;

    if (own.traits) {
        return &own;
    }
    host_cpuid(0, 0, NULL, &vendor[0], &vendor[2], &vendor[1]);
    host_cpuid(1, 0, &signature, NULL, NULL, NULL);
    for (uint32_t i = 0, *part = brand; i < 3; i++, part += 4) {
        host_cpuid(0x80000002 + i, 0, part, part + 1, part + 2, part + 3);
    }
    /* The stepping is left out. */
    g_snprintf(own.name, sizeof(own.name), "%s, %s %x, results %08x", g_strstrip((char *)brand),
               (char *)vendor, signature >> 4, hash_of_estimates());
    note(BW_PROBED, true);
    probe_instruction_sets();
    probe_bit_scans();
    probe_x87();
    /* A probe of these would take 32-bit code, which the host may not allow, or a fault. */
    if (vendor[0] == CPUID_VENDOR_INTEL_1 && own.traits >> BW_BY_THE_MANUAL & 1) {
        note(BW_PUSHES_SHORT_SELECTORS, true);
        note(BW_ALIGNS_SHA_OPERANDS, true);
    }
    return &own;
}

/* CPUs of one model are sold under many names. */
static const char *model_in(const char *name)
{
    return strchr(name, ',') ?: name;
}

void bw_host_assume(const char *name, uint64_t traits)
{
    g_strlcpy(assumed.name, name, sizeof(assumed.name));
    for (char *letter = assumed.name; *letter; letter++) {
        *letter = g_ascii_isprint(*letter) ? *letter : '?';
    }
    bw_host_traits = traits;
    assumed_is_own = traits && !strcmp(model_in(name), model_in(own_cpu()->name));
}

void bw_host_adopt(void)
{
    X86LegacyXSaveArea image QEMU_ALIGNED(16);

    asm("fxsave %0" : "=m"(image));
    bw_mxcsr_mask = image.mxcsr_mask;
    bw_host_assume(own_cpu()->name, own_cpu()->traits);
}

const char *bw_host_name(void)
{
    return assumed.name;
}

const char *bw_other_host_name(void)
{
    return bw_host_traits && !assumed_is_own ? own.name : NULL;
}

bool bw_host_can_be_asked(bool result_varies)
{
    return result_varies ? assumed_is_own : own.traits >> BW_BY_THE_MANUAL & 1;
}
