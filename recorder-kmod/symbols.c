// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Finds what the module needs inside kvm.ko. No header declares it, so it is compared with the
 * running kernel's BTF, and a kernel where any of it is missing or different is refused.
 */
#include "backwalk.h"

#include <linux/kmod.h>
#include <linux/module.h>
#include <linux/tracepoint.h>

#include "btf.h"
#include "kvm_private.h"

struct bw_kvm_symbols bw_kvm __ro_after_init;

static struct module *kvm_module;

#define TRANSLATE \
	"u64 (kvm_vcpu *vcpu, kvm_mmu *mmu, u64 addr, u64 access, x86_exception *exception)"

/*
 * Each hook, with the prototypes that it is written for. The parameters' names count, since a
 * parameter can change its meaning and keep its type.
 */
struct hook {
	const char *name;
	void **function;
	struct tracepoint **tracepoint;
	const char *prototypes[2];
};

static const struct hook hooks[] __initconst = {
	{ "kvm_arch_vcpu_ioctl_run", &bw_kvm.vcpu_ioctl_run, NULL, { "s32 (kvm_vcpu *vcpu)" } },
	{ "paging32_gva_to_gpa", &bw_kvm.translate32, NULL, { TRANSLATE } },
	{ "paging64_gva_to_gpa", &bw_kvm.translate64, NULL, { TRANSLATE } },
	{ "nonpaging_gva_to_gpa", &bw_kvm.translate_unpaged, NULL,
	  { "u64 (kvm_vcpu *vcpu, kvm_mmu *mmu, u64 vaddr, u64 access, x86_exception *exception)"
	  } },
	{ "kvm_tdp_mmu_clear_dirty_pt_masked", &bw_kvm.clear_dirty, NULL,
	  { "void (kvm *kvm, kvm_memory_slot *slot, u64 gfn, u64 mask, bool wrprot)" } },
	{ "kvm_mmu_invlpg", &bw_kvm.invlpg, NULL, { "void (kvm_vcpu *vcpu, u64 gva)" } },
	{ "kvm_inject_page_fault", &bw_kvm.inject_page_fault, NULL,
	  { "void (kvm_vcpu *vcpu, x86_exception *fault)",
	    "void (kvm_vcpu *vcpu, x86_exception *fault, bool from_hardware)" } },
	{ "emulator_get_msr", &bw_kvm.emulator_get_msr, NULL,
	  { "s32 (x86_emulate_ctxt *ctxt, u32 msr_index, u64 *pdata)" } },
	{ "emulator_get_cpuid", &bw_kvm.emulator_get_cpuid, NULL,
	  { "bool (x86_emulate_ctxt *ctxt, u32 *eax, u32 *ebx, u32 *ecx, u32 *edx, bool exact_only)"
	  } },
	{ "kvm_entry", NULL, &bw_kvm.entry,
	  { "s32 (void *__data, kvm_vcpu *vcpu)",
	    "s32 (void *__data, kvm_vcpu *vcpu, bool force_immediate_exit)" } },
	{ "kvm_exit", NULL, &bw_kvm.exit, { "s32 (void *__data, kvm_vcpu *vcpu, u32 isa)" } },
	{ "kvm_cpuid", NULL, &bw_kvm.cpuid, {
	  "s32 (void *__data, u32 function, u32 index, u64 rax, u64 rbx, u64 rcx, u64 rdx, bool found, bool used_max_basic)"
	} },
};

/* A member of a structure of KVM's, and where kvm_private.h has it. A list ends with no name. */
struct member {
	const char *structure, *name, *type;
	size_t offset;
};

#define IN_EXCEPTION(name, type, ours) \
	{ "x86_exception", name, type, offsetof(struct raised_exception, ours) }

static const struct member kvm_members[] __initconst = {
	IN_EXCEPTION("vector", "u8", vector),
	IN_EXCEPTION("error_code_valid", "bool", has_error_code),
	IN_EXCEPTION("error_code", "u16", error_code),
	IN_EXCEPTION("nested_page_fault", "bool", nested),
	IN_EXCEPTION("address", "u64", address),
	IN_EXCEPTION("async_page_fault", "u8", asynchronous),
	{}
};

static const struct member svm_members[] __initconst = {
	{ "vcpu_svm", "vcpu", "kvm_vcpu", offsetof(struct svm_vcpu, vcpu) },
	{ "vcpu_svm", "vmcb", "vmcb *", offsetof(struct svm_vcpu, active_vmcb) },
	{ "vcpu_svm", "vmcb01", "kvm_vmcb_info", offsetof(struct svm_vcpu, own) },
	{ "vcpu_svm", "current_vmcb", "kvm_vmcb_info *", offsetof(struct svm_vcpu, active) },
	{ "kvm_vmcb_info", "ptr", "vmcb *", offsetof(struct svm_vmcb_info, vmcb) },
	{ "kvm_vmcb_info", "pa", "u64", offsetof(struct svm_vmcb_info, physical) },
	{}
};

/* run.c replaces the exit handler by its address alone, where the compiler compares no types. */
static_assert(__same_type(bw_kvm.ops->handle_exit,
			  int (*)(struct kvm_vcpu *, enum exit_fastpath_completion)));

