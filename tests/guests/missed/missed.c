/*
 * A module whose shootdowns go wrong in five ways. Each bug has a twin that is right. It is called
 * on CPU 0, and the stale uses are on CPU 1. A write to `run` fails if its use was not stale.
 */
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/smp.h>
#include <linux/vmalloc.h>

#include <asm/tlbflush.h>

#define OTHER_CPU 1

static bool is_fixed;
/* The start of a region with a page table of its own. Its pages are global. */
static char *window;
static unsigned long user_page;
static struct page *page;
static bool is_held, may_go_on, was_readable;

static pmd_t *pmd_for(unsigned long address)
{
    pgd_t *pgd = pgd_offset_pgd((pgd_t *)__va(read_cr3_pa()), address);

    return pmd_offset(pud_offset(p4d_offset(pgd, address), address), address);
}

static pte_t *pte_for(unsigned long address)
{
    return pte_offset_kernel(pmd_for(address), address);
}

static pte_t entry_of(struct page *frame)
{
    return __pte(pte_val(mk_pte(frame, PAGE_KERNEL)) | _PAGE_GLOBAL);
}

static void flush_page(void *address)
{
    asm volatile("invlpg (%0)" : : "r"(address) : "memory");
}

static void flush_everything(void *unused)
{
    __flush_tlb_all();
}

static void use(void *address)
{
    char byte;

    was_readable = !copy_from_kernel_nofault(&byte, address, 1);
}

static void use_on_the_other_cpu(void)
{
    smp_call_function_single(OTHER_CPU, use, window, true);
}

/* Interrupts are off in here. It gives up in time, in case CPU 0 waits for it in other code. */
static void wait_and_use(void *address)
{
    ktime_t end = ktime_add_ms(ktime_get(), 3000);

    use(window);
    smp_store_release(&is_held, true);
    while (!smp_load_acquire(&may_go_on) && ktime_before(ktime_get(), end)) {
        cpu_relax();
    }
    was_readable = false;
    if (may_go_on) {
        use(address);
    }
    smp_store_release(&is_held, false);
}

static void hold_the_other_cpu(void *address)
{
    may_go_on = false;
    smp_call_function_single(OTHER_CPU, wait_and_use, address, false);
    smp_cond_load_acquire(&is_held, VAL);
}

static void release_the_other_cpu(void)
{
    smp_store_release(&may_go_on, true);
    smp_cond_load_acquire(&is_held, !VAL);
}

static void open_window(void)
{
    page = alloc_page(GFP_KERNEL | __GFP_NOFAIL);
    native_set_pte(pte_for((unsigned long)window), entry_of(page));
    on_each_cpu(flush_page, window, true);
    use_on_the_other_cpu();
}

static noinline void flush_locally(void)
{
    native_set_pte(pte_for((unsigned long)window), __pte(0));
    flush_page(window);
    if (is_fixed) {
        use_on_the_other_cpu();
        smp_call_function(flush_page, window, true);
    }
}

static noinline void do_not_wait(void)
{
    native_set_pte(pte_for((unsigned long)window), __pte(0));
    flush_page(window);
    smp_call_function(flush_page, window, false);
    if (is_fixed) {
        release_the_other_cpu();
        kick_all_cpus_sync();
    }
}

static noinline void free_too_early(void)
{
    native_set_pte(pte_for((unsigned long)window), __pte(0));
    if (!is_fixed) {
        __free_page(page);
    }
    use_on_the_other_cpu();
    on_each_cpu(flush_page, window, true);
    if (is_fixed) {
        __free_page(page);
    }
}

/* With page-table isolation, user mode has a PCID of its own, which INVLPG in the kernel misses. */
static noinline void forget_a_pcid(void)
{
    pte_t *pte = pte_for(user_page);

    native_set_pte(pte, pte_wrprotect(*pte));
    on_each_cpu(is_fixed ? flush_everything : flush_page, (void *)user_page, true);
}

static noinline void free_a_table(pmd_t *link, pte_t *table)
{
    native_set_pmd(link, __pmd(0));
    if (!is_fixed) {
        free_page((unsigned long)table);
    }
    release_the_other_cpu();
    on_each_cpu(flush_everything, NULL, true);
    if (is_fixed) {
        free_page((unsigned long)table);
    }
}

/* The other CPU has used only the table's first page, so it walks for the second. */
static noinline void borrow_the_region(void)
{
    pmd_t *link = pmd_for((unsigned long)window), old = *link;
    pte_t *table = (pte_t *)get_zeroed_page(GFP_KERNEL | __GFP_NOFAIL);

    table[0] = table[1] = entry_of(page);
    native_set_pmd(link, __pmd(__pa(table) | _KERNPG_TABLE));
    on_each_cpu(flush_everything, NULL, true);
    pr_err("missed: table at %#lx\n", __pa(table));
    hold_the_other_cpu(window + PAGE_SIZE);
    free_a_table(link, table);
    native_set_pmd(link, old);
}

static int run(const char *name, const struct kernel_param *parameter)
{
    if (sysfs_streq(name, "local")) {
        open_window();
        flush_locally();
    } else if (sysfs_streq(name, "use")) {
        use_on_the_other_cpu();
    } else if (sysfs_streq(name, "async")) {
        open_window();
        hold_the_other_cpu(window);
        do_not_wait();
    } else if (sysfs_streq(name, "release")) {
        release_the_other_cpu();
    } else if (sysfs_streq(name, "free")) {
        open_window();
        free_too_early();
    } else if (sysfs_streq(name, "table")) {
        open_window();
        borrow_the_region();
    } else if (!kstrtoul(name, 0, &user_page)) {
        forget_a_pcid();
    }
    return was_readable ? 0 : -EAGAIN;
}

static const struct kernel_param_ops run_ops = {.set = run};
module_param_cb(run, &run_ops, NULL, 0200);
module_param(is_fixed, bool, 0600);

static int __init missed_init(void)
{
    char *area = vmalloc(2 * PMD_SIZE);

    window = PTR_ALIGN(area, PMD_SIZE);
    return area ? 0 : -ENOMEM;
}

module_init(missed_init);
MODULE_DESCRIPTION("Missed TLB shootdowns of each kind");
MODULE_LICENSE("GPL");
