/* MMU and FAULT records, against what each guest is known to do and what is left in its RAM. */
#include "vm.h"

#include <asm/processor-flags.h>
#include <stdlib.h>
#include <string.h>

#define STACK_ENTRY (LOW_TABLE + STACK_PAGE / 512)
#define WRITE_TO_MISSING_PAGE 2

/* A macro, so that a failure names the line of the case. */
#define NEXT_BIT(vm, entry, bit, at)                                                               \
    ({                                                                                             \
        const struct backwalk_record *record = next_record(vm, BACKWALK_MMU);                      \
        EQUAL(record->address, entry);                                                             \
        EQUAL(record->value, bit);                                                                 \
        EQUAL(record->rip, at);                                                                    \
        record;                                                                                    \
    })

static void expect_upper_levels(struct vm *vm, uint64_t rip)
{
    NEXT_BIT(vm, ROOT + 8, A, rip);
    NEXT_BIT(vm, WINDOW_PDPT, A, rip);
    NEXT_BIT(vm, WINDOW_DIRECTORY, A, rip);
}

CASE(each_bit_is_logged_once_with_the_registers)
{
    const uint64_t wanted[16] = {1, 2, 3, 4, 5, 6, WINDOW, WINDOW, 9, 10, 11, 12, 13, 14, 15, 16};
    struct vm *vm = recorded_vm();
    const struct backwalk_record *read;

    set_regs(vm, (struct kvm_regs){1, 4, 2, 3, WINDOW, WINDOW, 5, 6, 9, 10, 11, 12, 13, 14, 15, 16,
                                   AT(read_then_write), 0});
    run_to_done(vm);
    expect_upper_levels(vm, AT(read_then_write));
    read = NEXT_BIT(vm, WINDOW_TABLE, A, AT(read_then_write));
    EQUAL(read->size, 8);
    for (int i = 0; i < 16; i++)
        EQUAL(read->regs[i], wanted[i]);
    NEXT_BIT(vm, WINDOW_TABLE, D, AT(first_write));
    NO_MORE_RECORDS(vm);
    EQUAL(*word(vm, WINDOW_TABLE), WINDOW_FRAMES | OPEN | A | D);
}

CASE(the_records_explain_every_change_to_the_tables)
{
    const size_t size = WINDOW_TABLE + PAGE - ROOT;
    struct vm *vm = recorded_vm();
    uint8_t *tables = memcpy(malloc(size), vm->ram + ROOT, size);

    word(vm, WINDOW_TABLE)[2] |= A;
    tables[WINDOW_TABLE - ROOT + 16] |= A;
    set_regs(vm, (struct kvm_regs){.rip = AT(fill), .rdi = WINDOW + 1, .rcx = 3 * PAGE});
    run_to_done(vm);
    EQUAL(vm->count, 3 + 2 * WINDOW_PAGES - 1);
    while (vm->checked < vm->count) {
        const struct backwalk_record *record = next_record(vm, BACKWALK_MMU);

        EQUAL(tables[record->address - ROOT] & record->value, 0);
        tables[record->address - ROOT] |= record->value;
    }
    EQUAL(memcmp(tables, vm->ram + ROOT, size), 0);
}

/* There are enough rounds to fill the ring as well. */
CASE(a_cleared_bit_is_set_again_after_a_flush)
{
    const int rounds = 1100;
    const uint64_t rip = AT(write_and_clear);
    struct vm *vm = recorded_vm();

    RUN(vm, write_and_clear, .rdi = WINDOW, .rsi = WINDOW_TABLE, .rdx = WINDOW, .rcx = rounds);
    expect_upper_levels(vm, rip);
    for (int left = rounds; left; left--) {
        EQUAL(NEXT_BIT(vm, WINDOW_TABLE, A, rip)->regs[1], left);
        EQUAL(NEXT_BIT(vm, WINDOW_TABLE, D, rip)->regs[1], left);
    }
    NO_MORE_RECORDS(vm);
}

CASE(a_cleared_bit_stays_clear_without_a_flush)
{
    struct vm *vm = recorded_vm();

    RUN(vm, write_and_clear, .rdi = WINDOW, .rsi = WINDOW_TABLE, .rdx = UNMAPPED, .rcx = 10);
    expect_upper_levels(vm, AT(write_and_clear));
    NEXT_BIT(vm, WINDOW_TABLE, A, AT(write_and_clear));
    NEXT_BIT(vm, WINDOW_TABLE, D, AT(write_and_clear));
    NO_MORE_RECORDS(vm);
    EQUAL(*word(vm, WINDOW_FRAMES), 1);
}

