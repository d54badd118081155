/* Calls of every shape, for `calls` and `history`. It is built with and without optimization. */
#include "runtime.h"

#define WHOLE __attribute__((noipa))
#define PAGE 0x40000000
#define TICKS 3
#define STACK_WORDS 512

enum colour { RED, GREEN = 5, BLUE = -2 };

struct pair {
    int first;
    short second;
};

struct mixed {
    double weight;
    long count;
};

struct large {
    long numbers[3];
    unsigned low : 3;
    int high : 5;
    char name[6];
};

typedef void *Context[5];

volatile long sink;
static volatile int ticks;

WHOLE long long many(signed char a, unsigned short b, int c, long long d, _Bool e, void *f, int g,
                     unsigned h)
{
    return a + b + c + d + e + (uintptr_t)f + g + h;
}

WHOLE const char *describe(enum colour colour, const char *name)
{
    return colour == BLUE ? name + 1 : 0;
}

WHOLE struct pair swap(struct pair pair, int after)
{
    return (struct pair){pair.second + after, pair.first};
}

WHOLE struct large grow(int before, struct large large, int after)
{
    large.numbers[2] += before + after;
    return large;
}

WHOLE double weigh(float scale, struct mixed mixed, long double extra, int after)
{
    return scale * mixed.weight + mixed.count + extra + after;
}

WHOLE int fibonacci(int n)
{
    int sum = n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);

    sink = sum;
    return sum;
}

WHOLE int is_odd(unsigned n);

WHOLE int is_even(unsigned n)
{
    return n ? is_odd(n - 1) : 1;
}

WHOLE int is_odd(unsigned n)
{
    return n ? is_even(n - 1) : 0;
}

static int (*volatile indirect)(unsigned) = is_even;

/* With optimization, GCC makes a copy for the constant, and one that takes the member. */
static __attribute__((noinline)) long scale(long value, long factor)
{
    return sink = value * factor;
}

static __attribute__((noinline)) long first_of(const struct pair *pair, long added)
{
    return sink = pair->first + added;
}

static inline __attribute__((always_inline)) int always_inlined(int n)
{
    return sink = n;
}

inline __attribute__((always_inline)) int partly_inlined(int n)
{
    return sink = n + 1;
}
extern int partly_inlined(int n);
static int (*volatile not_inlined)(int) = partly_inlined;

WHOLE void shapes(void)
{
    struct pair pair = {sink * 0 + 7, -8};

    many(-1, 65535, -3, 1ll << 40, 1, (void *)0x1234, 7, 0x80000000);
    describe(BLUE, "a \"name\"\n");
    describe(3, 0);
    swap(pair, 100);
    grow(10, (struct large){{1, 2, 3}, 5, -6, "hello"}, 20);
    weigh(0.5f, (struct mixed){3.0, 4}, 0.25l, 2);
    fibonacci(7);
    indirect(5);
    for (long i = sink * 0; i < 3; i++) {
        pair.first = sink;
        scale(i + 10, 3);
        first_of(&pair, i);
    }
    always_inlined(1);
    partly_inlined(2);
    not_inlined(3);
    sink = 0;
}

/* Its loop starts at its first instruction. */
__asm__(".text; .globl count_down; .type count_down, @function; count_down:"
        "decl sink; jnz count_down; ret; .size count_down, . - count_down");
void count_down(void);

/* Its first instruction faults, and is tried again. */
__asm__(".text; .globl touch; .type touch, @function; touch:"
        "movl $1, 0x40000000; ret; .size touch, . - touch");
void touch(void);

/* Unlike a compiler's loop, it has a jump that could be a tail call. */
__asm__(".text; .globl spin; .type spin, @function; spin: mov $100000, %eax;"
        "1: dec %eax; jz 2f; jmp 1b; 2: ret; .size spin, . - spin");
void spin(void);

WHOLE void linger(unsigned steps)
{
    while (steps--) {
        __asm__ volatile("");
    }
}

WHOLE void map_page(void)
{
    linger(3000);
    *entry_for(current_root(), PAGE, 1) = 0x130000 | P | RW;
}

/* It waits for the interrupts, whose handler calls it too. */
WHOLE int await(int wanted)
{
    while (ticks < wanted) {
    }
    return wanted;
}

__attribute__((target("general-regs-only"))) HANDLER on_fault(Frame *frame, uintptr_t error)
{
    (void)frame;
    (void)error;
    map_page();
}

__attribute__((target("general-regs-only"))) HANDLER on_tick(Frame *frame)
{
    (void)frame;
    await(-++ticks);
    out8(0x21, ticks == TICKS ? 0xff : 0xfe);
    out8(0x20, 0x20);
}

WHOLE int await_ticks(void)
{
    start_timer(2000);
    return await(TICKS) + 1;
}

static Context escape;

WHOLE int leave(int n)
{
    linger(3000);
    __builtin_longjmp(escape, 1);
    return n;
}

WHOLE int stay(int n)
{
    linger(3000);
    return n;
}

/* Both calls have the same slot and the same return address. */
WHOLE void attempt(int (*function)(int), int n)
{
    if (!__builtin_setjmp(escape)) {
        sink = function(n);
    }
}

/* Saves the registers on one stack, and takes them from another. */
#ifdef __x86_64__
#define SAVED 6
__asm__(".text; .type switch_stacks, @function; switch_stacks:"
        ".irp r, rbx, rbp, r12, r13, r14, r15; push %\\r; .endr; mov %rsp, (%rdi); mov %rsi, %rsp;"
        ".irp r, r15, r14, r13, r12, rbp, rbx; pop %\\r; .endr; ret");
#else
#define SAVED 4
__asm__(".text; .type switch_stacks, @function; switch_stacks:"
        ".irp r, ebx, ebp, esi, edi; push %\\r; .endr; mov %esp, (%eax); mov %edx, %esp;"
        ".irp r, edi, esi, ebp, ebx; pop %\\r; .endr; ret");
__attribute__((regparm(2)))
#endif
void switch_stacks(uintptr_t **from, uintptr_t *to);

static uintptr_t *parked[2];

WHOLE int yield(int thread, int n)
{
    switch_stacks(&parked[thread], parked[!thread]);
    return n;
}

WHOLE void other_thread(void)
{
    for (int n = 100;; n++) {
        stay(n);
        yield(1, n);
    }
}

WHOLE void take_turns(void)
{
    static _Alignas(16) uintptr_t stack[STACK_WORDS];

    stack[STACK_WORDS - 2] = (uintptr_t)other_thread;
    parked[1] = &stack[STACK_WORDS - 2 - SAVED];
    yield(0, 1);
    yield(0, 2);
    sink = 0;
}

WHOLE void finish(void)
{
    sink = 0;
}

__attribute__((force_align_arg_pointer)) void guest_main(void)
{
    start_paging();
    WRITE_CR(4, READ_CR(4) | 0x200);
    __asm__ volatile("fninit");
    set_handler(14, on_fault);
    set_handler(32, on_tick);
    shapes();
    sink = 2000;
    count_down();
    touch();
    await_ticks();
    attempt(leave, 1);
    attempt(stay, 2);
    take_turns();
    finish();
    spin();
    sink = 0;
}
