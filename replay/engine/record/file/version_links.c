#include "engine/qemu.h"

#include "engine/format/page_versions.h"
#include "engine/record/file/version_links.h"
#include "engine/record/file/writer.h"

static sqlite3_stmt *find, *reseal;

void bw_version_links_open(sqlite3 *db)
{
    bw_writer_check(
        sqlite3_prepare_v2(db,
                           "SELECT * FROM page_versions WHERE (page, checkpoint) < (?, ?) "
                           "ORDER BY page DESC, checkpoint DESC",
                           -1, &find, NULL));
    bw_writer_check(sqlite3_prepare_v2(
        db, "UPDATE page_versions SET seal = ?3 WHERE page = ?1 AND checkpoint = ?2", -1, &reseal,
        NULL));
}

void bw_version_links_close(void)
{
    sqlite3_finalize(g_steal_pointer(&find));
    sqlite3_finalize(g_steal_pointer(&reseal));
}

typedef struct Row {
    int64_t page, checkpoint, content, seal;
} Row;

static bool find_before(int64_t page, int64_t checkpoint, Row *row)
{
    int result;

    sqlite3_bind_int64(find, 1, page);
    sqlite3_bind_int64(find, 2, checkpoint);
    if ((result = sqlite3_step(find)) == SQLITE_ROW) {
        *row = (Row){sqlite3_column_int64(find, 0), sqlite3_column_int64(find, 1),
                     sqlite3_column_int64(find, 2), sqlite3_column_int64(find, 3)};
    }
    bw_writer_check(result);
    sqlite3_reset(find);
    return result == SQLITE_ROW;
}

uint32_t bw_version_links_point_to(int64_t page, int64_t checkpoint)
{
    uint32_t link = bw_version_link(page, checkpoint);
    Row row;

    /* Before the first row comes the last. The only row of a table links to itself. */
    if (bw_writer_failure() ||
        (!find_before(page, checkpoint, &row) && !find_before(INT64_MAX, 0, &row))) {
        return link;
    }
    sqlite3_bind_int64(reseal, 1, row.page);
    sqlite3_bind_int64(reseal, 2, row.checkpoint);
    sqlite3_bind_int64(reseal, 3, bw_version_seal(row.page, row.checkpoint, row.content, link));
    bw_writer_check(sqlite3_step(reseal));
    sqlite3_reset(reseal);
    return bw_version_link_in(row.page, row.checkpoint, row.content, row.seal);
}
