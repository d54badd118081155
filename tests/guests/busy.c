/*
 * Under a fast timer, keeps in flight everything that makes a replay hard: stale TLB entries,
 * faults, interrupt shadows, rep, vector state, changing code, debug traps, MMIO and DMA.
 */
#include "runtime.h"

#define STALE 0x40000000
#define FAULTY 0x40001000
#define CODE 0x40002000 /* two pages */
#define DEVICES 0xfe000000
#define APIC 0xfee00000
#define HPET 0xfed00000
#define EDU_SLOT 5
#define FRAME(n) (0x200000 + 0x1000 * (n))

volatile uint64_t ticks, faults, traps, nmis, stale_reads, sum;
volatile uint64_t guarded, from_device;
uint8_t source[256], target[256];
static volatile Entry *stale, *faulty, *code;

static void mix(uint64_t value)
{
    sum = sum * 31 + value;
}

HANDLER on_timer(Frame *frame)
{
    ticks++;
    sum += frame->ip + frame->flags;
    out8(0x20, 0x20);
}

HANDLER on_page_fault(Frame *frame, uintptr_t error)
{
    faults++;
    sum += frame->flags + error;
    *(READ_CR(2) >> 12 == FAULTY >> 12 ? faulty : code + 1) |= P;
}

HANDLER on_debug(Frame *frame)
{
    uintptr_t status;

    __asm__ volatile("mov %%dr6, %0; mov %1, %%dr6" : "=&r"(status) : "r"(0ul));
    traps++;
    sum += status + frame->ip;
    frame->flags |= 0x10000;
}

HANDLER on_nmi(Frame *frame)
{
    nmis++;
    sum += frame->ip;
}

/* Reads one frame through the TLB while the tables name another, and loses a dirty bit. */
void use_stale_entry(int round)
{
    uint64_t cached = FRAME(round & 1);

    *stale = cached | P | RW;
    invlpg(STALE);
    AT(uint64_t, STALE) = cached;
    *stale = FRAME(!(round & 1)) | P | RW;
    for (int i = 0; i < 20; i++) {
        stale_reads += AT(uint64_t, STALE) == cached;
        AT(uint64_t, STALE + 8) += *stale;
    }
}

static void unmap_faulty(void)
{
    *faulty &= ~(P | A | D);
    invlpg(FAULTY);
}

