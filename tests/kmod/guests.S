/* The tiny guests. All of this is copied to CODE, and each guest is entered at its label. */
#include "layout.h"

#define LABEL(name) .globl name; name:
#define DONE out %al, $DONE_PORT
/* With kvm.force_emulation_prefix set, KVM's emulator runs the instruction after this. */
#define EMULATED ud2; .ascii "kvm"

    .section .rodata
    .balign 4096
LABEL(guests_start)

/* These encodings mean the same in every mode. */
LABEL(tsc_once)
    rdtsc
LABEL(after_tsc)
    hlt

LABEL(sti_then_tsc)
    sti
    rdtsc
LABEL(after_sti_then_tsc)
    hlt

LABEL(emulated_tsc)
    EMULATED
    rdtsc
LABEL(after_emulated_tsc)
    hlt

LABEL(tsc_and_done)
    rdtsc
    DONE

LABEL(emulated_tsc_and_done)
    EMULATED
    rdtsc
    DONE

LABEL(tscp_and_done)
    rdtscp
    DONE

LABEL(prefixed_tsc_and_done)
    .byte 0x2e
    rdtsc
    DONE

LABEL(cpuid_and_done)
    cpuid
    DONE

LABEL(emulated_cpuid_and_done)
    EMULATED
    cpuid
    DONE

LABEL(emulated_rdmsr_and_done)
    EMULATED
    rdmsr
    DONE

LABEL(cpuid_then_syscall)
    cpuid
    syscall

LABEL(spin)
    rdtsc
1:  jmp 1b

/* Reads the TSC (E)SI times, counting in (E)BX. */
LABEL(tsc_loop)
    rdtsc
    .byte 0xff, 0xc3 /* inc */
    .byte 0x39, 0xf3 /* cmp */
    jne tsc_loop
    DONE

/* Reads through the source index and writes through the destination index, twice each. */
LABEL(read_then_write)
    .byte 0x8a, 0x06 /* mov (%rsi), %al */
    .byte 0x8a, 0x06
LABEL(first_write)
    .byte 0x88, 0x07 /* mov %al, (%rdi) */
    .byte 0x88, 0x07
    DONE

    .code64
/* RCX times: writes to (RDI), and clears A and D in the entry at (RSI), and flushes (RDX). */
LABEL(write_and_clear)
    mov %rcx, (%rdi)
    andq $~0x60, (%rsi)
    invlpg (%rdx)
    loop write_and_clear
    DONE

LABEL(load)
    mov (%rsi), %rax
    DONE

/* Adds up RCX words that are RDX bytes apart. */
LABEL(sum)
    add (%rsi), %rax
    add %rdx, %rsi
    loop sum
    DONE

LABEL(emulated_segment_load)
    EMULATED
    mov %ax, %ds
    DONE

LABEL(jump)
    jmp *%rdi

LABEL(flush_page)
    invlpg (%rsi)
    DONE

/* Each of these reads the register into RBX, writes RAX to it, and reads it back into RCX. */
.macro swap_register name, register
LABEL(\name)
    mov \register, %rbx
    mov %rax, \register
    mov \register, %rcx
    DONE
.endm
    swap_register swap_cr0, %cr0
    swap_register swap_cr3, %cr3
    swap_register swap_cr4, %cr4

/* Intel keeps RSP apart from the other registers. */
LABEL(swap_cr3_through_rsp)
    mov %rax, %rsp
    mov %rsp, %cr3
    xor %esp, %esp
    mov %cr3, %rsp
    mov %rsp, %rcx
    DONE

/* RCX times: does all that exits only in a recorded VM. The page at (RDI) is not mapped. */
LABEL(paging_loop)
    mov %cr3, %rax
    mov %rax, %cr3
    invlpg (%rdi)
    mov %al, (%rdi)
LABEL(after_paging_fault)
    loop paging_loop
    DONE

/* Takes the RCX steps at (RSI), each a struct step of safety.c. */
LABEL(take_steps)
    mov (%rsi), %rdi
    mov 8(%rsi), %rax
    mov 16(%rsi), %rbx
    mov %rax, (%rdi)
    mov (%rbx), %rdx
    mov %rdx, 24(%rsi)
    mov %rax, (%rbx)
LABEL(after_step)
    add $32, %rsi
    test $1, %cl
    jnz 1f
    invlpg (%rbx)
    test $7, %cl
    jnz 1f
    mov %cr3, %rax
    mov %rax, %cr3
1:  loop take_steps
    DONE

LABEL(store)
    mov %rax, (%rdi)
    DONE

LABEL(emulated_exchange)
    EMULATED
    lock xchg %rax, (%rdi)
    DONE

/* This encoding means the same in every mode. */
LABEL(emulated_byte_store)
    EMULATED
    stosb
    DONE

LABEL(copy)
    movsq
    DONE

LABEL(fill)
    rep stosb
    DONE

/* RCX times: makes the stack's entry clean, so that the delivery exits, and faults on (RDI). */
LABEL(fault_loop)
    andq $~0x60, LOW_TABLE + STACK_PAGE / 512
    invlpg STACK_PAGE
    mov %al, (%rdi)
LABEL(after_fault)
    inc %rdi
    loop fault_loop
    DONE

LABEL(set_ts_then_tsc)
    mov %cr0, %rax
    or $8, %rax
    mov %rax, %cr0
    clts
    rdtsc
    hlt

/* A handler counts in R13, notes the vector in R15 and CR2 in R14, and goes on at R12, if set. */
LABEL(on_invalid_opcode)
    mov $6, %r15
    DONE
LABEL(on_protection_fault)
    mov $13, %r15
    DONE
LABEL(on_page_fault)
    mov $14, %r15
    mov %cr2, %r14
    inc %r13
    pop %r11
    test %r12, %r12
    jz 1f
    mov %r12, (%rsp)
    iretq
1:  DONE

/* The opcode's last byte is on the next page. */
    .org 4096 - 1
LABEL(split_tscp_and_done)
    rdtscp
    DONE

LABEL(guests_end)

    .section .note.GNU-stack, "", @progbits
