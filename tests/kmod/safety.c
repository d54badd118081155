/*
 * Nonsense in the guest's page tables and in their copies. The canary is host memory on both sides
 * of the guest's RAM, and the nonsense aims at it by every address that it has. test_kmod.py checks
 * that the host logs no warning.
 */
#include "vm.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define CANARY_BYTE 0xc5
#define CANARY_WORD 0xc5c5c5c5c5c5c5c5
#define CANARY_SIZE (4 * PAGE)
#define PAGEMAP_FRAME ((1ull << 55) - 1)

#define STEPS 0x100000
#define STEP_COUNT 400
/* Walks use few tables and few entries in each, so that most of them meet the nonsense. */
#define TABLES 0x40000
#define TABLE_COUNT 6
#define ENTRIES_USED 3
/* The guest's own view of the copies. Their first four tables map its code. */
#define VIEW_OF_COPIES 0x800000
#define FIRST_SCRIBBLED 4
#define SCRIBBLED_COUNT 12

/* The guest writes `value` to `place`, reads `address` into `seen`, and writes `value` there. */
struct step {
    uint64_t place, value, address, seen;
};

enum scribbler { NOBODY, GUEST, RECORDER };

struct trial {
    struct vm *vm;
    enum scribbler scribbler;
    uint8_t *canaries[2];
    uint64_t host_frames[2];
    /* Accesses that came out as MMIO at the host's physical address of a canary. */
    int stopped_short;
};

static uint64_t below(uint64_t limit)
{
    return random() % limit;
}

static uint64_t host_frame(const void *page)
{
    int pagemap = open("/proc/self/pagemap", O_RDONLY);
    uint64_t entry;

    EQUAL(pread(pagemap, &entry, sizeof entry, (uintptr_t)page / PAGE * sizeof entry),
          sizeof entry);
    close(pagemap);
    CHECK(entry & PAGEMAP_FRAME);
    return (entry & PAGEMAP_FRAME) * PAGE;
}

static uint64_t some_table(void)
{
    return TABLES + below(TABLE_COUNT) * PAGE;
}

static uint64_t place_in_copies(void)
{
    return (FIRST_SCRIBBLED + below(SCRIBBLED_COUNT)) * PAGE + below(ENTRIES_USED) * 8;
}

static uint64_t nonsense(const struct trial *trial)
{
    uint64_t bits = OPEN | (random() & (A | D | GLOBAL));

    switch (below(24)) {
    case 0:
        return (uint64_t)random() << 33 ^ random();
    case 1:
        return some_table() | below(PAGE) | below(2) << 63;
    case 2:
        return LARGE_FRAME | bits | LARGE;
    case 3:
        return (RAM_SIZE + below(2) * PAGE) | bits;
    case 4:
        return (uintptr_t)trial->canaries[below(2)] | bits;
    case 5 ... 7:
        return trial->host_frames[below(2)] | bits;
    case 8:
        if (trial->scribbler == GUEST)
            return (BACKWALK_COPIES_ADDRESS + (place_in_copies() & -PAGE)) | bits;
    }
    return some_table() | bits;
}

static uint64_t some_address(void)
{
    uint64_t address = WINDOW + below(ENTRIES_USED) * 8;

    for (int bits = 12; bits <= 30; bits += 9)
        address += below(ENTRIES_USED) << bits;
    return address;
}

static struct trial new_trial(enum scribbler scribbler)
{
    uint8_t *memory = mmap(NULL, RAM_SIZE + 2 * CANARY_SIZE, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_LOCKED, -1, 0);
    struct trial trial = {.scribbler = scribbler};

    CHECK(memory != MAP_FAILED);
    for (int i = 0; i < 2; i++) {
        trial.canaries[i] = memset(memory + i * (CANARY_SIZE + RAM_SIZE), CANARY_BYTE, CANARY_SIZE);
        trial.host_frames[i] = host_frame(trial.canaries[i]);
    }
    trial.vm = new_vm_in(memory + CANARY_SIZE);
    attach(trial.vm, BACKWALK_LOG_PAGING);
    add_vcpu(trial.vm, USUAL);
    return trial;
}

