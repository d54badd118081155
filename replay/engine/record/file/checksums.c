#include "engine/qemu.h"

#include "engine/record/file/checksums.h"
#include "engine/record/file/connection.h"
#include "engine/record/file/job.h"

/* clang-format off */
#define MODULUS 2147483647
#define TIME_FACTOR 48271
#define BYTE_FACTOR 48428193

#define PRIME G_STRINGIFY(MODULUS)
#define TERM(column, factor) " + (" column " % " PRIME " + 1) * " G_STRINGIFY(factor)

#define CONSOLE(row) TERM(row ".time", TIME_FACTOR) TERM(row ".byte", BYTE_FACTOR)
#define SIGHTING(row)                                                                              \
    TERM(row ".interval", 48271) TERM(row ".address", 48428193)                                    \
    TERM(row ".paging", 16807) TERM(row ".exit_page", 69621)

#define TRIGGER(table, event, sign, terms)                                                         \
    "CREATE TEMP TRIGGER " table "_" event " AFTER " event " ON " table " BEGIN "                  \
    "UPDATE checksums SET sum = sum " sign " (SELECT n * n % " PRIME " FROM "                      \
    "(SELECT (" terms ") % " PRIME " AS n)) WHERE name = '" table "'; END;"

const char bw_checksum_triggers[] =
    TRIGGER("console", "insert", "+", CONSOLE("new"))
    TRIGGER("console", "delete", "-", CONSOLE("old"))
    TRIGGER("root_sightings", "insert", "+", SIGHTING("new"))
    TRIGGER("root_sightings", "delete", "-", SIGHTING("old"));
/* clang-format on */

void bw_store_console(const GArray *bytes)
{
    int64_t sum = 0;

    if (!bytes->len) {
        return;
    }
    bw_sql_execute("DROP TRIGGER console_insert");
    for (unsigned i = 0; i < bytes->len; i++) {
        BwConsoleByte row = g_array_index(bytes, BwConsoleByte, i);
        uint64_t n =
            ((row.time % MODULUS + 1) * TIME_FACTOR + (row.byte + 1ull) * BYTE_FACTOR) % MODULUS;

        sum += n * n % MODULUS;
        bw_sql_begin("INSERT INTO console VALUES (?, ?)");
        bw_sql_put_number(row.time);
        bw_sql_put_number(row.byte);
        bw_sql_run();
    }
    bw_sql_execute(TRIGGER("console", "insert", "+", CONSOLE("new")));
    bw_sql_begin("UPDATE checksums SET sum = sum + ? WHERE name = 'console'");
    bw_sql_put_number(sum);
    bw_sql_run();
}
