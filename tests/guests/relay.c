/*
 * Three CPUs pass a baton around, so that they take many short turns between `begin` and `end`.
 * They do so in handlers too. Each has an address space of its own, with its own page at WINDOW.
 */
#include "smp.h"

#define CPUS 3
#define LAPS 3
#define WINDOW 0x40000000
#define ON_DEMAND 0x40001000
#define PAGE_FAULT 14
#define WAKE 40
#define HAND_OVER 41
/* The recorder lets a CPU that does nothing but spin run PAUSE many times in a turn. */
#define DAWDLE ".rept 64; nop; .endr;"
#define YIELD DAWDLE "pause;"

volatile unsigned baton, total, ready, go, woken, moved, restarts;
volatile uintptr_t task_stack;
volatile Entry *windows[CPUS];
static Entry *roots[CPUS];

static void yield(void)
{
    __asm__ volatile(YIELD : : : "memory");
}

static void wait_until_set(volatile unsigned *flag)
{
    while (!*flag) {
        yield();
    }
}

/* Returns once each of the others has called it too. */
void pass_baton(unsigned cpu)
{
    baton = (cpu + 1) % CPUS;
    do {
        __asm__ volatile(DAWDLE "spin: pause");
    } while (baton != cpu);
}

void add(unsigned cpu)
{
    total += cpu + 1;
}

void lap(unsigned cpu)
{
    add(cpu);                   /* first */
    pass_baton(cpu);            /* second */
    AT(unsigned, WINDOW) += 16; /* third */
}

HANDLER on_page_fault(Frame *frame, uintptr_t code)
{
    (void)frame, (void)code;
    pass_baton(cpu_number());
    windows[cpu_number()][1] = *windows[cpu_number()];
}

HANDLER on_wake(Frame *frame)
{
    (void)frame;
    __asm__ volatile(YIELD);
    woken++;
    end_interrupt();
}

void run_laps(unsigned cpu)
{
    while (baton != cpu) {
        yield();
    }
    for (int i = 0; i < LAPS; i++) {
        lap(cpu);
    }
    __asm__ volatile("faulting: incl %c0" : : "i"(ON_DEMAND) : "memory");
    baton = (cpu + 1) % CPUS;
}

/* CPU 1 leaves a task in an interrupt, and halts for ever. CPU 2 returns from that interrupt. */
void leave_task(void), take_task(void), on_hand_over(void);

/* clang-format off */
__asm__(".text\n"
        "leave_task:\n"
        "    int $41\n"
        "task_has_moved:\n"
        "    incl moved\n"
        "1:  hlt\n"
        "    jmp 1b\n"
        "on_hand_over:\n"
        "    mov %rsp, task_stack\n"
        "    xor %esp, %esp\n"
        "last_halt:\n"
        "    hlt\n"
        "take_task:\n"
        YIELD
        "    cmpq $0, task_stack\n"
        "    je take_task\n"
        "    mov task_stack, %rsp\n"
        "foreign_return:\n"
        "    iretq\n");
/* clang-format on */

static void take_place(unsigned cpu)
{
    WRITE_CR(3, roots[cpu]);
    AT(unsigned, WINDOW) = cpu;
    ready++;
}

void runner(void)
{
    unsigned cpu = cpu_number();

    take_place(cpu);
    __asm__ volatile("sti; hlt; cli");
    wait_until_set(&go);
    run_laps(cpu);
    (cpu == 1 ? leave_task : take_task)();
}

void restarted(void)
{
    restarts++;
}

void begin(void)
{
    for (unsigned cpu = 1; cpu < CPUS; cpu++) {
        send_ipi(cpu, WAKE);
        while (woken < cpu) {
            yield();
        }
    }
    go = 1;
    run_laps(0);
    wait_until_set(&moved);
    start_cpu(2, restarted);
    wait_until_set(&restarts);
}

void end(void)
{
    report("total", total);
}

void guest_main(void)
{
    for (unsigned cpu = 0; cpu < CPUS; cpu++) {
        roots[cpu] = new_frame();
        map_kernel(roots[cpu]);
        windows[cpu] = entry_for(roots[cpu], WINDOW, 1);
        *windows[cpu] = (uintptr_t)new_frame() | P | RW;
    }
    out8(0x21, 0xff);
    set_handler(PAGE_FAULT, on_page_fault);
    set_handler(WAKE, on_wake);
    set_handler(HAND_OVER, on_hand_over);
    take_place(0);
    for (unsigned cpu = 1; cpu < CPUS; cpu++) {
        start_cpu(cpu, runner);
        while (ready <= cpu) {
            yield();
        }
    }
    begin();
    end();
}
