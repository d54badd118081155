// SPDX-License-Identifier: GPL-2.0-or-later
/* Uses each of Linux's allocators, and prints what it got, and its own stack as Linux unwinds it.
 */
#include <linux/hrtimer.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/stacktrace.h>
#include <linux/vmalloc.h>

#define PLAIN __attribute__((noipa))
#define BULK 3

struct late {
    char text[40];
    struct rcu_head head;
};

static volatile bool has_fired;

static void *got(const char *name, void *address, size_t size)
{
    pr_emerg("got %s %px %zu\n", name, address, size);
    return address;
}

static PLAIN void use_kmalloc(void)
{
    static volatile size_t unknown = 100;
    void *small = got("small", kmalloc(50, GFP_KERNEL), 50);

    kfree(got("unknown", kmalloc(unknown, GFP_KERNEL), unknown));
    kfree(got("node", kmalloc_node(unknown * 9, GFP_KERNEL, 0), unknown * 9));
    kfree(got("copy", kstrdup("twelve bytes", GFP_KERNEL), 13));
    kfree(got("large", kmalloc(100000, GFP_KERNEL), 100000));
    kfree(got("large_unknown", kmalloc(unknown * 200, GFP_KERNEL), unknown * 200));
    kfree(got("grown", krealloc(small, 500, GFP_KERNEL), 500));
    barrier();
}

static void construct(void *object)
{
}

static PLAIN void use_caches(void)
{
    struct kmem_cache *cache = kmem_cache_create("hoard", 200, 0, 0, construct);
    struct kmem_cache *wide = kmem_cache_create("hoard_wide", 70000, 0, 0, construct);
    void *objects[BULK];

    kmem_cache_free(cache, got("object", kmem_cache_alloc(cache, GFP_KERNEL), 200));
    kmem_cache_free(wide, got("wide", kmem_cache_alloc(wide, GFP_KERNEL), 70000));
    if (kmem_cache_alloc_bulk(cache, GFP_KERNEL, BULK, objects)) {
        got("bulk", objects[BULK - 1], 200);
        kmem_cache_free_bulk(cache, BULK, objects);
    }
}

static PLAIN void use_rcu(void)
{
    struct late *late = got("late", kmalloc(sizeof(*late), GFP_KERNEL), sizeof(*late));

    kfree_rcu(late, head);
    barrier();
}

static PLAIN void use_pages(void)
{
    struct page *block = alloc_pages(GFP_KERNEL, 2), *pages[BULK] = {alloc_page(GFP_KERNEL)};
    struct page *compound = alloc_pages(GFP_KERNEL | __GFP_COMP, 1);

    got("block", page_address(block), 4 * PAGE_SIZE);
    __free_pages(block, 2);
    got("compound", page_address(compound), 2 * PAGE_SIZE);
    put_page(compound);
    got("given", page_address(pages[0]), PAGE_SIZE);
    while (alloc_pages_bulk_array(GFP_KERNEL, BULK, pages) < BULK) {
    }
    got("bulk_page", page_address(pages[BULK - 1]), PAGE_SIZE);
    release_pages(pages, BULK);
    barrier();
}

static PLAIN void use_vmalloc(void)
{
    vfree(got("area", vmalloc(5 * PAGE_SIZE), 5 * PAGE_SIZE));
    barrier();
}

static enum hrtimer_restart use_in_interrupt(struct hrtimer *timer)
{
    unsigned long stack[48];
    unsigned int depth = stack_trace_save(stack, ARRAY_SIZE(stack), 0);

    kfree(got("interrupting", kmalloc(300, GFP_ATOMIC), 300));
    for (unsigned int i = 0; i < depth; i++) {
        pr_emerg("frame %lx\n", stack[i]);
    }
    has_fired = true;
    return HRTIMER_NORESTART;
}

static PLAIN void await_interrupt(void)
{
    static struct hrtimer timer;

    hrtimer_init(&timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED);
    timer.function = use_in_interrupt;
    preempt_disable();
    hrtimer_start(&timer, NSEC_PER_MSEC, HRTIMER_MODE_REL_PINNED);
    while (!has_fired) {
        cpu_relax();
    }
    preempt_enable();
}

/* It sleeps, and wakes on another CPU. */
static PLAIN int move_to(int cpu)
{
    set_cpus_allowed_ptr(current, cpumask_of(cpu));
    return 100 + raw_smp_processor_id();
}

static int __init hoard(void)
{
    got("memory", (void *)PAGE_OFFSET, 0);
    move_to(0);
    move_to(1);
    use_kmalloc();
    use_caches();
    use_rcu();
    use_pages();
    use_vmalloc();
    await_interrupt();
    move_to(0);
    /* Linux gathers the objects of kfree_rcu for up to five seconds. */
    schedule_timeout_uninterruptible(6 * HZ);
    rcu_barrier();
    return 0;
}

module_init(hoard);
MODULE_DESCRIPTION("One of each kind of allocation");
MODULE_LICENSE("GPL");
