/* TSC and CPUID records, in every mode, by exit and by KVM's emulator. */
#include "vm.h"

#include <asm/processor-flags.h>
#include <cpuid.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#define MSR_TSC 0x10
#define MSR_TSC_AUX 0xc0000103
#define EMULATION_PREFIX 5
#define OLD 0x12345678

static struct kvm_regs run_from(struct vm *vm, uint64_t rip)
{
    set_regs(vm, (struct kvm_regs){.rip = rip, .rax = OLD, .rcx = OLD, .rdx = OLD});
    run_to_done(vm);
    return get_regs(vm);
}

/* The guest got the logged value, and the record has the registers from before. */
static void expect_tsc(struct vm *vm, uint64_t rip)
{
    const struct backwalk_record *record = next_record(vm, BACKWALK_TSC);
    struct kvm_regs regs = get_regs(vm);

    EQUAL(regs.rax, (uint32_t)record->value);
    EQUAL(regs.rdx, record->value >> 32);
    EQUAL(record->rip, rip);
    EQUAL(record->regs[0], OLD);
    EQUAL(record->regs[2], OLD);
    NO_MORE_RECORDS(vm);
}

static uint64_t access_msr(struct vm *vm, unsigned long request, uint32_t index, uint64_t value)
{
    struct kvm_msrs *msrs = calloc(1, sizeof *msrs + sizeof *msrs->entries);

    msrs->nmsrs = 1;
    msrs->entries[0] = (struct kvm_msr_entry){.index = index, .data = value};
    EQUAL(ioctl(vm->vcpu, request, msrs), 1);
    value = msrs->entries[0].data;
    free(msrs);
    return value;
}

CASE(rdtsc_is_logged_in_every_mode)
{
    struct vm *vm = recorded_vm();

    for (enum mode mode = REAL; mode <= LONG_USER; mode++) {
        set_mode(vm, mode);
        EQUAL(run_from(vm, AT(tsc_and_done)).rcx, OLD);
        expect_tsc(vm, AT(tsc_and_done));
        EQUAL(run_from(vm, AT(prefixed_tsc_and_done)).rcx, OLD);
        expect_tsc(vm, AT(prefixed_tsc_and_done));
    }
}

CASE(rdtsc_gives_the_guests_own_time)
{
    struct vm *vm = recorded_vm();
    uint64_t value;

    access_msr(vm, KVM_SET_MSRS, MSR_TSC, 1ull << 56);
    run_from(vm, AT(tsc_and_done));
    value = next_record(vm, BACKWALK_TSC)->value;
    CHECK(value > 1ull << 56 && value < access_msr(vm, KVM_GET_MSRS, MSR_TSC, 0));
}

CASE(rdtscp_also_gives_tsc_aux)
{
    struct vm *vm = recorded_vm();

    access_msr(vm, KVM_SET_MSRS, MSR_TSC_AUX, 0xabc);
    for (enum mode mode = PROTECTED; mode <= LONG_USER; mode++) {
        set_mode(vm, mode);
        EQUAL(run_from(vm, AT(tscp_and_done)).rcx, 0xabc);
        expect_tsc(vm, AT(tscp_and_done));
        EQUAL(run_from(vm, AT(split_tscp_and_done)).rcx, 0xabc);
        expect_tsc(vm, AT(split_tscp_and_done));
    }
}

CASE(rdtscp_is_invalid_for_a_guest_without_it)
{
    struct vm *vm = new_vm();

    attach(vm, BACKWALK_LOG_PAGING);
    add_vcpu(vm, WITHOUT_RDTSCP);
    EQUAL(run_from(vm, AT(tscp_and_done)).r15, 6);
    NO_MORE_RECORDS(vm);
}

CASE(the_emulators_rdtsc_is_logged_and_its_rdmsr_is_not)
{
    struct vm *vm = recorded_vm();

    allow_forced_emulation();
    run_from(vm, AT(emulated_tsc_and_done));
    expect_tsc(vm, AT(emulated_tsc_and_done) + EMULATION_PREFIX);
    set_regs(vm, (struct kvm_regs){.rip = AT(emulated_rdmsr_and_done), .rcx = MSR_TSC});
    run_to_done(vm);
    EQUAL(get_regs(vm).r15, 0);
    NO_MORE_RECORDS(vm);
}

static void set_mode_with_tsd(struct vm *vm, enum mode mode)
{
    struct kvm_sregs sregs;

    set_mode(vm, mode);
    sregs = get_sregs(vm);
    sregs.cr4 |= X86_CR4_TSD;
    set_sregs(vm, sregs);
}

