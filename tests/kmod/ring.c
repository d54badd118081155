/* A full ring, and a control page that cannot be trusted. */
#include "vm.h"

#include <string.h>
#include <sys/ioctl.h>

#define READS (2 * RING_RECORDS + 100)

static struct vm *vm_with_full_ring(enum mode mode)
{
    struct vm *vm = recorded_vm();

    set_mode(vm, mode);
    set_regs(vm, (struct kvm_regs){.rip = AT(tsc_loop), .rsi = READS});
    FAILS(run_once(vm), EINTR);
    CHECK(vm->control->head > RING_RECORDS / 2 && vm->control->head <= RING_RECORDS);
    return vm;
}

static void expect_held_back(struct vm *vm)
{
    uint64_t reads = get_regs(vm).rbx;

    FAILS(run_once(vm), EINTR);
    EQUAL(vm->run->exit_reason, KVM_EXIT_INTR);
    EQUAL(get_regs(vm).rbx, reads);
}

static void expect_every_read(struct vm *vm)
{
    uint64_t previous = 0;

    run_to_done(vm);
    for (int i = 0; i < READS; i++) {
        const struct backwalk_record *record = next_record(vm, BACKWALK_TSC);

        EQUAL(record->regs[3], i);
        EQUAL(record->regs[0], (uint32_t)previous);
        previous = record->value;
    }
    NO_MORE_RECORDS(vm);
}

CASE(a_full_ring_holds_the_guest_back_and_loses_nothing)
{
    const enum mode modes[] = {BIG_REAL, LONG};

    for (size_t i = 0; i < LENGTH(modes); i++) {
        struct vm *vm = vm_with_full_ring(modes[i]);

        expect_held_back(vm);
        expect_every_read(vm);
    }
}

CASE(a_scribbled_control_page_misleads_nobody)
{
    struct vm *vm = vm_with_full_ring(LONG);
    const uint64_t head = vm->control->head;
    const uint64_t tails[] = {head + 1, head + RING_RECORDS, 1ull << 63, -1ull, -RING_RECORDS};

    for (size_t i = 0; i < LENGTH(tails); i++) {
        memset(vm->control, 0xa5, BACKWALK_RING_OFFSET);
        vm->control->tail = tails[i];
        expect_held_back(vm);
    }
    *vm->control = (struct backwalk_control){.head = head};
    drain(vm);

    /* The module goes on from its own head, whatever the page says. */
    vm->control->head = -5ull;
    expect_every_read(vm);
}

/* Outside KVM_RUN there is no guest to hold back. */
CASE(an_overflow_breaks_the_recording_for_good)
{
    struct vm *vm = recorded_vm();

    for (uint64_t i = 0; i < RING_RECORDS; i++) {
        struct kvm_translation translation = {.linear_address = WINDOW + (i << 21)};

        word(vm, WINDOW_PDPT)[i / 512] = WINDOW_DIRECTORY | OPEN;
        word(vm, WINDOW_DIRECTORY)[i % 512] = WINDOW_TABLE | OPEN;
        EQUAL(ioctl(vm->vcpu, KVM_TRANSLATE, &translation), 0);
    }
    EQUAL(vm->control->head, RING_RECORDS);
    EQUAL(vm->control->broken, 1);
    vm->control->tail = RING_RECORDS;
    vm->control->broken = 0;
    FAILS(run_once(vm), EIO);
}
