// SPDX-License-Identifier: GPL-2.0-or-later
/* Finds what the module needs inside kvm.ko, and refuses a kernel where any of it is missing. */
#include "backwalk.h"

#include <linux/module.h>
#include <linux/tracepoint.h>
#include <linux/version.h>

struct bw_kvm_symbols bw_kvm __ro_after_init;

static struct module *kvm_module;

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

/* No header declares the hooked functions, so their arguments are known only by reading them. */
static bool __init is_known_series(void)
{
	return LINUX_VERSION_MAJOR == 6 &&
	       (LINUX_VERSION_PATCHLEVEL == 1 || LINUX_VERSION_PATCHLEVEL == 12);
}

int __init bw_find_symbols(void)
{
	const size_t traced = sizeof(struct tracepoint);
	int err;

	if (!is_known_series()) {
		pr_err("cannot confirm KVM's layout: only Linux 6.1 and 6.12 are known\n");
		return -ENOEXEC;
	}
	err = find_kvm_module();
	if (err)
		return err;

	bw_kvm.ops = find("kvm_x86_ops", sizeof(*bw_kvm.ops), &err);
	bw_kvm.tdp_enabled = find("tdp_enabled", sizeof(*bw_kvm.tdp_enabled), &err);

	bw_kvm.vcpu_ioctl_run = find("kvm_arch_vcpu_ioctl_run", 0, &err);
	bw_kvm.translate32 = find("paging32_gva_to_gpa", 0, &err);
	bw_kvm.translate64 = find("paging64_gva_to_gpa", 0, &err);
	bw_kvm.invlpg = find("kvm_mmu_invlpg", 0, &err);
	bw_kvm.inject_page_fault = find("kvm_inject_page_fault", 0, &err);
	bw_kvm.emulator_get_msr = find("emulator_get_msr", 0, &err);
	bw_kvm.emulator_get_cpuid = find("emulator_get_cpuid", 0, &err);

	bw_kvm.entry = find("__tracepoint_kvm_entry", traced, &err);
	bw_kvm.exit = find("__tracepoint_kvm_exit", traced, &err);
	bw_kvm.cpuid = find("__tracepoint_kvm_cpuid", traced, &err);
	return err;
}
