#include "engine/qemu.h"

#include "engine/record/file/checksums.h"

/* clang-format off */
#define PRIME "2147483647"
#define TERM(column, factor) " + (" column " % " PRIME " + 1) * " #factor

#define CONSOLE(row) TERM(row ".time", 48271) TERM(row ".byte", 48428193)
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