CASE(a_store_that_overwrites_its_own_entry_is_logged)
{
    const uint64_t clean = WINDOW_TABLE | OPEN;
    struct vm *vm = recorded_vm();

    *word(vm, WINDOW_TABLE) = clean;
    set_regs(vm, (struct kvm_regs){.rip = AT(store), .rdi = WINDOW, .rax = clean});
    run_to_done(vm);
    expect_upper_levels(vm, AT(store));
    NEXT_BIT(vm, WINDOW_TABLE, A, AT(store));
    NEXT_BIT(vm, WINDOW_TABLE, D, AT(store));
    NO_MORE_RECORDS(vm);
    EQUAL(*word(vm, WINDOW_TABLE), clean);
}

CASE(an_entry_that_serves_at_every_level_is_logged_once)
{
    const uint64_t root = 2ull << 39 | 2ull << 30 | 2 << 21 | 2 << 12;
    struct vm *vm = recorded_vm();

    word(vm, ROOT)[2] = ROOT | OPEN;
    set_regs(vm, (struct kvm_regs){.rip = AT(store), .rdi = root + 800});
    run_to_done(vm);
    NEXT_BIT(vm, ROOT + 16, A, AT(store));
    NEXT_BIT(vm, ROOT + 16, D, AT(store));
    NO_MORE_RECORDS(vm);
}

CASE(a_table_in_rom_gives_no_record)
{
    struct vm *vm = recorded_vm();
    uint64_t *rom = aligned_alloc(PAGE, PAGE);

    memcpy(rom, word(vm, WINDOW_TABLE), PAGE);
    add_memory(vm, ROM_SLOT, ROM, rom, PAGE, KVM_MEM_READONLY);
    *word(vm, WINDOW_DIRECTORY) = ROM | OPEN;
    set_regs(vm, (struct kvm_regs){.rip = AT(store), .rdi = WINDOW, .rax = 7});
    run_to_done(vm);
    expect_upper_levels(vm, AT(store));
    NO_MORE_RECORDS(vm);
    EQUAL(*word(vm, WINDOW_FRAMES), 7);
    EQUAL(rom[0], WINDOW_FRAMES | OPEN);
}

CASE(the_emulators_walks_are_logged_around_mmio)
{
    struct vm *vm = recorded_vm();

    *word(vm, WINDOW_TABLE) = MMIO | OPEN;
    set_regs(vm, (struct kvm_regs){.rip = AT(copy), .rsi = WINDOW, .rdi = WINDOW + PAGE});
    EQUAL(run_to_exit(vm), KVM_EXIT_MMIO);
    expect_upper_levels(vm, AT(copy));
    NEXT_BIT(vm, WINDOW_TABLE, A, AT(copy));
    NO_MORE_RECORDS(vm);
    run_to_done(vm);
    NEXT_BIT(vm, WINDOW_TABLE + 8, A, AT(copy));
    EQUAL(NEXT_BIT(vm, WINDOW_TABLE + 8, D, AT(copy))->regs[7], WINDOW + PAGE);
    NO_MORE_RECORDS(vm);
}

static void run_with_32_bit_paging(struct vm *vm, uint64_t cr4, uint64_t address)
{
    struct kvm_sregs sregs;

    set_mode(vm, PROTECTED);
    sregs = get_sregs(vm);
    sregs.cr0 |= X86_CR0_PG;
    sregs.cr4 = cr4;
    set_sregs(vm, sregs);
    set_regs(vm, (struct kvm_regs){.rip = AT(read_then_write), .rsi = address, .rdi = address});
    run_to_done(vm);
}

CASE(two_level_paging_has_entries_of_four_bytes)
{
    struct vm *vm = recorded_vm();
    uint32_t *directory = (uint32_t *)word(vm, ROOT);

    directory[0] = OPEN | LARGE;
    directory[1] = WINDOW_TABLE | OPEN;
    ((uint32_t *)word(vm, WINDOW_TABLE))[3] = WINDOW_FRAMES | OPEN;
    run_with_32_bit_paging(vm, X86_CR4_PSE, 0x403000);
    EQUAL(NEXT_BIT(vm, ROOT, A, AT(read_then_write))->size, 4);
    NEXT_BIT(vm, ROOT + 4, A, AT(read_then_write));
    NEXT_BIT(vm, WINDOW_TABLE + 12, A, AT(read_then_write));
    NEXT_BIT(vm, WINDOW_TABLE + 12, D, AT(first_write));
    NO_MORE_RECORDS(vm);
}

