/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What the module's files share. README.md says how the parts fit together. */
#ifndef BACKWALK_H
#define BACKWALK_H

#undef pr_fmt
#define pr_fmt(fmt) KBUILD_MODNAME ": " fmt

#include <linux/kvm_host.h>

#include "backwalk_uapi.h"
#include "paging.h"

/* The module acts on these copies alone: user space can write anything to the mapped pages. */
struct bw_ring {
	struct backwalk_control *control;
	struct backwalk_record *records;
	u64 head;
	u64 tail;
	u32 capacity;
};

/* One attached VM. What changes while it runs is guarded by the mutex of its only vCPU. */
struct bw_session {
	struct list_head link;
	struct file *vm_file;
	struct kvm *kvm;
	int saved_max_vcpus;
	bool log_paging;
	/* Set without the mutex, to make the vCPU's thread let go of it. */
	bool detaching;

	struct bw_ring ring;
	struct bw_paging paging;
	/* The CPU has been given our CR3, which KVM must not take for the guest's. */
	bool shows_copies;
	bool broken;
	bool in_exit_handler;
	bool in_cpuid_lookup;
	bool leave_after_tsc;
	bool lacks_spares;
	/* SVM: KVM intercepts RDTSCP itself for a guest that lacks it, and that must stay. */
	bool armed_rdtscp;
};

/* An exit that the module has asked for. */
struct bw_exit {
	enum bw_exit_kind {
		BW_NOT_OURS,
		BW_RDTSC,
		BW_RDTSCP,
		/* One of those two, but its bytes cannot be read. */
		BW_UNREADABLE,
		BW_PAGE_FAULT,
		BW_NESTED_FAULT,
		BW_CR3_READ,
		BW_CR3_WRITE,
	} kind;
	/* Whether KVM's own handler carries the instruction out. */
	bool left_to_kvm;
	gva_t address;
	u32 error_code;
	enum kvm_reg operand;
};

/* What KVM knows of an exit, in its vendor's terms. */
struct bw_exit_info {
	u32 reason;
	u64 first, second;
	u32 interruption, error_code;
};

/* What differs between AMD and Intel. Each call needs the vCPU loaded. */
struct bw_vendor {
	/* Turn the module's exits on. Returns false if the vCPU is not as expected. */
	bool (*arm)(struct bw_session *session, struct kvm_vcpu *vcpu);
	void (*disarm)(struct bw_session *session, struct kvm_vcpu *vcpu);
	/* Give an armed CPU the copies' root and CR0.WP, and then the guest's own again. */
	void (*show_copies)(struct bw_session *session, struct kvm_vcpu *vcpu);
	void (*hide_copies)(struct kvm_vcpu *vcpu);
	struct bw_exit (*classify)(struct kvm_vcpu *vcpu, const struct bw_exit_info *info);
};

/* The parts of kvm.ko that it does not export. */
struct bw_kvm_symbols {
	const struct kvm_x86_ops *ops;
	const bool *tdp_enabled;

	void *vcpu_ioctl_run;
	void *translate32;
	void *translate64;
	void *translate_unpaged;
	void *clear_dirty;
	void *invlpg;
	void *inject_page_fault;
	void *emulator_get_msr;
	void *emulator_get_cpuid;

	struct tracepoint *entry;
	struct tracepoint *exit;
	struct tracepoint *cpuid;
};

/* symbols.c */
extern struct bw_kvm_symbols bw_kvm;
int bw_find_symbols(void);

/* session.c */
extern const struct bw_vendor *bw_vendor;
struct bw_session *bw_attach(const struct backwalk_attach *request);
void bw_detach(struct bw_session *session);
struct bw_session *bw_session_of(const struct kvm *kvm);
void bw_break(struct bw_session *session, const char *cause);

/* hooks.c */
int bw_install_hooks(void);
void bw_remove_hooks(void);

/* ring.c */
int bw_ring_init(struct bw_ring *ring, u32 capacity);
void bw_ring_free(struct bw_ring *ring);
unsigned long bw_ring_pages(const struct bw_ring *ring);
struct page *bw_ring_page(const struct bw_ring *ring, unsigned long index);
bool bw_ring_nearly_full(struct bw_ring *ring);
void bw_stamp(struct kvm_vcpu *vcpu, struct backwalk_record *record);
void bw_append(struct bw_session *session, const struct backwalk_record *record);
void bw_log(struct bw_session *session, struct kvm_vcpu *vcpu, struct backwalk_record *record);

