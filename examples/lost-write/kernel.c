/*
 * A kernel with one page of page cache, and one real bug: write_back() clears the dirty bit and
 * does not flush the TLB. README.md beside this file shows how to find that from the panic.
 */
#include <stdint.h>

#define PRESENT (1 << 0)
#define WRITABLE (1 << 1)
#define DIRTY (1 << 6)

#define PAGE_FAULT 14
#define SERIAL_PORT 0x3f8
#define EXIT_PORT 0xf4
#define FILE_ADDRESS 0x40000000

typedef struct {
    _Alignas(4096) uint64_t words[512];
} Page;

extern uint64_t pdpt[512];
static Page directory, page_table, cached, disk;
static volatile uint64_t *const pte = page_table.words;

/* The first word of a file that is mapped at FILE_ADDRESS. */
volatile uint64_t *const balance = (uint64_t *)FILE_ADDRESS;

static void out(uint16_t port, uint8_t byte)
{
    __asm__ volatile("outb %0, %1" : : "a"(byte), "Nd"(port));
}

static void print(const char *text)
{
    while (*text) {
        out(SERIAL_PORT, *text++);
    }
}

static void print_number(uint64_t number)
{
    if (number >= 10) {
        print_number(number / 10);
    }
    out(SERIAL_PORT, '0' + number % 10);
}

static void power_off(uint8_t status)
{
    out(EXIT_PORT, status);
    __asm__ volatile("hlt");
}

static void panic(const char *message)
{
    print("panic: ");
    print(message);
    print("\n");
    power_off(1);
}

static void flush_tlb_page(volatile void *address)
{
    __asm__ volatile("invlpg (%0)" : : "r"(address) : "memory");
}

static void copy_page(Page *to, const Page *from)
{
    for (int i = 0; i < 512; i++) {
        to->words[i] = from->words[i];
    }
}

static void page_in(void)
{
    print("pager: read the page from disk\n");
    copy_page(&cached, &disk);
    *pte = (uintptr_t)&cached | PRESENT | WRITABLE;
}

__attribute__((interrupt)) static void on_page_fault(void *frame, uint64_t error_code)
{
    (void)frame;
    (void)error_code;
    page_in();
}

static void write_back(void)
{
    if (*pte & DIRTY) {
        print("pager: the page is dirty; wrote it to disk\n");
        *pte &= ~DIRTY;
        /* The bug: flush_tlb_page(balance) belongs here. */
        copy_page(&disk, &cached);
    }
}

static void reclaim(void)
{
    write_back();
    print("pager: memory is short; dropped the page, which is clean\n");
    *pte = 0;
    flush_tlb_page(balance);
}

static void deposit(uint64_t amount)
{
    *balance = *balance + amount;
    print("bank: deposited ");
    print_number(amount);
    print("\n");
}

static void map_file(void)
{
    static uint64_t gates[PAGE_FAULT + 1][2];
    uint64_t handler = (uintptr_t)on_page_fault;
    struct __attribute__((packed)) {
        uint16_t limit;
        void *base;
    } table = {sizeof(gates) - 1, gates};

    gates[PAGE_FAULT][0] = (handler & 0xffff) | 8 << 16 | 0x8eull << 40 | handler >> 16 << 48;
    __asm__ volatile("lidt %0" : : "m"(table) : "memory");
    directory.words[0] = (uintptr_t)&page_table | PRESENT | WRITABLE;
    pdpt[FILE_ADDRESS >> 30] = (uintptr_t)&directory | PRESENT | WRITABLE;
}

void kernel_main(void)
{
    uint64_t found;

    map_file();
    deposit(100);
    write_back();
    deposit(50);
    reclaim();
    found = *balance;
    print("bank: the balance is ");
    print_number(found);
    print("\n");
    if (found != 150) {
        panic("a deposit is lost");
    }
    power_off(0);
}
