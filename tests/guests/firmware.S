/*
 * A whole firmware in 64 KiB, so that a recording of it is tiny. It goes from real mode to 32-bit
 * paging, takes a timer interrupt, dirties the page at 0x5000, prints and exits.
 */
#define ROM 0xf0000
#define DIRECTORY 0x1000
#define TABLE 0x2000
#define SECOND_START 0x1000
#define OUT(port, value) mov $value, %al; mov $port, %dx; out %al, %dx

    .code16
start:
    mov $0x7000, %sp
    movl $0xf000 << 16, 8 * 4
    movw $on_timer - start, 8 * 4
#ifdef SECOND_CPU
    mov $0x1b, %ecx
    rdmsr
    or $0xc00, %eax
    wrmsr
    mov $0x830, %ecx /* INIT, and a start-up IPI */
    mov $1, %edx
    mov $0x4500, %eax
    wrmsr
    mov $0x600 + ((ROM + SECOND_START) >> 12), %eax
    wrmsr
1:  pause
    cmpb $0, 0x6000
    je 1b
#endif
    mov $0x1b, %ecx /* with the APIC off, the PIC interrupts the CPU itself */
    rdmsr
    and $~0xc00, %eax
    wrmsr
    OUT(0x20, 0x11); OUT(0x21, 8); OUT(0x21, 4); OUT(0x21, 1); OUT(0x21, 0xfe)
    OUT(0x43, 0x34); OUT(0x40, 0); OUT(0x40, 16)
    sti
    hlt
    cli
    rdtsc
    cpuid
    movl $TABLE + 3, DIRECTORY
    movl $0x5000 + 3, TABLE + 5 * 4
    movl $ROM + 3, TABLE + (ROM >> 12) * 4
    mov $DIRECTORY, %eax
    mov %eax, %cr3
    lgdtl %cs:gdt_pointer - start
    mov $0x80000011, %eax
    mov %eax, %cr0
    ljmpl $8, $ROM + paged - start

on_timer:
    OUT(0x3f8, 't')
    OUT(0x21, 0xff)
    OUT(0x20, 0x20)
    iret

    .code32
paged:
    incl 0x5000
    OUT(0x3f8, 'p')
    OUT(0xf4, 0)
    hlt

gdt:
    .quad 0, 0x00cf9b000000ffff
gdt_pointer:
    .word 15
    .long ROM + gdt - start

    .code16
#ifdef SECOND_CPU
    .org SECOND_START
    incb 0x6000
    hlt
#endif
    .org 0xfff0
    ljmp $0xf000, $0
    .org 0x10000
