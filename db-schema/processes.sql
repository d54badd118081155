-- What a replay saw of a Linux guest's processes. Like the index it is derived, and can be dropped.
-- The fact processes_key says up to which time it reaches and which addresses were watched, and
-- ends with a checksum of the rows.

DROP TABLE IF EXISTS process_events;

CREATE TABLE process_events (
    time   INTEGER NOT NULL,         -- a task that is there at the start has a fork then
    kind   TEXT NOT NULL,            -- fork, exec, rename, exit; and alloc or free of a root
    task   INTEGER NOT NULL,         -- the address of the thread's task_struct
    tid    INTEGER NOT NULL,
    pid    INTEGER NOT NULL,
    parent INTEGER NOT NULL,
    mm     INTEGER NOT NULL,         -- the address of its mm_struct, or 0
    root   INTEGER NOT NULL,         -- the physical address of that one's top table
    name   BLOB NOT NULL
);
