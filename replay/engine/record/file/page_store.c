#include "engine/qemu.h"

#include "engine/format/contents.h"
#include "engine/format/page_versions.h"
#include "engine/process/cache.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/flight_recorder.h"
#include "engine/record/file/known_contents.h"
#include "engine/record/file/page_copies.h"
#include "engine/record/file/page_store.h"
#include "engine/record/file/version_rows.h"
#include "engine/record/file/writer.h"

#define WORDS (BW_PAGE_SIZE / 8)
/* A checkpoint that stores this many pages again makes its interval last for seconds. */
#define PAGES_FOR_HASTE 12000

/* A number is never used again, since a reader may remember what it stood for. */
static int64_t last_content;
/* For each page, the base that its next content would build on, or 0, and a sample of the page. */
static struct Base {
    int64_t id;
    uint64_t sample;
} * bases;
/* Some bases, unpacked, each in the place that its number gives. */
static struct Unpacked {
    int64_t id;
    uint64_t words[WORDS];
} * unpacked;

void bw_page_store_init(uint64_t ram_size)
{
    bases = g_new0(struct Base, ram_size >> BW_PAGE_BITS);
    unpacked = g_malloc0(BW_CACHE_FOR_BASES);
    bw_known_contents_init();
    bw_version_rows_init(ram_size);
}

static struct Unpacked *place_for(int64_t base)
{
    return &unpacked[base % (BW_CACHE_FOR_BASES / sizeof(*unpacked))];
}

static void keep_unpacked(int64_t base, const void *page)
{
    place_for(base)->id = base;
    memcpy(place_for(base)->words, page, BW_PAGE_SIZE);
}

/* NULL if it cannot be read. */
static const uint64_t *read_base(int64_t base)
{
    struct Unpacked *place = place_for(base);

    if (place->id != base) {
        sqlite3_stmt *row = bw_sql_begin("SELECT data FROM page_contents WHERE id = ?");

        *place = (struct Unpacked){0};
        bw_sql_put_number(base);
        if (sqlite3_step(row) == SQLITE_ROW) {
            const void *frame = sqlite3_column_blob(row, 0);

            if (bw_content_apply(frame, sqlite3_column_bytes(row, 0), (uint8_t *)place->words)) {
                place->id = base;
            }
        }
        sqlite3_reset(row);
    }
    return place->id == base ? place->words : NULL;
}

/* Returns whether the difference is much the smaller. */
static bool subtract(const uint64_t *page, const uint64_t *base, uint64_t *difference)
{
    unsigned filled = 0, differing = 0;

    for (unsigned i = 0; i < WORDS; i++) {
        difference[i] = base[i] ^ page[i];
        filled += page[i] != 0;
        differing += difference[i] != 0;
    }
    return differing * 2 <= filled;
}

/* A byte for each of eight words. */
static uint64_t sample_of(const uint8_t *page)
{
    uint64_t sample = 0;

    for (unsigned at = 0; at < BW_PAGE_SIZE; at += BW_PAGE_SIZE / 8 + 8) {
        sample = sample << 8 | ldq_le_p(page + at) * 0x9e3779b97f4a7c15 >> 56;
    }
    return sample;
}

/* It spares reading the base of a page that has been put to another use. */
static bool may_be_alike(uint64_t sample, uint64_t other)
{
    uint64_t difference = sample ^ other;

    return memchr(&difference, 0, sizeof(difference));
}

static BwContent store_content(const uint8_t *page, int64_t base, bool in_haste)
{
    uint64_t difference[WORDS];
    const uint64_t *base_words;
    BwContent content = {0};
    BwHash hash;

    if (buffer_is_zero(page, BW_PAGE_SIZE)) {
        return content;
    }
    hash = bw_hash(page, BW_PAGE_SIZE);
    if (bw_known_contents_find(&hash, &content)) {
        return content;
    }
    base_words = base ? read_base(base) : NULL;
    if (!base_words || !subtract((const uint64_t *)page, base_words, difference)) {
        base = 0;
    }
    bw_sql_begin("INSERT INTO page_contents VALUES (?, ?, nullif(?, 0), ?)");
    bw_sql_put_number(++last_content);
    bw_sql_put_blob(&hash, sizeof(hash));
    bw_sql_put_number(base);
    bw_sql_give_bytes(bw_content_pack(base ? (const uint8_t *)difference : page, in_haste));
    bw_sql_run();
    bw_flight_recorder_hold(base);
    if (!base) {
        keep_unpacked(last_content, page);
    }
    content = (BwContent){last_content, base ?: last_content};
    bw_known_contents_add(&hash, content);
    return content;
}

GBytes *bw_store_pages(const BwJob *job, int64_t checkpoint)
{
    g_autoptr(GArray) list = g_array_sized_new(false, false, sizeof(BwListedPage), job->pages->len);
    GBytes *packed;

    for (unsigned i = 0; i < job->pages->len && !bw_writer_failure(); i++) {
        uint32_t page = g_array_index(job->pages, uint32_t, i);
        const uint8_t *bytes = bw_page_copies_take(job->copies);
        uint64_t sample = sample_of(bytes);
        int64_t base = may_be_alike(sample, bases[page].sample) ? bases[page].id : 0;
        BwContent content = store_content(bytes, base, job->work.charged_pages >= PAGES_FOR_HASTE);

        bw_dma_pages_compare(job->dma_pages, page, bytes, job->log);
        bases[page] = (struct Base){content.base, sample};
        g_array_append_vals(list, (&(BwListedPage){page, content.id}), 1);
        bw_flight_recorder_hold(content.id);
        if (bw_writer_wants_a_break()) {
            bw_writer_take_a_break();
        }
    }
    packed = bw_list_pack(list);
    bw_version_rows_add(list, checkpoint);
    return packed;
}
