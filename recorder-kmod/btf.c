// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Reads BTF, whose format is in the kernel's Documentation/bpf/btf.rst. The kernel exports no way
 * to search it, so this reads the files in sysfs. It does so only while the module is being loaded,
 * which means that nobody but root has chosen what is mounted there.
 */
#include <linux/fs.h>
#include <linux/kernel.h>
#include <linux/mm.h>
#include <linux/slab.h>
#include <uapi/linux/btf.h>

#include "btf.h"

/* No type that matters here is wrapped in more pointers, typedefs and qualifiers. */
#define DEEPEST_TYPE 16

static const struct btf_type nothing __initconst;

static ssize_t __init read_file(const char *name, void **content)
{
	loff_t size, position = 0;
	struct file *file;
	char path[64];
	ssize_t got;

	snprintf(path, sizeof(path), "/sys/kernel/btf/%s", name);
	file = filp_open(path, O_RDONLY, 0);
	if (IS_ERR(file))
		return PTR_ERR(file);
	size = i_size_read(file_inode(file));
	*content = size < INT_MAX ? kvmalloc(size, GFP_KERNEL) : NULL;
	got = *content ? 1 : -ENOMEM;
	while (got > 0 && position < size)
		got = kernel_read(file, *content + position, size - position, &position);
	filp_close(file, NULL);
	return got < 0 ? got : position;
}

/* The bytes that follow a type's header, or an error for a kind that is newer than this code. */
static int __init size_of_details(const struct btf_type *type)
{
	int count = BTF_INFO_VLEN(type->info);

	switch (BTF_INFO_KIND(type->info)) {
	case BTF_KIND_INT:
	case BTF_KIND_VAR:
	case BTF_KIND_DECL_TAG:
		return sizeof(u32);
	case BTF_KIND_ARRAY:
		return sizeof(struct btf_array);
	case BTF_KIND_STRUCT:
	case BTF_KIND_UNION:
	case BTF_KIND_DATASEC:
	case BTF_KIND_ENUM64:
		return count * 3 * sizeof(u32);
	case BTF_KIND_ENUM:
	case BTF_KIND_FUNC_PROTO:
		return count * 2 * sizeof(u32);
	default:
		return BTF_INFO_KIND(type->info) < BTF_KIND_ENUM64 ? 0 : -EINVAL;
	}
}

static int __init index_types(struct bw_btf *btf, const void *next, size_t left)
{
	btf->types = kvmalloc_array(left / sizeof(struct btf_type), sizeof(void *), GFP_KERNEL);
	if (!btf->types)
		return -ENOMEM;
	while (left) {
		int details = left < sizeof(struct btf_type) ? -EINVAL : size_of_details(next);
		size_t size = sizeof(struct btf_type) + details;

		if (details < 0 || size > left)
			return -EINVAL;
		btf->types[btf->type_count++] = next;
		next += size;
		left -= size;
	}
	return 0;
}

int __init bw_btf_open(struct bw_btf *btf, const char *name, const struct bw_btf *base)
{
	const struct btf_header *header;
	ssize_t size;

	*btf = (struct bw_btf) {
		.base = base,
		.first_type = base ? base->first_type + base->type_count : 1,
		.first_string = base ? base->strings_size : 0,
	};
	size = read_file(name, &btf->file);
	if (size < 0)
		return size;
	header = btf->file;
	if (size < sizeof(*header) || header->magic != BTF_MAGIC || header->version != 1 ||
	    (u64)header->hdr_len + header->type_off + header->type_len > size ||
	    (u64)header->hdr_len + header->str_off + header->str_len > size || !header->str_len)
		return -EINVAL;
	btf->strings = btf->file + header->hdr_len + header->str_off;
	btf->strings_size = header->str_len;
	if (btf->strings[btf->strings_size - 1])
		return -EINVAL;
	return index_types(btf, btf->file + header->hdr_len + header->type_off, header->type_len);
}

void __init bw_btf_close(struct bw_btf *btf)
{
	kvfree(btf->types);
	kvfree(btf->file);
}

