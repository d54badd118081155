/* A lost wake-up: the waiter looks at the bell first, and joins the wait queue afterwards. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/wait.h>

enum { DOORBELL_WAIT = 0x100, DOORBELL_RING };

static DECLARE_WAIT_QUEUE_HEAD(waiters);
static bool rung;

static noinline void wait_for_ring(void)
{
#ifdef FIXED
    wait_event(waiters, READ_ONCE(rung));
#else
    DEFINE_WAIT(wait);

    while (!rung) { /* guilty: one */
        prepare_to_wait(&waiters, &wait, TASK_UNINTERRUPTIBLE);
        schedule();
        finish_wait(&waiters, &wait);
    }
#endif
}

static noinline void ring(void)
{
    rung = true; /* guilty: other */
    wake_up(&waiters);
}

static long doorbell_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
    switch (command) {
    case DOORBELL_WAIT:
        wait_for_ring();
        return 0;
    case DOORBELL_RING:
        ring();
        return 0;
    }
    return -ENOTTY;
}

static int doorbell_open(struct inode *inode, struct file *file)
{
    rung = false;
    return 0;
}

static const struct file_operations doorbell_operations = {
    .owner = THIS_MODULE,
    .open = doorbell_open,
    .unlocked_ioctl = doorbell_ioctl,
};

static struct miscdevice doorbell_device = {MISC_DYNAMIC_MINOR, "doorbell", &doorbell_operations};

module_misc_device(doorbell_device);
MODULE_DESCRIPTION("A doorbell whose ring can be missed");
MODULE_LICENSE("GPL");
