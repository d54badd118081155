// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Where the module enters KVM: ftrace at the start of some functions, and some tracepoints.
 * The hooks exist only while a VM is attached, and for any other VM they return at once.
 */
#include "backwalk.h"

#include <linux/ftrace.h>
#include <linux/tracepoint.h>
#include <asm/ibt.h>

/* It belongs to kvm-amd or kvm-intel, which may be reloaded while no VM is attached. */
static void *vendor_handle_exit;

static struct ftrace_ops tracer;

/* A hook cannot sleep. It may change the arguments in @call, or divert it. */
static const struct function_hook {
	void **function;
	void (*before)(struct bw_session *session, struct kvm_vcpu *vcpu, struct pt_regs *call);
} function_hooks[] = {
	{ &vendor_handle_exit, bw_before_exit },
	{ &bw_kvm.translate64, bw_before_translate },
	{ &bw_kvm.translate32, bw_before_translate },
	{ &bw_kvm.translate_unpaged, bw_before_unpaged },
	{ &bw_kvm.invlpg, bw_before_invlpg },
	{ &bw_kvm.inject_page_fault, bw_before_fault },
	{ &bw_kvm.vcpu_ioctl_run, bw_before_run },
	{ &bw_kvm.emulator_get_msr, bw_before_get_msr },
	{ &bw_kvm.emulator_get_cpuid, bw_before_get_cpuid },
	{ &bw_kvm.clear_dirty },
};

static const struct trace_hook {
	struct tracepoint **tracepoint;
	void *probe;
} trace_hooks[] = {
	{ &bw_kvm.entry, bw_trace_entry },
	{ &bw_kvm.exit, bw_trace_exit },
	{ &bw_kvm.cpuid, bw_trace_cpuid },
};

static bool is_start_of(unsigned long ip, void *function)
{
	return ip - (unsigned long)function <= ENDBR_INSN_SIZE;
}

static void dispatch(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
		     struct ftrace_regs *fregs)
{
	struct pt_regs *call = ftrace_get_regs(fregs);
	struct bw_session *session;
	struct kvm_vcpu *vcpu;
	int i;

	/* This one belongs to a VM, and not to a vCPU. */
	if (is_start_of(ip, bw_kvm.clear_dirty))
		return bw_before_clear_dirty(call);
	/* KVM_RUN has yet to load its vCPU. */
	if (is_start_of(ip, bw_kvm.vcpu_ioctl_run))
		vcpu = (struct kvm_vcpu *)regs_get_kernel_argument(call, 0);
	else
		vcpu = kvm_get_running_vcpu();
	if (!vcpu)
		return;

	rcu_read_lock();
	session = bw_session_of(vcpu->kvm);
	for (i = 0; session && i < ARRAY_SIZE(function_hooks); i++) {
		if (is_start_of(ip, *function_hooks[i].function)) {
			function_hooks[i].before(session, vcpu, call);
			break;
		}
	}
	rcu_read_unlock();
}

static int hook_functions(void)
{
	unsigned long addresses[ARRAY_SIZE(function_hooks)];
	int i, err;

	/*
	 * Start afresh, as ftrace_free_filter() leaves its pointers dangling. PERMANENT keeps the
	 * sysctl kernel.ftrace_enabled from switching a recording off unnoticed.
	 */
	tracer = (struct ftrace_ops) {
		.func = dispatch,
		.flags = FTRACE_OPS_FL_SAVE_REGS | FTRACE_OPS_FL_IPMODIFY | FTRACE_OPS_FL_PERMANENT,
	};
	vendor_handle_exit = bw_kvm.ops->handle_exit;
	for (i = 0; i < ARRAY_SIZE(function_hooks); i++)
		addresses[i] = (unsigned long)*function_hooks[i].function;
	err = ftrace_set_filter_ips(&tracer, addresses, ARRAY_SIZE(addresses), 0, 1);
	if (!err)
		err = register_ftrace_function(&tracer);
	if (err)
		ftrace_free_filter(&tracer);
	return err;
}

static void unhook_tracepoints(int count)
{
	while (count--)
		tracepoint_probe_unregister(*trace_hooks[count].tracepoint,
					    trace_hooks[count].probe, NULL);
	tracepoint_synchronize_unregister();
}

int bw_install_hooks(void)
{
	int i, err;

	for (i = 0; i < ARRAY_SIZE(trace_hooks); i++) {
		err = tracepoint_probe_register(*trace_hooks[i].tracepoint, trace_hooks[i].probe,
						NULL);
		if (err)
			goto undo;
	}
	err = hook_functions();
	if (!err)
		return 0;
undo:
	unhook_tracepoints(i);
	pr_err_ratelimited("cannot hook KVM (error %d): ftrace is off, or a live patch is there\n",
			   err);
	return -ENOEXEC;
}

void bw_remove_hooks(void)
{
	unregister_ftrace_function(&tracer);
	ftrace_free_filter(&tracer);
	unhook_tracepoints(ARRAY_SIZE(trace_hooks));
}
