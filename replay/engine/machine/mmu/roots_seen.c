#include "engine/qemu.h"

#include "engine/machine/clock.h"
#include "engine/machine/mmu/roots_seen.h"

static guint hash_root(gconstpointer seen)
{
    return ((const BwRootSeen *)seen)->root.table >> 5;
}

static gboolean same_root(gconstpointer one, gconstpointer other)
{
    const BwRootSeen *a = one, *b = other;

    return a->root.table == b->root.table && a->root.paging == b->root.paging;
}

GHashTable *bw_roots_seen_new(void)
{
    return g_hash_table_new_full(hash_root, same_root, g_free, NULL);
}

void bw_roots_seen_note(GHashTable *roots_seen)
{
    BwRootSeen seen = {bw_current_root(), BW_PAGE_OF(bw_linear(bw_env->eip))};
    BwRootSeen *known;

    if (seen.root.paging == BW_PAGING_OFF) {
        return;
    }
    if ((known = g_hash_table_lookup(roots_seen, &seen))) {
        *known = seen;
    } else {
        g_hash_table_add(roots_seen, g_memdup2(&seen, sizeof(seen)));
    }
}
