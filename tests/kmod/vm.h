/* A tiny VM on the raw KVM API, and the reader of its ring. */
#pragma once

#include "backwalk_uapi.h"
#include "check.h"
#include "layout.h"

#include <linux/kvm.h>
#include <stddef.h>

#define PAGE 4096
#define UNMAPPED (WINDOW + WINDOW_PAGES * PAGE)
#define RING_RECORDS BACKWALK_FEWEST_RECORDS
#define RING_BYTES (BACKWALK_RING_OFFSET + RING_RECORDS * sizeof(struct backwalk_record))

enum { PRESENT = 1, WRITABLE = 2, USER = 4, A = 0x20, D = 0x40, LARGE = 0x80, GLOBAL = 0x100 };
enum { OPEN = PRESENT | WRITABLE | USER };

#define NO_EXECUTE (1ull << 63)
enum { RAM_SLOT, ROM_SLOT, COPIES_SLOT };

enum mode { REAL, BIG_REAL, PROTECTED, LONG, LONG_USER };

struct vm {
    int kvm, fd, vcpu, device;
    uint8_t *ram;
    struct kvm_run *run;
    struct backwalk_control *control;
    uint64_t *copies;
    /* What was read from the ring so far: the FILL and PAGES records, and all others. */
    struct backwalk_record *fills, *records;
    size_t fill_count, count;
    /* How many of the others next_record() has returned. */
    size_t checked;
};

extern const char guests_start[], guests_end[];

/* The guest's address of a label in guests.S. */
#define AT(label)                                                                                  \
    ({                                                                                             \
        extern const char label[];                                                                 \
        (uint64_t)(CODE + (label - guests_start));                                                 \
    })

struct vm *new_vm(void);
/* `ram` has RAM_SIZE bytes of zeros. */
struct vm *new_vm_in(void *ram);
void add_memory(struct vm *vm, int slot, uint64_t address, void *host, size_t size, int flags);
int open_device(void);
struct backwalk_attach request_for(const struct vm *vm);
void attach(struct vm *vm, uint32_t flags);
void detach(struct vm *vm);
/* Its CPUID has all that the host and the module allow, or differs from that in one feature. */
enum features { USUAL, WITHOUT_RDTSCP, WITH_PCID };
void add_vcpu(struct vm *vm, enum features features);
/* All of the above, with paging logged. */
struct vm *recorded_vm(void);

uint64_t *word(struct vm *vm, uint64_t address);
void set_mode(struct vm *vm, enum mode mode);
/* Also sets RSP, unless given, and lets every ring do I/O. */
void set_regs(struct vm *vm, struct kvm_regs regs);
struct kvm_regs get_regs(struct vm *vm);
struct kvm_sregs get_sregs(struct vm *vm);
void set_sregs(struct vm *vm, struct kvm_sregs sregs);
uint64_t statistic(int fd, const char *name);
void allow_forced_emulation(void);

/* One KVM_RUN, as the ioctl returns. */
int run_once(struct vm *vm);
void drain(struct vm *vm);
/* Runs and drains until an exit other than EINTR, whose reason it returns. */
uint32_t run_to_exit(struct vm *vm);
void run_to_done(struct vm *vm);
/* Runs the guest at a label, with these registers, and gives the registers that it ends with. */
#define RUN(vm, label, ...) run_guest(vm, (struct kvm_regs){.rip = AT(label), __VA_ARGS__})
struct kvm_regs run_guest(struct vm *vm, struct kvm_regs regs);
/* From now on, a signal ends KVM_RUN this often. */
void interrupt_every(long microseconds);

const struct backwalk_record *next_record(struct vm *vm, enum backwalk_kind kind);
#define NO_MORE_RECORDS(vm) EQUAL((vm)->count, (vm)->checked)
