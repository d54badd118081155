/* Values that make one journey each, for dataflow. A label marks each instruction that is a hop. */
#include "smp.h"

#define UNMAPPED 0x50000000
#define ASM(text, ...) __asm__ volatile(text : : : "memory", ##__VA_ARGS__)
#define AT_LABEL(name) ".globl " #name "\n" #name ": "

struct pair {
    int low, high;
};

volatile long total, kept, from_device, largest, faulted, taken, pair_out[2], by_reset, saved;
volatile struct pair split;
long pair_in[2] __attribute__((aligned(16))), spare_stack[512];
/* No two of its bytes are equal, and none is 0. */
uint8_t table[96] __attribute__((aligned(32))), shuffled[4096] __attribute__((aligned(32)));
uint8_t *shuffled_end;

static long add(long one, long other)
{
    return one + other; /* the sum */
}

static void keep(long value)
{
    kept = value; /* the store */
}

__attribute__((optimize("O2"), noipa)) void take_in_register(long in_register)
{
    taken = in_register;
}

/* clang-format off */
static void old_registers(void)
{
    /* The loop reads both registers, and writes a part of one that is not asked about. */
    ASM(AT_LABEL(old_made) "mov $77, %%r13d\n"
        AT_LABEL(old_to_vector) "movq %%r13, %%xmm9\n"
        "mov $300000, %%ecx\n"
        "1: addsd %%xmm9, %%xmm1; movhps table, %%xmm9; stc; cmovnc %%rcx, %%r13; loop 1b\n"
        AT_LABEL(old_stored) "movq %%xmm9, pair_out\n"
        AT_LABEL(largest_stored) "mov %%r13, largest",
        "rcx", "r13");
}

static void round_trips(void)
{
    ASM("mov $3, %%ebx; mov $510, %%ecx\n"
        "1: push %%rbx; pop %%rbx; loop 1b\n"
        "mov %%rbx, saved",
        "rbx", "rcx");
}

static void devices(void)
{
    ASM(AT_LABEL(port_read) "in $0x21, %%al\n"
        "mov %%al, from_device\n"
        AT_LABEL(mmio_read) "movzbl 0xa0000, %%eax\n"
        "mov %%al, from_device + 1\n"
        "mov $from_device + 2, %%edi; mov $2, %%ecx; mov $0x21, %%edx\n"
        AT_LABEL(port_string) "rep insb",
        "rax", "rcx", "rdx", "rdi");
    dma_signature((char *)&from_device + 4, 4);
}

/* The fault's handler returns to the address in R8. */
__asm__(".text\n"
        "on_page_fault: mov 8(%rsp), %rax; mov %rax, faulted\n"
        "add $8, %rsp; mov %r8, (%rsp)\n" AT_LABEL(fault_return) "iretq\n"
        "on_system_call: jmp *%rcx");

static void transfers(void)
{
    extern char on_page_fault[], on_system_call[];

    set_handler(14, on_page_fault);
    ASM("mov %%rsp, %%rbx; mov $spare_stack + 4096, %%edx\n"
        AT_LABEL(stack_switched) "mov %%rdx, %%rsp\n"
        "mov $after_fault, %%r8d\n"
        AT_LABEL(wild_made) "mov $0x50000000, %%eax\n"
        AT_LABEL(wild_jump) "jmp *%%rax\n"
        AT_LABEL(after_fault) "mov %%rbx, %%rsp",
        "rax", "rbx", "rdx", "r8");
    write_msr(MSR_EFER, read_msr(MSR_EFER) | 1);
    write_msr(0xc0000081, 8ull << 32);
    write_msr(0xc0000082, (uintptr_t)on_system_call);
    ASM(AT_LABEL(system_call) "syscall\n" AT_LABEL(after_system_call) "nop", "rcx", "r11");
}

static void pairs(void)
{
    ASM("xor %%eax, %%eax; xor %%edx, %%edx\n"
        AT_LABEL(low_made) "mov $5, %%ebx\n"
        AT_LABEL(high_made) "mov $5, %%ecx\n"
        AT_LABEL(pair_swapped) "cmpxchg16b pair_in\n"
        AT_LABEL(pair_compared) "cmpxchg16b pair_in\n"
        AT_LABEL(pair_done) "nop",
        "rax", "rbx", "rcx", "rdx");
}

