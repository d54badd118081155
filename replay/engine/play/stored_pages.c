#include "engine/qemu.h"

#include "engine/cpu/steps.h"
#include "engine/log/versions.h"
#include "engine/memory/ram.h"
#include "engine/play/database.h"
#include "engine/play/failure.h"
#include "engine/play/reader.h"
#include "engine/play/stored_pages.h"

typedef enum { LIST, STORED, OLDER, BEFORE, AFTER, HASH, OWNER, CONTENT } Query;

#define VERSIONS "SELECT page, checkpoint, content, seal FROM page_versions "

static const char *const texts[] = {
    [LIST] = "SELECT pages FROM checkpoints WHERE id = ?",
    [STORED] = "SELECT page FROM page_versions WHERE checkpoint = ?",
    [OLDER] = "SELECT page FROM page_versions WHERE checkpoint < ?",
    [BEFORE] = VERSIONS "WHERE (page, checkpoint) <= (?, ?) ORDER BY page DESC, checkpoint DESC",
    [AFTER] = VERSIONS "WHERE (page, checkpoint) >= (?, ?) ORDER BY page, checkpoint",
    [HASH] = "SELECT hash FROM page_contents WHERE id = ?",
    [OWNER] = "SELECT id FROM page_contents WHERE hash = ?",
    [CONTENT] = "SELECT data, hash, base FROM page_contents WHERE id = ?",
};

static const uint8_t zeros[BW_PAGE_SIZE];

static sqlite3_stmt *query(Query which, int64_t first, int64_t second)
{
    static sqlite3_stmt *statements[ARRAY_SIZE(texts)];

    statements[which] = statements[which] ?: bw_database_prepare(texts[which]);
    return bw_database_query(statements[which], first, second);
}

static uint32_t page_count(void)
{
    return bw_ram_size() >> BW_PAGE_BITS;
}

void bw_read_stored_pages(uint32_t checkpoint, GArray *pages)
{
    BW_READING(checkpoint);

    g_array_set_size(pages, 0);
    for (sqlite3_stmt *rows = query(STORED, checkpoint, 0); bw_database_next_row(rows);) {
        uint64_t number = sqlite3_column_int64(rows, 0);
        uint32_t page = number;

        if (number >= page_count() || pages->len == page_count()) {
            bw_fail(BW_DAMAGED, bw_checkpoint_time(checkpoint), "a stored page lies outside RAM");
        }
        g_array_append_val(pages, page);
    }
}

/*
 * The row next to a key, if it is about this page. A search ends between two rows, and if damage
 * has misled it, one of them is the damaged one. So the seal counts even if the row is of another
 * page.
 */
static sqlite3_stmt *neighbour(Query side, uint32_t page, int64_t checkpoint)
{
    sqlite3_stmt *row = query(side, page, checkpoint);
    int64_t fields[4];

    if (!bw_database_next_row(row)) {
        return NULL;
    }
    for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
        fields[i] = sqlite3_column_int64(row, i);
    }
    if (fields[2] < 0 || fields[3] != bw_version_seal(fields[0], fields[1], fields[2])) {
        bw_fail(BW_DAMAGED, bw_now(), "a version of page %u fails its checksum", page);
    }
    return fields[0] == page ? row : NULL;
}

BwVersion bw_read_version(uint32_t page, uint32_t checkpoint)
{
    BW_READING(checkpoint);
    BwVersion version = {.end = MAX(checkpoint, bw_last_checkpoint()) + 1};
    sqlite3_stmt *row;

    if ((row = neighbour(BEFORE, page, checkpoint))) {
        version.first = sqlite3_column_int64(row, 1);
        version.content = sqlite3_column_int64(row, 2);
    }
    if ((row = neighbour(AFTER, page, (int64_t)checkpoint + 1))) {
        version.end = sqlite3_column_int64(row, 1);
    }
    return version;
}

static G_NORETURN void fail_on_content(int64_t content)
{
    bw_reader_check_kept();
    bw_fail(BW_DAMAGED, bw_now(), "page content %" PRId64 " is missing or fails its checksum",
            content);
}

static bool read_hash_column(sqlite3_stmt *row, int column, BwHash *hash)
{
    const void *stored = sqlite3_column_blob(row, column);

    return sqlite3_column_bytes(row, column) == sizeof(*hash) &&
           memcpy(hash, stored, sizeof(*hash));
}

BwHash bw_read_hash(int64_t content)
{
    BW_READING(BW_NO_CHECKPOINT);
    sqlite3_stmt *row;
    BwHash hash;

    if (!content) {
        return bw_hash(zeros, sizeof(zeros));
    }
    if (!bw_database_next_row(row = query(HASH, content, 0)) || !read_hash_column(row, 0, &hash)) {
        fail_on_content(content);
    }
    return hash;
}

