/* SPDX-License-Identifier: GPL-2.0-or-later */
/* The structures that no header of the kernel declares. symbols.c checks them against BTF. */
#ifndef BACKWALK_KVM_PRIVATE_H
#define BACKWALK_KVM_PRIVATE_H

#include <linux/kvm_host.h>

/* How struct vcpu_svm begins. */
struct svm_vcpu {
	struct kvm_vcpu vcpu;
	struct vmcb *active_vmcb;
	struct svm_vmcb_info {
		struct vmcb *vmcb;
		unsigned long physical;
		int cpu;
		u64 asid_generation;
	} own;
	void *active;
};

/* How struct x86_exception begins. */
struct raised_exception {
	u8 vector;
	bool has_error_code;
	u16 error_code;
	bool nested;
	u64 address;
	u8 asynchronous;
};

#endif
