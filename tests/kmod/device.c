/* Attaching and detaching, bad arguments, and what other VMs and the host see of it. */
#include "vm.h"

#include <asm/processor-flags.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define READS 2000
#define READ_WRITE (PROT_READ | PROT_WRITE)

#define REFUSED_WITH(field, value, error)                                                          \
    ({                                                                                             \
        struct backwalk_attach changed = request_for(vm);                                          \
        changed.field = value;                                                                     \
        FAILS(ioctl(device, BACKWALK_ATTACH, &changed), error);                                    \
    })

static int try_attach(int device, const struct vm *vm)
{
    struct backwalk_attach request = request_for(vm);

    return ioctl(device, BACKWALK_ATTACH, &request);
}

CASE(bad_attach_arguments_are_refused)
{
    struct vm *vm = new_vm(), *other = new_vm();
    int device = open_device();

    add_vcpu(other, USUAL);
    FAILS(ioctl(device, BACKWALK_ATTACH + 1, NULL), ENOTTY);
    FAILS(ioctl(device, BACKWALK_ATTACH, NULL), EFAULT);
    REFUSED_WITH(version, BACKWALK_ABI_VERSION + 1, EPROTO);
    REFUSED_WITH(flags, 2, EINVAL);
    REFUSED_WITH(records, 0, EINVAL);
    REFUSED_WITH(records, BACKWALK_FEWEST_RECORDS / 2, EINVAL);
    REFUSED_WITH(records, BACKWALK_FEWEST_RECORDS + 1, EINVAL);
    REFUSED_WITH(records, BACKWALK_MOST_RECORDS * 2, EINVAL);
    REFUSED_WITH(vm_fd, -1, EBADF);
    REFUSED_WITH(vm_fd, 999, EBADF);
    REFUSED_WITH(vm_fd, vm->kvm, EBADF);
    REFUSED_WITH(vm_fd, other->vcpu, EBADF);
    REFUSED_WITH(vm_fd, device, EBADF);
    EQUAL(try_attach(device, vm), 0);
}

CASE(a_vm_in_the_wrong_state_is_refused)
{
    struct vm *attached = new_vm(), *running = new_vm(), *with_irqchip = new_vm();
    int device = open_device();

    attach(attached, 0);
    add_vcpu(running, USUAL);
    EQUAL(ioctl(with_irqchip->fd, KVM_CREATE_IRQCHIP, 0), 0);
    FAILS(try_attach(attached->device, new_vm()), EALREADY);
    FAILS(try_attach(device, attached), EBUSY);
    FAILS(try_attach(device, running), EEXIST);
    FAILS(try_attach(device, with_irqchip), ENXIO);
    detach(attached);
    EQUAL(try_attach(device, attached), 0);
}

CASE(the_vm_of_another_process_is_refused)
{
    struct vm *vm = new_vm();
    int status;

    if (!fork()) {
        FAILS(try_attach(open_device(), vm), EPERM);
        exit(0);
    }
    wait(&status);
    EQUAL(status, 0);
}

static void expect_no_growth_past(int device, off_t offset, size_t size)
{
    char *grown = mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, device, offset);

    grown = mremap(grown, PAGE, size + PAGE, MREMAP_MAYMOVE);
    CHECK(grown != MAP_FAILED);
    EQUAL(grown[size - 1], 0);
    FAILS(read(open("/dev/zero", O_RDONLY), grown + size, 1), EFAULT);
}

CASE(bad_mappings_are_refused)
{
    int device = open_device();

    FAILS(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, device, 0), ENODEV);
    EQUAL(try_attach(device, new_vm()), 0);
    FAILS(mmap(NULL, RING_BYTES + PAGE, READ_WRITE, MAP_SHARED, device, 0), EINVAL);
    FAILS(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, device, PAGE), EINVAL);
    FAILS(mmap(NULL, PAGE, READ_WRITE, MAP_PRIVATE, device, 0), EINVAL);
    FAILS(mmap(NULL, BACKWALK_COPIES_SIZE + PAGE, READ_WRITE, MAP_SHARED, device,
               BACKWALK_COPIES_OFFSET),
          EINVAL);
    FAILS(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, device, BACKWALK_COPIES_OFFSET + PAGE), EINVAL);
    expect_no_growth_past(device, 0, RING_BYTES);
    expect_no_growth_past(device, BACKWALK_COPIES_OFFSET, BACKWALK_COPIES_SIZE);
}

CASE(an_attached_vm_gets_no_second_vcpu)
{
    struct vm *vm = recorded_vm();

    FAILS(ioctl(vm->fd, KVM_CREATE_VCPU, 1), EINVAL);
    detach(vm);
    CHECK(ioctl(vm->fd, KVM_CREATE_VCPU, 1) >= 0);
}

CASE(a_late_interrupt_controller_breaks_the_recording)
{
    struct vm *vm = new_vm();

    attach(vm, 0);
    EQUAL(ioctl(vm->fd, KVM_CREATE_IRQCHIP, 0), 0);
    add_vcpu(vm, USUAL);
    FAILS(run_once(vm), EIO);
    EQUAL(vm->control->broken, 1);
}

CASE(a_cpu_with_pcids_breaks_the_recording)
{
    struct vm *vm = new_vm();

    attach(vm, BACKWALK_LOG_PAGING);
    add_vcpu(vm, WITH_PCID);
    FAILS(run_once(vm), EIO);
    EQUAL(vm->control->broken, 1);
}