static void plan_steps(const struct trial *trial)
{
    struct vm *vm = trial->vm;
    struct step *steps = (struct step *)word(vm, STEPS);

    word(vm, ROOT)[1] = TABLES | OPEN;
    word(vm, LOW_DIRECTORY)[VIEW_OF_COPIES >> 21] = BACKWALK_COPIES_ADDRESS | OPEN | LARGE;
    for (int i = 0; i < TABLE_COUNT * ENTRIES_USED; i++)
        word(vm, TABLES + i / ENTRIES_USED * PAGE)[i % ENTRIES_USED] = some_table() | OPEN;
    for (int i = 0; i < STEP_COUNT; i++) {
        bool scribbles = trial->scribbler == GUEST && !below(8);

        steps[i].place =
            scribbles ? VIEW_OF_COPIES + place_in_copies() : some_table() + below(ENTRIES_USED) * 8;
        steps[i].value = nonsense(trial);
        steps[i].address = some_address();
    }
    set_regs(vm,
             (struct kvm_regs){
                 .rip = AT(take_steps), .rsi = STEPS, .rcx = STEP_COUNT, .r12 = AT(after_step)});
}

/* Returns whether the guest can go on. Scribbles may leave it in a loop, hence the signals. */
static bool run_a_while(struct trial *trial, int *signals_left)
{
    struct vm *vm = trial->vm;

    vm->control->tail = vm->control->head;
    if (run_once(vm)) {
        CHECK(errno == EINTR || (errno == EIO && vm->control->broken));
        return errno == EINTR && (trial->scribbler == NOBODY || --*signals_left);
    }
    if (vm->run->exit_reason != KVM_EXIT_MMIO)
        return false;
    memset(vm->run->mmio.data, 0, sizeof vm->run->mmio.data);
    for (int i = 0; i < 2; i++)
        trial->stopped_short += vm->run->mmio.phys_addr - trial->host_frames[i] < PAGE;
    if (trial->scribbler == RECORDER)
        vm->copies[place_in_copies() / 8] = nonsense(trial);
    return true;
}

static void expect_canary_untouched(const struct trial *trial)
{
    for (int i = 0; i < 2 * CANARY_SIZE; i++)
        EQUAL(trial->canaries[i % 2][i / 2], CANARY_BYTE);
    CHECK(!memmem(word(trial->vm, STEPS), STEP_COUNT * sizeof(struct step),
                  &(uint64_t){CANARY_WORD}, sizeof(uint64_t)));
}

static void run_trials(enum scribbler scribbler, unsigned seeds)
{
    int stopped_short = 0;

    interrupt_every(100000);
    for (unsigned seed = 1; seed <= seeds; seed++) {
        struct trial trial = new_trial(scribbler);
        int signals_left = 20;

        srandom(seed);
        plan_steps(&trial);
        while (run_a_while(&trial, &signals_left))
            continue;
        expect_canary_untouched(&trial);
        stopped_short += trial.stopped_short;
        if (scribbler == NOBODY) {
            EQUAL(trial.vm->run->exit_reason, KVM_EXIT_IO);
            EQUAL(get_regs(trial.vm).rcx, 0);
        }
        detach(trial.vm);
    }
    CHECK(stopped_short > 0);
}

CASE(nonsense_in_the_guests_tables_reaches_only_its_own_memory)
{
    run_trials(NOBODY, 4);
}

CASE(a_guest_that_writes_the_copies_reaches_only_its_own_memory)
{
    run_trials(GUEST, 8);
}

CASE(a_recorder_that_writes_the_copies_gives_the_guest_no_more_memory)
{
    run_trials(RECORDER, 8);
}

CASE(wiped_copies_break_the_recording)
{
    struct vm *vm = recorded_vm();

    RUN(vm, load, .rsi = WINDOW);
    memset(vm->copies, 0, BACKWALK_COPIES_SIZE);
    set_regs(vm, (struct kvm_regs){.rip = AT(swap_cr3), .rax = ROOT});
    FAILS(run_once(vm), EIO);
    EQUAL(vm->control->broken, 1);
}

/* KVM's emulator sets the descriptor's accessed bit, which replaces a clean page in the copies. */
CASE(a_descriptor_at_an_address_that_is_not_canonical_does_no_harm)
{
    const uint64_t unused_segment = 0x00cf92000000ffff, accessed = 1ull << 40;
    struct vm *vm = recorded_vm();
    struct kvm_sregs sregs = get_sregs(vm);

    /* No CPU enters a guest whose GDT has such a base, but this one ends beyond the lower half. */
    sregs.gdt.base = (1ull << 47) - 16;
    set_sregs(vm, sregs);
    word(vm, ROOT)[256] = word(vm, ROOT)[1];
    *word(vm, WINDOW_FRAMES) = unused_segment;
    allow_forced_emulation();
    EQUAL(RUN(vm, emulated_segment_load, .rax = 16).r15, 0);
    EQUAL(*word(vm, WINDOW_FRAMES), unused_segment | accessed);
}
