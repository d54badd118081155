/*
 * A whole firmware in 64 KiB of flash, with 16 KiB of writable flash below it. It counts its boots
 * there, tries each command of the chip, and runs code that it has programmed. It prints each
 * byte that it reads in hex. No load is separated by a jump from the store that switches the mode.
 */
#define CODE 0xffff0000
#define STORE 0xfffec000
#define BOOTS STORE
#define ERASED (STORE + 0x1000)
#define BUFFERED (STORE + 0x2000)
#define ROUTINE (STORE + 0x3000)
#define PROGRAM 0x10
#define ERASE 0x20
#define CLEAR_STATUS 0x50
#define READ_STATUS 0x70
#define QUERY 0x98
#define CONFIRM 0xd0
#define WRITE_BUFFER 0xe8
#define READ_ARRAY 0xff

    .macro show address
    mov \address, %al
    call print
    .endm

    .macro program value, address
    movb $PROGRAM, \address
    movb \value, \address
    .endm

    .code16
start:
    lgdtl %cs:gdt_pointer - start
    mov $0x11, %eax
    mov %eax, %cr0
    ljmpl $8, $CODE + flat - start

    .code32
flat:
    mov $16, %ax
    mov %ax, %ds
    mov %ax, %es
    mov %ax, %ss
    mov $0x7000, %esp

    mov BOOTS, %bl
    inc %bl
    program %bl, BOOTS
    show BOOTS
    movb $READ_ARRAY, BOOTS
    show BOOTS

    movb $QUERY, STORE
    show STORE+0x10
    movb $READ_ARRAY, STORE
    show STORE+0x10

    movb $ERASE, ERASED
    movb $CONFIRM, ERASED
    show ERASED+0xfff
    movb $READ_ARRAY, ERASED
    show ERASED+0xfff

    movb $WRITE_BUFFER, BUFFERED
    movb $2, BUFFERED
    mov $CODE + buffer - start, %esi
    mov $BUFFERED, %edi
    mov $3, %ecx
    rep movsb
    movb $CONFIRM, BUFFERED
    movb $READ_ARRAY, BUFFERED
    show BUFFERED+2

    /* The first iteration copies a command, and so the second programs the status that it reads. */
    program $PROGRAM, STORE+0x20
    movb $READ_ARRAY, STORE
    mov $STORE + 0x20, %esi
    mov $STORE + 0x21, %edi
    mov $2, %ecx
    rep movsb
    movb $READ_ARRAY, STORE
    show STORE+0x22
    show STORE+0x20

    /* mov $VALUE, %al; ret */
    program $0xb0, ROUTINE
    program $0xc3, ROUTINE + 2
    .irp value, 0x11, 0x22
    program $\value, ROUTINE + 1
    movb $READ_ARRAY, ROUTINE
    mov $ROUTINE, %eax
    call *%eax
    call print
    .endr

    /* The chip with this code is read-only, and its commands must run from RAM. */
    mov $CODE + in_ram - start, %esi
    mov $0x8000, %edi
    mov $in_ram_end - in_ram, %ecx
    rep movsb
    mov $0x8000, %eax
    call *%eax
    call print
    show CODE+buffer-start

    mov $100000, %ecx
1:  mov BOOTS, %al
    loop 1b
    xor %eax, %eax
    out %al, $0xf4
    hlt

in_ram:
    program $0, CODE+buffer-start
    mov CODE, %al
    movb $CLEAR_STATUS, CODE
    ret
in_ram_end:

print:
    mov $0x3f8, %dx
    mov %al, %ah
    shr $4, %al
    call digit
    mov %ah, %al
    call digit
    mov $' ', %al
    out %al, %dx
    ret
digit:
    and $15, %al
    cmp $10, %al
    jb 1f
    add $'a' - '0' - 10, %al
1:  add $'0', %al
    out %al, %dx
    ret

buffer:
    .byte 0xa1, 0xa2, 0xa3
gdt:
    .quad 0, 0x00cf9b000000ffff, 0x00cf93000000ffff
gdt_pointer:
    .word 23
    .long CODE + gdt - start

    .code16
    .org 0xfff0
    jmp start + 0x10000
    .org 0x10000
