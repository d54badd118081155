/* Loads the kernel from the sectors after this one, and enters it in protected mode. */
    .code16
    .globl start
start:
    cli
    mov $0x1234, %bx
    xor %ax, %ax
    mov %ax, %ds
    ljmp $0x07c0, $in_segment - start
in_segment:
    mov $0x1000, %ax
    mov %ax, %es
    xor %bx, %bx
    mov $0x0210, %ax
    mov $2, %cx
    xor %dh, %dh
    int $0x13
    cli
    lgdt table_pointer
    mov %cr0, %eax
    or $1, %al
    mov %eax, %cr0
    ljmpl $8, $0x10000

    .balign 8
table:
    .quad 0, 0x00cf9a000000ffff, 0x00cf92000000ffff
table_pointer:
    .word 23
    .long table
    .org 510
    .word 0xaa55
