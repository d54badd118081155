-- What is known of the drives besides the log. README.md describes the kinds of row.
-- A recording that lacks this table has no drive.

CREATE TABLE disks (
    id    INTEGER PRIMARY KEY,       -- in the order in which the rows were made
    drive INTEGER NOT NULL,
    kind  INTEGER NOT NULL,
    start INTEGER NOT NULL,          -- a range of the drive, in bytes
    size  INTEGER NOT NULL,
    data  BLOB NOT NULL              -- the four numbers above again, and then the content
);
CREATE INDEX earlier_writes ON disks (drive, start) WHERE kind = 4;
