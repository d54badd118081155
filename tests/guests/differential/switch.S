/* Loads `state` and enters a case, and saves it again afterwards. */
#define RIP state + 16
#define FLAGS state + 24
#define LEGACY state + 160
#define UPPER state + 672
#define REGISTERS rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
#define NUMBERS 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15

    .text
    .globl enter_case, leave_case
/* enter_case(code_selector, has_avx) */
enter_case:
    .irp name, rbx, rbp, r12, r13, r14, r15, rsi
    push %\name
    .endr
    mov %rsp, own_stack
    fxrstor64 LEGACY
    test %esi, %esi
    jz 1f
    .irp n, NUMBERS
    vinsertf128 $1, UPPER + 16 * \n, %ymm\n, %ymm\n
    .endr
1:  mov $0x2b, %eax
    mov %eax, %ds
    mov %eax, %es
    push %rax
    push state + 32 + 8 * 4
    push FLAGS
    push %rdi
    push RIP
    .set at, 32
    .irp name, REGISTERS
    .ifnc \name, rsp
    mov state + at, %\name
    .endif
    .set at, at + 8
    .endr
    iretq

leave_case:
    .set at, 32
    .irp name, REGISTERS
    mov %\name, state + at
    .set at, at + 8
    .endr
    mov own_stack, %rsp
    pushf
    pop FLAGS
    cld
    fxsave64 LEGACY
    fninit
    pop %rsi
    test %esi, %esi
    jz 1f
    .irp n, NUMBERS
    vextractf128 $1, %ymm\n, UPPER + 16 * \n
    .endr
1:  .irp name, r15, r14, r13, r12, rbp, rbx
    pop %\name
    .endr
    ret

    .lcomm own_stack, 8
    .section .note.GNU-stack, "", @progbits
