#include "engine/qemu.h"

#include "engine/format/packing.h"
#include "engine/format/page_versions.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/flight_recorder.h"
#include "engine/record/file/page_copies.h"
#include "engine/record/file/page_store.h"
#include "engine/record/file/version_links.h"

#define WORDS (BW_PAGE_SIZE / 8)

/* A number is never used again, since a reader may remember what it stood for. */
static int64_t last_content;
/* Each page's content at the last checkpoint. */
static int64_t *contents;

void bw_page_store_init(uint64_t ram_size)
{
    contents = g_new0(int64_t, ram_size >> BW_PAGE_BITS);
}

/* Reads the content that a successor of this one would build on, and returns its number, or 0. */
static int64_t read_base(int64_t content, GByteArray *base)
{
    sqlite3_stmt *row =
        bw_sql_begin("SELECT id, data FROM page_contents "
                     "WHERE id = (SELECT coalesce(base, id) FROM page_contents WHERE id = ?)");
    int64_t id = 0;

    bw_sql_put_number(content);
    g_byte_array_set_size(base, 0);
    if (content && sqlite3_step(row) == SQLITE_ROW) {
        const void *frame = sqlite3_column_blob(row, 1);

        if (bw_unpack(frame, sqlite3_column_bytes(row, 1), BW_PAGE_SIZE, base) &&
            base->len == BW_PAGE_SIZE) {
            id = sqlite3_column_int64(row, 0);
        }
    }
    sqlite3_reset(row);
    return id;
}

/* Turns `base` into its difference from the page, and returns whether that is much the smaller. */
static bool subtract(const uint64_t *page, uint64_t *base)
{
    unsigned filled = 0, differing = 0;

    for (unsigned i = 0; i < WORDS; i++) {
        base[i] ^= page[i];
        filled += page[i] != 0;
        differing += base[i] != 0;
    }
    return differing * 2 <= filled;
}

static int64_t store_content(const uint8_t *page, int64_t previous)
{
    static GByteArray *difference;
    int64_t id, base;
    BwHash hash;

    if (buffer_is_zero(page, BW_PAGE_SIZE)) {
        return 0;
    }
    hash = bw_hash(page, BW_PAGE_SIZE);
    bw_sql_begin("SELECT id FROM page_contents WHERE hash = ?");
    bw_sql_put_blob(&hash, sizeof(hash));
    if ((id = bw_sql_run())) {
        return id;
    }
    difference = difference ?: g_byte_array_new();
    base = read_base(previous, difference);
    if (base && !subtract((const uint64_t *)page, (uint64_t *)difference->data)) {
        base = 0;
    }
    bw_sql_begin("INSERT INTO page_contents VALUES (?, ?, nullif(?, 0), ?)");
    bw_sql_put_number(++last_content);
    bw_sql_put_blob(&hash, sizeof(hash));
    bw_sql_put_number(base);
    bw_sql_put_packed(base ? difference->data : page, BW_PAGE_SIZE);
    bw_sql_run();
    bw_flight_recorder_hold(base);
    return last_content;
}

GBytes *bw_store_pages(const BwJob *job, int64_t checkpoint)
{
    g_autoptr(GArray) list = g_array_sized_new(false, false, sizeof(BwListedPage), job->pages->len);

    for (unsigned i = 0; i < job->pages->len && !bw_writer_failure(); i++) {
        uint32_t page = g_array_index(job->pages, uint32_t, i);
        uint32_t link = bw_version_links_point_to(page, checkpoint);

        contents[page] = store_content(bw_page_copies_take(job->copies), contents[page]);
        g_array_append_vals(list, (&(BwListedPage){page, contents[page]}), 1);
        bw_sql_begin("INSERT INTO page_versions VALUES (?, ?, ?, ?)");
        bw_sql_put_number(page);
        bw_sql_put_number(checkpoint);
        bw_sql_put_number(contents[page]);
        bw_sql_put_number(bw_version_seal(page, checkpoint, contents[page], link));
        bw_sql_run();
        bw_flight_recorder_hold(contents[page]);
    }
    return bw_list_pack(list);
}