static const char *__init string_at(const struct bw_btf *btf, u32 offset)
{
	if (offset < btf->first_string)
		btf = btf->base;
	offset -= btf->first_string;
	return offset < btf->strings_size ? btf->strings + offset : "";
}

static const struct btf_type *__init type_of(const struct bw_btf *btf, u32 id)
{
	if (id < btf->first_type && btf->base)
		btf = btf->base;
	id -= btf->first_type;
	return id < btf->type_count ? btf->types[id] : &nothing;
}

static __printf(2, 3) void __init add(struct bw_description *out, const char *format, ...)
{
	va_list values;

	va_start(values, format);
	out->length += vscnprintf(out->text + out->length, sizeof(out->text) - out->length, format,
				  values);
	va_end(values);
}

/* Returns whether it is a pointer. */
static bool __init add_type(const struct bw_btf *btf, u32 id, struct bw_description *out)
{
	const struct btf_type *type = type_of(btf, id);
	int depth, pointers = 0;
	u32 kind, encoding;

	for (depth = 0; depth < DEEPEST_TYPE; depth++) {
		kind = BTF_INFO_KIND(type->info);
		if (kind == BTF_KIND_PTR)
			pointers++;
		else if (kind != BTF_KIND_TYPEDEF && kind != BTF_KIND_CONST &&
			 kind != BTF_KIND_VOLATILE && kind != BTF_KIND_TYPE_TAG)
			break;
		type = type_of(btf, type->type);
	}
	encoding = kind == BTF_KIND_INT ? BTF_INT_ENCODING(*(u32 *)(type + 1)) : 0;
	if (encoding & BTF_INT_BOOL)
		add(out, "bool");
	else if (kind == BTF_KIND_INT)
		add(out, "%c%u", encoding & BTF_INT_SIGNED ? 's' : 'u', type->size * 8);
	else
		add(out, "%s", type == &nothing ? "void" : string_at(btf, type->name_off));
	if (pointers)
		add(out, " %.*s", pointers, "****");
	return pointers;
}

static const struct btf_type *__init find(const struct bw_btf *btf, u32 kind, const char *name)
{
	u32 i;

	for (i = 0; i < btf->type_count; i++) {
		if (BTF_INFO_KIND(btf->types[i]->info) == kind &&
		    !strcmp(string_at(btf, btf->types[i]->name_off), name))
			return btf->types[i];
	}
	return &nothing;
}

void __init bw_btf_function(const struct bw_btf *btf, const char *name, struct bw_description *out)
{
	const struct btf_type *prototype = type_of(btf, find(btf, BTF_KIND_FUNC, name)->type);
	const struct btf_param *parameters = (void *)(prototype + 1);
	int i;

	out->length = 0;
	if (BTF_INFO_KIND(prototype->info) != BTF_KIND_FUNC_PROTO)
		return add(out, "missing");
	add_type(btf, prototype->type, out);
	add(out, " (");
	for (i = 0; i < BTF_INFO_VLEN(prototype->info); i++) {
		if (i)
			add(out, ", ");
		if (!add_type(btf, parameters[i].type, out))
			add(out, " ");
		add(out, "%s", string_at(btf, parameters[i].name_off));
	}
	add(out, ")");
}

void __init bw_btf_member(const struct bw_btf *btf, const char *structure, const char *name,
			  struct bw_description *out)
{
	const struct btf_type *type = find(btf, BTF_KIND_STRUCT, structure);
	const struct btf_member *members;
	int i;

	/* A structure that the kernel itself uses is described there alone. */
	if (type == &nothing && btf->base)
		type = find(btf->base, BTF_KIND_STRUCT, structure);
	members = (void *)(type + 1);
	out->length = 0;
	for (i = 0; i < BTF_INFO_VLEN(type->info); i++) {
		/* A bit field has its width in the top of its offset, so it never matches. */
		if (!strcmp(string_at(btf, members[i].name_off), name)) {
			add_type(btf, members[i].type, out);
			return add(out, " at %u", members[i].offset / 8);
		}
	}
	add(out, "missing");
}