void copy_strings(int round)
{
    uint8_t *to = target, *from = source;
    size_t count = 100;

    source[round & 63] = round;
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
    count = 10;
    __asm__ volatile("std; rep movsq; cld" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
    to = target, from = source, count = 100;
    __asm__ volatile("repe cmpsb" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
    mix(count);
    unmap_faulty();
    to = (uint8_t *)FAULTY - 20, count = 40;
    __asm__ volatile("cli; sti; rep stosb" : "+D"(to), "+c"(count) : "a"(round) : "memory");
}

/* Undefined flags, and flags that are worked out just before a fault. */
void juggle_flags(void)
{
    uint64_t value = sum, flags;

    unmap_faulty();
    __asm__ volatile("add $0x7777, %0; bt $3, %0; pushf; pop %1; sub %1, %0; btc $9, %0;"
                     "pushf; xor (%%rsp), %1; popf; imul %1, %0; rcl $1, %0; bsf %0, %1;"
                     "shl $2, %0; setle (%2); pushf; pop %1; adc %1, %0; mov %%ss, %k1;"
                     "mov %k1, %%ss; dec %0; setp guarded+4; pushf; pop %1"
                     : "+r"(value), "=&r"(flags)
                     : "r"((uintptr_t)FAULTY)
                     : "memory", "cc");
    mix(value ^ flags);
}

void use_vectors(void)
{
    uint64_t result;

    __asm__ volatile(
        "fildq sum; fabs; fsqrt; faddp; fstl %0;"
        "vbroadcastsd sum, %%ymm1; vpaddq %%ymm1, %%ymm2, %%ymm2;"
        "vcvtdq2ps %%ymm2, %%ymm3; vdivps %%ymm3, %%ymm1, %%ymm4; vmovdqu %%ymm4, target+128"
        : "=m"(result)
        :
        : "memory");
    mix(result);
}

void change_code(int round)
{
    uint32_t patched;

    __asm__ volatile("mov %1, 1f+1(%%rip); nop; 1: mov $0, %%eax" : "=a"(patched) : "r"(round));
    mix(patched);
    /* An instruction that straddles two pages, the second of them absent. */
    AT(uint8_t, FRAME(3) + 0xffe) = 0xb8;
    AT(uint32_t, FRAME(3) + 0xfff) = round;
    AT(uint8_t, FRAME(3) + 0x1003) = 0xc3;
    code[0] &= ~A;
    code[1] &= ~(P | A);
    invlpg(CODE);
    invlpg(CODE + 0x1000);
    mix(((uint32_t(*)(void))(CODE + 0xffe))());
}

void take_traps(void)
{
    guarded = sum;
    __asm__ volatile("pushf; pushf; orq $0x100, (%%rsp); popf; nop; pause; popf" : : : "memory");
}

void talk_to_devices(int round)
{
    uint64_t random;

    __asm__ volatile("rdrand %0" : "=r"(random));
    mix(random + __builtin_ia32_rdtsc() + AT(uint32_t, HPET + 0xf0) + in8(0x40) + READ_CR(8));
    AT(uint16_t, 0xb8000 + 2 * round % 4000) = 0x0741;
    dma_signature(source + 64 + round % 32, 4);
    if (round % 8 == 0) {
        AT(uint32_t, APIC + 0x300) = 0x4400;
    }
}

/* The teaching device copies from its buffer a tenth of a second later, from the main loop. */
static void start_slow_dma(void)
{
    uintptr_t device;

    out32(0xcf8, 0x80000004 | EDU_SLOT << 11);
    out32(0xcfc, 7);
    out32(0xcf8, 0x80000010 | EDU_SLOT << 11);
    device = in32(0xcfc) & ~15;
    from_device = -1;
    AT(uint64_t, device + 0x80) = 0x40000;
    AT(uint64_t, device + 0x88) = (uintptr_t)&from_device;
    AT(uint64_t, device + 0x90) = 8;
    AT(uint64_t, device + 0x98) = 3;
}

static void set_up(void)
{
    Entry *root = current_root();

    for (uintptr_t address = DEVICES; address <= APIC; address += 0x200000) {
        *entry_for(root, address, 2) = address | P | RW | PS;
    }
    stale = entry_for(root, STALE, 1);
    *(faulty = entry_for(root, FAULTY, 1)) = FRAME(2) | RW;
    code = entry_for(root, CODE, 1);
    code[0] = FRAME(3) | P;
    code[1] = FRAME(4);
    set_handler(1, on_debug);
    set_handler(2, on_nmi);
    set_handler(14, on_page_fault);
    set_handler(32, on_timer);
    WRITE_CR(4, READ_CR(4) | 0x40600);
    __asm__ volatile("xsetbv; fninit; fld1" : : "a"(7), "c"(0), "d"(0));
    __asm__ volatile("mov %0, %%dr0; mov %1, %%dr1; mov %2, %%dr7"
                     :
                     : "r"(&guarded), "r"(take_traps), "r"(0xd0005ul));
    AT(uint32_t, HPET + 0x10) = 1;
    start_timer(240);
}

void guest_main(void)
{
    set_up();
    start_slow_dma();
    for (int round = 0; round < 120; round++) {
        use_stale_entry(round);
        copy_strings(round);
        juggle_flags();
        use_vectors();
        change_code(round);
        take_traps();
        talk_to_devices(round);
        if (round % 16 == 0) {
            __asm__ volatile("cli; sti; hlt");
        }
    }
    while (from_device) {
        __asm__ volatile("hlt");
    }
    report("stale_reads", stale_reads);
    report("faults", faults);
    report("traps", traps);
    report("nmis", nmis);
}
