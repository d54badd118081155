/*
 * All that the engine keeps about one CPU, beside QEMU's own CPUState. One CPU runs at a time, and
 * code that speaks of "the CPU" means that one. The time, RAM, translated code and the jump cache
 * belong to the whole machine.
 */
#pragma once

#include "engine/format/event.h"
#include "engine/machine/hooks.h"

#define BW_MOST_CPUS 1

/* What a handler that returns gives back to the code that it interrupted. */
typedef struct BwContext {
    uint64_t stack;
    uint64_t cs;
    /* The address space, in user mode only: a kernel thread borrows any. */
    uint64_t root;
} BwContext;

/* The delivery of an interrupt, a fault, a trap or an INT n. */
typedef struct BwDelivery {
    uint64_t time;
    uint64_t rip;
    BwContext context;
} BwDelivery;

/* The exceptions of the current step. */
typedef struct BwExceptions {
    /* The longest chain has a benign one, a contributory one, a page fault and three more. */
    struct {
        uint64_t address, value;
    } chain[8];
    /* How many there are, and how many of them the observer has seen. */
    unsigned count, reported;
} BwExceptions;

/* A hash table with open addressing. A slot is in use only in its own epoch. */
typedef struct BwTlbTable {
    struct BwTlbSlot *slots;
    unsigned capacity_bits;
    size_t count;
    uint64_t epoch;
    /* Bit n is set if the table may hold a page of 2^n bytes. */
    uint32_t sizes;
} BwTlbTable;

typedef struct BwVcpu {
    CPUState *cpu;

    /* Generated code is running, and its whole block is charged to the budget. */
    bool in_block;
    /*
     * The step at bw_now() has had side effects, such as the walk for its fetch. It must run before
     * anything may stop, interrupt or save the machine.
     */
    bool step_open;
    /* Whether it is looking for a block: from the execution loop, or between two blocks. */
    enum { BW_NO_LOOKUP, BW_TRANSLATING, BW_CHAINING } lookup;
    /* Whether the current step has hit a data breakpoint in DR0 to DR3. */
    bool hit_data_breakpoint;
    BwDelivery last_delivery;

    BwExceptions exceptions;

    /* The TLB model: see mmu/tlb.h. */
    struct {
        BwTlbTable local, global;
    } tlb;

    struct {
        /* 32-bit code has reached past 4 GiB, so a page may be held under a second address. */
        bool wraps;
        /* It must be emptied when the current step ends: see mmu/coherent_tlb.h. */
        bool expired;
        /* The fills that a write to CR3 must drop. Each is a page's address plus its MMU mode. */
        size_t local_count;
        uint64_t local_pages[1024];
    } soft_tlb;

    /* Code in MMIO may be translated more than once for its step, but is read only once. */
    struct {
        unsigned count;
        BwEvent reads[32];
    } mmio_fetches;

    /* NULL unless it is being recorded under KVM. */
    struct BwKvmVcpu *kvm;
} BwVcpu;

/* The running CPU, and shortcuts to QEMU's state of it. Only bw_switch_to changes them. */
extern BwVcpu *bw_vcpu;
extern CPUState *bw_cpu;
extern CPUX86State *bw_env;

extern BwVcpu bw_vcpus[BW_MOST_CPUS];
extern unsigned bw_vcpu_count;

BwVcpu *bw_vcpu_add(CPUState *cpu);
/* Flushes QEMU's soft TLB on every CPU. The guest cannot tell, since the TLB model stays. */
void bw_flush_soft_tlbs(void);

static inline bool bw_is_translating(void)
{
    return bw_vcpu->lookup == BW_TRANSLATING;
}

/* A lookup between two chained blocks may be followed by a stop, so it must not set A bits. */
static inline bool bw_may_walk(void)
{
    return bw_vcpu->lookup != BW_CHAINING;
}
