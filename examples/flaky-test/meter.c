/*
 * A traffic meter. Writing to /dev/meter counts the bytes, and reading from it collects the count
 * and starts a new one. It has one real bug: collect() does not take the lock.
 */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

static struct {
    spinlock_t lock;
    u64 bytes;
} meter = {.lock = __SPIN_LOCK_UNLOCKED(meter.lock)};

static noinline void count(size_t size)
{
    spin_lock(&meter.lock);
    meter.bytes += size;
    spin_unlock(&meter.lock);
}

static noinline u64 collect(void)
{
    u64 bytes = meter.bytes;

    meter.bytes = 0;
    return bytes;
}

static ssize_t meter_write(struct file *file, const char __user *data, size_t size, loff_t *at)
{
    count(size);
    return size;
}

static ssize_t meter_read(struct file *file, char __user *data, size_t size, loff_t *at)
{
    if (size < sizeof(u64)) {
        return -EINVAL;
    }
    return put_user(collect(), (u64 __user *)data) ?: sizeof(u64);
}

static const struct file_operations meter_operations = {
    .owner = THIS_MODULE,
    .read = meter_read,
    .write = meter_write,
};

static struct miscdevice meter_device = {MISC_DYNAMIC_MINOR, "meter", &meter_operations};

module_misc_device(meter_device);
MODULE_DESCRIPTION("A traffic meter that can lose bytes");
MODULE_LICENSE("GPL");
