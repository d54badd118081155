#include "engine/qemu.h"

#include "engine/format/page_versions.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/version_links.h"

typedef struct Row {
    int64_t page, checkpoint, content, seal;
} Row;

static bool find_before(int64_t page, int64_t checkpoint, Row *row)
{
    sqlite3_stmt *find =
        bw_sql_begin("SELECT * FROM page_versions WHERE (page, checkpoint) < (?, ?) "
                     "ORDER BY page DESC, checkpoint DESC");
    int result;

    bw_sql_put_number(page);
    bw_sql_put_number(checkpoint);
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
    bw_sql_begin("UPDATE page_versions SET seal = ?3 WHERE page = ?1 AND checkpoint = ?2");
    bw_sql_put_number(row.page);
    bw_sql_put_number(row.checkpoint);
    bw_sql_put_number(bw_version_seal(row.page, row.checkpoint, row.content, link));
    bw_sql_run();
    return bw_version_link_in(row.page, row.checkpoint, row.content, row.seal);
}
