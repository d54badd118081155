/* Three CPUs share, swap and leave roots. The first one tells the others what to do, and waits. */
#include "smp.h"

#define PLAIN 0x40000000
#define CONTENDED 0x40001000 /* each CPU flips bit 9 plus its number in this page's entry */
#define LATE 0x40400000      /* its table is in use as data until it is linked */
#define DOOR 0x40800000      /* maps the kernel again, to leave a root from a page that can go */
#define DATA(n) (0x180000 + 0x1000 * (n))
#define CPUS 3
#define FLIPS 6
#define WAKE 40

static void (*volatile orders[CPUS])(Entry *);
static Entry *volatile arguments[CPUS];

HANDLER on_wake(Frame *frame)
{
    (void)frame;
    end_interrupt();
}

/* Spinning would give the oracle many more steps to take. */
static void sleep(void)
{
    __asm__ volatile("sti; hlt; cli" : : : "memory");
}

static void obey(void)
{
    for (unsigned cpu = cpu_number();; sleep()) {
        if (orders[cpu]) {
            orders[cpu](arguments[cpu]);
            orders[cpu] = NULL;
            send_ipi(0, WAKE);
        }
    }
}

static void order(unsigned cpu, void (*function)(Entry *), Entry *argument)
{
    arguments[cpu] = argument;
    orders[cpu] = function;
    send_ipi(cpu, WAKE);
}

static void await(unsigned cpu)
{
    while (orders[cpu]) {
        sleep();
    }
}

static void on(unsigned cpu, void (*function)(Entry *), Entry *argument)
{
    order(cpu, function, argument);
    await(cpu);
}

static void load(Entry *root)
{
    WRITE_CR(3, root);
}

static void load_through_door(Entry *root)
{
    ((void (*)(Entry *))(DOOR + (uintptr_t)load))(root);
}

static void use(Entry *page)
{
    invlpg((uintptr_t)page);
    AT(uint8_t, page) += 1;
}

static void age(Entry *root)
{
    *entry_for(root, PLAIN, 1) ^= 0x200;
    *entry_for(root, PLAIN, 1) &= ~(Entry)(A | D);
}

static void fill(Entry *table)
{
    AT(Entry, table) += 0x1000;
}

static void open_door(Entry *root)
{
    *entry_for(root, DOOR, 2) = P | RW | PS;
}

static void furnish(Entry *root)
{
    static unsigned pages;

    map_kernel(root);
    open_door(root);
    *entry_for(root, PLAIN, 1) = DATA(pages++) | P | RW;
}

static void flip(Entry *entry)
{
    for (int i = 0; i < FLIPS; i++) {
        __atomic_xor_fetch((uint32_t *)entry, 0x200 << cpu_number(), __ATOMIC_SEQ_CST);
        pause();
    }
}

static void halt_behind_door(Entry *done)
{
    __asm__ volatile("movb $1, (%0); hlt" : : "r"(done) : "memory");
}

static void store_to_a_new_table(Entry *first)
{
    Entry *table = new_frame();

    table[0] = DATA(8) | P | RW;
    for (int i = 0; i < 3; i++) {
        on(1, fill, table);
        *entry_for(first, LATE, 2) = link_to(table, 2);
        on(1, fill, table);
        on(2, use, (Entry *)LATE);
        *entry_for(first, LATE, 2) = 0;
    }
}

static void share_and_leave(Entry *first, Entry *shared)
{
    on(1, load, shared);
    on(2, load, shared);
    on(1, use, (Entry *)PLAIN);
    on(1, load_through_door, first);

    /* It stays live without that door, since a parked CPU has it. */
    *entry_for(shared, DOOR, 2) = 0;
    age(shared);
    on(2, use, (Entry *)PLAIN);
    open_door(shared);

    /* The last CPU to leave decides for how long it is idle. */
    on(2, load_through_door, first);
    on(1, age, shared);
    *entry_for(shared, DOOR, 2) = 0;
    age(shared);
}

static void swap(Entry *one, Entry *other)
{
    for (int i = 0; i < 3; i++) {
        on(1, load, i % 2 ? one : other);
        on(2, load, i % 2 ? other : one);
        on(1, use, (Entry *)PLAIN);
        on(2, use, (Entry *)PLAIN);
        age(one);
        on(1, age, other);
    }
}

/* An INIT leaves a root idle, until it no longer maps the place where the CPU stood. */
static void halt_and_reset(Entry *last)
{
    static volatile Entry done;

    on(1, load, last);
    order(1, (void (*)(Entry *))(DOOR + (uintptr_t)halt_behind_door), (Entry *)&done);
    while (!done) {
        pause();
    }
    on(2, age, last);
    orders[1] = NULL;
    start_cpu(1, obey);
    on(1, age, last);
    *entry_for(last, DOOR, 2) = 0;
    age(last);
}

void guest_main(void)
{
    Entry *first, *shared, *other, *last, *contended;

    start_paging();
    first = current_root();
    shared = new_frame(), other = new_frame(), last = new_frame();
    furnish(first);
    load(first);
    out8(0x21, 0xff);
    set_handler(WAKE, on_wake);
    start_cpus(CPUS, obey);
    on(2, furnish, shared);
    on(1, furnish, other);
    furnish(last);

    store_to_a_new_table(first);
    share_and_leave(first, shared);
    swap(shared, other);

    contended = (Entry *)entry_for(first, CONTENDED, 1);
    *contended = DATA(7) | P;
    order(1, flip, contended);
    order(2, flip, contended);
    flip(contended);
    await(1);
    await(2);

    halt_and_reset(last);
    report("first", (uintptr_t)first);
    report("shared", (uintptr_t)shared);
    report("other", (uintptr_t)other);
    report("last", (uintptr_t)last);
}
