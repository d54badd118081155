#include "engine/qemu.h"

#include "engine/format/waypoint.h"
#include "engine/passes/sections.h"
#include "engine/passes/timing/waypoint_contents.h"

typedef struct Content {
    uint64_t key, base;
    BwHash hash;
    GBytes *packed;
    /* The lists that name it, and the contents that have it as their base. */
    size_t holders;
} Content;

/* By their keys. */
static GTree *contents;
/* The key of each page's last content, which may have been released. */
static GHashTable *latest;
static size_t total_bytes;

static Content *find(uint64_t key)
{
    return g_tree_lookup(contents, GSIZE_TO_POINTER(key));
}

static size_t bytes_of(const Content *content)
{
    return sizeof(*content) + g_bytes_get_size(content->packed);
}

static void free_content(gpointer content)
{
    total_bytes -= bytes_of(content);
    g_bytes_unref(((Content *)content)->packed);
    g_free(content);
}

static gint by_key(gconstpointer one, gconstpointer other, gpointer data G_GNUC_UNUSED)
{
    return (one > other) - (one < other);
}

void bw_waypoint_contents_begin(void)
{
    g_clear_pointer(&contents, g_tree_unref);
    g_clear_pointer(&latest, g_hash_table_unref);
    contents = g_tree_new_full(by_key, NULL, NULL, free_content);
    latest = g_hash_table_new(NULL, NULL);
}

/* Makes the row a difference from the base, if that is much the smaller. */
static void subtract_if_close(BwWaypointContent *row, Content *base)
{
    static GByteArray *unpacked;
    const uint64_t *words;
    unsigned filled = 0, differing = 0;

    unpacked = unpacked ? g_byte_array_set_size(unpacked, 0) : g_byte_array_new();
    bw_unpack(g_bytes_get_data(base->packed, NULL), g_bytes_get_size(base->packed), sizeof(*row),
              unpacked);
    words = ((const BwWaypointContent *)unpacked->data)->words;
    for (size_t i = 0; i < ARRAY_SIZE(row->words); i++) {
        filled += row->words[i] != 0;
        differing += row->words[i] != words[i];
    }
    if (differing * 2 <= filled) {
        for (size_t i = 0; i < ARRAY_SIZE(row->words); i++) {
            row->words[i] ^= words[i];
        }
        row->base = base->key;
    }
}

static Content *pack(const uint8_t *bytes, BwHash hash, Content *previous)
{
    BwWaypointContent row = {0};
    Content *content;
    uint64_t key;

    memcpy(row.words, bytes, sizeof(row.words));
    if (previous) {
        subtract_if_close(&row, previous->base ? find(previous->base) : previous);
    }
    for (; (content = find(key = bw_waypoint_key(&row))); row.salt++) {
        if (!memcmp(&hash, &content->hash, sizeof(hash))) {
            return content;
        }
    }
    if (row.base) {
        find(row.base)->holders++;
    }
    content = g_new(Content, 1);
    *content = (Content){key, row.base, hash, bw_pack(&row, sizeof(row)), 0};
    total_bytes += bytes_of(content);
    g_tree_insert(contents, GSIZE_TO_POINTER(key), content);
    return content;
}

static void add_page(uint32_t page, const uint8_t *bytes, void *pages)
{
    BwHash hash = bw_hash(bytes, BW_PAGE_SIZE);
    Content *content = find(GPOINTER_TO_SIZE(g_hash_table_lookup(latest, GUINT_TO_POINTER(page))));

    if (!content || memcmp(&hash, &content->hash, sizeof(hash))) {
        content = pack(bytes, hash, content);
        g_hash_table_insert(latest, GUINT_TO_POINTER(page), GSIZE_TO_POINTER(content->key));
    }
    content->holders++;
    g_array_append_vals(pages, (&(BwWaypointPage){page, content->key}), 1);
}

static gint by_page(gconstpointer one, gconstpointer other)
{
    uint64_t a = ((const BwWaypointPage *)one)->page, b = ((const BwWaypointPage *)other)->page;

    return (a > b) - (a < b);
}

GArray *bw_waypoint_contents_add(const BwOverlay *overlay)
{
    GArray *pages = g_array_new(false, false, sizeof(BwWaypointPage));

    bw_overlay_visit(overlay, add_page, pages);
    g_array_sort(pages, by_page);
    total_bytes += pages->len * sizeof(BwWaypointPage);
    return pages;
}

static void release(uint64_t key)
{
    Content *content = find(key);

    if (content && !--content->holders) {
        release(content->base);
        g_tree_remove(contents, GSIZE_TO_POINTER(key));
    }
}

void bw_waypoint_contents_release(GArray *pages)
{
    for (unsigned i = 0; i < pages->len; i++) {
        release(g_array_index(pages, BwWaypointPage, i).key);
    }
    total_bytes -= pages->len * sizeof(BwWaypointPage);
    g_array_unref(pages);
}

size_t bw_waypoint_contents_bytes(void)
{
    return total_bytes;
}

static gboolean report_one(gpointer key G_GNUC_UNUSED, gpointer value, gpointer out)
{
    const Content *content = value;

    bw_add_section(out, &content->key, sizeof(content->key));
    bw_add_section(out, g_bytes_get_data(content->packed, NULL), g_bytes_get_size(content->packed));
    return false;
}

void bw_waypoint_contents_report(GByteArray *out)
{
    g_tree_foreach(contents, report_one, out);
}
