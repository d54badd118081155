/*
 * Threads, interrupts and user mode that use a translation after another store has spoiled it. Each
 * such access has a label use_VERDICT__NAME, and each has a page of its own. It is 32-bit only.
 */
#include "runtime.h"

#define PAGE(number) (0x40000000 + 4096 * (number))
#define USE(name, number)                                                                          \
    __asm__ volatile(".globl use_" #name "\nuse_" #name ": cmpb $0, (%0)" : : "r"(PAGE(number)))
/* The stacks are small and adjacent, as in a first kernel. */
#define STACK_WORDS 512

enum { MAIN, OTHER, WORKER, KERNEL_ENTRY, USER, STACKS };

static uintptr_t stacks[STACKS][STACK_WORDS], saved[STACKS];
static int current;
static volatile int ticks, page_for_worker;

void switch_stacks(uintptr_t *from, uintptr_t to);
__asm__("switch_stacks: mov 4(%esp), %eax; mov 8(%esp), %edx; pusha\n"
        "mov %esp, (%eax); mov %edx, %esp; popa; ret");

static void switch_to(int next)
{
    int previous = current;

    current = next;
    switch_stacks(&saved[previous], saved[next]);
}

static void start_thread(int number, void (*function)(void))
{
    stacks[number][STACK_WORDS - 2] = (uintptr_t)function;
    saved[number] = (uintptr_t)&stacks[number][STACK_WORDS - 10];
}

static void spoil(int number)
{
    volatile Entry *pte = entry_for(current_root(), PAGE(number), 1);

    *pte = 0x130000 | P | RW | US;
    AT(uint8_t, PAGE(number));
    *pte = 0;
}

static void pass_time(void)
{
    for (volatile int i = 0; i < 3000; i++) {
    }
}

static void other_thread(void)
{
    USE(in_flight__while_the_writer_yields, 0);
    switch_to(MAIN);
    pass_time();
    for (int i = 0; i < 20; i++) {
        USE(in_flight__in_a_loop, 1);
    }
    switch_to(MAIN);
    USE(in_flight__before_a_full_flush, 5);
    switch_to(MAIN);
}

static void worker_thread(void)
{
    for (;;) {
        spoil(page_for_worker);
        switch_to(MAIN);
    }
}

HANDLER on_timer(Frame *frame __attribute__((unused)))
{
    if (!ticks++) {
        USE(in_flight__in_an_interrupt, 2);
    }
    out8(0x20, 0x20);
}

HANDLER on_trap(Frame *frame __attribute__((unused)))
{
    USE(own__in_a_trap, 3);
}

static void with_a_large_frame(void)
{
    volatile char large[3000];

    large[0] = 0;
    USE(own__below_a_large_frame, 4);
    (void)large[0];
}

/* The frame stays the same, but the new entry is clean. */
static void remap_with_a_large_page(void)
{
    const uintptr_t address = 0x40400000, frame = 0x400000;

    *entry_for(current_root(), address, 1) = frame | P | RW;
    AT(uint8_t, address) = 1;
    *entry_for(current_root(), address, 2) = frame | P | RW | PS;
    __asm__ volatile(".globl use_in_flight__remapped\nuse_in_flight__remapped: incb (%0)"
                     :
                     : "r"(address)
                     : "memory");
    invlpg(address);
}

static void in_the_kernel(void)
{
    start_thread(OTHER, other_thread);
    start_thread(WORKER, worker_thread);
    spoil(0);
    switch_to(OTHER);
    invlpg(PAGE(0));

    spoil(1);
    switch_to(OTHER);
    pass_time();
    USE(own__after_a_sleep, 1);
    invlpg(PAGE(1));

    spoil(2);
    set_handler(32, on_timer);
    start_timer(100);
    while (!ticks) {
    }
    __asm__ volatile("cli");
    USE(own__after_an_interrupt, 2);
    invlpg(PAGE(2));

    spoil(3);
    set_handler(40, on_trap);
    __asm__ volatile("int $40");
    spoil(4);
    with_a_large_frame();
    remap_with_a_large_page();

    spoil(5);
    switch_to(OTHER);
    WRITE_CR(3, READ_CR(3));

    for (page_for_worker = 6; page_for_worker < 9; page_for_worker++) {
        switch_to(WORKER);
        pass_time();
        USE(unflushed__by_a_worker, page_for_worker);
    }
}

/* The second call returns through a frame that is not on its stack, as in JOS. */
HANDLER on_call(Frame *frame)
{
    static uintptr_t elsewhere[5];
    static int calls;

    if (++calls == 3) {
        out8(0xf4, 0);
    }
    spoil(9 + calls);
    if (calls == 2) {
        for (int i = 0; i < 5; i++) {
            elsewhere[i] = ((uintptr_t *)frame)[i];
        }
        __asm__ volatile("mov %0, %%esp; iret" : : "r"(elsewhere));
    }
}

static void in_user_mode(void)
{
    __asm__ volatile("int $41" : : : "memory");
    USE(late__after_iret, 10);
    __asm__ volatile("int $41" : : : "memory");
    USE(late__after_a_return_from_another_stack, 11);
    __asm__ volatile("int $41");
}

static void enter_user_mode(void)
{
    static uint32_t tss[26];
    static uint64_t gdt[7] = {
        [2] = 0x00cf93000000ffff, 0x00cf9b000000ffff, 0x00cffb000000ffff, 0x00cff3000000ffff};
    struct __attribute__((packed)) {
        uint16_t limit;
        uint8_t *base;
    } table = {sizeof(gdt) - 1, (uint8_t *)gdt};

    tss[1] = (uintptr_t)stacks[KERNEL_ENTRY + 1];
    tss[2] = 16;
    gdt[6] = (sizeof(tss) - 1) | (uint64_t)(uintptr_t)tss << 16 | 0x89ull << 40;
    __asm__ volatile("lgdt %0; ltr %w1" : : "m"(table), "r"(48) : "memory");
    set_handler(41, on_call);
    __asm__ volatile("sidt %0" : "=m"(table));
    table.base[41 * 8 + 5] |= 0x60;
    *entry_for(current_root(), 0, 2) |= US;
    invlpg(0);
    __asm__ volatile(
        "mov %w0, %%ds; mov %w0, %%es; push %0; push %1; push $2; push $35; push %2; iret"
        :
        : "r"(43), "r"(stacks[USER + 1]), "r"(in_user_mode));
}

void guest_main(void)
{
    start_paging();
    in_the_kernel();
    /* An idle CPU shows that the worker is not merely waiting for its turn. */
    __asm__ volatile("sti; hlt; cli");
    enter_user_mode();
}
