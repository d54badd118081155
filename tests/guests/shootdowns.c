/*
 * A kernel with no user mode, on three CPUs. CPU 0 changes entries that the others have cached.
 * Each stale access has a label use_VERDICT__NAME, and the store behind it has the label
 * store_NAME.
 */
#include "smp.h"

#define PAGE(number) (0x40000000 + 4096 * (number))
/* Each has a page table of its own. */
#define REGION(number) (0x40000000 + 0x400000 * (number))
#define FRAME 0x1f0000
#define SHOOTDOWN 40

#define USE(name, address)                                                                         \
    __asm__ volatile(".globl use_" #name "\nuse_" #name ": cmpb $0, (%0)"                          \
                     :                                                                             \
                     : "r"((uintptr_t)(address))                                                   \
                     : "memory")
#define STORE(name, entry, value)                                                                  \
    __asm__ volatile(".globl store_" #name "\nstore_" #name ": movl %1, (%0)"                      \
                     :                                                                             \
                     : "r"(entry), "r"((uint32_t)(value))                                          \
                     : "memory")
/* Has another CPU run the statements, and waits for that. They must not name a local variable. */
#define ON(cpu, ...)                                                                               \
    ({                                                                                             \
        void job(void)                                                                             \
        {                                                                                          \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        run_on(cpu, job);                                                                          \
    })

static void (*volatile jobs[MOST_CPUS])(void);
static volatile uintptr_t target;
static volatile int awaited;

static void serve(void)
{
    __asm__ volatile("sti");
    for (;; pause()) {
        if (jobs[cpu_number()]) {
            jobs[cpu_number()]();
            jobs[cpu_number()] = NULL;
        }
    }
}

static void run_on(unsigned cpu, void (*job)(void))
{
    for (jobs[cpu] = job; jobs[cpu];) {
        pause();
    }
}

HANDLER on_shootdown(Frame *frame __attribute__((unused)))
{
    invlpg(target);
    awaited = 0;
    end_interrupt();
}

static void ask_for_flush(unsigned cpu)
{
    awaited = 1;
    send_ipi(cpu, SHOOTDOWN);
}

static void await_flush(void)
{
    while (awaited) {
        pause();
    }
}

static void shoot_down(unsigned cpu)
{
    ask_for_flush(cpu);
    await_flush();
}

/* Longer than any shootdown, and than many turns. */
static void pass_time(void)
{
    for (volatile int i = 0; i < 100000; i++) {
    }
}

/* Maps a page, and has the other CPUs cache it. */
static volatile Entry *share(uintptr_t address)
{
    volatile Entry *pte = entry_for(current_root(), address, 1);

    *pte = FRAME | P | RW;
    target = address;
    ON(1, AT(char, target));
    ON(2, AT(char, target));
    return pte;
}

static void flush_too_few(void)
{
    STORE(local, share(PAGE(0)), 0);
    invlpg(target);
    ON(1, USE(unflushed__local, target));
    pass_time();
    /* Neither an interrupt nor a flush excuses it when they come this late. */
    shoot_down(1);

    STORE(left_out, share(PAGE(1)), 0);
    WRITE_CR(3, READ_CR(3));
    ON(1, USE(in_flight__left_out, target));
    shoot_down(1);
    pass_time();
    ON(2, USE(unflushed__left_out, target));
}

static void flush_all(void)
{
    STORE(twin, share(PAGE(2)), 0);
    invlpg(target);
    ON(1, USE(in_flight__twin, target));
    shoot_down(1);

    STORE(batch, share(PAGE(3)), 0);
    pass_time();
    ON(1, USE(in_flight__batch, target));
    pass_time();
    invlpg(target);
    shoot_down(1);

    STORE(polled, share(PAGE(4)), 0);
    invlpg(target);
    ON(1, USE(in_flight__polled, target); invlpg(target));
    pass_time();
}

static void wait_for_a_slow_cpu(void)
{
    volatile Entry *pte = share(PAGE(5));

    ON(1, __asm__ volatile("cli"));
    STORE(masked, pte, 0);
    invlpg(target);
    ask_for_flush(1);
    pass_time();
    ON(1, USE(in_flight__masked, target); __asm__ volatile("sti"));
    await_flush();

    /* As in Linux, an interrupt that is still on its way serves later requests too. */
    pte = share(PAGE(6));
    ON(1, __asm__ volatile("cli"));
    ask_for_flush(1);
    STORE(merged, pte, 0);
    invlpg(target);
    pass_time();
    ON(1, USE(in_flight__merged, target); __asm__ volatile("sti"));
    await_flush();
}

static void change_by_dma(void)
{
    dma_signature(share(PAGE(7)), 4);
    ON(2, USE(late__by_dma, target));
}

static uintptr_t thread_stack[1024], thread_pointer, cpu_pointers[MOST_CPUS];

/* Saves the registers that a call keeps, in either mode. */
static __attribute__((noinline)) void switch_stacks(uintptr_t *from, uintptr_t to)
{
#ifdef __x86_64__
    __asm__ volatile("push %%rbp; push $1f; mov %%rsp, (%0); mov %1, %%rsp; ret; 1: pop %%rbp"
                     : "+a"(from), "+d"(to)
                     :
                     : "rbx", "rcx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
                       "r15", "memory");
#else
    __asm__ volatile("push %%ebp; push $1f; mov %%esp, (%0); mov %1, %%esp; ret; 1: pop %%ebp"
                     : "+a"(from), "+d"(to)
                     :
                     : "ebx", "ecx", "esi", "edi", "memory");
#endif
}

static void migrating_thread(void)
{
    STORE(migrated, share(PAGE(8)), 0);
    switch_stacks(&thread_pointer, cpu_pointers[0]);
    USE(own__migrated, target);
    invlpg(target);
    switch_stacks(&thread_pointer, cpu_pointers[1]);
}

static void migrate(void)
{
    thread_stack[1020] = (uintptr_t)migrating_thread;
    switch_stacks(&cpu_pointers[0], (uintptr_t)&thread_stack[1020]);
    ON(1, USE(in_flight__migrated, target); switch_stacks(&cpu_pointers[1], thread_pointer));
}

/* The other CPUs cache the entry above a new table, and nothing of the second page in it. */
static volatile Entry *share_table(uintptr_t address)
{
    share(address)[1] = FRAME | P | RW;
    target = address + 4096;
    return entry_for(current_root(), address, 2);
}

static void unlink_tables(void)
{
    static volatile Entry *link;
    Entry *table, *copy = new_frame();

    link = share_table(REGION(1));
    report("table", *link & -4096);
    STORE(table, link, 0);
    invlpg(target);
    ON(1, USE(unflushed__table, target); USE(unflushed__table__again, target));
    pass_time();

    STORE(twin_table, share_table(REGION(2)), 0);
    invlpg(target);
    ON(1, USE(in_flight__twin_table, target));
    shoot_down(1);

    /* The old table stays as it is, so a walk through it does no harm. */
    link = share_table(REGION(3));
    table = (Entry *)(uintptr_t)(*link & -4096);
    copy[0] = table[0];
    copy[1] = table[1];
    *link = link_to(copy, 2);
    invlpg(target);
    ON(1, AT(char, target));
    pass_time();
}

static void forget_a_pcid(void)
{
#if PAGING >= 4
    const uint64_t root = READ_CR(3), keep = 1ull << 63;
    volatile Entry *pte = share(PAGE(9));

    WRITE_CR(4, READ_CR(4) | 1 << 17);
    WRITE_CR(3, root | 1);
    AT(char, target);
    WRITE_CR(3, root | 2);
    STORE(pcid, pte, 0);
    invlpg(target);
    WRITE_CR(3, root | 1 | keep);
    USE(own__pcid, target);
    WRITE_CR(3, root);
#endif
}

void guest_main(void)
{
    start_paging();
    /* With PAE, the other CPUs load the top entries as they start. */
    entry_for(current_root(), PAGE(0), 1);
    set_handler(SHOOTDOWN, on_shootdown);
    start_cpus(3, serve);
    flush_too_few();
    flush_all();
    wait_for_a_slow_cpu();
    change_by_dma();
    migrate();
    unlink_tables();
    forget_a_pcid();

    /* The guest ends before the shootdown would. */
    STORE(last, share(PAGE(10)), 0);
    invlpg(target);
    ON(1, USE(unflushed__last, target));
    STORE(no_flush, share(PAGE(11)), 0);
    ON(2, USE(unflushed__no_flush, target); out8(0xf4, 0));
}
