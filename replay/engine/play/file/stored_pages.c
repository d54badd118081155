#include "engine/qemu.h"

#include "engine/format/contents.h"
#include "engine/format/gaps.h"
#include "engine/format/limits.h"
#include "engine/format/page_versions.h"
#include "engine/machine/clock.h"
#include "engine/machine/memory/ram.h"
#include "engine/play/file/database.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/reader.h"
#include "engine/play/file/stored_pages.h"

typedef enum {
    LIST,
    STORED,
    OLDER,
    BEFORE,
    AFTER,
    FIRST,
    LAST,
    HASH,
    ROWS_HASH,
    CONTENT,
    BASE
} Query;

#define VERSIONS "SELECT page, checkpoint, content, seal FROM page_versions "
#define FROM_ID_ON " WHERE id >= ? ORDER BY id"

static const char *const texts[] = {
    [LIST] = "SELECT pages FROM checkpoints WHERE id = ?",
    [STORED] = "SELECT page FROM page_versions WHERE checkpoint = ?",
    [OLDER] = "SELECT page FROM page_versions WHERE checkpoint < ?",
    [BEFORE] = VERSIONS "WHERE (page, checkpoint) <= (?, ?) ORDER BY page DESC, checkpoint DESC",
    [AFTER] = VERSIONS "WHERE (page, checkpoint) >= (?, ?) ORDER BY page, checkpoint",
    [FIRST] = VERSIONS "ORDER BY page, checkpoint",
    [LAST] = VERSIONS "ORDER BY page DESC, checkpoint DESC",
    [HASH] = "SELECT id, hash FROM page_contents INDEXED BY page_hashes" FROM_ID_ON,
    [ROWS_HASH] = "SELECT id, hash FROM page_contents NOT INDEXED" FROM_ID_ON,
    [CONTENT] = "SELECT id, hash, data, base FROM page_contents NOT INDEXED" FROM_ID_ON,
    [BASE] = "SELECT id, hash, data FROM page_contents NOT INDEXED" FROM_ID_ON,
};

static sqlite3_stmt *statements[ARRAY_SIZE(texts)];
static const uint8_t zeros[BW_PAGE_SIZE];

