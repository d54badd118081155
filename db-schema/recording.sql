-- What the recorder writes. README.md describes the blobs.
-- 64-bit values are stored in two's complement, since SQLite's integers are signed.

PRAGMA page_size = 16384;          -- holds several compressed guest pages with little waste
PRAGMA application_id = 1113017419; -- "BWLK"
PRAGMA user_version = 2;           -- the format's version

-- Facts about the whole recording:
--   accel         "tcg" or "kvm"
--   arguments     the user's QEMU arguments, as a JSON list; for people, never run
--   created       when recording began, in ISO 8601
--   backwalk      the version of Backwalk, and
--   qemu          that of QEMU, which made the recording
--   ram_size      bytes of RAM and ROM together: the range of page numbers
--   cpu_model     blob: the features of each CPU
--   cpus          one more than the highest number of a CPU so far; 1 if it is missing
--   tlb_model     1 if the TLB caches only pages, 2 if it caches all that README.md lists, and 3
--                 if it caches the pages that the log names. 1 if it is missing
--   card          the RAM offset of the graphics card's state, or 0 if the machine has no card.
--                 If it is missing, the recording has no screen
--   complete      1 once the recorder has ended in good order
--   ended_by      why the recorder ended. A copy that stops before that moment leaves it out
--   end           a time that it is known to reach, which tells how much a cut file has lost
--   first_checkpoint    the first checkpoint's id, if the recording's beginning has been cut off
--   keep_ns, keep_bytes  how much a flight recorder keeps
--   disk_tally          tells if a row of the table disks is lost (see README.md)
--   host_cpu            under KVM: the name of the host's CPU,
--   host_traits         how that CPU behaves (see README.md),
--   mxcsr_mask          what the host's FXSAVE stores there,
--   waypoint_steps      how far apart the timing pass puts waypoints, if that was chosen,
--   patched_bytes       how many bytes the timing pass has patched, and
--   diverged_intervals  how many intervals it could not time to their end
CREATE TABLE facts (
    name  TEXT PRIMARY KEY,
    value NOT NULL
) WITHOUT ROWID;

-- Room at the front of the file, for the first leaves of the tables that a replay needs. A writer
-- deletes row N when it has stored N checkpoints after the first. README.md says why.
CREATE TABLE spare_pages (
    id     INTEGER PRIMARY KEY,
    filler BLOB NOT NULL
);
INSERT INTO spare_pages VALUES (1, zeroblob(68000)), (2, zeroblob(35000));

-- Interval N runs from checkpoint N to checkpoint N + 1. The first checkpoint's time is the start,
-- and the last one's the end. A checkpoint commits with all rows of the interval before it.
CREATE TABLE checkpoints (
    id         INTEGER PRIMARY KEY,  -- from first_checkpoint or 0, with no gaps
    time       INTEGER UNIQUE,       -- NULL until the interval before it has been timed
    elapsed_ns INTEGER NOT NULL,     -- wall-clock time since recording began; a guess at a cut
    pause_ns   INTEGER NOT NULL,     -- how long the guest stood still for it
    cpu        BLOB NOT NULL,
    tlb        BLOB NOT NULL,
    memory_map BLOB NOT NULL,
    pages      BLOB NOT NULL         -- its rows of page_versions again, to check and mend them
);

-- An interval's log is its parts, unpacked and joined. Every interval has part 0. A part -1 lists gaps.
CREATE TABLE event_chunks (
    interval INTEGER NOT NULL,
    part     INTEGER NOT NULL,
    events   INTEGER NOT NULL,       -- the count for the whole interval in part 0, and else 0
    data     BLOB NOT NULL,
    PRIMARY KEY (interval, part)
);

-- What a recorder under KVM writes instead, in the same form. The timing pass derives from it the
-- interval's event_chunks, summary, console and root_sightings, and the next checkpoint's time.
CREATE TABLE untimed_chunks (
    interval INTEGER NOT NULL,
    part     INTEGER NOT NULL,
    events   INTEGER NOT NULL,
    data     BLOB NOT NULL,
    untimed  INTEGER GENERATED ALWAYS AS (1) STORED, -- tells the two apart in a damaged file
    PRIMARY KEY (interval, part)
);

-- The share of an interval in the facts patched_bytes and diverged_intervals, which a flight
-- recorder takes off them when it drops the interval. Nothing else needs these rows.
CREATE TABLE follower_counts (
    interval      INTEGER PRIMARY KEY,
    patched_bytes INTEGER NOT NULL,
    diverged      INTEGER NOT NULL
);

-- What 4 KiB pages hold. Equal pages usually share a row. Content 0 is all zeros, and has no row.
CREATE TABLE page_contents (
    id   INTEGER PRIMARY KEY,
    hash BLOB NOT NULL,              -- XXH3-128 of the page, big-endian
    base INTEGER,                    -- if set, the page is `data` XOR this content, which has none
    data BLOB NOT NULL
);
-- A second copy of each number and hash, which shows damage to either.
CREATE INDEX page_hashes ON page_contents (id, hash);

-- A row for each page that was written since the checkpoint before. At checkpoint N a page has
-- the content of its last row up to N, or zeros if there is none. That row may be older than the
-- first checkpoint.
CREATE TABLE page_versions (
    page       INTEGER NOT NULL,
    checkpoint INTEGER NOT NULL,
    content    INTEGER NOT NULL,
    seal       INTEGER NOT NULL,     -- a checksum of this row and of the next one's key
    PRIMARY KEY (page, checkpoint)
) WITHOUT ROWID;
CREATE INDEX page_versions_by_checkpoint ON page_versions (checkpoint);

-- What an interval may have touched. A search for a breakpoint or a watchpoint passes over the
-- intervals that cannot hold a hit, and replays any that has no row.
CREATE TABLE summaries (
    interval INTEGER PRIMARY KEY,
    data     BLOB NOT NULL,
    seal     INTEGER NOT NULL        -- the interval again, since `data` checks only itself
);

-- What the guest sent to its first serial port. It repeats the log's console events.
CREATE TABLE console (
    time INTEGER PRIMARY KEY,
    byte INTEGER NOT NULL
);

-- The page-table roots that were in CR3 during an interval, with the page of code that last
-- wrote a control register under each. The indexer uses this to guess, never to answer, except
-- for the roots that are idle at the start. For those, each root's last row outlives its interval.
CREATE TABLE root_sightings (
    interval  INTEGER NOT NULL,
    address   INTEGER NOT NULL,
    paging    INTEGER NOT NULL,      -- 1: 32-bit, 2: 32-bit with PSE, 3: PAE, 4 and 5: that many levels
    exit_page INTEGER NOT NULL,
    PRIMARY KEY (interval, address, paging)
) WITHOUT ROWID;

-- The checksums of the tables console and root_sightings.
CREATE TABLE checksums (
    name TEXT PRIMARY KEY,
    sum  INTEGER NOT NULL
) WITHOUT ROWID;
INSERT INTO checksums VALUES ('console', 0), ('root_sightings', 0);
