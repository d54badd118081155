/* A boot sector with each kind of call that boot code makes. It is linked at 0x7c00. */
    .code16
    .set FAR, 0x07d0
    .set CODE_32, 8
    .set CODE_16, 16
    .globl start
start:
    cli
    xor %ax, %ax
    mov %ax, %ds
    mov %ax, %ss
    mov $0x7c00, %sp
    movl $FAR << 16 | (handler - far_segment), 0x60 * 4
plain:
    mov $0x1234, %bx
    mov $0x5678, %cx
near_call:
    call outer
far_call:
    lcall $FAR, $far_function - far_segment
own_int:
    int $0x60
    mov $0x0e41, %ax
bios_int:
    int $0x10
    mov $3, %cx
recursive_call:
    call recurse
inline_call:
    call print_inline
    .asciz "hi"
after_inline:
    mov $inner, %si
indirect_call:
    call *%si
switching_call:
    calll to_protected
    .code32
wide:
    mov $0x12345678, %ebx
wide_call:
    call wide_function
returning_call:
    call to_real
    .code16
narrow_again:
    mov $0x1234, %bx
    xor %ax, %ax
    out %al, $0xf4
never_run:
    mov $0x4321, %dx

outer:
    push %bp
    /* The first call leaves its return address in what becomes a local variable. */
    call inner
    sub $4, %sp
second_call:
    call inner
after_second:
    add $4, %sp
    pop %bp
    ret

inner:
    inc %di
inner_return:
    ret

recurse:
    dec %cx
    jz recursed
deeper:
    call recurse
recursed:
    ret

print_inline:
    pop %si
1:  lodsb
    test %al, %al
    jz 2f
    call put
    jmp 1b
2:  push %si
    ret
put:
    mov $0x3f8, %dx
    out %al, %dx
    ret

/* As in GRUB, each mode has a stack of its own. */
to_protected:
    pop %edx
    lgdt gdt_pointer
    mov %cr0, %eax
    or $1, %al
    mov %eax, %cr0
    ljmp $CODE_32, $1f
    .code32
1:  mov $0xf000, %esp
    push %edx
    ret
wide_function:
    inc %edi
    ret
to_real:
    pop %edx
    ljmp $CODE_16, $1f
    .code16
1:  mov %cr0, %eax
    and $~1, %al
    mov %eax, %cr0
    ljmp $0, $2f
2:  mov $0x7c00, %sp
    push %edx
    retl

    .org 0x100
far_segment:
    nop
far_function:
    push %ax
based_call:
    call based_function
after_based:
    pop %ax
    lret
based_function:
    mov $0x1234, %bx
    ret
handler:
    call based_function
after_handler_call:
    iret

    .balign 8
gdt:
    .quad 0, 0x00cf9b000000ffff, 0x00009b000000ffff
gdt_pointer:
    .word 23
    .long gdt

    .org 510
    .word 0xaa55
