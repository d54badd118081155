/* A reference count: taking a reference to the supply holds its lock, and dropping one does not. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

enum { SUPPLY_GET = 0x100, SUPPLY_PUT, SUPPLY_IS_ON };

static struct supply {
    spinlock_t lock;
    int users;
    bool on;
} supply = {.lock = __SPIN_LOCK_UNLOCKED(supply.lock)};

static noinline void get_supply(void)
{
    spin_lock(&supply.lock);
    if (supply.users++ == 0) { /* guilty: other */
        supply.on = true;
    }
    spin_unlock(&supply.lock);
}

static noinline int put_supply(void)
{
    int left = --supply.users; /* guilty: one, other */

    if (left == 0) {
        supply.on = false;
    }
    return left;
}

static long supply_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
    int left;

    switch (command) {
    case SUPPLY_GET:
        get_supply();
        return 0;
    case SUPPLY_PUT:
#ifdef FIXED
        spin_lock(&supply.lock);
        left = put_supply();
        spin_unlock(&supply.lock);
#else
        left = put_supply();
#endif
        return left;
    case SUPPLY_IS_ON:
        return READ_ONCE(supply.on);
    }
    return -ENOTTY;
}

static const struct file_operations supply_operations = {
    .owner = THIS_MODULE,
    .unlocked_ioctl = supply_ioctl,
};

static struct miscdevice supply_device = {MISC_DYNAMIC_MINOR, "supply", &supply_operations};

module_misc_device(supply_device);
MODULE_DESCRIPTION("A power supply that counts its users without its lock");
MODULE_LICENSE("GPL");
