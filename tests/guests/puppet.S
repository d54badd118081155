/*
 * A boot sector that carries out the orders in the sectors after it. tests/rig/puppet.py writes
 * those. Each is four words: a number, and the arguments that come in EBX, ECX and EDX.
 */
#define AT(label) (0x7c00 + (label))
#define ORDERS 0x10000
#define SECTORS_AT_ONCE 64
#define SERIAL 0x3f8

    .code16
    xor %ax, %ax
    mov %ax, %ds
    mov %ax, %ss
    mov $0x7c00, %sp
    ljmp $0, $AT(load)
load:
    mov $AT(request), %si
    mov $0x42, %ah
    int $0x13
    addw $SECTORS_AT_ONCE * 32, AT(request) + 6
    addw $SECTORS_AT_ONCE, AT(request) + 8
    decw AT(pieces)
    jnz load

    /* FS keeps its limit of 4 GiB in real mode. */
    cli
    lgdt AT(gdt_pointer)
    mov %cr0, %eax
    inc %ax
    mov %eax, %cr0
    mov $8, %bx
    mov %bx, %fs
    dec %ax
    mov %eax, %cr0
    /* EBP sums up what the guest reads. */
    xor %ebp, %ebp
    mov %bp, %fs
    mov $ORDERS, %esi
next:
    mov %fs:(%esi), %di
    mov %fs:4(%esi), %ebx
    mov %fs:8(%esi), %ecx
    mov %fs:12(%esi), %edx
    add $16, %esi
    xor %eax, %eax
    add %di, %di
    call *AT(orders)(%di)
    jmp next

orders:
    .word AT(out8), AT(out16), AT(out32), AT(in8), AT(bios), AT(store8), AT(store16), AT(store32)
    .word AT(load8), AT(load16), AT(sum), AT(noise), AT(copy), AT(pause), AT(spin)

out8:
    mov %cl, %al
    out %al, %dx
    ret
out16:
    mov %cx, %ax
    out %ax, %dx
    ret
out32:
    mov %ecx, %eax
    out %eax, %dx
    ret
in8:
    in %dx, %al
    ret
bios:
    pushal
    mov %ebx, %eax
    shr $16, %eax
    int $0x10
    popal
    ret
store8:
    mov %cl, %fs:(%ebx)
    ret
store16:
    mov %cx, %fs:(%ebx)
    ret
store32:
    mov %ecx, %fs:(%ebx)
    ret
load8:
    mov %fs:(%ebx), %al
    jmp add
load16:
    mov %fs:(%ebx), %ax
add:
    imul $31, %ebp
    add %eax, %ebp
    ret
sum:
    mov %fs:(%ebx), %eax
    call add
    add $4, %ebx
    loopl sum
    ret
noise:
    imul $1664525, %edx
    add $1013904223, %edx
    mov %edx, %eax
    shr $15, %eax
    xor %edx, %eax
    mov %eax, %fs:(%ebx)
    add $4, %ebx
    loopl noise
    ret
copy:
    mov %fs:(%edx), %ax
    mov %ax, %fs:(%ebx)
    add $2, %ebx
    add $2, %edx
    loopl copy
    ret
spin:
    loopl spin
    ret

/* Sends the sum as eight letters and a full stop, and waits for a byte. */
pause:
    mov $SERIAL, %dx
    mov $8, %cx
1:  rol $4, %ebp
    mov %bp, %ax
    and $15, %al
    add $'a', %al
    out %al, %dx
    loop 1b
    mov $'.', %al
    out %al, %dx
    add $5, %dx
2:  sti
    hlt
    cli
    in %dx, %al
    test $1, %al
    jz 2b
    mov $SERIAL, %dx
    in %dx, %al
    ret

gdt_pointer:
    .word 15
    .long AT(gdt) - 8
gdt:
    .quad 0x00cf93000000ffff
request:
    .word 16, SECTORS_AT_ONCE, 0, ORDERS / 16
    .quad 1

    .org 508
pieces:
    .word 0
    .word 0xaa55
