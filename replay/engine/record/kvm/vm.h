/*
 * The VM, its one vCPU and the module's ring. The engine is its own small client of KVM: QEMU still
 * believes that it runs TCG, so its devices, the APIC too, stay in user space and use no shortcut
 * of KVM's that the log would miss.
 */
#pragma once

#include <linux/kvm.h>
#include <sys/ioctl.h>

#include "recorder-kmod/backwalk_uapi.h"

/* A small ring stays in the cache. Emptying it costs one exit in thousands. */
#define BW_RING_RECORDS BACKWALK_FEWEST_RECORDS

typedef struct BwVm {
    int kvm, vm, vcpu;
    struct kvm_run *run;
    volatile struct backwalk_control *control;
    const struct backwalk_record *ring;
} BwVm;

extern BwVm bw_vm;

/* Exits with a message that names the cause if the host cannot record. */
void bw_vm_create(void);

/* An ioctl that cannot fail on a sound host. If it does, the recorder exits. */
#define BW_IOCTL(fd, request, argument) bw_vm_check(ioctl(bw_vm.fd, request, argument), #request)
int bw_vm_check(int result, const char *what);
