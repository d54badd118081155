/* An EFI program for any toolchain. It prints where its variable and one of its functions are. */
#ifndef ENTRY_ABI
#define ENTRY_ABI
#endif
#define APART __attribute__((noinline))

struct ledger {
    int entries;
    long long total;
};

volatile struct ledger ledger = {0, SEED};

static void print(const char *text)
{
    for (; *text; text++) {
        __asm__ volatile("outb %0, %1" : : "a"(*text), "d"((short)0x3f8));
    }
}

static void report(const char *name, unsigned long long value)
{
    print(name);
    for (int shift = 28; shift >= 0; shift -= 4) {
        print((char[]){"0123456789abcdef"[value >> shift & 15], 0});
    }
    print("\n");
}

APART int enter(int amount, int times)
{
    ledger.total += amount * times; /* the write */
    return ++ledger.entries;
}

APART int settle(int rounds)
{
    volatile char room[300];
    int entries = 0;

    for (int round = 1; round <= rounds; round++) {
        room[round] = entries += enter(round, 10);
    }
    return entries + room[1];
}

ENTRY_ABI unsigned long long efi_main(void *self, void *system)
{
    volatile int rounds = 3;

    report("ledger=", (unsigned long long)&ledger);
    report("enter=", (unsigned long long)enter);
    report("settled=", settle(rounds));
    return !self || !system;
}
