/* Functions for a debugger to call. The guest itself calls few of them, and prints what it finds.
 */
#include "runtime.h"

#define WINDOW 0x40000000

typedef struct Pair {
    int x;
    short y;
} Pair;

typedef struct Config {
    char name[16];
    long sizes[4];
    const struct Config *next;
} Config;

enum Level { LOW = -1, HIGH = 7 } level;
int counter = 10;
Pair origin = {3, -4};
Config conf = {"disk", {1, 2, 3, 4}, NULL};
static char text[64];
static volatile Entry *window_entry;
static Entry *frames[2];

int bump(int by)
{
    return counter += by;
}

long sum9(char a, short b, int c, long d, long e, long f, long g, long h, long i)
{
    return a + 2 * b + 3 * c + 4 * d + 5 * e + 6 * f + 7 * g + 8 * h + 9 * i;
}

unsigned length(const char *string)
{
    return *string ? 1 + length(string + 1) : 0;
}

const char *join(const char *first, const char *second)
{
    char *end = text;

    for (; *first; first++) {
        *end++ = *first;
    }
    while ((*end++ = *second++)) {
    }
    return text;
}

const char *show(const Config *config)
{
    return join("config ", config->name);
}

Pair mirrored(Pair pair)
{
    return (Pair){pair.y, pair.x};
}

Config grown(Config config, int by)
{
    config.sizes[3] += by;
    return config;
}

/* The 32-bit code that LLDB compiles passes a large struct with this. */
void *memcpy(void *to, const void *from, size_t size)
{
    while (size--) {
        ((char *)to)[size] = ((const char *)from)[size];
    }
    return to;
}

int answer(void)
{
    return 42;
}

/* Rewrites the constant in a function that has run before, and runs it again. */
int patch(int value)
{
    volatile uint8_t *code = (uint8_t *)(uintptr_t)answer;

    answer();
    while (code[0] != 0xb8 || code[1] != 42) {
        code++;
    }
    code[1] = value;
    return answer();
}

int remap(void)
{
    *window_entry = (uintptr_t)frames[1] | P | RW;
    invlpg(WINDOW);
    return AT(int, WINDOW)++;
}

int load(uintptr_t address)
{
    return AT(int, address);
}

int divide(int by)
{
    return counter / by;
}

void speak(void)
{
    counter++;
    print("never\n");
}

int read_apic(void)
{
    *window_entry = 0xfee00000 | P | RW;
    invlpg(WINDOW);
    return AT(int, WINDOW + 0x20);
}

void spin(void)
{
    counter++;
    for (;;) {
    }
}

void wait_for_interrupt(void)
{
    __asm__ volatile("sti; hlt");
}

uint32_t ticks(void)
{
    return __builtin_ia32_rdtsc();
}

void ready(void)
{
}

void guest_main(void)
{
    start_paging();
    window_entry = entry_for(current_root(), WINDOW, 1);
    for (int i = 0; i < 2; i++) {
        frames[i] = new_frame();
        *frames[i] = 100 + i;
    }
    *window_entry = (uintptr_t)frames[0] | P | RW;
    report("ticks", ticks());
    for (int round = 0; round < 3; round++) {
        ready();
        report("sum", bump(1) + answer() + AT(int, WINDOW));
    }
}