static sqlite3_stmt *query(Query which, int64_t first, int64_t second)
{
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

typedef struct Row {
    int64_t page, checkpoint, content, seal;
} Row;

static bool precedes(Row one, Row other)
{
    return one.page != other.page ? one.page < other.page : one.checkpoint < other.checkpoint;
}

static G_NORETURN void fail_on_version(uint32_t page)
{
    bw_fail(BW_DAMAGED, bw_now(), "a version of page %u is missing or fails its checksum", page);
}

/* The row on one side of a key. The rows form a ring, so past an end it is that at the other. */
static Row neighbour(Query side, Query other_end, Row key)
{
    sqlite3_stmt *row = query(side, key.page, key.checkpoint);

    if (!bw_database_next_row(row) && !bw_database_next_row(row = query(other_end, 0, 0))) {
        fail_on_version(key.page);
    }
    return (Row){sqlite3_column_int64(row, 0), sqlite3_column_int64(row, 1),
                 sqlite3_column_int64(row, 2), sqlite3_column_int64(row, 3)};
}

/* Damage can mislead a search. So the two rows must lie around the key, with none between them. */
static bool enclose(Row before, Row after, Row key)
{
    uint32_t link = bw_version_link(after.page, after.checkpoint);
    bool above = !precedes(key, before), below = precedes(key, after);

    return (precedes(before, after) ? above && below : above || below) && before.content >= 0 &&
           before.seal == bw_version_seal(before.page, before.checkpoint, before.content, link);
}

BwVersion bw_read_version(uint32_t page, uint32_t checkpoint)
{
    BW_READING(checkpoint);
    BwVersion version = {.end = MAX(checkpoint, bw_last_checkpoint()) + 1};
    Row key = {.page = page, .checkpoint = checkpoint};
    Row before = neighbour(BEFORE, LAST, key);
    Row after = neighbour(AFTER, FIRST, (Row){.page = page, .checkpoint = key.checkpoint + 1});

    if (!enclose(before, after, key)) {
        fail_on_version(page);
    }
    if (before.page == page && before.checkpoint <= checkpoint) {
        version.first = before.checkpoint;
        version.content = before.content;
    }
    if (after.page == page && after.checkpoint > checkpoint) {
        version.end = after.checkpoint;
    }
    return version;
}

static G_NORETURN void fail_on_content(int64_t content)
{
    bw_reader_check_kept();
    bw_fail(BW_DAMAGED, bw_now(), "page content %" PRId64 " is missing or fails its checksum",
            content);
}

/* NULL if there is none. A checkpoint's contents are mostly in order, and so need no search. */
static sqlite3_stmt *row_of(Query from, int64_t content)
{
    sqlite3_stmt *row = statements[from];

    if (!sqlite3_stmt_busy(row) || sqlite3_column_int64(row, 0) != content - 1) {
        row = query(from, content, 0);
    }
    return bw_database_next_row(row) && sqlite3_column_int64(row, 0) == content ? row : NULL;
}

static bool hash_in(sqlite3_stmt *row, BwHash *hash)
{
    const void *stored = row ? sqlite3_column_blob(row, 1) : NULL;

    return stored && sqlite3_column_bytes(row, 1) == sizeof(*hash) &&
           memcpy(hash, stored, sizeof(*hash));
}

BwHash bw_read_hash(int64_t content)
{
    BW_READING(BW_NO_CHECKPOINT);
    BwHash hash;

    if (!content) {
        return bw_hash(zeros, sizeof(zeros));
    }
    if (!hash_in(row_of(HASH, content), &hash)) {
        fail_on_content(content);
    }
    return hash;
}

/* A content's row and SQLite's index both have its number and hash. So damage to either shows. */
static bool has_hash(Query from, int64_t content, const BwHash *hash)
{
    BwHash stored;

    return hash_in(row_of(from, content), &stored) && !memcmp(&stored, hash, sizeof(stored));
}

BwHash bw_read_sound_hash(int64_t content)
{
    BW_READING(BW_NO_CHECKPOINT);
    BwHash hash = bw_read_hash(content);

    if (content && !has_hash(ROWS_HASH, content, &hash)) {
        fail_on_content(content);
    }
    return hash;
}

static bool apply_data(sqlite3_stmt *row, uint8_t *page)
{
    const void *frame = row ? sqlite3_column_blob(row, 2) : NULL;

    return frame && bw_content_apply(frame, sqlite3_column_bytes(row, 2), page);
}

/* NULL if it is damaged. */
static const uint8_t *load_content(int64_t content)
{
    static uint8_t page[BW_PAGE_SIZE] QEMU_ALIGNED(64);
    sqlite3_stmt *row;
    BwHash found, stored;
    int64_t base;

    if (!content) {
        return zeros;
    }
    memset(page, 0, sizeof(page));
    row = row_of(CONTENT, content);
    if (!apply_data(row, page) || !hash_in(row, &stored) ||
        ((base = sqlite3_column_int64(row, 3)) && !apply_data(row_of(BASE, base), page))) {
        return NULL;
    }
    found = bw_hash(page, sizeof(page));
    return !memcmp(&found, &stored, sizeof(found)) && has_hash(HASH, content, &found) ? page : NULL;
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

GArray *bw_read_page_list(uint32_t checkpoint)
{
    BW_READING(checkpoint);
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
}

/* A flight recorder keeps these from the checkpoints that it has dropped. They are in no list. */
static void audit_older_versions(uint32_t first)
{
    sqlite3_stmt *rows = query(OLDER, first, 0);

    for (uint32_t count = 0; count < page_count() && bw_database_next_row(rows); count++) {
        bw_read_content(bw_read_version(sqlite3_column_int64(rows, 0), first).content);
    }
}

static void unref_if_any(GArray *array)
{
    g_clear_pointer(&array, g_array_unref);
}

void bw_audit_stored_pages(uint32_t checkpoint)
{
    BW_READING(checkpoint);
    GArray *list = bw_read_page_list(checkpoint);
    BW_DEFER(unref_if_any, list);
    GArray *rows = g_array_new(false, false, sizeof(uint32_t));
    BW_DEFER(g_array_unref, rows);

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

void bw_fill_gaps(uint32_t interval, GByteArray *log, const GByteArray *gaps)
{
    GArray *list = bw_read_page_list(interval + 1);
    BW_DEFER(unref_if_any, list);
    const BwGap *gap = (const BwGap *)gaps->data;
    bool sound = list && list->len && bw_gaps_open(log, gaps, BW_LARGEST_LOG(bw_ram_size()));

    if (sound) {
        g_array_sort(list, bw_list_by_page);
    }
    for (size_t left = gaps->len / sizeof(BwGap); sound && left--; gap++) {
        const BwListedPage *listed = bsearch(&(BwListedPage){.page = gap->page}, list->data,
                                             list->len, sizeof(*listed), bw_list_by_page);

        if ((sound = listed)) {
            memcpy(log->data + gap->offset, bw_read_content(listed->content), BW_PAGE_SIZE);
        }
    }
    if (!sound) {
        bw_fail(BW_DAMAGED, bw_checkpoint_time(interval),
                "the pages that the interval's log leaves out are missing");
    }
}
