/*
 * Calls guest_main: with paging off in a 32-bit build, and in a 64-bit one with the first 8 MiB
 * mapped one to one by the first frames of `pool`. PAGING is 5 for five levels.
 */
#define FRAME(n) (pool + 4096 * (n))

    .cfi_sections .debug_frame
    .section .multiboot, "a"
header:
    .long 0x1badb002, 1 << 16, -(0x1badb002 + (1 << 16))
    .long header, header, data_end, bss_end, start

    .text
    .code32
    .globl start
start:
    lgdt gdt_pointer
#ifdef __x86_64__
    movl $FRAME(1) + 7, FRAME(0)
    movl $FRAME(2) + 7, FRAME(1)
    movl $FRAME(3) + 7, FRAME(2)
    .irp n, 0, 1, 2, 3
    movl $0x83 + 0x200000 * \n, FRAME(3) + 8 * \n
    .endr
    mov $FRAME(5 - PAGING), %eax
    mov %eax, %cr3
    mov $0x20 + (PAGING - 4) * 0x1000, %eax
    mov %eax, %cr4
    mov $0xc0000080, %ecx
    rdmsr
    or $0x900, %eax
    wrmsr
    mov $0x80010033, %eax
    mov %eax, %cr0
    ljmp $8, $enter
    .code64
#else
    ljmp $24, $enter
#endif
enter:
    .cfi_startproc
    mov $16, %eax
    mov %eax, %ss
    mov %eax, %ds
    mov %eax, %es
    mov $stack_top, %esp
    xor %ebp, %ebp
    call guest_main
    xor %eax, %eax
    out %al, $0xf4
    cli
    hlt
    .cfi_endproc

    .data
gdt:
    .quad 0, 0x00af9b000000ffff, 0x00cf93000000ffff, 0x00cf9b000000ffff
    .quad 0x00009b000000ffff, 0x000093000000ffff
gdt_pointer:
    .word 47
    .long gdt

    .bss
    .balign 4096
    .globl pool, pool_end
pool:
    .skip 4096 * 40
pool_end:
    .skip 16384
stack_top:

    .section .note.GNU-stack, "", @progbits