/* Each instruction gets the table in YMM0 to YMM2 and in RAX, and its YMM0 is put aside. */
__asm__(".macro shuffle text:vararg\n"
        "vmovdqu table, %ymm0; vmovdqu table + 32, %ymm1; vmovdqu table + 64, %ymm2\n"
        "mov table + 40, %rax\n"
        "\\text\n"
        "vmovdqu %ymm0, (%rdi); add $32, %rdi\n"
        ".endm\n"
        ".text\n"
        "shuffles: mov $shuffled, %edi\n"
        ".irp name, punpcklbw, punpckhwd, punpckldq, punpckhqdq, unpcklps, unpckhpd, pshufb\n"
        "shuffle \\name %xmm1, %xmm0\n"
        "shuffle v\\name table + 64, %ymm1, %ymm0\n"
        ".endr\n"
        ".irp name, shufps, shufpd, palignr, blendps, blendpd, pblendw\n"
        "shuffle \\name $6, %xmm1, %xmm0\n"
        "shuffle v\\name $0x1b, %ymm2, %ymm1, %ymm0\n"
        ".endr\n"
        ".irp name, pshufd, pshuflw, pshufhw\n"
        "shuffle \\name $0x4e, %xmm1, %xmm0\n"
        "shuffle v\\name $0x93, table + 32, %ymm0\n"
        ".endr\n"
        ".irp name, movddup, movsldup, movshdup, pmovzxbw, pmovsxbd, pmovzxwq\n"
        "shuffle \\name %xmm1, %xmm0\n"
        "shuffle v\\name table + 32, %ymm0\n"
        ".endr\n"
        ".irp name, movss, movsd, movhlps, movlhps\n"
        "shuffle \\name %xmm1, %xmm0\n"
        "shuffle v\\name %xmm2, %xmm1, %xmm0\n"
        ".endr\n"
        ".irp name, movlps, movhpd\n"
        "shuffle \\name table + 64, %xmm0\n"
        "shuffle v\\name table + 64, %xmm1, %xmm0\n"
        ".endr\n"
        ".irp name, vpbroadcastb, vpbroadcastq, vbroadcastss, vbroadcastsd, vbroadcasti128\n"
        "shuffle \\name table + 33, %ymm0\n"
        ".endr\n"
        ".irp name, vpermq, vpermilps, vpslldq, vpsrldq\n"
        "shuffle \\name $9, %ymm1, %ymm0\n"
        ".endr\n"
        "shuffle vperm2i128 $0x83, %ymm2, %ymm1, %ymm0\n"
        "shuffle vpblendd $0x5a, %ymm2, %ymm1, %ymm0\n"
        "shuffle vinserti128 $1, %xmm2, %ymm1, %ymm0\n"
        "shuffle vextracti128 $1, %ymm1, %xmm0\n"
        "shuffle insertps $0x94, %xmm1, %xmm0\n"
        "shuffle pinsrb $3, %eax, %xmm0\n"
        "shuffle vpinsrq $1, %rax, %xmm1, %xmm0\n"
        "shuffle movq %rax, %xmm0\n"
        "shuffle vmovq %xmm1, %xmm0\n"
        "shuffle vmovd %eax, %xmm0\n"
        "shuffle vzeroupper\n"
        "movq table, %mm0; punpcklbw table + 8, %mm0; pshufw $0x1b, %mm0, %mm1\n"
        "shuffle movq2dq %mm1, %xmm0\n"
        "mov %rdi, shuffled_end\n"
        "emms; ret");

static void second(void)
{
    ASM(AT_LABEL(reset_stored) "mov %%r15, by_reset");
    total = 1;
}
/* clang-format on */

void shuffles(void);

void finished(void)
{
}

void guest_main(void)
{
    WRITE_CR(4, READ_CR(4) | 1 << 9 | 1 << 18);
    __asm__ volatile("xsetbv; fninit" : : "c"(0), "a"(7), "d"(0));
    start_cpu(1, second);
    while (!total) {
        pause();
    }
    total = add(100, 50);
    keep(total);
    take_in_register(total);
    split.low = total;
    split.high = 9;
    old_registers();
    round_trips();
    devices();
    transfers();
    pairs();
    for (unsigned i = 0; i < sizeof(table); i++) {
        table[i] = i + 1;
    }
    shuffles();
    *entry_for(current_root(), UNMAPPED, 1) = (uintptr_t)new_frame() | P | RW;
    report("entry", (uintptr_t)entry_for(current_root(), UNMAPPED, 1));
    AT(char, UNMAPPED) = 1;
    finished();
}
