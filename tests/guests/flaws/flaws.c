/*
 * A module in which one piece of code spoils a translation and another uses it. Each bug has a twin
 * that flushes. The windows are global pages, so they outlast page-table isolation's writes to CR3.
 */
#include <linux/delay.h>
#include <linux/kthread.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/vmalloc.h>

static char *window;
static struct page *page;
static bool flushes;
static DECLARE_COMPLETION(stored);
static DECLARE_COMPLETION(used);

static __always_inline void set_window(pte_t value)
{
    unsigned int level;

    native_set_pte(lookup_address((unsigned long)window, &level), value);
}

static void flush(void)
{
    asm volatile("invlpg (%0)" : : "r"(window) : "memory");
}

static noinline void use_window(void)
{
    char byte;

    copy_from_kernel_nofault(&byte, window, 1);
}

static __always_inline void spoil(void)
{
    set_window(__pte(0));
    if (flushes) {
        flush();
    }
}

static noinline void spoil_and_return(void)
{
    spoil();
}

static noinline void spoil_and_sleep(void)
{
    spoil();
    usleep_range(100, 200);
    use_window();
}

/* As reclaim does, but the bug frees the frame before its flush. */
static int spoil_and_free(void *unused)
{
    set_window(__pte(0));
    if (!flushes) {
        __free_pages(page, 1);
    }
    complete(&stored);
    wait_for_completion(&used);
    flush();
    if (flushes) {
        __free_pages(page, 1);
    }
    complete(&stored);
    return 0;
}

static void spoil_in_a_worker(struct work_struct *unused)
{
    spoil();
}

static DECLARE_WORK(work, spoil_in_a_worker);

/* The window shows the second frame of a block, whose `struct page` a free leaves as it was. */
static void open_window(void)
{
    page = alloc_pages(GFP_KERNEL | __GFP_NOFAIL, 1);
    set_window(__pte(pte_val(mk_pte(page + 1, PAGE_KERNEL)) | _PAGE_GLOBAL));
    flush();
    use_window();
}

static int run(const char *name, const struct kernel_param *parameter)
{
    if (sysfs_streq(name, "use")) {
        use_window();
        return 0;
    }
    open_window();
    if (sysfs_streq(name, "late")) {
        spoil_and_return();
    } else if (sysfs_streq(name, "own")) {
        spoil_and_sleep();
    } else if (sysfs_streq(name, "freed")) {
        kthread_run(spoil_and_free, NULL, "reclaimer");
        wait_for_completion(&stored);
        use_window();
        complete(&used);
        wait_for_completion(&stored);
    } else {
        schedule_work(&work);
        flush_work(&work);
        usleep_range(100, 200);
        use_window();
    }
    return 0;
}

static const struct kernel_param_ops run_ops = {.set = run};
module_param_cb(run, &run_ops, NULL, 0200);
module_param(flushes, bool, 0600);

static int __init flaws_init(void)
{
    window = vmalloc(PAGE_SIZE);
    return window ? 0 : -ENOMEM;
}

module_init(flaws_init);
MODULE_DESCRIPTION("Missing TLB flushes of each kind");
MODULE_LICENSE("GPL");
