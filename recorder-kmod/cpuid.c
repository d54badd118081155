// SPDX-License-Identifier: GPL-2.0-or-later
/* CPUID: what it offers the guest, and its answers, which one tracepoint sees before the guest. */
#include "backwalk.h"

#define FEATURES 1
#define ECX_PCID BIT(17)
#define STRUCTURED_FEATURES 7
#define EBX_INVPCID BIT(10)
#define ECX_PROTECTION_KEYS (BIT(3) | BIT(31))
#define EXTENDED_FEATURES 0x80000001
#define EDX_RDTSCP BIT(27)

/* Its first subleaf, or zeros. */
static struct kvm_cpuid_entry2 leaf_of(const struct kvm_vcpu *vcpu, u32 function)
{
	const struct kvm_cpuid_entry2 *leaves = vcpu->arch.cpuid_entries;
	int i;

	for (i = 0; i < vcpu->arch.cpuid_nent; i++) {
		if (leaves[i].function == function &&
		    !(leaves[i].index && leaves[i].flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX))
			return leaves[i];
	}
	return (struct kvm_cpuid_entry2){};
}

bool bw_offers_rdtscp(const struct kvm_vcpu *vcpu)
{
	return leaf_of(vcpu, EXTENDED_FEATURES).edx & EDX_RDTSCP;
}

/* More than the copies have. KVM keeps a guest from using these unless its CPUID offers them. */
bool bw_offers_more_paging(const struct kvm_vcpu *vcpu)
{
	struct kvm_cpuid_entry2 structured = leaf_of(vcpu, STRUCTURED_FEATURES);

	return leaf_of(vcpu, FEATURES).ecx & ECX_PCID || structured.ebx & EBX_INVPCID ||
	       structured.ecx & ECX_PROTECTION_KEYS;
}

/*
 * emulator_get_cpuid(context, eax, ebx, ecx, edx, exact_only). The emulator asks for an exact leaf
 * only for itself, to learn the vendor. That fires the tracepoint too.
 */
void bw_before_get_cpuid(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call)
{
	session->in_cpuid_lookup = (u8)regs_get_kernel_argument(call, 5);
}

void bw_trace_cpuid(void *unused, unsigned int function, unsigned int index, unsigned long eax,
		    unsigned long ebx, unsigned long ecx, unsigned long edx)
{
	struct backwalk_record record = { .kind = BACKWALK_CPUID, .leaf = { eax, ebx, ecx, edx } };
	struct bw_session *session = bw_running_session();

	if (!session)
		return;
	if (!session->in_cpuid_lookup)
		bw_log(session, kvm_get_running_vcpu(), &record);
	session->in_cpuid_lookup = false;
}
