/* The module as the guest's TLB: what it caches, what it logs of that, and when it lets go. */
#include "vm.h"

#include <asm/processor-flags.h>

enum { OLD = 1, NEW, IN_LARGE_PAGE };
#define LARGE_PAGE (512 * PAGE)

static uint64_t word_at(struct vm *vm, uint64_t address)
{
    return RUN(vm, load, .rsi = address).rax;
}

/* The window's first two pages are cached with OLD in them, and their entries now lead to NEW. */
static struct vm *vm_with_stale_pages(uint64_t cr4, uint64_t bits_of_second)
{
    struct vm *vm = recorded_vm();

    RUN(vm, swap_cr4, .rax = X86_CR4_PAE | cr4);
    word(vm, WINDOW_TABLE)[1] |= bits_of_second;
    *word(vm, OTHER_FRAME) = NEW;
    for (int i = 0; i < 2; i++) {
        *word(vm, WINDOW_FRAMES + i * PAGE) = OLD;
        EQUAL(word_at(vm, WINDOW + i * PAGE), OLD);
        word(vm, WINDOW_TABLE)[i] = OTHER_FRAME | OPEN | A;
    }
    return vm;
}

#define EXPECT_PAGES(vm, first, second)                                                            \
    ({                                                                                             \
        EQUAL(word_at(vm, WINDOW), first);                                                         \
        EQUAL(word_at(vm, WINDOW + PAGE), second);                                                 \
    })

static int fills_with(const struct vm *vm, uint64_t flag)
{
    int count = 0;

    for (size_t i = 0; i < vm->fill_count; i++)
        count += vm->fills[i].kind == BACKWALK_FILL && vm->fills[i].value & flag;
    return count;
}

static const struct backwalk_record *last_fill(const struct vm *vm, uint64_t flag)
{
    const struct backwalk_record *fill = vm->fills + vm->fill_count;

    CHECK(fills_with(vm, flag));
    while ((--fill)->kind != BACKWALK_FILL || !(fill->value & flag))
        continue;
    return fill;
}

/* How often the log says that the page at `address` was cached. */
static int times_cached(const struct vm *vm, uint64_t address)
{
    int count = 0;

    for (const struct backwalk_record *at = vm->fills; at < vm->fills + vm->fill_count; at++) {
        for (unsigned i = 0; at->kind == BACKWALK_PAGES && i < at->size; i++) {
            uint64_t page = (address - (at->pages[i].first & -PAGE)) >> at->pages[i].first % 64;

            count += page < 64 && at->pages[i].mask >> page & 1;
        }
    }
    return count;
}

CASE(a_miss_is_logged_with_its_page_and_the_registers)
{
    struct vm *vm = recorded_vm();
    const struct backwalk_record *fill;

    RUN(vm, load, .rsi = WINDOW + 24, .rax = 7);
    fill = last_fill(vm, BACKWALK_ON_MISS);
    EQUAL(fill->value, BACKWALK_ON_MISS);
    EQUAL(fill->address, WINDOW + 24);
    EQUAL(fill->rip, AT(load));
    EQUAL(fill->regs[0], 7);
    word_at(vm, WINDOW);
    EQUAL(times_cached(vm, WINDOW), 1);
}

CASE(a_translation_stays_stale_until_its_invlpg)
{
    struct vm *vm = vm_with_stale_pages(X86_CR4_PGE, GLOBAL);

    EXPECT_PAGES(vm, OLD, OLD);
    RUN(vm, flush_page, .rsi = WINDOW | 1ull << 63);
    EXPECT_PAGES(vm, OLD, OLD);
    RUN(vm, flush_page, .rsi = WINDOW + 100);
    EXPECT_PAGES(vm, NEW, OLD);
    RUN(vm, flush_page, .rsi = WINDOW + PAGE);
    EXPECT_PAGES(vm, NEW, NEW);
}

CASE(a_cr3_write_flushes_all_but_global_pages)
{
    struct vm *vm = vm_with_stale_pages(X86_CR4_PGE, GLOBAL);
    const struct backwalk_record *fill;

    RUN(vm, swap_cr3, .rax = ROOT);
    EXPECT_PAGES(vm, NEW, OLD);
    fill = last_fill(vm, BACKWALK_ON_NEW_ROOT);
    EQUAL(fill->value, BACKWALK_ON_NEW_ROOT | BACKWALK_DROPPED_LOCAL);
    EQUAL(fill->address, ROOT);
    EQUAL(fill->rip, AT(swap_cr3) + 3);
}

CASE(no_page_is_global_without_cr4_pge)
{
    struct vm *vm = vm_with_stale_pages(0, GLOBAL);

    RUN(vm, swap_cr3, .rax = ROOT);
    EXPECT_PAGES(vm, NEW, NEW);
}

CASE(toggling_cr4_pge_flushes_global_pages_too)
{
    const uint64_t cr4 = X86_CR4_PAE | X86_CR4_PGE | X86_CR4_OSFXSR;
    struct vm *vm = vm_with_stale_pages(X86_CR4_PGE, GLOBAL);

    EQUAL(RUN(vm, swap_cr4, .rax = cr4).rcx, cr4);
    EXPECT_PAGES(vm, OLD, OLD);
    EQUAL(RUN(vm, swap_cr4, .rax = cr4 & ~X86_CR4_PGE).rcx, cr4 & ~X86_CR4_PGE);
    EQUAL(RUN(vm, swap_cr4, .rax = cr4).rcx, cr4);
    EXPECT_PAGES(vm, NEW, NEW);
}