BwHash bw_read_sound_hash(int64_t content)
{
    BW_READING(BW_NO_CHECKPOINT);
    BwHash hash = bw_read_hash(content);
    sqlite3_stmt *row = query(OWNER, 0, 0);

    /* SQLite's index has each hash too, and asking it costs less than unpacking the page. */
    sqlite3_bind_blob(row, 1, &hash, sizeof(hash), SQLITE_TRANSIENT);
    if (content && !(bw_database_next_row(row) && sqlite3_column_int64(row, 0) == content)) {
        fail_on_content(content);
    }
    return hash;
}

/* Appends a content's 4 KiB of data, and returns its row, or NULL. */
static sqlite3_stmt *append_data(int64_t content, GByteArray *out)
{
    sqlite3_stmt *row = query(CONTENT, content, 0);
    size_t start = out->len;
    const void *frame;

    if (!bw_database_next_row(row)) {
        return NULL;
    }
    frame = sqlite3_column_blob(row, 0);
    if (!bw_unpack(frame, sqlite3_column_bytes(row, 0), BW_PAGE_SIZE, out)) {
        return NULL;
    }
    return out->len == start + BW_PAGE_SIZE ? row : NULL;
}

/* NULL if it is damaged. */
static const uint8_t *load_content(int64_t content)
{
    static GByteArray *page;
    sqlite3_stmt *row;
    BwHash found, stored;
    int64_t base;

    if (!content) {
        return zeros;
    }
    page = page ? g_byte_array_set_size(page, 0) : g_byte_array_new();
    if (!(row = append_data(content, page)) || !read_hash_column(row, 1, &stored)) {
        return NULL;
    }
    if ((base = sqlite3_column_int64(row, 2))) {
        uint64_t *words;

        if (!append_data(base, page)) {
            return NULL;
        }
        words = (uint64_t *)page->data;
        for (unsigned i = 0; i < BW_PAGE_SIZE / 8; i++) {
            words[i] ^= words[BW_PAGE_SIZE / 8 + i];
        }
    }
    found = bw_hash(page->data, BW_PAGE_SIZE);
    return memcmp(&found, &stored, sizeof(found)) ? NULL : page->data;
}

const uint8_t *bw_read_content(int64_t content)
{
    BW_READING(BW_NO_CHECKPOINT);
    const uint8_t *page = load_content(content);

    if (!page) {
        fail_on_content(content);
    }
    return page;
}

/* NULL if it is damaged. */
static GArray *read_list(uint32_t checkpoint)
{
    sqlite3_stmt *row = query(LIST, checkpoint, 0);
    const void *stream;

    if (!bw_database_next_row(row)) {
        return NULL;
    }
    stream = sqlite3_column_blob(row, 0);
    return bw_list_unpack(stream, sqlite3_column_bytes(row, 0), page_count());
}

static void audit_page(BwListedPage listed, uint32_t checkpoint)
{
    BwVersion version = bw_read_version(listed.page, checkpoint);
    uint64_t time = bw_checkpoint_time(checkpoint);

    if (listed.page >= page_count() || version.first != checkpoint ||
        (uint64_t)version.content != listed.content) {
        bw_fail(BW_DAMAGED, time, "the checkpoint's version of page %" PRIu64 " is missing",
                listed.page);
    }
    if (!load_content(version.content)) {
        bw_fail(BW_DAMAGED, time,
                "page content %" PRId64 " is missing or fails its checksum, so the page at RAM "
                "offset %#" PRIx64 " is unknown until time %" PRIu64,
                version.content, listed.page * BW_PAGE_SIZE, bw_checkpoint_time(version.end));
    }
    bw_read_sound_hash(version.content);
}

/* A flight recorder keeps these from the checkpoints that it has dropped. They are in no list. */
static void audit_older_versions(uint32_t first)
{
    sqlite3_stmt *rows = query(OLDER, first, 0);

    for (uint32_t count = 0; count < page_count() && bw_database_next_row(rows); count++) {
        bw_read_content(bw_read_version(sqlite3_column_int64(rows, 0), first).content);
    }
}

void bw_audit_stored_pages(uint32_t checkpoint)
{
    /* They outlast a failure, which leaves from any depth. */
    static GArray *list, *rows;
    BW_READING(checkpoint);

    g_clear_pointer(&list, g_array_unref);
    list = read_list(checkpoint);
    rows = rows ?: g_array_new(false, false, sizeof(uint32_t));
    bw_read_stored_pages(checkpoint, rows);
    if (!list || list->len != rows->len) {
        bw_fail(BW_DAMAGED, bw_checkpoint_time(checkpoint), "the checkpoint's list of pages %s",
                list ? "differs from its page versions" : "fails its checksum");
    }
    for (unsigned i = 0; i < list->len; i++) {
        audit_page(g_array_index(list, BwListedPage, i), checkpoint);
    }
    if (checkpoint == bw_first_checkpoint()) {
        audit_older_versions(checkpoint);
    }
}
