/* Runs the cases from the file CASES_FILE in user mode, with the selectors that Linux has. */
#include "../runtime.h"
#include "cases.h"

typedef struct __attribute__((packed)) Table {
    uint16_t limit;
    const void *base;
} Table;

__asm__(".data; .balign 8; cases: .incbin \"" CASES_FILE "\"; cases_end: .text");
extern const uint64_t cases[], cases_end[];

static uint64_t kernel_stack[512], user_stack[512], gates[32][2];

static void end_case(Frame *frame, unsigned vector)
{
    state.vector = vector;
    state.fault_page = vector == 14 ? READ_CR(2) >> 12 : 0;
    state.rip = frame->ip;
    frame->ip = (uintptr_t)leave_case;
    frame->cs = USER_CS64;
}

#define PLAIN(n)                                                                                   \
    HANDLER on_##n(Frame *frame)                                                                   \
    {                                                                                              \
        end_case(frame, n);                                                                        \
    }
#define WITH_CODE(n)                                                                               \
    HANDLER on_##n(Frame *frame, uintptr_t code)                                                   \
    {                                                                                              \
        (void)code;                                                                                \
        end_case(frame, n);                                                                        \
    }
#define EACH_VECTOR(plain, with_code)                                                              \
    plain(0) plain(3) plain(4) plain(5) plain(6) plain(16) plain(19) with_code(12) with_code(13)   \
        with_code(14)
EACH_VECTOR(PLAIN, WITH_CODE)

static void set_gate(unsigned vector, void *handler)
{
    uint64_t address = (uintptr_t)handler;

    gates[vector][0] = (address & 0xffff) | 8 << 16 | 0xeeull << 40 | address >> 16 << 48;
}

static void load_tables(void)
{
    /* Its map of ports is the task itself, whose bit for the exit port is clear. */
    static uint32_t task[26];
    static uint64_t segments[9] = {[1] = 0x00af9b000000ffff,
                                   0x00cf93000000ffff,
                                   [USER_CS32 / 8] = 0x00cffb000000ffff,
                                   0x00cff3000000ffff,
                                   0x00affb000000ffff};

    task[1] = (uintptr_t)(kernel_stack + 512);
    segments[7] = 0x0000890000000067 | (uintptr_t)task << 16;
#define SET_GATE(n) set_gate(n, on_##n);
    EACH_VECTOR(SET_GATE, SET_GATE)
    __asm__ volatile("lgdt %0; lidt %1; ltr %w2; mov %3, %%fs; mov %3, %%gs"
                     :
                     : "m"((Table){sizeof(segments) - 1, segments}),
                       "m"((Table){sizeof(gates) - 1, gates}), "r"(56), "r"(0)
                     : "memory");
}

static void user_main(void)
{
    run_cases();
    out8(0xf4, 0);
}

void guest_main(void)
{
    for (uintptr_t at = 0; at < MEMORY_END; at += 2 << 20) {
        *entry_for(current_root(), at, 2) = at == DATA ? 0 : at | P | RW | US | PS;
    }
    *entry_for(current_root(), DATA, 1) = DATA | P | RW | US;
    *entry_for(current_root(), DATA + 8192, 1) = (DATA + 8192) | P | US;
    WRITE_CR(3, current_root());
    for (const uint64_t *word = cases; word < cases_end; word++) {
        ((volatile uint64_t *)CASES)[word - cases] = *word;
    }
    /* FXSAVE, SSE's exceptions and XSAVE, with AVX. */
    WRITE_CR(4, READ_CR(4) | 0x40600);
    __asm__ volatile("xsetbv" : : "a"(7), "c"(0), "d"(0));
    out8(0x21, 0xff);
    out8(0xa1, 0xff);
    load_tables();
    __asm__ volatile("push %0; push %1; push $0x202; push %2; push %3; iretq"
                     :
                     : "i"(USER_DS), "r"(user_stack + 511), "i"(USER_CS64), "r"(user_main));
}
