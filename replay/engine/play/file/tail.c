#include "engine/qemu.h"

#include "engine/format/limits.h"
#include "engine/machine/memory/ram.h"
#include "engine/play/file/database.h"
#include "engine/play/file/failure.h"
#include "engine/play/file/tail.h"

static BwTail tail;
static bool is_loaded;

const BwTail *bw_tail_load(uint32_t interval, uint64_t start)
{
    static sqlite3_stmt *rows;
    GByteArray *reach = g_byte_array_new();
    BW_DEFER(g_byte_array_unref, reach);
    bool sound = true;

    is_loaded = false;
    tail.log = tail.log ? g_byte_array_set_size(tail.log, 0) : g_byte_array_new();
    rows = rows
               ?: bw_database_prepare("SELECT data, reach FROM tail WHERE interval = ? "
                                      "ORDER BY part");
    for (bw_database_query(rows, interval, 0); sound && bw_database_next_row(rows);) {
        g_byte_array_set_size(reach, 0);
        sound =
            bw_database_unpack(rows, 0, BW_LARGEST_LOG(bw_ram_size()) - tail.log->len, tail.log) &&
            (sqlite3_column_type(rows, 1) == SQLITE_NULL ||
             bw_database_unpack(rows, 1, sizeof(BwReach) + BW_LARGEST_STATE, reach));
    }
    if ((sound &= reach->len >= sizeof(BwReach))) {
        memcpy(&tail.reach, reach->data, sizeof(BwReach));
    }
    if (!sound || tail.reach.interval != interval || tail.reach.events > BW_MOST_EVENTS) {
        bw_fail(BW_DAMAGED, start, "the log after the last checkpoint fails its checksum");
    }
    g_clear_pointer(&tail.cpu, g_bytes_unref);
    if (reach->len > sizeof(BwReach)) {
        tail.cpu = g_bytes_new(reach->data + sizeof(BwReach), reach->len - sizeof(BwReach));
    }
    is_loaded = true;
    return &tail;
}

const BwTail *bw_tail_of(uint32_t interval)
{
    return is_loaded && tail.reach.interval == interval ? &tail : NULL;
}
