#include "engine/qemu.h"

#include "engine/format/page_versions.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/version_rows.h"
#include "engine/record/file/writer.h"

#define NO_PAGE UINT64_MAX

/* Only a page's last row ever gets a new link, so the file need not be asked for any row. */
typedef struct LastRow {
    int64_t content;
    uint32_t checkpoint, link;
} LastRow;

static LastRow *last_rows;
static unsigned long *has_rows;
static uint64_t page_count;
/* The page whose last row is not in the file yet, since the next new row may change its link. */
static uint64_t unwritten = NO_PAGE;

void bw_version_rows_init(uint64_t ram_size)
{
    page_count = ram_size >> BW_PAGE_BITS;
    last_rows = g_new0(LastRow, page_count);
    has_rows = bitmap_new(page_count);
}

static void write_last_row(const char *statement, uint64_t page)
{
    const LastRow *row = &last_rows[page];

    bw_sql_begin(statement);
    bw_sql_put_number(page);
    bw_sql_put_number(row->checkpoint);
    bw_sql_put_number(row->content);
    bw_sql_put_number(bw_version_seal(page, row->checkpoint, row->content, row->link));
    bw_sql_run();
}

static void insert_unwritten(void)
{
    if (unwritten != NO_PAGE) {
        write_last_row("INSERT INTO page_versions VALUES (?, ?, ?, ?)", unwritten);
        unwritten = NO_PAGE;
    }
}

/* The highest page below `end` that has rows. Before the first row comes the last. */
static uint64_t page_before(uint64_t end)
{
    uint64_t page = find_last_bit(has_rows, end);

    if (page == end && (page = find_last_bit(has_rows, page_count)) == page_count) {
        return NO_PAGE;
    }
    return page;
}

/* Gives the page's last row this link, and returns its former one. */
static uint32_t relink(uint64_t page, uint32_t link)
{
    uint32_t former = last_rows[page].link;

    last_rows[page].link = link;
    if (link != former && page != unwritten) {
        write_last_row("UPDATE page_versions SET seal = ?4 WHERE page = ?1 AND checkpoint = ?2",
                       page);
    }
    return former;
}

void bw_version_rows_add(GArray *list, int64_t checkpoint)
{
    g_array_sort(list, bw_list_by_page);
    for (unsigned i = 0; i < list->len; i++) {
        const BwListedPage *listed = &g_array_index(list, BwListedPage, i);
        uint64_t before = page_before(listed->page + 1);
        uint32_t link = bw_version_link(listed->page, checkpoint);

        /* The only row of a table links to itself. */
        link = before == NO_PAGE ? link : relink(before, link);
        insert_unwritten();
        last_rows[listed->page] = (LastRow){listed->content, checkpoint, link};
        set_bit(listed->page, has_rows);
        unwritten = listed->page;
        if (bw_writer_wants_a_break()) {
            insert_unwritten();
            bw_writer_take_a_break();
        }
    }
    insert_unwritten();
}

void bw_version_rows_start_at(uint64_t page, int64_t checkpoint)
{
    relink(page_before(page), bw_version_link(page, checkpoint));
}