CASE(cr4_tsd_forbids_the_tsc_outside_ring_0)
{
    const uint64_t guests[] = {AT(tsc_and_done), AT(tscp_and_done), AT(emulated_tsc_and_done)};
    struct vm *vm = recorded_vm();

    allow_forced_emulation();
    for (size_t i = 0; i < LENGTH(guests); i++) {
        set_mode_with_tsd(vm, LONG_USER);
        EQUAL(run_from(vm, guests[i]).r15, 13);
        NO_MORE_RECORDS(vm);
        set_mode_with_tsd(vm, LONG);
        EQUAL(run_from(vm, guests[i]).r15, 0);
        next_record(vm, BACKWALK_TSC);
    }
}

static void expect_to_leave_at(struct vm *vm, uint64_t start, uint64_t rip)
{
    set_regs(vm, (struct kvm_regs){.rip = start});
    vm->control->leave_after_tsc = 1;
    FAILS(run_once(vm), EINTR);
    EQUAL(vm->run->exit_reason, KVM_EXIT_INTR);
    EQUAL(vm->control->left_after_tsc, 1);
    EQUAL(get_regs(vm).rip, rip);
    drain(vm);
    EQUAL(get_regs(vm).rax, (uint32_t)next_record(vm, BACKWALK_TSC)->value);

    vm->control->left_after_tsc = 0;
    vm->run->request_interrupt_window = 0;
    EQUAL(run_once(vm), 0);
    EQUAL(vm->run->exit_reason, KVM_EXIT_HLT);
    EQUAL(vm->control->left_after_tsc, 0);
}

CASE(leave_after_tsc_stops_before_the_next_instruction)
{
    struct vm *vm = recorded_vm();

    allow_forced_emulation();
    for (enum mode mode = REAL; mode <= LONG; mode++) {
        set_mode(vm, mode);
        expect_to_leave_at(vm, AT(tsc_once), AT(after_tsc));
    }
    expect_to_leave_at(vm, AT(emulated_tsc), AT(after_emulated_tsc));
}

CASE(leave_after_tsc_comes_before_an_interrupt_window)
{
    struct vm *vm = recorded_vm();

    vm->run->request_interrupt_window = 1;
    expect_to_leave_at(vm, AT(sti_then_tsc), AT(after_sti_then_tsc));
}

/* SVM lets the guest change CR0.TS unseen, and KVM catches up in its exit handler. */
CASE(cr0_is_current_after_leaving_at_a_tsc_read)
{
    struct vm *vm = recorded_vm();

    set_regs(vm, (struct kvm_regs){.rip = AT(set_ts_then_tsc)});
    vm->control->leave_after_tsc = 1;
    FAILS(run_once(vm), EINTR);
    EQUAL(get_sregs(vm).cr0 & X86_CR0_TS, 0);
}

static void expect_cpuid(struct vm *vm, uint64_t start, uint64_t rip)
{
    const struct backwalk_record *record;
    unsigned highest, vendor[3];
    struct kvm_regs regs;

    set_regs(vm, (struct kvm_regs){.rip = start, .rbx = OLD, .rcx = 3});
    run_to_done(vm);
    regs = get_regs(vm);
    record = next_record(vm, BACKWALK_CPUID);
    NO_MORE_RECORDS(vm);
    EQUAL(record->rip, rip);
    EQUAL(record->regs[0], 0);
    EQUAL(record->regs[1], 3);
    EQUAL(record->regs[3], OLD);
    EQUAL(record->leaf[0], regs.rax);
    EQUAL(record->leaf[1], regs.rbx);
    EQUAL(record->leaf[2], regs.rcx);
    EQUAL(record->leaf[3], regs.rdx);
    __cpuid(0, highest, vendor[0], vendor[1], vendor[2]);
    EQUAL(regs.rbx, vendor[0]);
}

CASE(cpuid_is_logged_in_every_mode)
{
    struct vm *vm = recorded_vm();

    allow_forced_emulation();
    expect_cpuid(vm, AT(emulated_cpuid_and_done), AT(emulated_cpuid_and_done) + EMULATION_PREFIX);
    for (enum mode mode = REAL; mode <= LONG_USER; mode++) {
        set_mode(vm, mode);
        expect_cpuid(vm, AT(cpuid_and_done), AT(cpuid_and_done));
    }
}

/* KVM looks the vendor up to emulate a 32-bit SYSCALL. It is invalid here, and there is no IDT. */
CASE(kvms_own_cpuid_lookups_are_not_logged)
{
    struct vm *vm = recorded_vm();

    set_mode(vm, PROTECTED);
    set_regs(vm, (struct kvm_regs){.rip = AT(cpuid_then_syscall)});
    EQUAL(run_to_exit(vm), KVM_EXIT_SHUTDOWN);
    next_record(vm, BACKWALK_CPUID);
    NO_MORE_RECORDS(vm);

    /* On AMD the shutdown has wiped the VMCB. */
    set_mode(vm, LONG);
    expect_cpuid(vm, AT(cpuid_and_done), AT(cpuid_and_done));
    run_from(vm, AT(tsc_and_done));
    expect_tsc(vm, AT(tsc_and_done));
}
