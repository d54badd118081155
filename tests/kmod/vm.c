#include "vm.h"

#include <asm/processor-flags.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define EFER_LONG_MODE 0x500
#define MOST_LEAVES 256
#define ECX_PCID (1u << 17)
#define EBX_INVPCID (1u << 10)
#define ECX_PROTECTION_KEYS (1u << 3 | 1u << 31)
#define EDX_RDTSCP (1u << 27)
#define FORCED_EMULATION "/sys/module/kvm/parameters/force_emulation_prefix"

uint64_t *word(struct vm *vm, uint64_t address)
{
    return (uint64_t *)(vm->ram + address);
}

void add_memory(struct vm *vm, int slot, uint64_t address, void *host, size_t size, int flags)
{
    struct kvm_userspace_memory_region region = {slot, flags, address, size, (uintptr_t)host};

    EQUAL(ioctl(vm->fd, KVM_SET_USER_MEMORY_REGION, &region), 0);
}

static void set_gate(struct vm *vm, int vector, uint64_t handler)
{
    *word(vm, IDT + 16 * vector) = 0x8e0000080000 | handler;
}

static void fill_ram(struct vm *vm)
{
    memcpy(vm->ram + CODE, guests_start, guests_end - guests_start);
    *word(vm, GDT + 8) = 0x00af9b000000ffff;
    *word(vm, GDT + 16) = 0x00cf93000000ffff;
    memcpy(vm->ram + TSS + 4, &(uint64_t){STACK_TOP}, 8);
    set_gate(vm, 6, AT(on_invalid_opcode));
    set_gate(vm, 13, AT(on_protection_fault));
    set_gate(vm, 14, AT(on_page_fault));

    *word(vm, ROOT) = LOW_PDPT | OPEN | A;
    *word(vm, LOW_PDPT) = LOW_DIRECTORY | OPEN | A;
    *word(vm, LOW_DIRECTORY) = LOW_TABLE | OPEN | A;
    for (int i = 0; i < 512; i++)
        word(vm, LOW_TABLE)[i] = i * PAGE | OPEN | A | D;

    *word(vm, ROOT + 8) = WINDOW_PDPT | OPEN;
    *word(vm, WINDOW_PDPT) = WINDOW_DIRECTORY | OPEN;
    *word(vm, WINDOW_DIRECTORY) = WINDOW_TABLE | OPEN;
    for (int i = 0; i < WINDOW_PAGES; i++)
        word(vm, WINDOW_TABLE)[i] = (WINDOW_FRAMES + i * PAGE) | OPEN;
}

static void *map(size_t size, int fd, off_t offset)
{
    int flags = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, offset);

    CHECK(memory != MAP_FAILED);
    return memory;
}

struct vm *new_vm(void)
{
    return new_vm_in(map(RAM_SIZE, -1, 0));
}

struct vm *new_vm_in(void *ram)
{
    struct vm *vm = calloc(1, sizeof *vm);

    vm->kvm = open("/dev/kvm", O_RDWR);
    vm->fd = ioctl(vm->kvm, KVM_CREATE_VM, 0);
    CHECK(vm->fd >= 0);
    EQUAL(ioctl(vm->fd, KVM_SET_TSS_ADDR, 0xfffbd000), 0);
    vm->ram = ram;
    add_memory(vm, RAM_SLOT, 0, vm->ram, RAM_SIZE, KVM_MEM_LOG_DIRTY_PAGES);
    fill_ram(vm);
    return vm;
}

int open_device(void)
{
    int device = open(BACKWALK_DEVICE, O_RDWR);

    CHECK(device >= 0);
    return device;
}

struct backwalk_attach request_for(const struct vm *vm)
{
    return (struct backwalk_attach){BACKWALK_ABI_VERSION, 0, vm->fd, RING_RECORDS};
}

void attach(struct vm *vm, uint32_t flags)
{
    struct backwalk_attach request = request_for(vm);

    request.flags = flags;
    vm->device = open_device();
    EQUAL(ioctl(vm->device, BACKWALK_ATTACH, &request), 0);
    vm->control = map(RING_BYTES, vm->device, 0);
    if (flags & BACKWALK_LOG_PAGING) {
        vm->copies = map(BACKWALK_COPIES_SIZE, vm->device, BACKWALK_COPIES_OFFSET);
        add_memory(vm, COPIES_SLOT, BACKWALK_COPIES_ADDRESS, vm->copies, BACKWALK_COPIES_SIZE, 0);
    }
}