static int notice_module(struct notifier_block *block, unsigned long state, void *data)
{
	struct tp_module *traced = data;

	if (state == MODULE_STATE_COMING && !strcmp(traced->mod->name, "kvm"))
		kvm_module = traced->mod;
	return NOTIFY_OK;
}

/* A new notifier is told of every loaded module. Our imports keep kvm.ko from going away. */
static int __init find_kvm_module(void)
{
	struct notifier_block block = { .notifier_call = notice_module };
	int err = register_tracepoint_module_notifier(&block);

	if (err)
		return err;
	unregister_tracepoint_module_notifier(&block);
	if (!kvm_module) {
		pr_err("KVM is not a module with tracepoints in this kernel\n");
		return -ENOEXEC;
	}
	return 0;
}

/* @size is that of an object, or 0 for a function. */
static void *__init find(const char *name, size_t size, int *err)
{
	const struct mod_kallsyms *table = &kvm_module->core_kallsyms;
	const Elf_Sym *found = NULL;
	unsigned int i, matches = 0;

	for (i = 0; i < table->num_symtab; i++) {
		if (!strcmp(table->strtab + table->symtab[i].st_name, name)) {
			found = &table->symtab[i];
			matches++;
		}
	}
	if (matches != 1)
		pr_err("cannot confirm KVM's layout: %u symbols are named %s\n", matches, name);
	else if (size && found->st_size != size)
		pr_err("cannot confirm KVM's layout: %s has %llu bytes, and the headers say %zu\n",
		       name, found->st_size, size);
	else
		return (void *)found->st_value;
	*err = -ENOEXEC;
	return NULL;
}

static void __init check_prototype(const struct bw_btf *kvm, const char *name,
				   const struct hook *hook, int *err)
{
	struct bw_description found;

	bw_btf_function(kvm, name, &found);
	if (match_string(hook->prototypes, ARRAY_SIZE(hook->prototypes), found.text) >= 0)
		return;
	pr_err("cannot confirm KVM's layout: %s is %s, and the module expects %s\n", name,
	       found.text, hook->prototypes[0]);
	*err = -ENOEXEC;
}

static void __init find_hook(const struct bw_btf *kvm, const struct hook *hook, int *err)
{
	char name[64];

	if (hook->function) {
		*hook->function = find(hook->name, 0, err);
		check_prototype(kvm, hook->name, hook, err);
		return;
	}
	snprintf(name, sizeof(name), "__tracepoint_%s", hook->name);
	*hook->tracepoint = find(name, sizeof(struct tracepoint), err);
	/* This function calls a tracepoint's probes, with its own arguments. */
	snprintf(name, sizeof(name), "__traceiter_%s", hook->name);
	check_prototype(kvm, name, hook, err);
}

static void __init check_members(const struct bw_btf *btf, const struct member *member, int *err)
{
	struct bw_description found;
	char expected[64];

	for (; member->name; member++) {
		snprintf(expected, sizeof(expected), "%s at %zu", member->type, member->offset);
		bw_btf_member(btf, member->structure, member->name, &found);
		if (strcmp(found.text, expected)) {
			pr_err("cannot confirm KVM's layout: %s.%s is %s, and the module expects %s\n",
			       member->structure, member->name, found.text, expected);
			*err = -ENOEXEC;
		}
	}
}

static bool __init open_btf(struct bw_btf *btf, const char *name, const struct bw_btf *base,
			    int *err)
{
	int result = bw_btf_open(btf, name, base);

	if (result == -ENOENT)
		pr_err("cannot confirm KVM's layout: there is no BTF in /sys/kernel/btf/%s\n",
		       name);
	else if (result)
		pr_err("cannot confirm KVM's layout: cannot read /sys/kernel/btf/%s (error %d)\n",
		       name, result);
	if (result)
		*err = -ENOEXEC;
	return !result;
}

int __init bw_find_symbols(void)
{
	struct bw_btf kernel = {}, kvm = {}, svm = {};
	int i, err = find_kvm_module();

	if (err)
		return err;
	bw_kvm.ops = find("kvm_x86_ops", sizeof(*bw_kvm.ops), &err);
	bw_kvm.tdp_enabled = find("tdp_enabled", sizeof(*bw_kvm.tdp_enabled), &err);

	if (open_btf(&kernel, "vmlinux", NULL, &err) && open_btf(&kvm, "kvm", &kernel, &err)) {
		for (i = 0; i < ARRAY_SIZE(hooks); i++)
			find_hook(&kvm, &hooks[i], &err);
		check_members(&kvm, kvm_members, &err);
	}
	/* On Intel, the module needs no structure of the vendor's module. */
	if (!err && boot_cpu_has(X86_FEATURE_SVM)) {
		request_module("kvm-amd");
		if (open_btf(&svm, "kvm_amd", &kernel, &err))
			check_members(&svm, svm_members, &err);
	}
	bw_btf_close(&svm);
	bw_btf_close(&kvm);
	bw_btf_close(&kernel);
	return err;
}
