/* A module with init code, data of each kind, and a parameter that calls address 0. */
#include <linux/module.h>
#include <linux/percpu.h>

struct ledger {
    int loads;
    long total;
};

static struct ledger alpha_ledger = {.total = 40};
static DEFINE_PER_CPU(long, alpha_visits);
static void (*volatile alpha_hook)(void);

static __attribute__((noipa)) void alpha_add(long amount)
{
    alpha_ledger.total += amount;
    this_cpu_inc(alpha_visits);
    pr_err("alpha_add=%px ledger=%px visits=%px\n", alpha_add, &alpha_ledger, &alpha_visits);
    pr_err("own=%px\n", raw_cpu_ptr(&alpha_visits));
}

static int alpha_poke(const char *text, const struct kernel_param *parameter)
{
    alpha_hook();
    return alpha_ledger.loads;
}
module_param_call(poke, alpha_poke, NULL, NULL, 0200);

static int __init alpha_init(void)
{
    alpha_ledger.loads++;
    alpha_add(2);
    pr_err("alpha_init=%px\n", alpha_init);
    return 0;
}

static void __exit alpha_exit(void)
{
    alpha_add(-2);
}

module_init(alpha_init);
module_exit(alpha_exit);
MODULE_DESCRIPTION("Is loaded twice");
MODULE_LICENSE("GPL");
