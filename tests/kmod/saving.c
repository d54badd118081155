/* Copy-on-write: the module saves a page before the guest, the MMU or KVM's emulator changes it. */
#include "vm.h"

#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

#define PAGES (RAM_SIZE / PAGE)
/* Real mode reaches it too. */
#define TARGET 0x5000
#define OLD 0x11
#define NEW 0x22

static struct backwalk_saving saving;
static __u64 waiting[PAGES], cells[PAGES];

/* As at a checkpoint that holds every page. */
static void guard_all(struct vm *vm)
{
    static uint64_t bitmap[PAGES / 64];
    struct kvm_dirty_log log = {.slot = RAM_SLOT, .dirty_bitmap = bitmap};
    uint8_t *spares = aligned_alloc(PAGE, BACKWALK_MOST_SPARES * PAGE);

    EQUAL(ioctl(vm->fd, KVM_GET_DIRTY_LOG, &log), 0);
    saving.ram = (uintptr_t)vm->ram;
    saving.size = RAM_SIZE;
    saving.waiting = (uintptr_t)waiting;
    saving.spare_count = BACKWALK_MOST_SPARES;
    for (int i = 0; i < BACKWALK_MOST_SPARES; i++)
        saving.spares[i] = (uintptr_t)(spares + i * PAGE);
    for (int page = 0; page < PAGES; page++)
        waiting[page] = (uintptr_t)&cells[page];
    vm->control->saving = (uintptr_t)&saving;
}

/* KVM has mapped the target for writing before, and has nothing else left to map. */
static struct vm *guarded_vm(void)
{
    struct vm *vm = recorded_vm();

    RUN(vm, store, .rdi = TARGET, .rax = OLD);
    guard_all(vm);
    return vm;
}

static void expect_saved(struct vm *vm, uint64_t address, uint64_t old, uint64_t new)
{
    CHECK(cells[address / PAGE]);
    EQUAL(*(uint64_t *)cells[address / PAGE], old);
    EQUAL(waiting[address / PAGE], 0);
    EQUAL(*word(vm, address), new);
}

CASE(a_page_is_saved_before_the_guest_writes_it_again)
{
    struct vm *vm = guarded_vm();

    RUN(vm, store, .rdi = TARGET, .rax = NEW);
    expect_saved(vm, TARGET, OLD, NEW);
}

CASE(a_page_table_is_saved_before_its_bits_are_set)
{
    struct vm *vm = guarded_vm();

    RUN(vm, store, .rdi = WINDOW, .rax = NEW);
    expect_saved(vm, WINDOW_TABLE, WINDOW_FRAMES | OPEN, WINDOW_FRAMES | OPEN | A | D);
}

CASE(a_page_is_saved_before_an_emulated_atomic)
{
    struct vm *vm;

    allow_forced_emulation();
    vm = guarded_vm();
    RUN(vm, emulated_exchange, .rdi = TARGET, .rax = NEW);
    expect_saved(vm, TARGET, OLD, NEW);
}

CASE(a_page_is_saved_before_an_emulated_store_without_paging)
{
    struct vm *vm;

    allow_forced_emulation();
    vm = guarded_vm();
    set_mode(vm, REAL);
    RUN(vm, emulated_byte_store, .rdi = TARGET, .rax = NEW);
    expect_saved(vm, TARGET, OLD, NEW);
}

CASE(a_page_that_the_recorder_has_taken_needs_no_spare)
{
    struct vm *vm = guarded_vm();

    for (int page = 0; page < PAGES; page++)
        cells[page] = 1;
    RUN(vm, store, .rdi = TARGET, .rax = NEW);
    EQUAL(cells[TARGET / PAGE], 1);
    EQUAL(saving.spare_count, BACKWALK_MOST_SPARES);
}

CASE(the_guest_stops_before_the_spares_run_out)
{
    struct vm *vm = guarded_vm();

    saving.spare_count = BACKWALK_FEWEST_SPARES;
    set_regs(vm, (struct kvm_regs){.rip = AT(store), .rdi = TARGET, .rax = NEW});
    FAILS(run_once(vm), EINTR);
    EQUAL(*word(vm, TARGET), OLD);
    run_to_done(vm);
    expect_saved(vm, TARGET, OLD, NEW);
}

CASE(a_kernel_address_for_saving_breaks_the_recording)
{
    __u64 *const pointers[] = {&saving.waiting, &waiting[TARGET / PAGE], &saving.spare_count,
                               &saving.spares[0]};

    for (size_t i = 0; i < LENGTH(pointers); i++) {
        struct vm *vm = guarded_vm();

        memset(waiting, 0, sizeof waiting);
        waiting[TARGET / PAGE] = (uintptr_t)&cells[TARGET / PAGE];
        saving.spare_count = 1;
        *pointers[i] = 0xffffffff81000000;
        set_regs(vm, (struct kvm_regs){.rip = AT(store), .rdi = TARGET, .rax = NEW});
        FAILS(run_once(vm), EIO);
        EQUAL(*word(vm, TARGET), OLD);
    }
}
