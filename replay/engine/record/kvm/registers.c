#include "engine/qemu.h"

#include "hw/i386/apic.h"

#include "engine/machine/hardware/hooks.h"
#include "engine/machine/tcg/state.h"
#include "engine/record/devices/bus.h"
#include "engine/record/kvm/registers.h"
#include "engine/record/kvm/vm.h"

typedef enum Direction { PULL, PUSH } Direction;

#define MOVE(ours, theirs)                                                                         \
    (direction == PULL ? (void)((ours) = (theirs)) : (void)((theirs) = (ours)))

/* The standard form of XSAVE, as far as a guest can enable it. */
typedef union Xsave {
    struct {
        X86LegacyXSaveArea legacy;
        X86XSaveHeader header;
        XSaveAVX avx;
    };
    uint8_t bytes[sizeof(struct kvm_xsave)];
} Xsave;

static void move_bytes(Direction direction, void *ours, void *theirs, size_t size)
{
    memcpy(direction == PULL ? ours : theirs, direction == PULL ? theirs : ours, size);
}

static void move_general(Direction direction, struct kvm_regs *regs)
{
    __u64 *const in_order[] = {
        &regs->rax, &regs->rcx, &regs->rdx, &regs->rbx, &regs->rsp, &regs->rbp,
        &regs->rsi, &regs->rdi, &regs->r8,  &regs->r9,  &regs->r10, &regs->r11,
        &regs->r12, &regs->r13, &regs->r14, &regs->r15,
    };

    for (size_t i = 0; i < ARRAY_SIZE(in_order); i++) {
        MOVE(bw_env->regs[i], *in_order[i]);
    }
    MOVE(bw_env->eip, regs->rip);
    if (direction == PULL) {
        bw_state_set_flags(regs->rflags);
    } else {
        regs->rflags = cpu_compute_eflags(bw_env);
    }
}

static void move_segment(Direction direction, SegmentCache *ours, struct kvm_segment *theirs)
{
    const struct {
        __u8 *field;
        unsigned shift, width;
    } attributes[] = {
        {&theirs->type, DESC_TYPE_SHIFT, 4}, {&theirs->s, DESC_S_SHIFT, 1},
        {&theirs->dpl, DESC_DPL_SHIFT, 2},   {&theirs->present, DESC_P_SHIFT, 1},
        {&theirs->avl, DESC_AVL_SHIFT, 1},   {&theirs->l, DESC_L_SHIFT, 1},
        {&theirs->db, DESC_B_SHIFT, 1},      {&theirs->g, DESC_G_SHIFT, 1},
    };
    uint32_t flags = 0;

    MOVE(ours->selector, theirs->selector);
    MOVE(ours->base, theirs->base);
    MOVE(ours->limit, theirs->limit);
    theirs->present &= !theirs->unusable;
    for (size_t i = 0; i < ARRAY_SIZE(attributes); i++) {
        if (direction == PUSH) {
            *attributes[i].field = extract32(ours->flags, attributes[i].shift, attributes[i].width);
        }
        flags |= *attributes[i].field << attributes[i].shift;
    }
    theirs->unusable = !theirs->present;
    if (direction == PULL) {
        ours->flags = flags;
    }
}

static void move_system(Direction direction, struct kvm_sregs *sregs)
{
    struct kvm_segment *const segments[] = {&sregs->es, &sregs->cs, &sregs->ss,
                                            &sregs->ds, &sregs->fs, &sregs->gs};

    for (size_t i = 0; i < ARRAY_SIZE(segments); i++) {
        move_segment(direction, &bw_env->segs[i], segments[i]);
    }
    move_segment(direction, &bw_env->ldt, &sregs->ldt);
    move_segment(direction, &bw_env->tr, &sregs->tr);
    MOVE(bw_env->gdt.base, sregs->gdt.base);
    MOVE(bw_env->gdt.limit, sregs->gdt.limit);
    MOVE(bw_env->idt.base, sregs->idt.base);
    MOVE(bw_env->idt.limit, sregs->idt.limit);
    MOVE(bw_env->cr[0], sregs->cr0);
    MOVE(bw_env->cr[2], sregs->cr2);
    MOVE(bw_env->cr[3], sregs->cr3);
    MOVE(bw_env->cr[4], sregs->cr4);
    MOVE(bw_env->efer, sregs->efer);
}