static void *read_tsc_often(void *vm)
{
    set_regs(vm, (struct kvm_regs){.rip = AT(tsc_loop), .rsi = READS});
    run_to_done(vm);
    EQUAL(get_regs(vm).rbx, READS);
    return NULL;
}

/* Those that the guest caused, and not the host's interrupts. */
static uint64_t own_exits(struct vm *vm)
{
    return statistic(vm->vcpu, "exits") - statistic(vm->vcpu, "irq_exits");
}

static void *expect_plain_kvm(void *argument)
{
    struct vm *vm = argument;
    uint64_t exits = own_exits(vm);

    read_tsc_often(vm);
    EQUAL(RUN(vm, paging_loop, .rdi = UNMAPPED, .rcx = READS, .r12 = AT(after_paging_fault)).r13,
          READS);
    CHECK(own_exits(vm) - exits < READS / 4);
    set_regs(vm, (struct kvm_regs){.rip = AT(tscp_and_done)});
    run_to_done(vm);
    EQUAL(get_regs(vm).r15, 0);
    set_regs(vm, (struct kvm_regs){.rip = AT(cpuid_and_done)});
    run_to_done(vm);
    RUN(vm, store, .rdi = WINDOW + PAGE);
    EQUAL(word(vm, WINDOW_TABLE)[1] & (A | D), A | D);
    return NULL;
}

CASE(other_vms_run_unchanged_and_unseen)
{
    struct vm *first = recorded_vm(), *second = recorded_vm(), *plain = new_vm();
    pthread_t threads[2];

    add_vcpu(plain, USUAL);
    EQUAL(pthread_create(&threads[0], NULL, read_tsc_often, second), 0);
    EQUAL(pthread_create(&threads[1], NULL, expect_plain_kvm, plain), 0);
    read_tsc_often(first);
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
    EQUAL(first->count, READS);
    EQUAL(second->count, READS);

    detach(second);
    read_tsc_often(first);
    EQUAL(first->count, 2 * READS);
}

CASE(a_detached_vm_runs_on_as_a_plain_one)
{
    struct vm *vm = recorded_vm();
    const uint64_t cr0 = get_sregs(vm).cr0 & ~X86_CR0_WP;

    memcpy(word(vm, OTHER_ROOT), word(vm, ROOT), PAGE);
    RUN(vm, swap_cr3, .rax = OTHER_ROOT);
    RUN(vm, swap_cr0, .rax = cr0);
    RUN(vm, load, .rsi = WINDOW);
    read_tsc_often(vm);
    detach(vm);

    *word(vm, WINDOW_TABLE) = OTHER_FRAME | PRESENT;
    EQUAL(get_sregs(vm).cr3, OTHER_ROOT);
    RUN(vm, store, .rdi = WINDOW, .rax = 7);
    EQUAL(*word(vm, OTHER_FRAME), 7);
    EQUAL(RUN(vm, swap_cr0, .rax = cr0 | X86_CR0_WP).rbx, cr0);
    EQUAL(RUN(vm, swap_cr3, .rax = ROOT).rbx, OTHER_ROOT);
    expect_plain_kvm(vm);
}

/* The copies are unmapped before the module detaches, and KVM may miss them first. */
static void *run_until_interrupted(void *argument)
{
    struct vm *vm = argument;
    bool has_copies = vm->copies;

    EQUAL(run_once(vm), -1);
    CHECK(errno == EINTR || (has_copies && errno == EFAULT));
    return NULL;
}

static struct vm *spinning_vm(pthread_t *thread, uint32_t flags)
{
    struct vm *vm = new_vm();

    attach(vm, flags);
    add_vcpu(vm, USUAL);
    /* Bochs keeps the host's interrupts from a guest that is entered with IF clear. */
    set_regs(vm, (struct kvm_regs){.rip = AT(spin), .rflags = X86_EFLAGS_IF});
    EQUAL(pthread_create(thread, NULL, run_until_interrupted, vm), 0);
    while (!__atomic_load_n(&vm->control->head, __ATOMIC_ACQUIRE))
        usleep(1000);
    return vm;
}

CASE(detaching_interrupts_a_running_vcpu)
{
    for (uint32_t flags = 0; flags <= BACKWALK_LOG_PAGING; flags++) {
        pthread_t thread;
        struct vm *vm = spinning_vm(&thread, flags);

        detach(vm);
        pthread_join(thread, NULL);
        expect_plain_kvm(vm);
    }
}

CASE(the_mapping_alone_keeps_the_vm_attached)
{
    struct vm *vm = recorded_vm();

    close(vm->device);
    close(vm->fd);
    read_tsc_often(vm);
    EQUAL(vm->count, READS);
}

static long module_references(void)
{
    char text[16] = "";
    int file = open("/sys/module/backwalk/refcnt", O_RDONLY);

    CHECK(read(file, text, sizeof text - 1) > 0);
    close(file);
    return atol(text);
}

CASE(a_killed_recorder_leaves_nothing_behind)
{
    long before = module_references();
    int running[2], status;
    pthread_t thread;
    pid_t recorder;
    char byte;

    EQUAL(pipe(running), 0);
    recorder = fork();
    if (!recorder) {
        spinning_vm(&thread, BACKWALK_LOG_PAGING);
        EQUAL(write(running[1], "", 1), 1);
        pause();
    }
    close(running[1]);
    EQUAL(read(running[0], &byte, 1), 1);
    EQUAL(module_references(), before + 1);
    kill(recorder, SIGKILL);
    waitpid(recorder, &status, 0);
    EQUAL(WTERMSIG(status), SIGKILL);
    EQUAL(module_references(), before);
}
