    .globl entry, timer_entry, syscall_entry
entry:
    mov $16, %ax
    mov %ax, %ds
    mov %ax, %es
    mov %ax, %ss
    mov $0x80000, %esp
    xor %ebp, %ebp
    call main

timer_entry:
    incl ticks
    push %eax
    mov $0x20, %al
    out %al, $0x20
    pop %eax
    iret

syscall_entry:
    incl syscalls
    iret
