-- The log after the last checkpoint. A recorder commits it here while the next checkpoint is still
-- far off, or still being written, and deletes it when that is in the file. README.md says how
-- the tail of a killed recorder becomes part of the recording.
CREATE TABLE IF NOT EXISTS tail (
    interval INTEGER NOT NULL,       -- that of the last checkpoint, or a later one
    part     INTEGER NOT NULL,       -- from 0, with no gaps
    data     BLOB NOT NULL,          -- as in event_chunks, or in untimed_chunks under KVM
    reach    BLOB,                   -- how far the parts up to this one go; NULL within an event
    PRIMARY KEY (interval, part)
);
