/* Runs on a lab's host: has KVM count to 1000 in a real-mode guest, and prints the count. */
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

static const unsigned char code[] = {
    0xb9, 0xe8, 0x03, /* mov $1000, %cx */
    0x40,             /* 1: inc %ax */
    0xe2, 0xfd,       /* loop 1b */
    0xf4,             /* hlt */
};
static unsigned char ram[4096] __attribute__((aligned(4096)));

static int ask(int fd, unsigned long request, void *argument)
{
    int result = ioctl(fd, request, argument);

    if (result < 0) {
        err(1, "ioctl %#lx", request);
    }
    return result;
}

int main(void)
{
    struct kvm_userspace_memory_region region = {
        .memory_size = sizeof(ram),
        .userspace_addr = (unsigned long)ram,
    };
    struct kvm_regs regs = {.rflags = 2};
    struct kvm_sregs sregs;
    int vm = ask(open("/dev/kvm", O_RDWR), KVM_CREATE_VM, NULL);

    memcpy(ram, code, sizeof(code));
    ask(vm, KVM_SET_TSS_ADDR, (void *)0xfffbd000);
    ask(vm, KVM_SET_USER_MEMORY_REGION, &region);

    int vcpu = ask(vm, KVM_CREATE_VCPU, NULL);

    ask(vcpu, KVM_GET_SREGS, &sregs);
    sregs.cs.base = sregs.cs.selector = 0;
    ask(vcpu, KVM_SET_SREGS, &sregs);
    ask(vcpu, KVM_SET_REGS, &regs);
    ask(vcpu, KVM_RUN, NULL);
    ask(vcpu, KVM_GET_REGS, &regs);
    printf("the guest counted to %llu\n", regs.rax);
    return 0;
}