static void move_vectors(Direction direction, Xsave *area)
{
    X86LegacyXSaveArea *legacy = &area->legacy;

    if (direction == PULL) {
        bw_env->fpstt = extract32(legacy->fsw, 11, 3);
        bw_env->fpus = deposit32(legacy->fsw, 11, 3, 0);
        cpu_set_mxcsr(bw_env, legacy->mxcsr);
    } else {
        legacy->fsw = deposit32(bw_env->fpus, 11, 3, bw_env->fpstt);
        legacy->mxcsr = bw_env->mxcsr;
        area->header.xstate_bv = XSTATE_FP_MASK | XSTATE_SSE_MASK |
                                 (bw_env->features[FEAT_XSAVE_XCR0_LO] & XSTATE_YMM_MASK);
    }
    MOVE(bw_env->fpuc, legacy->fcw);
    /* TCG saves none of these, so where it is the host they would only be lost. */
    if (BW_HOST(BW_BY_THE_MANUAL)) {
        MOVE(bw_env->fpop, legacy->fpop);
        MOVE(bw_env->fpip, legacy->fpip);
        MOVE(bw_env->fpdp, legacy->fpdp);
    }
    for (unsigned i = 0; i < 8; i++) {
        if (direction == PULL) {
            bw_env->fptags[i] = !(legacy->ftw >> i & 1);
        } else {
            legacy->ftw |= !bw_env->fptags[i] << i;
        }
        move_bytes(direction, &bw_env->fpregs[(bw_env->fpstt + i) % 8], &legacy->fpregs[i], 10);
    }
    for (unsigned i = 0; i < CPU_NB_REGS; i++) {
        move_bytes(direction, &bw_env->xmm_regs[i].ZMM_X(0), legacy->xmm_regs[i], 16);
        move_bytes(direction, &bw_env->xmm_regs[i].ZMM_X(1), area->avx.ymmh[i], 16);
    }
}

#define MSR(index, member)                                                                         \
    {                                                                                              \
        index, offsetof(CPUX86State, member), sizeof_field(CPUX86State, member)                    \
    }

static const struct {
    uint32_t index;
    size_t offset, size;
} own_msrs[] = {
    MSR(MSR_EFER, efer),
    MSR(MSR_FSBASE, segs[R_FS].base),
    MSR(MSR_GSBASE, segs[R_GS].base),
    MSR(MSR_KERNELGSBASE, kernelgsbase),
    MSR(MSR_STAR, star),
    MSR(MSR_LSTAR, lstar),
    MSR(MSR_CSTAR, cstar),
    MSR(MSR_FMASK, fmask),
    MSR(MSR_IA32_SYSENTER_CS, sysenter_cs),
    MSR(MSR_IA32_SYSENTER_ESP, sysenter_esp),
    MSR(MSR_IA32_SYSENTER_EIP, sysenter_eip),
    /* Last, since KVM has it only for a guest that can use it. */
    MSR(MSR_TSC_AUX, tsc_aux),
};

size_t bw_kvm_own_msrs(uint32_t *indexes)
{
    size_t count =
        ARRAY_SIZE(own_msrs) - !(bw_env->features[FEAT_8000_0001_EDX] & CPUID_EXT2_RDTSCP);

    for (size_t i = 0; i < count; i++) {
        indexes[i] = own_msrs[i].index;
    }
    return count;
}

static void transfer_msrs(Direction direction)
{
    g_autofree struct kvm_msrs *list =
        g_malloc0(sizeof(*list) + ARRAY_SIZE(own_msrs) * sizeof(list->entries[0]));
    uint32_t indexes[ARRAY_SIZE(own_msrs)];
    unsigned done;

    list->nmsrs = bw_kvm_own_msrs(indexes);
    for (unsigned i = 0; i < list->nmsrs; i++) {
        list->entries[i].index = indexes[i];
        list->entries[i].data = ldn_le_p((uint8_t *)bw_env + own_msrs[i].offset, own_msrs[i].size);
    }
    done = direction == PULL ? BW_IOCTL(bw_vcpu->kvm->fd, KVM_GET_MSRS, list)
                             : BW_IOCTL(bw_vcpu->kvm->fd, KVM_SET_MSRS, list);
    g_assert(done == list->nmsrs);
    for (unsigned i = 0; i < done; i++) {
        stn_le_p((uint8_t *)bw_env + own_msrs[i].offset, own_msrs[i].size, list->entries[i].data);
    }
}

static void move_debug(Direction direction, struct kvm_debugregs *debug)
{
    move_bytes(direction, bw_env->dr, debug->db, sizeof(debug->db));
    MOVE(bw_env->dr[6], debug->dr6);
    MOVE(bw_env->dr[7], debug->dr7);
}

static bool has_xsave(void)
{
    return bw_env->features[FEAT_1_ECX] & CPUID_EXT_XSAVE;
}