/* run.c */
void bw_before_run(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call);
void bw_before_exit(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call);
void bw_trace_entry(void *unused, struct kvm_vcpu *vcpu);
void bw_trace_exit(void *unused, struct kvm_vcpu *vcpu);

/* paging.c */
bool bw_follow_mode(struct bw_session *session, struct kvm_vcpu *vcpu);
void bw_serve_fault(struct bw_session *session, struct kvm_vcpu *vcpu, gva_t address, u32 error);
void bw_before_translate(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call);
void bw_before_invlpg(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call);
void bw_before_fault(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call);

/* fills.c */
void bw_fill_on_miss(struct bw_session *session, struct kvm_vcpu *vcpu, const struct bw_walk *walk,
		     gva_t address, u64 leaf);
void bw_fill_on_new_root(struct bw_session *session, struct kvm_vcpu *vcpu,
			 struct backwalk_record *record, bool may_sleep);
void bw_fill_after_fault(struct bw_session *session, struct kvm_vcpu *vcpu);
void bw_expect_mapping(struct bw_paging *paging, gva_t address, bool for_write);
void bw_forget_roots(struct bw_paging *paging);

/* saving.c */
void bw_save_page(struct bw_session *session, struct kvm_vcpu *vcpu, gpa_t address);
void bw_before_unpaged(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call);
void bw_before_clear_dirty(struct pt_regs *call);

/* tsc.c */
int bw_complete_tsc_read(struct bw_session *session, struct kvm_vcpu *vcpu, enum bw_exit_kind read);
void bw_before_get_msr(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call);

/* cpuid.c */
bool bw_offers_rdtscp(const struct kvm_vcpu *vcpu);
bool bw_offers_more_paging(const struct kvm_vcpu *vcpu);
void bw_before_get_cpuid(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call);
void bw_trace_cpuid(void *unused, unsigned int function, unsigned int index, unsigned long eax,
		    unsigned long ebx, unsigned long ecx, unsigned long edx);

/* svm.c and vmx.c */
extern const struct bw_vendor bw_svm, bw_vmx;

/* The session of the vCPU that this thread has loaded, if there is one. */
static inline struct bw_session *bw_running_session(void)
{
	struct kvm_vcpu *vcpu = kvm_get_running_vcpu();

	return vcpu ? bw_session_of(vcpu->kvm) : NULL;
}

/* VMX leaves RIP, RSP and parts of CR4 in the VMCS until someone asks for them. */
static inline void bw_fetch_register(struct kvm_vcpu *vcpu, enum kvm_reg reg)
{
	if (!(vcpu->arch.regs_avail & BIT(reg)))
		bw_kvm.ops->cache_reg(vcpu, reg);
}

static inline bool bw_runs_nested_guest(const struct kvm_vcpu *vcpu)
{
	return vcpu->arch.hflags & HF_GUEST_MASK;
}

static inline void bw_set_register(struct kvm_vcpu *vcpu, enum kvm_reg reg, unsigned long value)
{
	vcpu->arch.regs[reg] = value;
	vcpu->arch.regs_avail |= BIT(reg);
	vcpu->arch.regs_dirty |= BIT(reg);
}

/* A guest of the guest's ends the recording, and until then its paging is left to KVM. */
static inline bool bw_is_mmu_of(const struct bw_session *session, const struct kvm_vcpu *vcpu)
{
	return session->log_paging && !bw_runs_nested_guest(vcpu);
}

/* VMX emulates invalid guest state in long runs. This request ends one after its instruction. */
static inline void bw_stop_emulating(struct kvm_vcpu *vcpu)
{
	kvm_make_request(KVM_REQ_EVENT, vcpu);
}

/* In a bw_before_*() hook: run @function, with the same arguments, in place of KVM's. */
static inline void bw_divert(struct pt_regs *call, void *function)
{
	instruction_pointer_set(call, (unsigned long)function);
}

#endif
