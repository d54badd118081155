/*
 * The firmware that `backwalk doctor` records. It turns paging on, and prints a letter for each
 * thing that behaves as it should. pyext/lab/self_test.py says what the letters stand for.
 */
#define ROM 0xf0000
#define DIRECTORY 0x1000
#define TABLE 0x2000
#define IDT 0x3000
#define OLD_FRAME 0x4000
#define NEW_FRAME 0x5000
#define MOVED 0x8000
#define ABSENT 0x9000
#define PAGE_FAULT 14
#define ENTRY(address) (TABLE + ((address) >> 12) * 4)
#define MAP(address, frame) movl $(frame) + 3, ENTRY(address)
#define IN_ROM(label) ROM + label - start
#define PRINT(letter) mov $letter, %al; mov $0x3f8, %dx; out %al, %dx

    .code16
start:
    movl $TABLE + 3, DIRECTORY
    MAP(ROM, ROM); MAP(TABLE, TABLE); MAP(IDT, IDT); MAP(NEW_FRAME, NEW_FRAME)
    movl $1, OLD_FRAME
    mov $DIRECTORY, %eax
    mov %eax, %cr3
    lgdtl %cs:gdt_pointer - start
    lidtl %cs:idt_pointer - start
    mov $0x80000011, %eax
    mov %eax, %cr0
    ljmpl $8, $IN_ROM(paged)

    .code32
paged:
    mov $16, %eax
    mov %eax, %ds
    mov %eax, %ss
    mov $IDT + 0x1000, %esp

    movl $2, NEW_FRAME
    mov ENTRY(NEW_FRAME), %eax
    not %eax
    test $0x60, %eax /* accessed and dirty */
    jnz 1f
    PRINT('d')

    /* A checkpoint empties the TLB, so one try may not be enough. */
1:  mov $100, %ecx
2:  MAP(MOVED, OLD_FRAME)
    invlpg MOVED
    mov MOVED, %eax
    MAP(MOVED, NEW_FRAME)
    cmp MOVED, %eax
    loopne 2b
    jne 1f
    PRINT('s')
1:  invlpg MOVED
    cmpl $2, MOVED
    jne 1f
    PRINT('i')

    /* The replay must end with the same values in memory. */
1:  rdtsc
    mov %eax, NEW_FRAME + 4
    xor %eax, %eax
    cpuid
    mov %ebx, NEW_FRAME + 8

    movl $(8 << 16) + on_fault - start, IDT + PAGE_FAULT * 8
    movl $ROM + 0x8e00, IDT + PAGE_FAULT * 8 + 4
    incl ABSENT
    mov $0, %al
    out %al, $0xf4
    hlt

on_fault:
    add $4, %esp
    MAP(ABSENT, NEW_FRAME)
    mov %cr2, %eax
    cmp $ABSENT, %eax
    jne 1f
    PRINT('f')
1:  iret

gdt:
    .quad 0, 0x00cf9b000000ffff, 0x00cf93000000ffff
gdt_pointer:
    .word 23
    .long IN_ROM(gdt)
idt_pointer:
    .word 255
    .long IDT

    .code16
    .org 0xfff0
    ljmp $0xf000, $0
    .org 0x10000
