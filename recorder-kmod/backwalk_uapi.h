/* SPDX-License-Identifier: GPL-2.0-or-later WITH Linux-syscall-note */
/*
 * The interface of /dev/backwalk. One open file records one VM with one vCPU.
 *
 * Attach, then map the file from offset 0, shared: a page with struct backwalk_control, and after
 * it the ring of struct backwalk_record. Also map the copies of the guest's page tables, and give
 * them to the VM as a memory slot. Closing the file and its mappings detaches.
 */
#ifndef BACKWALK_UAPI_H
#define BACKWALK_UAPI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define BACKWALK_DEVICE "/dev/backwalk"
#define BACKWALK_ABI_VERSION 3

#define BACKWALK_RING_OFFSET 4096
#define BACKWALK_FEWEST_RECORDS 4096
#define BACKWALK_MOST_RECORDS 65536

/* Where the copies lie in the file, and in the guest's physical memory, where a PC has nothing. */
#define BACKWALK_COPIES_OFFSET 0x40000000
#define BACKWALK_COPIES_ADDRESS 0xff000000
#define BACKWALK_COPIES_SIZE 0x400000

/*
 * Be the guest's TLB, and log its fills, the MMU's writes and page faults. The vCPU's CPUID must
 * not offer PCID, INVPCID or protection keys.
 */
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
 * EOPNOTSUPP	nested paging is off
 * EALREADY	this file is attached already
 * EBUSY	another file is attached to the VM
 * EEXIST	the VM has a vCPU
 * ENXIO	the VM has an in-kernel interrupt controller
 * ENOEXEC	KVM cannot be hooked; the kernel's log says why
 * ENOMEM	no memory for the ring or the copies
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
	/* `size` runs of `pages`, which belong to the next BACKWALK_FILL. */
	BACKWALK_PAGES,
	/* The TLB has dropped what the flags in `value` say, and then cached those pages. */
	BACKWALK_FILL,
};

/* The TLB dropped all but the global pages, or all. */
#define BACKWALK_DROPPED_LOCAL 0x1
#define BACKWALK_DROPPED_ALL 0x2
/* The cause of a fill: an access to `address` missed, or `address` was written to CR3. */
#define BACKWALK_ON_MISS 0x4
#define BACKWALK_ON_NEW_ROOT 0x8

#define BACKWALK_RUNS_IN_RECORD 8

/*
 * `first` is a virtual address plus the logarithm of a page size, and bit n of `mask` stands for
 * the nth page from there. With BACKWALK_DIRTY in `first` they count as dirty, even in a ROM.
 */
struct backwalk_pages {
	__u64 first;
	__u64 mask;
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
	union {
		__u64 regs[16];
		struct backwalk_pages pages[BACKWALK_RUNS_IN_RECORD];
	};
};

#define BACKWALK_FEWEST_SPARES 128
#define BACKWALK_MOST_SPARES 2048

/*
 * Copy-on-write, for slots with a dirty log. It lies in the recorder's own memory, and all the
 * addresses are the recorder's. Before a page is written, and if its entry in `waiting` is not 0,
 * the module copies it to the last spare and clears the entry. The entry was the address of a
 * 64-bit cell. If the cell holds 0, it atomically gets the spare's address, which uses that up.
 *
 * Start each KVM_RUN with more than the fewest spares. It fails with EINTR when it has fewer left.
 */
struct backwalk_saving {
	/* The memory whose pages are saved, and an array with a __u64 for each of them. */
	__u64 ram;
	__u64 size;
	__u64 waiting;
	__u64 spare_count;
	__u64 spares[BACKWALK_MOST_SPARES];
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
	/* Set this to have the next KVM_RUN empty the TLB first. That is not logged. */
	__u32 empty_tlb;
	/* The address of a struct backwalk_saving, or 0. It needs KVM's parameter tdp_mmu on. */
	__u64 saving;
};

#endif
