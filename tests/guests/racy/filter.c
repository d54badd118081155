/* Publishing before initialising: a filter can be found before it has its function. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/slab.h>

enum { FILTER_APPLY = 0x100, FILTER_INSTALL };

struct filter {
    long limit;
    long (*apply)(const struct filter *filter, long value);
};

static struct filter __rcu *installed;

static long clip(const struct filter *filter, long value)
{
    return min(value, filter->limit);
}

static noinline void set_up(struct filter *filter, long limit)
{
    filter->limit = limit;
    filter->apply = clip; /* guilty: one */
}

static noinline long install(long limit)
{
    struct filter *filter = kzalloc(sizeof(*filter), GFP_KERNEL);

    if (!filter) {
        return -ENOMEM;
    }
#ifdef FIXED
    set_up(filter, limit);
    rcu_assign_pointer(installed, filter);
#else
    rcu_assign_pointer(installed, filter); /* guilty: one */
    set_up(filter, limit);
#endif
    return 0;
}

static noinline long apply(long value)
{
    const struct filter *filter;

    rcu_read_lock();
    filter = rcu_dereference(installed); /* guilty: other */
    if (filter) {
        value = filter->apply(filter, value); /* guilty: other */
    }
    rcu_read_unlock();
    return value;
}

static long filter_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
    switch (command) {
    case FILTER_APPLY:
        return apply(argument);
    case FILTER_INSTALL:
        return install(argument);
    }
    return -ENOTTY;
}

/* The test opens the device while nothing else uses it. */
static int filter_open(struct inode *inode, struct file *file)
{
    kfree(rcu_replace_pointer(installed, NULL, true));
    return 0;
}

static const struct file_operations filter_operations = {
    .owner = THIS_MODULE,
    .open = filter_open,
    .unlocked_ioctl = filter_ioctl,
};

static struct miscdevice filter_device = {MISC_DYNAMIC_MINOR, "filter", &filter_operations};

module_misc_device(filter_device);
MODULE_DESCRIPTION("A filter that is published before it is set up");
MODULE_LICENSE("GPL");
