/* A module that runs other code at the addresses that alpha had. */
#include <linux/module.h>

static long beta_count = 7;

static __attribute__((noipa)) void beta_grow(long factor)
{
    beta_count *= factor;
    pr_err("beta_grow=%px count=%ld\n", beta_grow, beta_count);
}

static int __init beta_init(void)
{
    beta_grow(3);
    return 0;
}

static void __exit beta_exit(void)
{
}

module_init(beta_init);
module_exit(beta_exit);
MODULE_DESCRIPTION("Takes another's place");
MODULE_LICENSE("GPL");
