/* From a multiboot loader to kernel_main in long mode, with the first 2 MiB mapped one to one. */

#define MULTIBOOT_MAGIC 0x1badb002
#define MULTIBOOT_HAS_ADDRESSES (1 << 16) /* lets a 64-bit ELF file be the kernel itself */
#define TABLE_ENTRY 0x03                  /* present and writable */
#define LARGE_PAGE_ENTRY 0x83

    .cfi_sections .debug_frame
    .section .multiboot, "a"
header:
    .long MULTIBOOT_MAGIC, MULTIBOOT_HAS_ADDRESSES, -(MULTIBOOT_MAGIC + MULTIBOOT_HAS_ADDRESSES)
    .long header, header, data_end, bss_end, start

    .text
    .code32
    .globl start
start:
    movl $(pdpt + TABLE_ENTRY), pml4
    movl $(kernel_directory + TABLE_ENTRY), pdpt
    movl $LARGE_PAGE_ENTRY, kernel_directory
    mov $pml4, %eax
    mov %eax, %cr3
    mov $0x20, %eax /* PAE */
    mov %eax, %cr4
    mov $0xc0000080, %ecx /* EFER */
    rdmsr
    or $0x100, %eax /* LME */
    wrmsr
    mov $0x80010011, %eax /* PG, WP, ET and PE */
    mov %eax, %cr0
    lgdt gdt_pointer
    ljmp $8, $start64

    .code64
start64:
    .cfi_startproc
    .cfi_undefined %rip
    xor %eax, %eax
    mov %eax, %ss
    mov $stack_top, %rsp
    call kernel_main
    .cfi_endproc

    .data
gdt:
    .quad 0, 0x00af9b000000ffff
gdt_pointer:
    .word 15
    .long gdt

    .bss
    .balign 4096
    .globl pdpt
pml4: .skip 4096
pdpt: .skip 4096
kernel_directory: .skip 4096
    .skip 16384
stack_top:

    .section .note.GNU-stack, "", @progbits
