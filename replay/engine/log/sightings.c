#include "engine/qemu.h"

#include "engine/cpu/steps.h"
#include "engine/log/sightings.h"

static guint hash_sighting(gconstpointer sighting)
{
    return ((const BwSighting *)sighting)->root.table >> 5;
}

static gboolean same_root(gconstpointer one, gconstpointer other)
{
    const BwSighting *a = one, *b = other;

    return a->root.table == b->root.table && a->root.paging == b->root.paging;
}

GHashTable *bw_sightings_new(void)
{
    return g_hash_table_new_full(hash_sighting, same_root, g_free, NULL);
}

void bw_sightings_note(GHashTable *sightings)
{
    BwSighting seen = {bw_current_root(), BW_PAGE_OF(bw_linear(bw_env->eip))};
    BwSighting *known;

    if (seen.root.paging == BW_PAGING_OFF) {
        return;
    }
    if ((known = g_hash_table_lookup(sightings, &seen))) {
        *known = seen;
    } else {
        g_hash_table_add(sightings, g_memdup2(&seen, sizeof(seen)));
    }
}