void detach(struct vm *vm)
{
    EQUAL(munmap(vm->control, RING_BYTES), 0);
    if (vm->copies)
        EQUAL(munmap(vm->copies, BACKWALK_COPIES_SIZE), 0);
    EQUAL(close(vm->device), 0);
    if (vm->copies)
        add_memory(vm, COPIES_SLOT, BACKWALK_COPIES_ADDRESS, NULL, 0, 0);
    vm->control = NULL;
    vm->copies = NULL;
}

static void choose_features(struct kvm_cpuid_entry2 *leaf, enum features features)
{
    if (leaf->function == 1)
        leaf->ecx = features == WITH_PCID ? leaf->ecx | ECX_PCID : leaf->ecx & ~ECX_PCID;
    if (leaf->function == 7 && !leaf->index) {
        leaf->ebx &= ~EBX_INVPCID;
        leaf->ecx &= ~ECX_PROTECTION_KEYS;
    }
    if (leaf->function == 0x80000001 && features == WITHOUT_RDTSCP)
        leaf->edx &= ~EDX_RDTSCP;
}

void add_vcpu(struct vm *vm, enum features features)
{
    struct kvm_cpuid2 *cpuid = calloc(1, sizeof *cpuid + MOST_LEAVES * sizeof *cpuid->entries);

    vm->vcpu = ioctl(vm->fd, KVM_CREATE_VCPU, 0);
    CHECK(vm->vcpu >= 0);
    vm->run = map(ioctl(vm->kvm, KVM_GET_VCPU_MMAP_SIZE, 0), vm->vcpu, 0);
    cpuid->nent = MOST_LEAVES;
    EQUAL(ioctl(vm->kvm, KVM_GET_SUPPORTED_CPUID, cpuid), 0);
    for (unsigned i = 0; i < cpuid->nent; i++)
        choose_features(&cpuid->entries[i], features);
    EQUAL(ioctl(vm->vcpu, KVM_SET_CPUID2, cpuid), 0);
    free(cpuid);
    set_mode(vm, LONG);
}

struct vm *recorded_vm(void)
{
    struct vm *vm = new_vm();

    attach(vm, BACKWALK_LOG_PAGING);
    add_vcpu(vm, USUAL);
    return vm;
}

struct kvm_sregs get_sregs(struct vm *vm)
{
    struct kvm_sregs sregs;

    EQUAL(ioctl(vm->vcpu, KVM_GET_SREGS, &sregs), 0);
    return sregs;
}

void set_sregs(struct vm *vm, struct kvm_sregs sregs)
{
    EQUAL(ioctl(vm->vcpu, KVM_SET_SREGS, &sregs), 0);
}

void set_mode(struct vm *vm, enum mode mode)
{
    struct kvm_sregs sregs = get_sregs(vm);
    struct kvm_segment data = {.limit = 0xffff, .type = 3, .present = 1, .s = 1}, code;

    if (mode >= PROTECTED) {
        data.dpl = mode == LONG_USER ? 3 : 0;
        data.selector = 16 | data.dpl;
        data.limit = 0xffffffff;
        data.g = data.db = 1;
    }
    code = data;
    code.type = 11;
    code.selector = mode >= PROTECTED ? 8 | data.dpl : 0;
    code.l = mode >= LONG;
    code.db = mode == PROTECTED;
    sregs.cs = code;
    sregs.ds = sregs.es = sregs.fs = sregs.gs = sregs.ss = data;
    if (mode == BIG_REAL) {
        sregs.ds.limit = 0xffffffff;
        sregs.ds.g = 1;
    }
    sregs.tr = (struct kvm_segment){.base = TSS, .limit = 0x67, .type = 11, .present = 1};
    sregs.gdt = (struct kvm_dtable){.base = GDT, .limit = 23};
    sregs.idt = (struct kvm_dtable){.base = IDT, .limit = mode >= LONG ? PAGE - 1 : 0};
    sregs.cr0 = X86_CR0_ET | X86_CR0_NE | X86_CR0_WP | X86_CR0_MP;
    sregs.cr0 |= (mode >= PROTECTED ? X86_CR0_PE : 0) | (mode >= LONG ? X86_CR0_PG : 0);
    sregs.cr3 = ROOT;
    sregs.cr4 = mode >= LONG ? X86_CR4_PAE : 0;
    sregs.efer = mode >= LONG ? EFER_LONG_MODE : 0;
    set_sregs(vm, sregs);
}

