-- States inside the long intervals of a recording made under KVM, from which a replay can start.
-- The timing pass adds an interval's rows, and commits the waypoints with the interval's time.
-- Both tables can be dropped together, or be missing, which only makes seeks slower.

CREATE TABLE IF NOT EXISTS waypoints (
    time       INTEGER PRIMARY KEY,
    steps      INTEGER NOT NULL,     -- how many steps before `time` the summary covers
    seal       INTEGER NOT NULL,     -- time + steps + the number of the interval
    summary    BLOB NOT NULL,
    cpu        BLOB NOT NULL,
    tlb        BLOB NOT NULL,
    memory_map BLOB NOT NULL,
    pages      BLOB NOT NULL         -- all that were written since the checkpoint
);

-- What those pages hold. A row that no waypoint of its interval needs means nothing.
CREATE TABLE IF NOT EXISTS waypoint_contents (
    interval INTEGER NOT NULL,
    key      INTEGER NOT NULL,       -- a hash of the unpacked data
    data     BLOB NOT NULL,
    PRIMARY KEY (interval, key)
);
