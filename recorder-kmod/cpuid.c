// SPDX-License-Identifier: GPL-2.0-or-later
/* CPUID. One tracepoint sees every answer, before KVM puts it in the registers. */
#include "backwalk.h"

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
