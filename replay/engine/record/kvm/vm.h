/*
 * Each CPU is a VM of its own, with one vCPU and its own ring and TLB in the module, and all of the
 * VMs map the same memory. The engine is its own small client of KVM: QEMU still believes that it
 * runs TCG, so its devices, the APIC too, stay in user space and use no shortcut of KVM's that the
 * log would miss.
 */
#pragma once

#include <linux/kvm.h>
#include <sys/ioctl.h>

#include "recorder-kmod/backwalk_uapi.h"

#include "engine/machine/vcpu.h"

/* A small ring stays in the cache. Emptying it costs one exit in thousands. */
#define BW_RING_RECORDS BACKWALK_FEWEST_RECORDS

/* The memory slot for the module's copies of the page tables, above those of any memory map. */
#define BW_COPIES_SLOT 2048

/* What a BwVcpu has in addition while KVM runs it. */
typedef struct BwKvmVcpu {
    /* The descriptors of its VM and of the vCPU. */
    int vm, fd;
    struct kvm_run *run;
    volatile struct backwalk_control *control;
    const struct backwalk_record *ring;
    /* The VM's memory slots by their numbers, as BwMapRange, and the map that they mirror. */
    GArray *slots;
    GBytes *slots_map;
    /* Whether it has run since the last checkpoint. If not, QEMU's CPU is up to date. */
    bool has_run;
    /* What the timing pass will take CR8 to be, or -1. */
    int known_cr8;
    /* The value of bw_bus_resets when KVM was last given all of the state. */
    unsigned resets_seen;
    /* How long it has run since its last mark. */
    int64_t ran_ns;
    struct {
        uint64_t regs[CPU_NB_REGS], rip, vector_hash;
    } last_mark;
} BwKvmVcpu;

/* The descriptor of /dev/kvm. */
int bw_kvm_device(void);

/* For the running CPU. Exits with a message that names the cause if the host cannot record. */
void bw_vm_create(void);

/* An ioctl that cannot fail on a sound host. If it does, the recorder exits. */
#define BW_IOCTL(fd, request, argument) bw_vm_check(ioctl(fd, request, argument), #request)
int bw_vm_check(int result, const char *what);
