#include "engine/qemu.h"

#include "exec/helper-proto.h"
#include "hw/i386/apic.h"

#include "engine/machine/driver.h"
#include "engine/machine/landmark.h"
#include "engine/machine/memory/map.h"
#include "engine/machine/memory/vga_window.h"
#include "engine/machine/tcg/inputs.h"
#include "engine/machine/tcg/steps.h"
#include "engine/record/file/log.h"
#include "engine/record/kvm/exits.h"
#include "engine/record/kvm/grace.h"
#include "engine/record/kvm/progress.h"
#include "engine/record/kvm/registers.h"
#include "engine/record/kvm/vm.h"

G_STATIC_ASSERT(BW_DROPPED_LOCAL == BACKWALK_DROPPED_LOCAL &&
                BW_DROPPED_ALL == BACKWALK_DROPPED_ALL && BW_ON_MISS == BACKWALK_ON_MISS &&
                BW_ON_NEW_ROOT == BACKWALK_ON_NEW_ROOT);

static void log_record(const struct backwalk_record *record)
{
    static GByteArray *pages;
    const uint64_t *regs = (const uint64_t *)record->regs;
    BwEvent event = {
        .time = bw_now(),
        .cpu = bw_vcpu->number,
        .rip = record->rip,
        .landmark = bw_untimed_landmark(regs),
        .address = record->address,
        .value = record->value,
    };

    pages = pages ?: g_byte_array_new();
    switch (record->kind) {
    case BACKWALK_PAGES:
        g_byte_array_append(pages, (const uint8_t *)record->pages,
                            record->size * sizeof(*record->pages));
        return;
    case BACKWALK_FILL:
        event.kind = BW_FILL;
        event.data = pages->data;
        event.size = pages->len;
        break;
    case BACKWALK_MMU:
        event.kind = BW_MMU;
        event.size = record->size;
        break;
    case BACKWALK_TSC:
        event.kind = BW_TSC;
        event.address = 0;
        event.size = 8;
        break;
    case BACKWALK_FAULT:
        event.kind = BW_FAULT;
        break;
    default:
        event.kind = BW_CPUID;
        event.address = deposit64(regs[R_EAX], 32, 32, regs[R_ECX]);
        event.value = 0;
        event.data = (const uint8_t *)record->leaf;
        event.size = BW_CPUID_SIZE;
    }
    bw_log_add(&event);
    g_byte_array_set_size(pages, 0);
}

void bw_kvm_log_ring(void)
{
    uint64_t head = bw_vcpu->kvm->control->head, tail = bw_vcpu->kvm->control->tail;

    if (tail != head) {
        bw_kvm_note_progress();
        bw_grace_note_exits(head - tail);
    }
    for (; tail != head; tail++) {
        log_record(&bw_vcpu->kvm->ring[tail % BW_RING_RECORDS]);
    }
    bw_vcpu->kvm->control->tail = tail;
}

/* KVM has moved the registers on by the time of a write, and reads a `rep ins` ahead. */
static void access_device(BwEventKind kind, uint64_t address, uint8_t *data, unsigned size,
                          bool registers_known)
{
    BwEvent event = bw_event_here(kind, 0);

    event.address = address;
    event.size = size;
    event.landmark = registers_known ? event.landmark : 0;
    if ((kind == BW_MMIO_READ || kind == BW_MMIO_WRITE) && bw_vga_claims(address)) {
        memcpy(&event.value, data, size);
        bw_vga_access(&event);
        bw_log_add(&event);
        memcpy(data, &event.value, size);
    } else if (kind == BW_PORT_WRITE || kind == BW_MMIO_WRITE) {
        memcpy(&event.value, data, size);
        bw_driver->output(&event);
    } else {
        bw_driver->input(&event);
        memcpy(data, &event.value, size);
    }
}

static void serve_port(struct kvm_run *run)
{
    bool write = run->io.direction == KVM_EXIT_IO_OUT;

    for (unsigned i = 0; i < run->io.count; i++) {
        access_device(write ? BW_PORT_WRITE : BW_PORT_READ, run->io.port,
                      (uint8_t *)run + run->io.data_offset + i * run->io.size, run->io.size,
                      !write && !i);
    }
}

static bool serve_msr(struct kvm_run *run)
{
    bool outside = bw_is_outside_msr(run->msr.index, run->exit_reason == KVM_EXIT_X86_WRMSR);

    /* KVM finds the x2APIC's invalid, as it has no APIC. Else it has refused one of its own. */
    run->msr.error = run->msr.reason != KVM_MSR_EXIT_REASON_FILTER && !outside;
    if (run->msr.error) {
        return false;
    }
    if (sigsetjmp(bw_cpu->jmp_env, 0)) {
        bw_clean_up_after_jump();
        bw_cpu->exception_index = bw_env->old_exception = -1;
        bw_vcpu->kvm->run->msr.error = true;
    } else if (run->exit_reason == KVM_EXIT_X86_WRMSR) {
        helper_wrmsr(bw_env);
    } else {
        helper_rdmsr(bw_env);
        run->msr.data = deposit64(bw_env->regs[R_EAX], 32, 32, bw_env->regs[R_EDX]);
    }
    return outside;
}

bool bw_kvm_serve_access(void)
{
    struct kvm_run *run = bw_vcpu->kvm->run;
    const BwMapRange *range;

    bw_kvm_pull_exit_registers();
    bw_kvm_note_progress();
    bw_grace_note_exits(1);
    if (run->exit_reason == KVM_EXIT_IO) {
        serve_port(run);
        return true;
    }
    if (run->exit_reason != KVM_EXIT_MMIO) {
        return serve_msr(run);
    }
    /* A write to ROM. */
    range = bw_map_find(run->mmio.phys_addr);
    if (range && range->kind != BW_FLASH) {
        return false;
    }
    access_device(run->mmio.is_write ? BW_MMIO_WRITE : BW_MMIO_READ, run->mmio.phys_addr,
                  run->mmio.data, run->mmio.len, !run->mmio.is_write);
    return true;
}

void bw_kvm_lend_cr8(void)
{
    int cr8 = bw_vcpu->kvm->run->cr8 = cpu_get_apic_tpr(env_archcpu(bw_env)->apic_state);

    if (cr8 != bw_vcpu->kvm->known_cr8) {
        bw_log_add(&(BwEvent){
            .kind = BW_CR8, .time = bw_now(), .cpu = bw_vcpu->number, .value = cr8, .size = 1});
        bw_vcpu->kvm->known_cr8 = cr8;
    }
}

void bw_kvm_take_back_cr8(void)
{
    if ((int)bw_vcpu->kvm->run->cr8 != bw_vcpu->kvm->known_cr8) {
        BQL_LOCK_GUARD();
        bw_vcpu->kvm->known_cr8 = bw_vcpu->kvm->run->cr8;
        cpu_set_apic_tpr(env_archcpu(bw_env)->apic_state, bw_vcpu->kvm->known_cr8);
    }
}

void bw_kvm_forget_cr8(void)
{
    bw_vcpu->kvm->known_cr8 = -1;
}
