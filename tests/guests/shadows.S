/*
 * A firmware of so few steps that each can have a checkpoint: with an interrupt pending, in the
 * shadows of STI and MOV SS, in HLT, in the middle of rep, and with live x87 and AVX state.
 */
#define ROM 0xf0000
#define OUT(port, value) mov $value, %al; out %al, $port

    .code16
start:
    mov $0x7000, %sp
    movl $(0xf000 << 16) + on_timer - start, 8 * 4
    mov $0x1b, %ecx /* with the APIC off, the PIC interrupts the CPU itself */
    rdmsr
    and $~0x800, %eax
    wrmsr
    OUT(0x20, 0x11); OUT(0x21, 8); OUT(0x21, 4); OUT(0x21, 1); OUT(0x21, 0xfe)
    OUT(0x43, 0x34); OUT(0x40, 0); OUT(0x40, 1)
    sti
    hlt
    OUT(0x21, 0xfe)
    mov %ss, %ax
    mov %ax, %ss
    cli
    lgdtl %cs:gdt_pointer - start
    mov $0x11, %eax
    mov %eax, %cr0
    ljmpl $8, $ROM + protected - start

on_timer:
    OUT(0x21, 0xff)
    OUT(0x20, 0x20)
    iret

    .code32
protected:
    mov $0x40200, %eax
    mov %eax, %cr4
    mov $7, %eax
    xor %ecx, %ecx
    xor %edx, %edx
    xsetbv
    fninit
    fldpi
    vpcmpeqb %ymm1, %ymm1, %ymm1
    mov $0x5000, %edi
    mov $5, %ecx
    rep stosb
    fstl 0x5008
    vmovdqu %ymm1, 0x5010
    OUT(0xf4, 0)
    hlt

gdt:
    .quad 0, 0x00cf9b000000ffff
gdt_pointer:
    .word 15
    .long ROM + gdt - start

    .code16
    .org 0xfff0
    ljmp $0xf000, $0
    .org 0x10000
