#include "engine/qemu.h"

#include "engine/machine/memory/map.h"
#include "engine/record/kvm/features.h"
#include "engine/record/kvm/registers.h"
#include "engine/record/kvm/vm.h"

/* Three pages below the firmware, which KVM needs to run real mode on Intel's CPUs. */
#define REAL_MODE_TSS 0xfeffd000

int bw_vm_check(int result, const char *what)
{
    if (result < 0) {
        error_report("%s failed: %s", what, strerror(errno));
        exit(EXIT_FAILURE);
    }
    return result;
}

static void *map_shared(int fd, size_t size, off_t offset)
{
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, offset);

    bw_vm_check(memory == MAP_FAILED ? -1 : 0, "mmap");
    return memory;
}

static G_NORETURN void refuse(const char *what, const char *cause)
{
    error_report("%s: %s; `backwalk doctor` says what this host lacks for KVM. To record in "
                 "software, leave out -enable-kvm and any accel option",
                 what, cause);
    exit(EXIT_FAILURE);
}

static int open_device(const char *path)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);

    if (fd < 0) {
        refuse(path, errno == ENOENT ? "its kernel module is not loaded" : strerror(errno));
    }
    return fd;
}

int bw_kvm_device(void)
{
    static int fd = -1;

    return fd = fd < 0 ? open_device("/dev/kvm") : fd;
}

static void attach_module(BwKvmVcpu *kvm)
{
    int module = open_device(BACKWALK_DEVICE);
    struct backwalk_attach request = {
        .version = BACKWALK_ABI_VERSION,
        /* Without it a recording cannot be replayed. The benchmark measures its cost. */
        .flags = getenv("BACKWALK_BENCH_WITHOUT_PAGING") ? 0 : BACKWALK_LOG_PAGING,
        .vm_fd = kvm->vm,
        .records = BW_RING_RECORDS,
    };
    struct kvm_userspace_memory_region copies = {
        .slot = BW_COPIES_SLOT,
        .guest_phys_addr = BACKWALK_COPIES_ADDRESS,
        .memory_size = BACKWALK_COPIES_SIZE,
    };
    uint8_t *shared;

    if (ioctl(module, BACKWALK_ATTACH, &request)) {
        refuse("the module refuses", errno == EOPNOTSUPP ? "nested paging is off"
                                     : errno == EPROTO   ? "it is of another version"
                                     : errno == ENOEXEC  ? "the kernel's log says why"
                                                         : strerror(errno));
    }
    shared = map_shared(module, BACKWALK_RING_OFFSET + BW_RING_RECORDS * sizeof(*kvm->ring), 0);
    kvm->control = (void *)shared;
    kvm->ring = (void *)(shared + BACKWALK_RING_OFFSET);
    copies.userspace_addr =
        (uintptr_t)map_shared(module, copies.memory_size, BACKWALK_COPIES_OFFSET);
    BW_IOCTL(kvm->vm, KVM_SET_USER_MEMORY_REGION, &copies);
}

#define ENABLE(fd, capability, argument)                                                           \
    bw_vm_check(ioctl(fd, KVM_ENABLE_CAP,                                                          \
                      &(struct kvm_enable_cap){.cap = capability, .args = {argument}}),            \
                #capability)

/* All MSRs but those that the CPU itself uses behave as in TCG, since TCG's code handles them. */
static void filter_msrs(BwKvmVcpu *kvm)
{
    struct kvm_msr_filter filter = {.flags = KVM_MSR_FILTER_DEFAULT_DENY};
    static uint8_t allowed[8] = {1};
    uint32_t msrs[KVM_MSR_FILTER_MAX_RANGES];

    for (size_t i = 0, count = bw_kvm_own_msrs(msrs); i < count; i++) {
        filter.ranges[i] = (struct kvm_msr_filter_range){KVM_MSR_FILTER_READ | KVM_MSR_FILTER_WRITE,
                                                         1, msrs[i], allowed};
    }
    ENABLE(kvm->vm, KVM_CAP_X86_USER_SPACE_MSR,
           KVM_MSR_EXIT_REASON_FILTER | KVM_MSR_EXIT_REASON_INVAL);
    BW_IOCTL(kvm->vm, KVM_X86_SET_MSR_FILTER, &filter);
}

/* KVM starts the TSC of each VM at 0. */
static void adopt_first_tsc(BwKvmVcpu *kvm)
{
    uint64_t offset;
    struct kvm_device_attr attribute = {
        .group = KVM_VCPU_TSC_CTRL,
        .attr = KVM_VCPU_TSC_OFFSET,
        .addr = (uintptr_t)&offset,
    };

    BW_IOCTL(bw_vcpus[0].kvm->fd, KVM_GET_DEVICE_ATTR, &attribute);
    BW_IOCTL(kvm->fd, KVM_SET_DEVICE_ATTR, &attribute);
}

void bw_vm_create(void)
{
    BwKvmVcpu *kvm = bw_vcpu->kvm = g_new(BwKvmVcpu, 1);

    *kvm = (BwKvmVcpu){.known_cr8 = -1, .resets_seen = -1};
    kvm->slots = g_array_new(false, true, sizeof(BwMapRange));
    kvm->vm = BW_IOCTL(bw_kvm_device(), KVM_CREATE_VM, 0);
    attach_module(kvm);
    BW_IOCTL(kvm->vm, KVM_SET_TSS_ADDR, REAL_MODE_TSS);
    ENABLE(kvm->vm, KVM_CAP_DISABLE_QUIRKS2,
           KVM_X86_QUIRK_OUT_7E_INC_RIP | KVM_X86_QUIRK_FIX_HYPERCALL_INSN);
    ENABLE(kvm->vm, KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2, KVM_DIRTY_LOG_MANUAL_PROTECT_ENABLE);
    kvm->fd = BW_IOCTL(kvm->vm, KVM_CREATE_VCPU, 0);
    kvm->run = map_shared(kvm->fd, BW_IOCTL(bw_kvm_device(), KVM_GET_VCPU_MMAP_SIZE, 0), 0);
    kvm->run->kvm_valid_regs = KVM_SYNC_X86_REGS | KVM_SYNC_X86_SREGS | KVM_SYNC_X86_EVENTS;
    bw_kvm_settle_features();
    ENABLE(kvm->fd, KVM_CAP_ENFORCE_PV_FEATURE_CPUID, 1);
    filter_msrs(kvm);
    if (bw_vcpu->number) {
        adopt_first_tsc(kvm);
    }
}
