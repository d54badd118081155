/* An unlocked list: draining the queue takes its lock, and submitting a job does not. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/slab.h>

enum { SPOOL_SUBMIT = 0x100, SPOOL_DRAIN };

struct job {
    long pages;
    struct list_head link;
};

static LIST_HEAD(queue);
static DEFINE_SPINLOCK(queue_lock);

static noinline long submit(long pages)
{
    struct job *job = kmalloc(sizeof(*job), GFP_KERNEL);

    if (!job) {
        return -ENOMEM;
    }
    job->pages = pages;
#ifdef FIXED
    spin_lock(&queue_lock);
    list_add_tail(&job->link, &queue);
    spin_unlock(&queue_lock);
#else
    list_add_tail(&job->link, &queue); /* guilty: one, other */
#endif
    return 0;
}

static noinline long drain(void)
{
    struct job *job, *next;
    long pages = 0;

    spin_lock(&queue_lock);
    list_for_each_entry_safe(job, next, &queue, link)
    {
        pages += job->pages;
        list_del(&job->link);
        kfree(job);
    }
    spin_unlock(&queue_lock);
    return pages;
}

static long spool_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
    switch (command) {
    case SPOOL_SUBMIT:
        return submit(argument);
    case SPOOL_DRAIN:
        return drain();
    }
    return -ENOTTY;
}

static int spool_open(struct inode *inode, struct file *file)
{
    drain();
    return 0;
}

static const struct file_operations spool_operations = {
    .owner = THIS_MODULE,
    .open = spool_open,
    .unlocked_ioctl = spool_ioctl,
};

static struct miscdevice spool_device = {MISC_DYNAMIC_MINOR, "spool", &spool_operations};

module_misc_device(spool_device);
MODULE_DESCRIPTION("A print queue whose list is changed without its lock");
MODULE_LICENSE("GPL");