void set_regs(struct vm *vm, struct kvm_regs regs)
{
    regs.rsp = regs.rsp ?: STACK_TOP;
    regs.rflags |= X86_EFLAGS_FIXED | X86_EFLAGS_IOPL;
    EQUAL(ioctl(vm->vcpu, KVM_SET_REGS, &regs), 0);
}

struct kvm_regs get_regs(struct vm *vm)
{
    struct kvm_regs regs;

    EQUAL(ioctl(vm->vcpu, KVM_GET_REGS, &regs), 0);
    return regs;
}

/* One of KVM's own counters, of a VM or a vCPU. */
uint64_t statistic(int fd, const char *name)
{
    int stats = ioctl(fd, KVM_GET_STATS_FD, 0);
    struct kvm_stats_header header;
    uint64_t value, buffer[32];
    const struct kvm_stats_desc *about = (void *)buffer;
    size_t size;
    unsigned i = 0;

    EQUAL(pread(stats, &header, sizeof header, 0), sizeof header);
    size = sizeof *about + header.name_size;
    CHECK(size <= sizeof buffer);
    do {
        CHECK(i < header.num_desc);
        EQUAL(pread(stats, buffer, size, header.desc_offset + i++ * size), size);
    } while (strcmp(about->name, name));
    EQUAL(pread(stats, &value, sizeof value, header.data_offset + about->offset), sizeof value);
    close(stats);
    return value;
}

static char old_forced_emulation;

static void write_forced_emulation(char setting)
{
    int file = open(FORCED_EMULATION, O_WRONLY);

    EQUAL(write(file, &setting, 1), 1);
    close(file);
}

static void restore_forced_emulation(void)
{
    write_forced_emulation(old_forced_emulation);
}

void allow_forced_emulation(void)
{
    int file = open(FORCED_EMULATION, O_RDONLY);

    EQUAL(read(file, &old_forced_emulation, 1), 1);
    close(file);
    write_forced_emulation('1');
    atexit(restore_forced_emulation);
}

int run_once(struct vm *vm)
{
    return ioctl(vm->vcpu, KVM_RUN, 0);
}

void drain(struct vm *vm)
{
    const struct backwalk_record *ring;
    uint64_t head, tail = vm->count + vm->fill_count;

    if (!vm->control)
        return;
    ring = (void *)((char *)vm->control + BACKWALK_RING_OFFSET);
    head = vm->control->head;
    EQUAL(vm->control->broken, 0);
    CHECK(head - tail <= RING_RECORDS);
    vm->records = reallocarray(vm->records, head + 1, sizeof *ring);
    vm->fills = reallocarray(vm->fills, head + 1, sizeof *ring);
    for (; tail < head; tail++) {
        const struct backwalk_record *record = &ring[tail % RING_RECORDS];

        if (record->kind == BACKWALK_FILL || record->kind == BACKWALK_PAGES)
            vm->fills[vm->fill_count++] = *record;
        else
            vm->records[vm->count++] = *record;
    }
    vm->control->tail = head;
}

uint32_t run_to_exit(struct vm *vm)
{
    while (run_once(vm)) {
        EQUAL(errno, EINTR);
        drain(vm);
    }
    drain(vm);
    return vm->run->exit_reason;
}

void run_to_done(struct vm *vm)
{
    EQUAL(run_to_exit(vm), KVM_EXIT_IO);
    EQUAL(vm->run->io.port, DONE_PORT);
    /* Let KVM finish the OUT, so that the case can start another guest. */
    vm->run->immediate_exit = 1;
    FAILS(run_once(vm), EINTR);
    vm->run->immediate_exit = 0;
}

struct kvm_regs run_guest(struct vm *vm, struct kvm_regs regs)
{
    set_regs(vm, regs);
    run_to_done(vm);
    return get_regs(vm);
}

static void ignore(int number)
{
    (void)number;
}

void interrupt_every(long microseconds)
{
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1};
    struct timespec period = {0, 1000 * microseconds};
    timer_t timer;

    signal(SIGUSR1, ignore);
    EQUAL(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    EQUAL(timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL), 0);
}

const struct backwalk_record *next_record(struct vm *vm, enum backwalk_kind kind)
{
    CHECK(vm->checked < vm->count);
    EQUAL(vm->records[vm->checked].kind, kind);
    return &vm->records[vm->checked++];
}
