/* A boot sector. It prints "go", then the second sector of its disk, and triple-faults. */
    .code16
    .set BASE, 0x7c00
    .set BUFFER, 0x8000

    xor %ax, %ax
    mov %ax, %ds
    mov %ax, %es
    mov $BASE + greeting, %si
    call print
    mov $0x0201, %ax
    mov $2, %cx
    mov $0x80, %dx
    mov $BUFFER, %bx
    int $0x13
    mov $BUFFER, %si
    call print
    cli
    lidt BASE + no_table
    mov %cr0, %eax
    or $1, %al
    mov %eax, %cr0
    ud2

print:
    mov $0x3f8, %dx
1:  lodsb
    test %al, %al
    jz 2f
    out %al, %dx
    jmp 1b
2:  ret

greeting:
    .asciz "go"
no_table:
    .fill 6
    .org 510
    .word 0xaa55
    .asciz "the second sector"
    /* SeaBIOS cannot read a disk of less than a cylinder. */
    .org 1 << 20
