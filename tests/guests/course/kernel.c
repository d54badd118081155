/* Prints five rounds under a fast timer, waits for a key, and ends in a triple fault. */

#define SERIAL 0x3f8
#define TIMER_VECTOR 8
#define SYSCALL_VECTOR 0x40

void timer_entry(void), syscall_entry(void);

volatile unsigned ticks, syscalls, total;
static unsigned long long gates[256];

static void out(unsigned short port, unsigned char value)
{
    asm volatile("out %0, %1" : : "a"(value), "d"(port));
}

static unsigned char in(unsigned short port)
{
    unsigned char value;

    asm volatile("in %1, %0" : "=a"(value) : "d"(port));
    return value;
}

static void print(const char *text)
{
    while (*text) {
        out(SERIAL, *text++);
    }
}

static void set_gate(unsigned vector, void (*handler)(void))
{
    unsigned long long address = (unsigned)handler;

    gates[vector] = (address & 0xffff) | 8 << 16 | 0x8eull << 40 | address >> 16 << 48;
}

static void load_gates(unsigned short limit)
{
    struct __attribute__((packed)) {
        unsigned short limit;
        void *base;
    } pointer = {limit, gates};

    asm volatile("lidt %0" : : "m"(pointer));
}

__attribute__((noipa)) void play(int round)
{
    char line[] = "round ?\n";

    line[6] = '0' + round;
    print(line);
    total += round;
}

__attribute__((noipa)) void count(unsigned number)
{
    asm volatile("" : : "r"(number));
}

__attribute__((noipa)) void crash(void)
{
    load_gates(0);
    asm volatile("ud2");
}

void main(void)
{
    set_gate(TIMER_VECTOR, timer_entry);
    set_gate(SYSCALL_VECTOR, syscall_entry);
    load_gates(sizeof(gates) - 1);
    out(0x21, 0xfe);
    out(0x43, 0x34);
    out(0x40, 0);
    out(0x40, 2);
    asm volatile("sti");
    for (int round = 1; round <= 5; round++) {
        play(round);
    }
    asm volatile(".globl syscall; syscall: int %0" : : "i"(SYSCALL_VECTOR));
    for (unsigned number = 0; number < 100000; number++) {
        count(number);
    }
    print("press a key\n");
    while (!(in(SERIAL + 5) & 1)) {
        asm volatile("hlt");
    }
    crash();
}