/* What TCG keeps about the mode beside the registers themselves. */
static void derive_hidden_flags(const struct kvm_vcpu_events *events)
{
    bw_env->tr.flags &= ~DESC_TSS_BUSY_MASK;
    bw_env->hflags = events->interrupt.shadow ? HF_INHIBIT_IRQ_MASK : 0;
    bw_env->hflags2 = HF2_GIF_MASK | (events->nmi.masked ? HF2_NMI_MASK : 0);
    x86_update_hflags(bw_env);
    bw_env->hflags &= ~(HF_TF_MASK | HF_VM_MASK | HF_IOPL_MASK);
    if (!(bw_env->cr[0] & CR0_PE_MASK)) {
        bw_env->hflags &= ~HF_CPL_MASK;
    }
    cpu_x86_update_cr4(bw_env, bw_env->cr[4]);
}

void bw_kvm_pull_exit_registers(void)
{
    move_general(PULL, &bw_vcpu->kvm->run->s.regs.regs);
}

bool bw_kvm_pull_position(void)
{
    struct kvm_sync_regs *synced = &bw_vcpu->kvm->run->s.regs;
    const struct kvm_vcpu_events *events = &synced->events;

    move_general(PULL, &synced->regs);
    move_system(PULL, &synced->sregs);
    derive_hidden_flags(events);
    return !(events->exception.injected || events->exception.pending ||
             events->interrupt.injected || events->nmi.injected || events->nmi.pending);
}

void bw_kvm_pull_vectors(void)
{
    Xsave area;

    BW_IOCTL(bw_vcpu->kvm->fd, KVM_GET_XSAVE, &area);
    move_vectors(PULL, &area);
}

void bw_kvm_pull_all(void)
{
    struct kvm_debugregs debug;
    struct kvm_xcrs xcrs;

    /* The recorder may have changed them since the last exit. */
    BW_IOCTL(bw_vcpu->kvm->fd, KVM_GET_VCPU_EVENTS, &bw_vcpu->kvm->run->s.regs.events);
    BW_IOCTL(bw_vcpu->kvm->fd, KVM_GET_REGS, &bw_vcpu->kvm->run->s.regs.regs);
    BW_IOCTL(bw_vcpu->kvm->fd, KVM_GET_SREGS, &bw_vcpu->kvm->run->s.regs.sregs);
    if (has_xsave()) {
        BW_IOCTL(bw_vcpu->kvm->fd, KVM_GET_XCRS, &xcrs);
        bw_env->xcr0 = xcrs.xcrs[0].value;
    }
    bw_kvm_pull_position();
    bw_kvm_pull_vectors();
    transfer_msrs(PULL);
    BW_IOCTL(bw_vcpu->kvm->fd, KVM_GET_DEBUGREGS, &debug);
    move_debug(PULL, &debug);
}

void bw_kvm_push_general(void)
{
    struct kvm_regs regs;

    move_general(PUSH, &regs);
    BW_IOCTL(bw_vcpu->kvm->fd, KVM_SET_REGS, &regs);
}

void bw_kvm_push_after_reset(void)
{
    struct kvm_xcrs xcrs = {.nr_xcrs = 1, .xcrs = {{.value = bw_env->xcr0}}};
    struct kvm_vcpu_events events = {.flags = KVM_VCPUEVENT_VALID_NMI_PENDING |
                                              KVM_VCPUEVENT_VALID_SHADOW};
    struct kvm_sregs sregs = {.apic_base = cpu_get_apic_base(env_archcpu(bw_env)->apic_state)};
    struct kvm_debugregs debug = {0};
    Xsave area;

    if (bw_vcpu->kvm->resets_seen == bw_bus_resets()) {
        return;
    }
    bw_vcpu->kvm->resets_seen = bw_bus_resets();
    bw_vcpu->kvm->control->empty_tlb = true;
    memset(&area, 0, sizeof(area));
    move_system(PUSH, &sregs);
    sregs.tr.type |= DESC_TSS_BUSY_MASK >> DESC_TYPE_SHIFT;
    move_vectors(PUSH, &area);
    move_debug(PUSH, &debug);
    BW_IOCTL(bw_vcpu->kvm->fd, KVM_SET_SREGS, &sregs);
    bw_kvm_push_general();
    BW_IOCTL(bw_vcpu->kvm->fd, KVM_SET_XSAVE, &area);
    if (has_xsave()) {
        BW_IOCTL(bw_vcpu->kvm->fd, KVM_SET_XCRS, &xcrs);
    }
    transfer_msrs(PUSH);
    BW_IOCTL(bw_vcpu->kvm->fd, KVM_SET_DEBUGREGS, &debug);
    BW_IOCTL(bw_vcpu->kvm->fd, KVM_SET_VCPU_EVENTS, &events);
}
