// SPDX-License-Identifier: GPL-2.0-or-later
/* A list of tickets that can be stamped. A stamp too many breaks the list, and nothing notices. */
#include <linux/list.h>
#include <linux/module.h>
#include <linux/slab.h>

#define TICKETS 3
#define STAMPS 4
/* Keeps a function whole, so that a debugger finds its arguments. */
#define PLAIN __attribute__((noipa))

struct ticket {
    unsigned int used;
    u64 stamps[STAMPS];
    struct list_head link;
};

static LIST_HEAD(tickets);

static PLAIN void stamp(struct ticket *ticket, u64 value)
{
    /* The bug: this should be <. */
    if (ticket->used <= STAMPS) {
        ticket->stamps[ticket->used++] = value;
    }
}

static PLAIN unsigned int stamps_on_next(struct ticket *ticket)
{
    return list_next_entry(ticket, link)->used;
}

static int set_stamp(const char *text, const struct kernel_param *parameter)
{
    u64 value;
    int error = kstrtou64(text, 0, &value);

    if (!error) {
        stamp(list_first_entry(&tickets, struct ticket, link), value);
    }
    return error;
}

static int get_second(char *text, const struct kernel_param *parameter)
{
    return sprintf(text, "%u\n", stamps_on_next(list_first_entry(&tickets, struct ticket, link)));
}

static const struct kernel_param_ops stamp_ops = {.set = set_stamp};
static const struct kernel_param_ops second_ops = {.get = get_second};
module_param_cb(stamp, &stamp_ops, NULL, 0200);
module_param_cb(second, &second_ops, NULL, 0400);

static int __init make_tickets(void)
{
    struct ticket *all = kcalloc(TICKETS, sizeof(*all), GFP_KERNEL);

    for (int i = 0; all && i < TICKETS; i++) {
        list_add_tail(&all[i].link, &tickets);
    }
    return all ? 0 : -ENOMEM;
}

module_init(make_tickets);
MODULE_DESCRIPTION("A list that a stamp too many corrupts");
MODULE_LICENSE("GPL");
