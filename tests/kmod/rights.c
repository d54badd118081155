/* Which accesses fault, and with which error code: CR0.WP, SMEP, SMAP, NX and reserved bits. */
#include "vm.h"

#include <asm/processor-flags.h>
#include <cpuid.h>
#include <string.h>

#define EFER_NX 0x800
#define EBX_SMAP (1u << 20)

enum { WAS_PRESENT = 1, ON_WRITE = 2, BY_USER = 4, RESERVED_BIT = 8, ON_FETCH = 16 };

/* The guest's handler and the log both have this fault on the window's first byte. */
#define FAULTS(vm, run, error)                                                                     \
    ({                                                                                             \
        struct kvm_regs regs = run;                                                                \
        EQUAL(regs.r15, 14);                                                                       \
        EQUAL(regs.r14, WINDOW);                                                                   \
        EQUAL(regs.r11, error);                                                                    \
        vm->checked = vm->count - 1;                                                               \
        EQUAL(next_record(vm, BACKWALK_FAULT)->value, error);                                      \
    })
#define SUCCEEDS(run) EQUAL((run).r15, 0)

#define READ(vm, flags) RUN(vm, load, .rsi = WINDOW, .rflags = flags)
#define WRITE(vm, value) RUN(vm, store, .rdi = WINDOW, .rax = value)
#define EXECUTE(vm) RUN(vm, jump, .rdi = WINDOW)

/* Leaves the control registers as they are, and so the TLB. */
static void enter(struct vm *vm, enum mode mode)
{
    struct kvm_sregs old = get_sregs(vm), sregs;

    set_mode(vm, mode);
    sregs = get_sregs(vm);
    sregs.cr0 = old.cr0;
    sregs.cr4 = old.cr4;
    sregs.efer = old.efer;
    set_sregs(vm, sregs);
}

static void set_write_protect(struct vm *vm, bool on)
{
    uint64_t old = get_sregs(vm).cr0, new = on ? old | X86_CR0_WP : old & ~X86_CR0_WP;
    struct kvm_regs regs = RUN(vm, swap_cr0, .rax = new);

    EQUAL(regs.rbx, old);
    EQUAL(regs.rcx, new);
    EQUAL(get_sregs(vm).cr0, new);
}

CASE(without_write_protection_dirty_bits_are_still_logged)
{
    struct vm *vm = recorded_vm();

    set_write_protect(vm, false);
    READ(vm, 0);
    vm->checked = vm->count;
    SUCCEEDS(WRITE(vm, 1));
    EQUAL(next_record(vm, BACKWALK_MMU)->value, D);
    NO_MORE_RECORDS(vm);
    EQUAL(*word(vm, WINDOW_TABLE), WINDOW_FRAMES | OPEN | A | D);
}

CASE(without_write_protection_only_the_kernel_writes_read_only_pages)
{
    struct vm *vm = recorded_vm();

    *word(vm, WINDOW_TABLE) &= ~WRITABLE;
    FAULTS(vm, WRITE(vm, 1), WAS_PRESENT | ON_WRITE);
    set_write_protect(vm, false);
    for (uint64_t round = 1; round <= 2; round++) {
        SUCCEEDS(WRITE(vm, round));
        enter(vm, LONG_USER);
        EQUAL(READ(vm, 0).rax, round);
        FAULTS(vm, WRITE(vm, 9), WAS_PRESENT | ON_WRITE | BY_USER);
    }
    SUCCEEDS(WRITE(vm, 3));
    set_write_protect(vm, true);
    FAULTS(vm, WRITE(vm, 9), WAS_PRESENT | ON_WRITE);
    EQUAL(*word(vm, WINDOW_FRAMES), 3);
}

/* Only the window is left to users, and it begins with code that ends the run. */
static struct vm *vm_with_user_window(uint64_t cr4, uint64_t efer)
{
    const uint8_t done[] = {0xe6, DONE_PORT};
    struct vm *vm = recorded_vm();
    struct kvm_sregs sregs = get_sregs(vm);

    *word(vm, ROOT) &= ~USER;
    memcpy(word(vm, WINDOW_FRAMES), done, sizeof done);
    sregs.cr4 |= cr4;
    sregs.efer |= efer;
    set_sregs(vm, sregs);
    return vm;
}

/* In these cases each fault is met twice: on a miss, and on a cached page. */
CASE(a_user_cannot_reach_below_an_entry_of_the_kernels)
{
    struct vm *vm = recorded_vm();

    *word(vm, WINDOW_PDPT) &= ~USER;
    for (int i = 0; i < 2; i++) {
        enter(vm, LONG_USER);
        FAULTS(vm, READ(vm, 0), WAS_PRESENT | BY_USER);
        SUCCEEDS(READ(vm, 0));
    }
}

CASE(smep_keeps_the_kernel_from_running_user_pages)
{
    struct vm *vm = vm_with_user_window(X86_CR4_SMEP, EFER_NX);

    for (int i = 0; i < 2; i++) {
        FAULTS(vm, EXECUTE(vm), WAS_PRESENT | ON_FETCH);
        SUCCEEDS(READ(vm, 0));
    }
    RUN(vm, swap_cr4, .rax = X86_CR4_PAE);
    SUCCEEDS(EXECUTE(vm));
}

CASE(nx_in_an_upper_entry_forbids_fetches)
{
    struct vm *vm = vm_with_user_window(0, EFER_NX);

    *word(vm, WINDOW_DIRECTORY) |= NO_EXECUTE;
    for (int i = 0; i < 2; i++) {
        FAULTS(vm, EXECUTE(vm), WAS_PRESENT | ON_FETCH);
        SUCCEEDS(READ(vm, 0));
    }
    *word(vm, WINDOW_DIRECTORY) &= ~NO_EXECUTE;
    SUCCEEDS(EXECUTE(vm));
}

CASE(nx_is_a_reserved_bit_until_it_is_turned_on)
{
    struct vm *vm = recorded_vm();

    *word(vm, WINDOW_TABLE) |= NO_EXECUTE;
    FAULTS(vm, WRITE(vm, 1), WAS_PRESENT | ON_WRITE | RESERVED_BIT);
}

CASE(smap_keeps_the_kernel_from_user_pages_while_ac_is_clear)
{
    struct vm *vm = vm_with_user_window(0, EFER_NX);
    unsigned leaf[4];
    bool has_smap =
        __get_cpuid_count(7, 0, leaf, leaf + 1, leaf + 2, leaf + 3) && leaf[1] & EBX_SMAP;

    /* The Intel lab's CPU is too old for it. There, the guest must not be able to turn it on. */
    EQUAL(RUN(vm, swap_cr4, .rax = X86_CR4_PAE | X86_CR4_SMAP).r15, has_smap ? 0 : 13);
    if (!has_smap)
        return;
    for (int i = 0; i < 2; i++) {
        FAULTS(vm, READ(vm, 0), WAS_PRESENT);
        SUCCEEDS(RUN(vm, store, .rdi = WINDOW, .rflags = X86_EFLAGS_AC));
    }
    FAULTS(vm, WRITE(vm, 1), WAS_PRESENT | ON_WRITE);
}
