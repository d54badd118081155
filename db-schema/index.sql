-- What the indexer derives by replaying. It can be dropped and built again. It counts only while
-- the fact indexed_until is there, which repeats index_reach. The index of a live or a read-only
-- recording is a file of its own in the cache folder, with just these tables. Each transaction
-- leaves the whole index of a recording that ends earlier.

DROP VIEW IF EXISTS pte_changes_hex;
DROP VIEW IF EXISTS pte_changes;
DROP TABLE IF EXISTS pte_runs;
DROP TABLE IF EXISTS root_changes;
DROP TABLE IF EXISTS link_changes;
DROP TABLE IF EXISTS table_births;
DROP TABLE IF EXISTS table_links;
DROP TABLE IF EXISTS written_bytes;
DROP TABLE IF EXISTS index_gaps;
DROP TABLE IF EXISTS idle_roots;
DROP TABLE IF EXISTS last_births;
DROP TABLE IF EXISTS index_reach;
DROP TABLE IF EXISTS index_checksums;

-- Every change to a page-table entry. A row stands for the changes to `count` entries in a row,
-- and the view pte_changes has them one by one. An entry that was filled before the recording's
-- start has a change by 'unknown', one step before the start, in which only `new` means anything.
CREATE TABLE pte_runs (
    entry  INTEGER NOT NULL,         -- the first entry's guest-physical address
    count  INTEGER NOT NULL,         -- 1; or 4 or 16 entries of 8 bytes, aligned to their whole size
    time   INTEGER NOT NULL,         -- the moment before the step that changed the first
    turn   INTEGER NOT NULL,         -- orders the changes to one entry within a step
    pace   INTEGER NOT NULL,         -- the steps from one change to the next, at most 4096
    level  INTEGER NOT NULL,         -- 1 is a PTE; in recursive tables, the highest that applies
    old    INTEGER NOT NULL,
    new    INTEGER NOT NULL,
    rises  INTEGER NOT NULL,         -- bit 0: `old` grows by 4096 with each entry; bit 1: `new` does
    writer INTEGER NOT NULL,
    rip    INTEGER NOT NULL,
    cr3    INTEGER NOT NULL,         -- the address space that was active, not always the entry's
    cpu    INTEGER NOT NULL,         -- the CPU that made the change; for DMA, the one that was running
    origin INTEGER NOT NULL,         -- 1 if the frame was no table yet, so `old` is no entry
    -- Where the entry points, if it is present and did not point there before; else NULL.
    target INTEGER GENERATED ALWAYS AS
           (CASE WHEN new & 1 AND (origin OR (old | new) & ~(old & new) & 0xFFFFFFFFFF081)
            THEN new & 0xFFFFFFFFFF000 END) VIRTUAL,
    -- Which of A (0x20) and D (0x40) show a use: those that it gains, or a young mapping's own.
    used   INTEGER GENERATED ALWAYS AS
           (CASE WHEN origin OR NOT new & 1 THEN 0 WHEN target IS NULL THEN new & ~old & 0x60
            WHEN new & 0x20 THEN new & 0x60 ELSE 0 END) VIRTUAL,
    PRIMARY KEY (entry, count, time, turn)
) WITHOUT ROWID;

CREATE INDEX pte_runs_by_target ON pte_runs (count, target, time) WHERE target IS NOT NULL;
CREATE INDEX pte_runs_by_use ON pte_runs (time) WHERE used > 0;
CREATE INDEX large_runs_by_slot ON pte_runs (entry & 4095, count, entry)
    WHERE level > 1 AND (old | new) & 0x80;

CREATE VIEW pte_changes AS
SELECT entry + 8 * column1 AS entry, time + pace * column1 AS time, turn, level,
       old + (rises & 1) * 4096 * column1 AS old, new + (rises & 2) * 2048 * column1 AS new,
       writer, rip, cr3, origin, cpu,
       CASE writer WHEN 0 THEN 'cpu' WHEN 1 THEN 'mmu' WHEN 2 THEN 'dma' ELSE 'unknown' END AS "by",
       target + (rises & 2) * 2048 * column1 AS target, used
