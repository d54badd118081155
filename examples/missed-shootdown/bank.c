/*
 * A bank whose clerk, on CPU 1, writes a diary through a window that shows today's page.
 * It has one real bug: turn_page() changes the window's PTE, and flushes only its own CPU's TLB.
 */
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/vmalloc.h>

#include <asm/tlbflush.h>

#define CLERKS_CPU 1

struct account {
    long balance;
};

static struct page *today;
static char *window;

static noinline long write_diary(void *text)
{
    return strscpy(window, text, 80);
}

static noinline void turn_page(void)
{
    struct page *yesterday = today;
    unsigned int level;
    pte_t *pte = lookup_address((unsigned long)window, &level);

    today = alloc_page(GFP_KERNEL | __GFP_NOFAIL);
    native_set_pte(pte, mk_pte(today, PAGE_KERNEL));
    /* The bug: every CPU has to do this, before the page is freed. */
    __flush_tlb_all();
    __free_page(yesterday);
}

/* Without this attribute, the compiler would pass only the balance. */
static __attribute__((noipa)) void audit(const struct account *account, long expected)
{
    if (account->balance != expected) {
        panic("bank: the balance is %ld, not %ld", account->balance, expected);
    }
}

static int do_business(const char *unused, const struct kernel_param *parameter)
{
    struct account *account;

    if (!window) {
        return -ENODEV;
    }
    work_on_cpu(CLERKS_CPU, write_diary, "good night");
    turn_page();
    account = (struct account *)get_zeroed_page(GFP_KERNEL | __GFP_NOFAIL);
    account->balance = 100;
    work_on_cpu(CLERKS_CPU, write_diary, "morning");
    audit(account, 100);
    free_page((unsigned long)account);
    return 0;
}

static const struct kernel_param_ops day_ops = {.set = do_business};
module_param_cb(day, &day_ops, NULL, 0200);

static int __init bank_init(void)
{
    today = alloc_page(GFP_KERNEL | __GFP_NOFAIL);
    window = vmap(&today, 1, VM_MAP, PAGE_KERNEL);
    return window ? 0 : -ENOMEM;
}

module_init(bank_init);
MODULE_DESCRIPTION("A bank with a missed TLB shootdown");
MODULE_LICENSE("GPL");
