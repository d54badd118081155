// SPDX-License-Identifier: GPL-2.0-or-later
/* Sessions and notes in one slab cache. A shortcut to the last session outlives that session. */
#include <linux/module.h>
#include <linux/slab.h>

#define USERS 4
/* Keeps a function whole, so that a debugger finds its arguments. */
#define PLAIN __attribute__((noipa))

struct session {
    const char *greeting;
    char user[24];
};

static struct kmem_cache *records;
static struct session *sessions[USERS], *last_used;
static char *note;

static PLAIN int open_session(unsigned int number, const char *user)
{
    struct session *session = kmem_cache_alloc(records, GFP_KERNEL);

    if (!session) {
        return -ENOMEM;
    }
    session->greeting = "hello";
    strscpy(session->user, user, sizeof(session->user));
    last_used = sessions[number] = session;
    return 0;
}

static PLAIN void close_session(unsigned int number, const char *reason)
{
    pr_info("closing session %u: %s\n", number, reason);
    /* The bug: last_used may point to it too. */
    kmem_cache_free(records, sessions[number]);
    sessions[number] = NULL;
}

static PLAIN int greet(char *text, struct session *session)
{
    return sprintf(text, "%c%s, %s\n", session->greeting[0] ^ 32, session->greeting + 1,
                   session->user);
}

static int set_login(const char *user, const struct kernel_param *parameter)
{
    static unsigned int count;

    return count < USERS ? open_session(count++, user) : -ENOSPC;
}

static int set_expire(const char *text, const struct kernel_param *parameter)
{
    unsigned int number;

    if (kstrtouint(text, 0, &number) || number >= USERS || !sessions[number]) {
        return -EINVAL;
    }
    close_session(number, "idle for too long");
    return 0;
}

static int set_note(const char *text, const struct kernel_param *parameter)
{
    note = note ?: kmem_cache_alloc(records, GFP_KERNEL);
    return note && strscpy(note, text, sizeof(struct session)) >= 0 ? 0 : -ENOSPC;
}

static int get_greeting(char *text, const struct kernel_param *parameter)
{
    return last_used ? greet(text, last_used) : -ENOENT;
}

static const struct kernel_param_ops login_ops = {.set = set_login};
static const struct kernel_param_ops expire_ops = {.set = set_expire};
static const struct kernel_param_ops note_ops = {.set = set_note};
static const struct kernel_param_ops greeting_ops = {.get = get_greeting};
module_param_cb(login, &login_ops, NULL, 0200);
module_param_cb(expire, &expire_ops, NULL, 0200);
module_param_cb(note, &note_ops, NULL, 0200);
module_param_cb(greeting, &greeting_ops, NULL, 0400);

/* A cache with a constructor is not merged with others, so the story is the same in each run. */
static void clear_record(void *record)
{
    memset(record, 0, sizeof(struct session));
}

static int __init make_cache(void)
{
    records = kmem_cache_create("records", sizeof(struct session), 0, 0, clear_record);
    return records ? 0 : -ENOMEM;
}

module_init(make_cache);
MODULE_DESCRIPTION("A session that is used after it was freed");
MODULE_LICENSE("GPL");
