/*
 * Two mailboxes of one page each, written through a window that is pointed at one or the other.
 * It has one real bug: aim_window() changes the window's PTE, and does not flush the TLB.
 */
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/vmalloc.h>

#define BOXES 2

static struct page *boxes[BOXES];
static char *window;

static noinline void aim_window(struct page *box)
{
    unsigned int level;
    pte_t *pte = lookup_address((unsigned long)window, &level);

    native_set_pte(pte, mk_pte(box, PAGE_KERNEL));
    /* The bug: __flush_tlb_all() belongs here. */
}

static noinline void deliver(const char *letter)
{
    strscpy(window, letter, 80);
}

/* Takes lines of "BOX LETTER". */
static int post(const char *text, const struct kernel_param *parameter)
{
    char lines[160], *rest = lines, *line;

    if (!window || strscpy(lines, text, sizeof(lines)) < 0) {
        return -EINVAL;
    }
    while ((line = strsep(&rest, "\n")) && *line) {
        unsigned int box = line[0] - '0';

        if (box >= BOXES || line[1] != ' ') {
            return -EINVAL;
        }
        aim_window(boxes[box]);
        deliver(line + 2);
    }
    return 0;
}

static int show(char *text, const struct kernel_param *parameter)
{
    int length = 0;

    for (int box = 0; window && box < BOXES; box++) {
        const char *letter = page_address(boxes[box]);

        length += sprintf(text + length, "box %d: %s\n", box, *letter ? letter : "empty");
    }
    return length;
}

static const struct kernel_param_ops post_ops = {.set = post}, show_ops = {.get = show};
module_param_cb(post, &post_ops, NULL, 0200);
module_param_cb(boxes, &show_ops, NULL, 0400);

static int __init mailbox_init(void)
{
    struct page *first = alloc_pages(GFP_KERNEL | __GFP_ZERO, 1);

    if (!first) {
        return -ENOMEM;
    }
    split_page(first, 1);
    boxes[0] = first;
    boxes[1] = first + 1;
    window = vmap(boxes, 1, VM_MAP, PAGE_KERNEL);
    if (!window) {
        __free_page(boxes[0]);
        __free_page(boxes[1]);
        return -ENOMEM;
    }
    return 0;
}

module_init(mailbox_init);
MODULE_DESCRIPTION("Mailboxes with a missing TLB flush");
MODULE_LICENSE("GPL");
