#include "engine/qemu.h"

#include "engine/record/file/layout.h"

/* Two fillers overflow a page. SQLite does not join pages again when rows only shrink. */
#define FILLER "zeroblob(9000)"

/* clang-format off */
#define SPLIT(table, columns, fillers)                                                             \
    "CREATE TEMP TABLE kept AS SELECT rowid AS at, " columns " FROM " table " LIMIT 2;"            \
    "UPDATE " table " SET (" columns ") = (" fillers ") WHERE rowid IN (SELECT at FROM kept);"     \
    "UPDATE " table " SET (" columns ") = (SELECT " columns " FROM kept "                          \
    "WHERE at = " table ".rowid) WHERE rowid IN (SELECT at FROM kept);"                            \
    "DROP TABLE kept;"

const char *bw_layout_script(int64_t checkpoint)
{
    switch (checkpoint) {
    case 1:
        return "DELETE FROM spare_pages WHERE id = 1;"
               SPLIT("checkpoints", "cpu, tlb, memory_map, pages", FILLER ", x'', x'', x''")
               SPLIT("page_contents", "data", FILLER);
    case 2:
        return "DELETE FROM spare_pages WHERE id = 2;"
               SPLIT("event_chunks", "data", FILLER)
               SPLIT("untimed_chunks", "data", FILLER);
    default:
        return "";
    }
}
/* clang-format on */
