#include <zlib.h>

#include "engine/format/page_versions.h"

/* The largest prime that SQLite stores in three bytes. */
#define SEAL_MODULUS 8388593
/* Pages that all differ never pack better than this. */
#define BEST_RATIO 64

uint32_t bw_version_link(uint64_t page, uint64_t checkpoint)
{
    return (page * 65537 + checkpoint * 257) % SEAL_MODULUS;
}

uint32_t bw_version_seal(uint64_t page, uint64_t checkpoint, uint64_t content, uint32_t link)
{
    return (page * 8191 + checkpoint * 131071 + content * 524287 + 1 + link) % SEAL_MODULUS;
}

int bw_list_by_page(const void *one, const void *other)
{
    const BwListedPage *a = one, *b = other;

    return (a->page > b->page) - (a->page < b->page);
}

GBytes *bw_list_pack(const GArray *list)
{
    size_t size = list->len * sizeof(BwListedPage);
    uLongf packed = compressBound(size);
    uint8_t *stream = g_malloc(packed);
    int result = compress2(stream, &packed, (const uint8_t *)list->data, size, Z_BEST_SPEED);

    g_assert(result == Z_OK);
    return g_bytes_new_take(stream, packed);
}

GArray *bw_list_unpack(const void *stream, size_t size, size_t most)
{
    size_t room = MIN(most, size * BEST_RATIO / sizeof(BwListedPage));
    g_autoptr(GArray) list = g_array_sized_new(false, false, sizeof(BwListedPage), room);
    uLongf unpacked = room * sizeof(BwListedPage);

    if (!room || uncompress((uint8_t *)list->data, &unpacked, stream, size) != Z_OK ||
        unpacked % sizeof(BwListedPage)) {
        return NULL;
    }
    return g_array_set_size(g_steal_pointer(&list), unpacked / sizeof(BwListedPage));
}
