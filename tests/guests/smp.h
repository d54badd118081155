/* Starts the other CPUs of a test kernel, and sends them interrupts. It needs an x2APIC. */
#pragma once

#include "runtime.h"

#define MOST_CPUS 8
#define STACK_BITS 13
#define TRAMPOLINE 0x8000

#define MSR_EFER 0xc0000080
#define APIC_BASE 0x1b
#define APIC_ID 0x802
#define APIC_EOI 0x80b
#define APIC_SPURIOUS 0x80f
#define APIC_COMMAND 0x830
#define APIC_TIMER 0x832
#define APIC_TIMER_COUNT 0x838

/* Give one of these to send_ipi in place of a vector. */
#define IPI_NMI 0x400
#define IPI_INIT 0x4500
#define IPI_STARTUP 0x600

/* What a CPU that starts takes over from the one that started it. */
volatile struct __attribute__((packed)) {
    uint32_t cr0, cr3, cr4, efer, stack;
    uint8_t gdt[16], idt[16];
} handover;
char cpu_stacks[MOST_CPUS][1 << STACK_BITS] __attribute__((aligned(16)));

static void (*volatile cpu_function)(void);
static volatile int cpu_has_started;

/* clang-format off */
__asm__(".text\n"
        ".code16\n"
        "trampoline:\n"
        "    lgdtl %cs:first_gdt_pointer - trampoline\n"
        "    mov $1, %eax\n"
        "    mov %eax, %cr0\n"
        "    ljmpl $24, $protected_mode\n"
        "first_gdt_pointer:\n"
        "    .skip 6\n"
        "trampoline_end:\n"
        ".code32\n"
        "protected_mode:\n"
        "    mov $16, %eax\n"
        "    mov %eax, %ss\n"
        "    mov %eax, %ds\n"
        "    mov %eax, %es\n"
        "    mov handover + 8, %eax\n"
        "    and $~0x20000, %eax\n" /* PCIDE needs long mode */
        "    mov %eax, %cr4\n"
        "    mov handover + 4, %eax\n"
        "    mov %eax, %cr3\n"
        "    mov $0xc0000080, %ecx\n"
        "    mov handover + 12, %eax\n"
        "    xor %edx, %edx\n"
        "    wrmsr\n"
        "    mov handover, %eax\n"
        "    mov %eax, %cr0\n"
        "    mov handover + 16, %esp\n"
#ifdef __x86_64__
        "    ljmp $8, $cpu_start\n"
        ".code64\n"
#endif
        "cpu_start:\n"
        "    .cfi_startproc\n"
#ifdef __x86_64__
        "    .cfi_undefined rip\n"
        "    mov %esp, %esp\n"
#else
        "    .cfi_undefined eip\n"
#endif
        "    lidt handover + 36\n"
        "    xor %ebp, %ebp\n"
        "    call cpu_main\n"
        "    .cfi_endproc\n");
/* clang-format on */

static inline uint64_t read_msr(uint32_t msr)
{
    uint32_t low, high;

    __asm__ volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(msr));
    return (uint64_t)high << 32 | low;
}

static inline void write_msr(uint32_t msr, uint64_t value)
{
    __asm__ volatile("wrmsr"
                     :
                     : "c"(msr), "a"((uint32_t)value), "d"((uint32_t)(value >> 32))
                     : "memory");
}

static inline void pause(void)
{
    __asm__ volatile("pause" : : : "memory");
}

/* It goes by the stack, so that it adds no event to the log. */
static inline unsigned cpu_number(void)
{
    uintptr_t offset = (uintptr_t)__builtin_frame_address(0) - (uintptr_t)cpu_stacks;

    return offset < sizeof(cpu_stacks) ? offset >> STACK_BITS : 0;
}

static inline void send_ipi(unsigned cpu, unsigned vector)
{
    write_msr(APIC_COMMAND, (uint64_t)cpu << 32 | vector);
}

static inline void end_interrupt(void)
{
    write_msr(APIC_EOI, 0);
}

/* Has this CPU's own timer interrupt it periodically. */
static inline void start_local_timer(unsigned vector, unsigned microseconds)
{
    write_msr(APIC_TIMER, 1 << 17 | vector);
    write_msr(APIC_TIMER_COUNT, microseconds * 500);
}

static inline void enable_apic(void)
{
    write_msr(APIC_BASE, read_msr(APIC_BASE) | 3 << 10);
    write_msr(APIC_SPURIOUS, 0x1ff);
}

void cpu_main(void)
{
    void (*function)(void) = cpu_function;

    WRITE_CR(4, handover.cr4);
    enable_apic();
    cpu_has_started = 1;
    function();
    for (;;) {
        __asm__ volatile("hlt");
    }
}

/*
 * Resets a CPU, and has it call a function with interrupts off, and with the caller's page tables
 * and handlers. If that returns, the CPU halts, and takes interrupts if it has turned them on.
 */
static inline void start_cpu(unsigned cpu, void (*function)(void))
{
    extern const char trampoline[], first_gdt_pointer[], trampoline_end[];

    enable_apic();
    handover.cr0 = READ_CR(0);
    handover.cr3 = READ_CR(3);
    handover.cr4 = READ_CR(4);
    handover.efer = read_msr(MSR_EFER) & ~0x400;
    handover.stack = (uintptr_t)cpu_stacks[cpu + 1] - 16;
    __asm__ volatile("sgdt %0; sidt %1" : "=m"(handover.gdt), "=m"(handover.idt));
    for (int i = 0; i < trampoline_end - trampoline; i++) {
        int in_pointer = trampoline + i - first_gdt_pointer;

        AT(char, TRAMPOLINE + i) = in_pointer < 0 ? trampoline[i] : handover.gdt[in_pointer];
    }
    cpu_function = function;
    cpu_has_started = 0;
    send_ipi(cpu, IPI_INIT);
    send_ipi(cpu, IPI_STARTUP | TRAMPOLINE >> 12);
    while (!cpu_has_started) {
        pause();
    }
}

/* Starts the CPUs from 1 to count - 1. */
static inline void start_cpus(unsigned count, void (*function)(void))
{
    for (unsigned cpu = 1; cpu < count; cpu++) {
        start_cpu(cpu, function);
    }
}

/* How many the board has, from the firmware-configuration device. */
static inline unsigned cpus_on_board(void)
{
    __asm__ volatile("outw %0, %1" : : "a"((uint16_t)5), "Nd"((uint16_t)0x510));
    return in8(0x511);
}