CASE(pae_paging_sets_no_bit_in_its_top_level)
{
    struct vm *vm = recorded_vm();

    word(vm, ROOT)[0] = LOW_DIRECTORY | PRESENT;
    word(vm, ROOT)[1] = WINDOW_DIRECTORY | PRESENT;
    *word(vm, WINDOW_DIRECTORY) = 0x200000 | OPEN | LARGE;
    run_with_32_bit_paging(vm, X86_CR4_PAE, 0x40000000);
    EQUAL(NEXT_BIT(vm, WINDOW_DIRECTORY, A, AT(read_then_write))->size, 8);
    NEXT_BIT(vm, WINDOW_DIRECTORY, D, AT(first_write));
    NO_MORE_RECORDS(vm);
}

CASE(a_fault_comes_between_its_instruction_and_its_delivery)
{
    struct vm *vm = recorded_vm();
    const struct backwalk_record *fault;

    *word(vm, STACK_ENTRY) &= ~(A | D);
    set_regs(vm, (struct kvm_regs){.rip = AT(copy), .rsi = WINDOW, .rdi = UNMAPPED + 8});
    run_to_done(vm);
    expect_upper_levels(vm, AT(copy));
    NEXT_BIT(vm, WINDOW_TABLE, A, AT(copy));
    fault = next_record(vm, BACKWALK_FAULT);
    EQUAL(fault->address, UNMAPPED + 8);
    EQUAL(fault->value, WRITE_TO_MISSING_PAGE);
    EQUAL(fault->rip, AT(copy));
    EQUAL(get_regs(vm).r14, fault->address);
    EQUAL(get_regs(vm).r11, fault->value);
    NEXT_BIT(vm, STACK_ENTRY, A, AT(copy));
    NEXT_BIT(vm, STACK_ENTRY, D, AT(copy));
    NO_MORE_RECORDS(vm);
}

CASE(a_fault_in_the_emulator_is_logged)
{
    struct vm *vm = recorded_vm();

    word(vm, LOW_TABLE)[256] = MMIO | OPEN | A | D;
    set_regs(vm, (struct kvm_regs){.rip = AT(copy), .rsi = 256 * PAGE, .rdi = UNMAPPED});
    EQUAL(run_to_exit(vm), KVM_EXIT_MMIO);
    run_to_done(vm);
    EQUAL(next_record(vm, BACKWALK_FAULT)->address, UNMAPPED);
    NO_MORE_RECORDS(vm);
    EQUAL(get_regs(vm).r14, UNMAPPED);
}

/* Every delivery is cut short by a miss on the stack, and signals cancel some more. */
CASE(a_fault_is_logged_once_however_often_it_is_injected)
{
    const int rounds = 1000;
    struct vm *vm = recorded_vm();

    interrupt_every(2000);
    RUN(vm, fault_loop, .rdi = UNMAPPED, .rcx = rounds, .r12 = AT(after_fault));
    for (int i = 0; i < rounds; i++) {
        const struct backwalk_record *fault = next_record(vm, BACKWALK_FAULT);

        EQUAL(fault->address, UNMAPPED + i);
        NEXT_BIT(vm, STACK_ENTRY, A, fault->rip);
        NEXT_BIT(vm, STACK_ENTRY, D, fault->rip);
    }
    NO_MORE_RECORDS(vm);
    EQUAL(get_regs(vm).r13, rounds);
    CHECK(statistic(vm->vcpu, "signal_exits") > 0);
}

CASE(without_the_flag_paging_is_left_alone)
{
    struct vm *vm = new_vm();

    attach(vm, 0);
    add_vcpu(vm, USUAL);
    RUN(vm, write_and_clear, .rdi = WINDOW, .rsi = WINDOW_TABLE, .rdx = WINDOW, .rcx = 10);
    EQUAL(statistic(vm->vcpu, "invlpg"), 0);
    set_regs(vm, (struct kvm_regs){.rip = AT(store), .rdi = UNMAPPED});
    run_to_done(vm);
    EQUAL(get_regs(vm).r14, UNMAPPED);
    set_regs(vm, (struct kvm_regs){.rip = AT(tsc_and_done)});
    run_to_done(vm);
    next_record(vm, BACKWALK_TSC);
    NO_MORE_RECORDS(vm);
    EQUAL(vm->fill_count, 0);
}
