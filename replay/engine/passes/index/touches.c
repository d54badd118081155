#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/mmu/translate.h"
#include "engine/passes/index/touches.h"
#include "engine/play/player.h"

/* A set of BwTouch, by root and page. */
static GHashTable *touches;

static guint hash_of(gconstpointer key)
{
    const BwTouch *touch = key;

    return (touch->page ^ touch->root << 20) * 0x9e3779b97f4a7c15 >> 32;
}

static gboolean is_same(gconstpointer one, gconstpointer other)
{
    return !memcmp(one, other, offsetof(BwTouch, entry));
}

static int filling(const BwFill *fill)
{
    BwRoot root = bw_current_root();
    BwTouch first = {
        root.table, root.paging, BW_PAGE_OF(fill->vaddr), fill->translation->leaf_address,
        BW_NEVER,   BW_NEVER};
    BwTouch *touch = g_hash_table_lookup(touches, &first);

    if (!touch) {
        if (!fill->certain) {
            /* An interrupt may come before this fetch, so let the execution loop make it. */
            if (!bw_may_walk()) {
                bw_leave_before_step(0);
            }
            return PAGE_READ | PAGE_WRITE | PAGE_EXEC;
        }
        first.accessed = bw_position(fill->ra).time;
        g_hash_table_add(touches, touch = g_memdup2(&first, sizeof(first)));
    }
    if (touch->written == BW_NEVER && fill->type == MMU_DATA_STORE && fill->certain) {
        touch->written = bw_position(fill->ra).time;
    }
    return touch->written == BW_NEVER ? PAGE_WRITE : 0;
}

static void append(gpointer touch, gpointer value G_GNUC_UNUSED, gpointer out)
{
    g_byte_array_append(out, touch, sizeof(BwTouch));
}

void bw_list_touches(uint64_t until, GByteArray *out)
{
    g_clear_pointer(&touches, g_hash_table_unref);
    touches = g_hash_table_new_full(hash_of, is_same, g_free, NULL);
    bw_flush_soft_tlbs();
    bw_player_observe(&(BwObserver){.filling = filling}, until);
    g_hash_table_foreach(touches, append, out);
}
