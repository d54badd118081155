/* The moments at which debuggers go wrong: handlers, strings, aliases, and a hot function. */
#include "runtime.h"

#define ABSENT 0x40000000
#define ALIAS 0x40001000
#define HOT_CALLS 100000
#define FIRMWARE_DATA 0x511

volatile uint64_t ticks, faults, rounds, hot_sum;
volatile Entry *absent_pte, *alias_pte;
_Alignas(4096) volatile uint64_t aliased[512];
_Alignas(4096) uint8_t pages[2 * 4096];
uint8_t signature[4];
struct Item {
    int8_t tiny;
    unsigned flag : 3;
    int64_t wide;
} items[4] = {{-1, 1, -9}, {2, 5, 1ll << 40}, {-3, 7, 11}, {4, 2, -12}};

static void count(volatile uint64_t *counter)
{
    (*counter)++;
}

/* The timer interrupts once for each time that it is unmasked. */
HANDLER on_timer(Frame *frame)
{
    (void)frame;
    count(&ticks);
    out8(0x21, 0xff);
    out8(0x20, 0x20);
}

HANDLER on_page_fault(Frame *frame, uintptr_t error)
{
    (void)frame, (void)error;
    count(&faults);
    *absent_pte |= P;
}

HANDLER on_invalid_opcode(Frame *frame)
{
    frame->ip += 2;
}

HANDLER on_fatal_trap(Frame *frame)
{
    (void)frame;
    print("error: a trap\nhint: \033[2J {none} `true`\n");
    out8(0xf4, 0);
}

static void interrupted(void)
{
    out8(0x21, 0xfe);             /* unmasks */
    __asm__ volatile("sti; hlt"); /* waits */
    AT(int, ABSENT) = 1;          /* faults */
    __asm__ volatile("cli; ud2"); /* is fixed up */
    count(&rounds);               /* goes on */
}

/* The handler runs the very instruction that faulted. */
static void fault_in_shared_code(void)
{
    *absent_pte &= ~P;
    invlpg(ABSENT);
    count((uint64_t *)ABSENT);
}

static void strings(void)
{
    uint8_t *to = pages + 4099, *from = (uint8_t *)"\x08\x07\x01\x05\x04\x03\x02\x09" + 7;
    size_t left = 8;

    __asm__ volatile("std; rep movsb; cld" : "+D"(to), "+S"(from), "+c"(left) : : "memory");
    to = pages + 4080, left = 4;
    __asm__ volatile("rep stosq" : "+D"(to), "+c"(left) : "a"(0x1111111111111111) : "memory");
    AT(uint64_t, pages + 4092) = 0x2222222222222222; /* straddles */
    __asm__ volatile("outw %w0, %w1" : : "a"(0), "d"(FIRMWARE_DATA - 1));
    to = signature, left = 4;
    __asm__ volatile("rep insb" : "+D"(to), "+c"(left) : "d"(FIRMWARE_DATA) : "memory");
}

static void write_twice(void)
{
    aliased[1] = 1;                /* directly */
    AT(uint64_t, ALIAS + 8) = 2;   /* through the alias */
    aliased[2] = 3;                /* beside it */
    dma_signature(&aliased[3], 4); /* by a device */
}

static void hot(int n, const struct Item *item)
{
    hot_sum += n + item->tiny;
}

static void million(void)
{
    __asm__ volatile("mov $500000, %%ecx; 1: dec %%ecx; jnz 1b" : : : "ecx");
}

static void long_call(void)
{
    rounds++;  /* before the call */
    million(); /* the call */
    rounds++;  /* after the call */
}

void guest_main(void)
{
    *(absent_pte = entry_for(current_root(), ABSENT, 1)) = 0x200000 | RW;
    *(alias_pte = entry_for(current_root(), ALIAS, 1)) = (uintptr_t)aliased | P | RW;
    set_handler(3, on_fatal_trap);
    set_handler(6, on_invalid_opcode);
    set_handler(14, on_page_fault);
    set_handler(32, on_timer);
    start_timer(10000);
    __asm__ volatile("cli");
    out8(0x21, 0xff);
    interrupted();
    fault_in_shared_code();
    strings();
    write_twice();
    print("round 1: ready\n");
    for (int n = 0; n < HOT_CALLS; n++) {
        hot(n, &items[n % 4]);
    }
    print("round 2:\tready\n");
    long_call();
    __asm__ volatile("int3"); /* never returns */
}
