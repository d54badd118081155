/*
 * Two CPUs play scenes, with a barrier after each. In some they race, and in the others they share
 * data rightly. The last scene is seeded noise, for an oracle to judge.
 */
#include "smp.h"

#define PAGE_FAULT 14
#define IPI 40
#define ALIAS 0x40000000
#define LATE_PAGE 0x40001000

static volatile unsigned arrived[16];
static void (*volatile on_ipi[2])(void);
static volatile Entry *late_entry;

static void barrier(unsigned number)
{
    __atomic_fetch_add(&arrived[number], 1, __ATOMIC_SEQ_CST);
    while (arrived[number] < 2) {
        pause();
    }
}

HANDLER ipi_handler(void *frame __attribute__((unused)))
{
    end_interrupt();
    on_ipi[cpu_number()]();
}

/* It ends this CPU's turn, so the function runs before this one returns. */
static void run_on(unsigned cpu, void (*function)(void))
{
    on_ipi[cpu] = function;
    send_ipi(cpu, IPI);
}

/* Races. */

struct {
    long unused;
    struct {
        int misses, hits;
    } slots[4];
} stats;

static void count_without_lock(unsigned me __attribute__((unused)))
{
    __asm__ volatile("incl %0" : "+m"(stats.slots[2].hits)); /* unlocked increment */
}

int half_locked;

static void count_with_one_lock(unsigned me)
{
    if (me) {
        __asm__ volatile("incl %0" : "+m"(half_locked));
    } else {
        __asm__ volatile("lock incl %0" : "+m"(half_locked));
    }
}

volatile int aliased[1024] __attribute__((aligned(4096)));

static void share_a_frame(unsigned me)
{
    *(me ? aliased : &AT(int, ALIAS)) = me + 1;
}

volatile int target = 7, *volatile pointer = &target;

static void take_pointer_away(void)
{
    pointer = 0; /* the store */
}

static void check_then_use(unsigned me)
{
    if (me == 0 && pointer) {
        run_on(1, take_pointer_away);
        target = pointer != 0; /* the use */
    }
}

volatile int overtaken, gossip;

static void hear_gossip(void)
{
    (void)gossip;
}

static void write_and_gossip(void)
{
    overtaken = gossip = 1;
    gossip = 2;
    run_on(0, hear_gossip);
}

/* The handler's knowledge does not order the read, since the interrupt could have come later. */
static void read_after_interrupt(unsigned me)
{
    if (me == 0) {
        run_on(1, write_and_gossip);
        (void)overtaken;
    }
}

/* No races, or benign ones. */

int atomic_count;

static void count_atomically(unsigned me __attribute__((unused)))
{
    __atomic_fetch_add(&atomic_count, 1, __ATOMIC_SEQ_CST);
}

volatile int spin_lock, spin_locked;

static void count_under_spin_lock(unsigned me __attribute__((unused)))
{
    for (int i = 0; i < 20; i++) {
        while (spin_lock || __atomic_exchange_n(&spin_lock, 1, __ATOMIC_ACQUIRE)) {
            pause();
        }
        spin_locked++;
        pause();
        spin_lock = 0;
        pause();
    }
}

volatile unsigned next_ticket, serving, ticket_locked;

static void count_under_ticket_lock(unsigned me __attribute__((unused)))
{
    for (int i = 0; i < 20; i++) {
        unsigned ticket = __atomic_fetch_add(&next_ticket, 1, __ATOMIC_ACQUIRE);

        while (serving != ticket) {
            pause();
        }
        ticket_locked++;
        pause();
        serving++;
    }
}

volatile int early_flag, early_message;

static void leave_message(void)
{
    early_message = 1;
    early_flag = 1;
}

static void find_flag_set(unsigned me)
{
    if (me == 0) {
        run_on(1, leave_message);
        while (!early_flag) {
            pause();
        }
        early_message++;
    }
}

volatile int sent_along, handed_on, has_come;

static void note_arrival(void)
{
    has_come = 1;
}

static void answer(void)
{
    handed_on = sent_along;
    run_on(0, note_arrival);
}

static void pass_by_interrupts(unsigned me)
{
    if (me == 0) {
        on_ipi[1] = answer;
        sent_along = 1;
        send_ipi(1, IPI);
        while (!has_come) {
            pause();
        }
        handed_on++;
    }
}

volatile uint8_t neighbours[8] __attribute__((aligned(8)));

static void write_side_by_side(unsigned me)
{
    neighbours[me] = 1;
}

volatile int same_value;

static void write_the_same(unsigned me __attribute__((unused)))
{
    same_value = 5;
}

volatile int mapped_late[1024] __attribute__((aligned(4096)));

HANDLER wait_for_page(void *frame __attribute__((unused)), uintptr_t code __attribute__((unused)))
{
    pause();
}

static void fill_then_map(unsigned me)
{
    if (me) {
        (void)AT(int, LATE_PAGE);
    } else {
        mapped_late[0] = 1;
        *late_entry = (uintptr_t)mapped_late | P | A;
    }
}

/* Noise. Each access has an instruction of its own, and some cross a line or a page. */

volatile uint8_t arena[8192] __attribute__((aligned(4096)));

#define ACCESSES(type, suffix)                                                                     \
    case 3 * sizeof(type):                                                                         \
        AT(type, address) = random;                                                                \
        break;                                                                                     \
    case 3 * sizeof(type) + 1:                                                                     \
        (void)AT(type, address);                                                                   \
        break;                                                                                     \
    case 3 * sizeof(type) + 2:                                                                     \
        __asm__ volatile("lock inc" suffix " %0" : "+m"(AT(type, address)));                       \
        break;

#define ONE_ACCESS                                                                                 \
    random = random * 1103515245 + 12345;                                                          \
    address = (uintptr_t)arena + 4096 - 100 + (random >> 8) % 200;                                 \
    switch (3 * (1 << (random >> 20) % 4) + (random >> 24) % 3) {                                  \
        ACCESSES(uint8_t, "b")                                                                     \
        ACCESSES(uint16_t, "w")                                                                    \
        ACCESSES(uint32_t, "l")                                                                    \
        ACCESSES(uint64_t, "q")                                                                    \
    }

#define FOUR(code) code code code code

void make_noise(unsigned me)
{
    uint32_t random = me + 1;
    uintptr_t address;

    for (int round = 0; round < 12; round++) {
        FOUR(FOUR(ONE_ACCESS))
        pause();
    }
}

static void play(void)
{
    static void (*const scenes[])(unsigned) = {
        count_without_lock,   count_with_one_lock, share_a_frame,         check_then_use,
        read_after_interrupt, count_atomically,    count_under_spin_lock, count_under_ticket_lock,
        find_flag_set,        pass_by_interrupts,  write_side_by_side,    write_the_same,
        fill_then_map,        make_noise,
    };

    __asm__ volatile("sti");
    for (unsigned i = 0; i < sizeof(scenes) / sizeof(*scenes); i++) {
        barrier(i);
        scenes[i](cpu_number());
    }
    barrier(15);
}

void guest_main(void)
{
    out8(0x21, 0xff);
    set_handler(IPI, ipi_handler);
    set_handler(PAGE_FAULT, wait_for_page);
    *entry_for(current_root(), ALIAS, 1) = (uintptr_t)aliased | P | RW;
    late_entry = entry_for(current_root(), LATE_PAGE, 1);
    start_cpu(1, play);
    play();
}