FROM pte_runs CROSS JOIN (VALUES (0), (1), (2), (3), (4), (5), (6), (7),
                                 (8), (9), (10), (11), (12), (13), (14), (15)) ON column1 < count;

CREATE VIEW pte_changes_hex AS
SELECT time, printf('0x%x', entry) AS entry, level, printf('0x%016x', old) AS old,
       printf('0x%016x', new) AS new, "by", printf('0x%x', rip) AS rip, printf('0x%x', cr3) AS cr3,
       cpu
FROM pte_changes;

-- From `time` on, the root is live or not.
CREATE TABLE root_changes (
    address INTEGER NOT NULL,
    paging  INTEGER NOT NULL,
    time    INTEGER NOT NULL,
    live    INTEGER NOT NULL,
    PRIMARY KEY (address, paging, time)
) WITHOUT ROWID;

-- From `time` on, this entry of a live table points to the table `child`, or with -1 to none.
CREATE TABLE link_changes (
    entry  INTEGER NOT NULL,
    level  INTEGER NOT NULL,
    paging INTEGER NOT NULL,
    time   INTEGER NOT NULL,
    child  INTEGER NOT NULL,
    PRIMARY KEY (entry, level, paging, time)
) WITHOUT ROWID;

-- From `time` on, the table is reachable from a live root.
CREATE TABLE table_births (
    address INTEGER NOT NULL,
    time    INTEGER NOT NULL,
    filled  BLOB NOT NULL,           -- little-endian bit N: entry N is not zero then
    PRIMARY KEY (address, time)
) WITHOUT ROWID;

-- The roots and links again, to go upwards. From `since` until before `until`, the table at
-- `address` is at this level below the entry `parent`, or with -1 is a root. While a link lasts,
-- `until` is 2^59.
CREATE TABLE table_links (
    address INTEGER NOT NULL,
    scale   INTEGER NOT NULL,        -- the hex digits in until - since: bounds a search by time
    since   INTEGER NOT NULL,
    paging  INTEGER NOT NULL,
    level   INTEGER NOT NULL,
    parent  INTEGER NOT NULL,
    until   INTEGER NOT NULL,        -- after the key, or SQLite 3.40's integrity_check misreads it
    PRIMARY KEY (address, scale, since, paging, level, parent)
) WITHOUT ROWID;
CREATE INDEX table_links_by_slot ON table_links (paging, level, parent & 4095, until);

-- Which bytes were written in the 16^level intervals from number * 16^level on. README.md
-- describes the blobs. Each checks itself, and a search takes whatever is missing as written.
CREATE TABLE written_bytes (
    level     INTEGER NOT NULL,
    number    INTEGER NOT NULL,
    data      BLOB NOT NULL,
    first_key INTEGER NOT NULL,      -- last, or a salvage would take the row for a part of a log
    PRIMARY KEY (level, number, first_key)
);

-- The intervals that do not replay. The changes from `since` until before `until` are unknown.
CREATE TABLE index_gaps (
    since   INTEGER PRIMARY KEY,
    until   INTEGER NOT NULL,
    time    INTEGER NOT NULL,        -- where the replay stops,
    detail  TEXT NOT NULL,           -- why, and
    damaged INTEGER NOT NULL         -- 1 if that is damage, or 0 if it diverges
);

-- What the indexer needs to go on from indexed_until: the live roots in no CPU's CR3 then,
CREATE TABLE idle_roots (
    address   INTEGER NOT NULL,
    paging    INTEGER NOT NULL,
    exit_page INTEGER NOT NULL
);

-- and when each frame last became each kind of table.
CREATE TABLE last_births (
    address INTEGER NOT NULL,
    paging  INTEGER NOT NULL,
    level   INTEGER NOT NULL,
    time    INTEGER NOT NULL,
    PRIMARY KEY (address, paging, level)
) WITHOUT ROWID;

-- One row: the time up to which the index reaches.
CREATE TABLE index_reach (
    time INTEGER NOT NULL
);

-- The checksum of each table above.
CREATE TABLE index_checksums (
    name TEXT PRIMARY KEY,
    sum  INTEGER NOT NULL
) WITHOUT ROWID;