CASE(the_recorder_can_empty_the_tlb)
{
    struct vm *vm = vm_with_stale_pages(X86_CR4_PGE, GLOBAL);

    vm->control->empty_tlb = 1;
    EXPECT_PAGES(vm, NEW, NEW);
    EQUAL(vm->control->empty_tlb, 0);
}

CASE(cr3_reads_as_the_guest_wrote_it)
{
    const uint64_t other = OTHER_ROOT | X86_CR3_PWT;
    struct vm *vm = recorded_vm();
    struct kvm_regs regs;

    *word(vm, OTHER_ROOT) = *word(vm, ROOT);
    regs = RUN(vm, swap_cr3, .rax = other);
    EQUAL(regs.rbx, ROOT);
    EQUAL(regs.rcx, other);
    EQUAL(get_sregs(vm).cr3, other);
    EQUAL(RUN(vm, load, .rsi = WINDOW).r14, WINDOW);
    EQUAL(RUN(vm, swap_cr3_through_rsp, .rax = ROOT).rcx, ROOT);
    EQUAL(RUN(vm, load, .rsi = WINDOW).r15, 0);
}

CASE(a_refused_cr3_write_flushes_nothing)
{
    struct vm *vm = vm_with_stale_pages(0, 0);

    EQUAL(RUN(vm, swap_cr3, .rax = ROOT | 1ull << 55).r15, 13);
    EQUAL(get_sregs(vm).cr3, ROOT);
    EXPECT_PAGES(vm, OLD, OLD);
    EQUAL(fills_with(vm, BACKWALK_DROPPED_LOCAL | BACKWALK_DROPPED_ALL), 0);
}

CASE(a_neighbour_is_cached_only_if_it_is_marked_accessed)
{
    struct vm *vm = recorded_vm();

    word(vm, WINDOW_TABLE)[0] |= A;
    word(vm, WINDOW_TABLE)[1] |= A;
    *word(vm, WINDOW_FRAMES + PAGE) = OLD;
    *word(vm, OTHER_FRAME) = NEW;
    word_at(vm, WINDOW);
    EQUAL(times_cached(vm, WINDOW + PAGE), 1);
    EQUAL(times_cached(vm, WINDOW + 2 * PAGE), 0);

    word(vm, WINDOW_TABLE)[1] = word(vm, WINDOW_TABLE)[2] = OTHER_FRAME | OPEN;
    EQUAL(word_at(vm, WINDOW + PAGE), OLD);
    EQUAL(word_at(vm, WINDOW + 2 * PAGE), NEW);
    EQUAL(word(vm, WINDOW_TABLE)[2] & A, A);
}

static void map_large_page(struct vm *vm)
{
    *word(vm, WINDOW_DIRECTORY) = LARGE_FRAME | OPEN | LARGE;
    for (int i = 0; i < 3; i++)
        *word(vm, LARGE_FRAME + i * PAGE) = IN_LARGE_PAGE;
}

CASE(a_large_page_replaces_flushed_small_ones_and_back)
{
    struct vm *vm = vm_with_stale_pages(0, 0);

    map_large_page(vm);
    RUN(vm, flush_page, .rsi = WINDOW);
    RUN(vm, flush_page, .rsi = WINDOW + PAGE);
    EXPECT_PAGES(vm, IN_LARGE_PAGE, IN_LARGE_PAGE);

    *word(vm, WINDOW_DIRECTORY) = WINDOW_TABLE | OPEN;
    EXPECT_PAGES(vm, IN_LARGE_PAGE, IN_LARGE_PAGE);
    RUN(vm, flush_page, .rsi = WINDOW + LARGE_PAGE - 1);
    EXPECT_PAGES(vm, NEW, NEW);
    EQUAL(fills_with(vm, BACKWALK_DROPPED_ALL), 0);
}

CASE(a_large_page_over_stale_small_ones_drops_all)
{
    struct vm *vm = vm_with_stale_pages(0, 0);

    map_large_page(vm);
    EXPECT_PAGES(vm, OLD, OLD);
    EQUAL(word_at(vm, WINDOW + 2 * PAGE), IN_LARGE_PAGE);
    EQUAL(last_fill(vm, BACKWALK_DROPPED_ALL)->address, WINDOW + 2 * PAGE);
    EXPECT_PAGES(vm, IN_LARGE_PAGE, IN_LARGE_PAGE);
}

/* Each of these pages needs a table of its own in the copies. */
CASE(running_out_of_tables_drops_all_and_goes_on)
{
    const int pages = BACKWALK_COPIES_SIZE / PAGE + 100;
    struct vm *vm = recorded_vm();

    for (int i = 0; i < pages; i++) {
        word(vm, WINDOW_PDPT)[i / 512] = WINDOW_DIRECTORY | OPEN;
        word(vm, WINDOW_DIRECTORY)[i % 512] = WINDOW_TABLE | OPEN;
    }
    *word(vm, WINDOW_FRAMES) = 3;
    EQUAL(RUN(vm, sum, .rsi = WINDOW, .rdx = LARGE_PAGE, .rcx = pages).rax, 3 * pages);
    EQUAL(fills_with(vm, BACKWALK_DROPPED_ALL), 1);
    word_at(vm, WINDOW);
    EQUAL(times_cached(vm, WINDOW), 2);
}
