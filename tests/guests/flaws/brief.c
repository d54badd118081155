/* A module that is gone again within a moment. */
#include <linux/module.h>

static noinline void brief_hello(void)
{
    pr_err("brief: hello at %px\n", brief_hello);
}

static int __init brief_init(void)
{
    brief_hello();
    return -ENXIO;
}

module_init(brief_init);
MODULE_DESCRIPTION("Is loaded only briefly");
MODULE_LICENSE("GPL");
