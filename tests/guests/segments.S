/*
 * A boot sector that counts SI from 1 to 5 three times, each under another base of CS: in real mode,
 * and in 16- and 32-bit protected mode. Before that it writes above 1 MiB with the A20 gate closed.
 */
    .code16
    .set BASE, 0x7c00
    .set CODE_16, 8
    .set CODE_32, 16

    .macro count
1:  inc %si
    mov $0x1234, %bx /* at offset 2 in 16-bit code, and at 3 in 32-bit code */
    cmp $5, %si
    jne 1b
    .endm

start:
    cli
    xor %ax, %ax
    mov %ax, %ds
    xor %esi, %esi
    dec %ax
    mov %ax, %es
    movw $0x1111, %es:0x610
    xor %al, %al
    out %al, $0x92
    mov $0xdd, %al
    out %al, $0x64
    movw $0x2222, %es:0x610
    jmp . + 2
    ljmp $(BASE + 0x100) / 16, $0

    .balign 8
gdt:
    .quad 0
    .quad 0x00009b000000ffff + ((BASE + 0x140) << 16)
    .quad 0x00409b000000ffff + ((BASE + 0x180) << 16)
gdt_pointer:
    .word 23
    .long BASE + gdt

    .org 0x100
    nop
    count
    xor %si, %si
    lgdt BASE + gdt_pointer
    mov %cr0, %eax
    or $1, %al
    mov %eax, %cr0
    ljmp $CODE_16, $0

    .org 0x140
    nop
    count
    xor %si, %si
    ljmp $CODE_32, $0

    .org 0x180
    .code32
    nop
    count
    xor %eax, %eax
    out %al, $0xf4

    .org 510
    .word 0xaa55
    /* SeaBIOS cannot read a disk of less than a cylinder. */
    .org 1 << 20
