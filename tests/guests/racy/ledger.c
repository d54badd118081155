/* An ABBA deadlock: a transfer locks the account that pays, and then the one that is paid. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>

enum { LEDGER_PAY_FROM = 0x100, LEDGER_BALANCE };

static struct account {
    struct mutex lock;
    long balance;
} accounts[2];

static noinline void transfer(struct account *from, struct account *to)
{
#ifdef FIXED
    mutex_lock(&min(from, to)->lock);
    mutex_lock(&max(from, to)->lock);
#else
    mutex_lock(&from->lock); /* guilty: one */
    mutex_lock(&to->lock);   /* guilty: other */
#endif
    from->balance -= 10;
    to->balance += 10;
    mutex_unlock(&to->lock);
    mutex_unlock(&from->lock);
}

static long ledger_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
    struct account *account = &accounts[argument % 2];

    switch (command) {
    case LEDGER_PAY_FROM:
        transfer(account, &accounts[(argument + 1) % 2]);
        return 0;
    case LEDGER_BALANCE:
        return READ_ONCE(account->balance);
    }
    return -ENOTTY;
}

static int ledger_open(struct inode *inode, struct file *file)
{
    for (int i = 0; i < ARRAY_SIZE(accounts); i++) {
        mutex_init(&accounts[i].lock);
        accounts[i].balance = 100;
    }
    return 0;
}

static const struct file_operations ledger_operations = {
    .owner = THIS_MODULE,
    .open = ledger_open,
    .unlocked_ioctl = ledger_ioctl,
};

static struct miscdevice ledger_device = {MISC_DYNAMIC_MINOR, "ledger", &ledger_operations};

module_misc_device(ledger_device);
MODULE_DESCRIPTION("A ledger that takes two locks in either order");
MODULE_LICENSE("GPL");
