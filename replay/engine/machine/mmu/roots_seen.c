#include "engine/qemu.h"

#include "engine/machine/mmu/roots_seen.h"
#include "engine/machine/tcg/steps.h"

static guint hash_sighting(gconstpointer sighting)
{
    return ((const BwRootSeen *)sighting)->root.table >> 5;
}

static gboolean same_root(gconstpointer one, gconstpointer other)
{
    const BwRootSeen *a = one, *b = other;

    return a->root.table == b->root.table && a->root.paging == b->root.paging;
}

GHashTable *bw_roots_seen_new(void)
{
    return g_hash_table_new_full(hash_sighting, same_root, g_free, NULL);
}

void bw_roots_seen_note(GHashTable *sightings)
{
    BwRootSeen seen = {bw_current_root(), BW_PAGE_OF(bw_linear(bw_env->eip))};
    BwRootSeen *known;

    if (seen.root.paging == BW_PAGING_OFF) {
        return;
    }
    if ((known = g_hash_table_lookup(sightings, &seen))) {
        *known = seen;
    } else {
        g_hash_table_add(sightings, g_memdup2(&seen, sizeof(seen)));
    }
}
