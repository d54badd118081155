-- The tables of format 1, against which such a file is checked, and into which it is salvaged.

PRAGMA page_size = 16384;
PRAGMA application_id = 1113017419;
PRAGMA user_version = 1;

CREATE TABLE facts (
    name  TEXT PRIMARY KEY,
    value NOT NULL
) WITHOUT ROWID;

CREATE TABLE checkpoints (
    id         INTEGER PRIMARY KEY,
    time       INTEGER UNIQUE,
    elapsed_ns INTEGER NOT NULL,
    pause_ns   INTEGER NOT NULL,
    cpu        BLOB NOT NULL,
    tlb        BLOB NOT NULL,
    memory_map BLOB NOT NULL,
    pages      BLOB NOT NULL
);

CREATE TABLE event_chunks (
    interval INTEGER NOT NULL,
    part     INTEGER NOT NULL,
    events   INTEGER NOT NULL,
    data     BLOB NOT NULL,
    PRIMARY KEY (interval, part)
);

CREATE TABLE untimed_chunks (
    interval INTEGER NOT NULL,
    part     INTEGER NOT NULL,
    events   INTEGER NOT NULL,
    data     BLOB NOT NULL,
    PRIMARY KEY (interval, part)
);

CREATE TABLE page_contents (
    id   INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    base INTEGER,
    data BLOB NOT NULL
);

CREATE TABLE page_versions (
    page       INTEGER NOT NULL,
    checkpoint INTEGER NOT NULL,
    content    INTEGER NOT NULL,
    seal       INTEGER NOT NULL,
    PRIMARY KEY (page, checkpoint)
) WITHOUT ROWID;
CREATE INDEX page_versions_by_checkpoint ON page_versions (checkpoint);

CREATE TABLE summaries (
    interval INTEGER PRIMARY KEY,
    data     BLOB NOT NULL
);

CREATE TABLE console (
    time INTEGER PRIMARY KEY,
    byte INTEGER NOT NULL
);

CREATE TABLE root_sightings (
    interval  INTEGER NOT NULL,
    address   INTEGER NOT NULL,
    paging    INTEGER NOT NULL,
    exit_page INTEGER NOT NULL,
    PRIMARY KEY (interval, address, paging)
) WITHOUT ROWID;
