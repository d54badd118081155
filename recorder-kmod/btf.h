/* SPDX-License-Identifier: GPL-2.0-or-later */
/* Asks the running kernel's BTF, its description of its own types, what a module's types are. */
#ifndef BACKWALK_BTF_H
#define BACKWALK_BTF_H

#include <linux/types.h>

/* A module's BTF goes on where that of its @base, the kernel, ends. */
struct bw_btf {
	const struct bw_btf *base;
	void *file;
	const struct btf_type **types;
	const char *strings;
	u32 first_type, type_count;
	u32 first_string, strings_size;
};

/* A longer description is cut off. */
struct bw_description {
	char text[256];
	int length;
};

/* Reads /sys/kernel/btf/@name. Call bw_btf_close() whatever the result. */
int bw_btf_open(struct bw_btf *btf, const char *name, const struct bw_btf *base);
void bw_btf_close(struct bw_btf *btf);

/*
 * These two look at the module's own types, and say "missing" where there is no such thing. They
 * name an integer by its sign and width, whatever typedef it has.
 *
 * A function reads as "s32 (kvm_vcpu *vcpu, u64 address)". A member reads as "u16 at 2", in bytes.
 */
void bw_btf_function(const struct bw_btf *btf, const char *name, struct bw_description *out);
void bw_btf_member(const struct bw_btf *btf, const char *structure, const char *name,
		   struct bw_description *out);

#endif
