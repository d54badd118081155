#include "engine/qemu.h"

#include "target/i386/cpu-internal.h"

#include "engine/record/kvm/features.h"
#include "engine/record/kvm/vm.h"

#define MOST_LEAVES 256

/*
 * RDRAND cannot be trapped on AMD, XSAVEOPT skips stores at will, and the module's TLB has neither
 * protection keys nor PCIDs.
 */
static const uint64_t hidden[FEATURE_WORDS] = {
    [FEAT_1_ECX] = CPUID_EXT_RDRAND | CPUID_EXT_MONITOR | CPUID_EXT_PCID,
    [FEAT_7_0_EBX] = CPUID_7_0_EBX_RDSEED | CPUID_7_0_EBX_MPX | CPUID_7_0_EBX_INVPCID,
    [FEAT_7_0_ECX] = CPUID_7_0_ECX_PKU | CPUID_7_0_ECX_PKS,
    [FEAT_8000_0001_EDX] = CPUID_EXT2_FFXSR,
    [FEAT_XSAVE] = UINT64_MAX,
    [FEAT_XSAVE_XCR0_LO] = ~(uint64_t)(XSTATE_FP_MASK | XSTATE_SSE_MASK | XSTATE_YMM_MASK),
};

/* These describe the machine, and need nothing of the host's CPU. */
static const uint64_t of_the_board[FEATURE_WORDS] = {
    [FEAT_1_EDX] = CPUID_HT,
    [FEAT_1_ECX] = CPUID_EXT_HYPERVISOR,
    [FEAT_8000_0001_ECX] = CPUID_EXT3_CMP_LEG,
};

static struct kvm_cpuid2 *new_table(void)
{
    return g_malloc0(sizeof(struct kvm_cpuid2) + MOST_LEAVES * sizeof(struct kvm_cpuid_entry2));
}

static uint32_t supported(const struct kvm_cpuid2 *table, const FeatureWordInfo *word)
{
    for (unsigned i = 0; i < table->nent; i++) {
        const struct kvm_cpuid_entry2 *leaf = &table->entries[i];
        const uint32_t values[] = {
            [R_EAX] = leaf->eax, [R_EBX] = leaf->ebx, [R_ECX] = leaf->ecx, [R_EDX] = leaf->edx};

        if (leaf->function == word->cpuid.eax && leaf->index == word->cpuid.ecx) {
            return values[word->cpuid.reg];
        }
    }
    return 0;
}

static void narrow_model(void)
{
    g_autofree struct kvm_cpuid2 *host = new_table();

    host->nent = MOST_LEAVES;
    BW_IOCTL(bw_kvm_device(), KVM_GET_SUPPORTED_CPUID, host);
    for (FeatureWord word = 0; word < FEATURE_WORDS; word++) {
        if (feature_word_info[word].type == CPUID_FEATURE_WORD) {
            bw_env->features[word] &=
                (supported(host, &feature_word_info[word]) | of_the_board[word]) & ~hidden[word];
        }
    }
    /* The vendor decides where SYSCALL and SYSENTER work, and the hardware cannot pretend. */
    host_cpuid(0, 0, NULL, &bw_env->cpuid_vendor1, &bw_env->cpuid_vendor3, &bw_env->cpuid_vendor2);
}

static unsigned subleaves_of(uint32_t function)
{
    switch (function) {
    case 7:
        return 2;
    case 0xb:
    case 0xd:
        return 3;
    case 4:
    case 0x1f:
    case 0x8000001d:
        return 5;
    default:
        return 1;
    }
}

static void add_leaves(struct kvm_cpuid2 *table, uint32_t first, uint32_t last)
{
    for (uint32_t function = first; function <= MIN(last, first + 0x20); function++) {
        for (unsigned index = 0; index < subleaves_of(function); index++) {
            struct kvm_cpuid_entry2 *leaf = &table->entries[table->nent++];

            leaf->function = function;
            leaf->index = index;
            leaf->flags = subleaves_of(function) > 1 ? KVM_CPUID_FLAG_SIGNIFCANT_INDEX : 0;
            cpu_x86_cpuid(bw_env, function, index, &leaf->eax, &leaf->ebx, &leaf->ecx, &leaf->edx);
        }
    }
}

void bw_kvm_settle_features(void)
{
    g_autofree struct kvm_cpuid2 *table = new_table();

    narrow_model();
    add_leaves(table, 0, bw_env->cpuid_level);
    add_leaves(table, 0x80000000, bw_env->cpuid_xlevel);
    BW_IOCTL(bw_vcpu->kvm->fd, KVM_SET_CPUID2, table);
}
