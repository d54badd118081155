/* SPDX-License-Identifier: GPL-2.0-or-later WITH Linux-syscall-note */
/*
 * The interface of /dev/backwalk. One open file records one VM with one vCPU.
 *
 * Attach, then map the file from offset 0, shared: a page with struct backwalk_control, and after
 * it the ring of struct backwalk_record. Closing the file and its mappings detaches.
 */
#ifndef BACKWALK_UAPI_H
#define BACKWALK_UAPI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define BACKWALK_DEVICE "/dev/backwalk"
#define BACKWALK_ABI_VERSION 1

#define BACKWALK_RING_OFFSET 4096
#define BACKWALK_FEWEST_RECORDS 4096
#define BACKWALK_MOST_RECORDS 65536

/* Log the MMU's writes and page faults, and keep the shadow tables in sync with the guest's. */
#define BACKWALK_LOG_PAGING 0x1

struct backwalk_attach {
	__u32 version;
	__u32 flags;
	/* The VM has had no vCPU yet, and has no in-kernel interrupt controller. */
	__s32 vm_fd;
	/* A power of two. */
	__u32 records;
};

/*
 * Once attached, the VM can have one vCPU: KVM_CREATE_VCPU fails with EINVAL for a second.
 *
 * EPROTO	another version of this interface
 * EINVAL	unknown flags, or a bad number of records
 * EFAULT	the argument cannot be read
 * EBADF	vm_fd is not the descriptor of a VM
 * EPERM	the VM belongs to another process
 * EOPNOTSUPP	nested paging is on
 * EALREADY	this file is attached already
 * EBUSY	another file is attached to the VM
 * EEXIST	the VM has a vCPU
 * ENXIO	the VM has an in-kernel interrupt controller
 * ENOEXEC	KVM cannot be hooked; the kernel's log says why
 * ENOMEM	no memory for the ring
 */
#define BACKWALK_ATTACH _IOW(0xBA, 0x20, struct backwalk_attach)

/* The `value` of a BACKWALK_MMU record. One write of both bits gives two records, A first. */
#define BACKWALK_ACCESSED 0x20
#define BACKWALK_DIRTY 0x40

enum backwalk_kind {
	/* The bit `value` was set in the entry of `size` bytes at guest-physical `address`. */
	BACKWALK_MMU = 1,
	/* RDTSC or RDTSCP gave `value`. */
	BACKWALK_TSC,
	/* A page fault on `address` with the error code `value`, ahead of its delivery. */
	BACKWALK_FAULT,
	/* CPUID gave `leaf`, which is EAX, EBX, ECX and EDX. */
	BACKWALK_CPUID,
};

/* RIP and the registers, in the order of their encoding, are from before the instruction. */
struct backwalk_record {
	__u32 kind;
	__u32 size;
	union {
		struct {
			__u64 address;
			__u64 value;
		};
		__u32 leaf[4];
	};
	__u64 rip;
	__u64 regs[16];
};

/* When the ring is nearly full, KVM_RUN fails with EINTR until the reader has caught up. */
struct backwalk_control {
	/* Counts of records: written by the module, and read by the recorder. They never wrap. */
	__u64 head;
	__u64 tail;
	/* While the recorder keeps this set, KVM_RUN fails with EINTR right after an RDTSC(P). */
	__u32 leave_after_tsc;
	/* The module sets this when it does so, and the recorder clears it. */
	__u32 left_after_tsc;
	/* Set for good if an event could not be logged, and KVM_RUN then fails with EIO. */
	__u32 broken;
};

#endif
