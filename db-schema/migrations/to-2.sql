-- From format 1 to format 2. A small table that changes is made anew, so that its definition is
-- that of recording.sql. pyext/store/repair/migration.py then fills in the seals and the checksums.

-- Making page_contents anew would double the file. Its rows stay as they are, so this only takes
-- the constraint out of its definition, and makes the constraint's index one that can be dropped.
PRAGMA writable_schema = ON;
UPDATE sqlite_master SET sql = replace(sql, ' UNIQUE', '') WHERE name = 'page_contents';
UPDATE sqlite_master SET name = 'old_hashes', sql = 'CREATE INDEX old_hashes ON page_contents (hash)'
    WHERE name = 'sqlite_autoindex_page_contents_1';
-- SQLite reads the schema again at the next ALTER TABLE.
PRAGMA writable_schema = OFF;

ALTER TABLE summaries RENAME TO old_summaries;
CREATE TABLE summaries (
    interval INTEGER PRIMARY KEY,
    data     BLOB NOT NULL,
    seal     INTEGER NOT NULL
);
INSERT INTO summaries SELECT interval, data, interval FROM old_summaries;
DROP TABLE old_summaries;

ALTER TABLE untimed_chunks RENAME TO old_untimed_chunks;
CREATE TABLE untimed_chunks (
    interval INTEGER NOT NULL,
    part     INTEGER NOT NULL,
    events   INTEGER NOT NULL,
    data     BLOB NOT NULL,
    untimed  INTEGER GENERATED ALWAYS AS (1) STORED,
    PRIMARY KEY (interval, part)
);
INSERT INTO untimed_chunks SELECT * FROM old_untimed_chunks;
DROP TABLE old_untimed_chunks;

DROP INDEX old_hashes;
CREATE INDEX page_hashes ON page_contents (id, hash);

CREATE TABLE follower_counts (
    interval      INTEGER PRIMARY KEY,
    patched_bytes INTEGER NOT NULL,
    diverged      INTEGER NOT NULL
);

CREATE TABLE spare_pages (
    id     INTEGER PRIMARY KEY,
    filler BLOB NOT NULL
);

CREATE TABLE checksums (
    name TEXT PRIMARY KEY,
    sum  INTEGER NOT NULL
) WITHOUT ROWID;

INSERT OR REPLACE INTO facts VALUES ('tlb_model', 1);

PRAGMA user_version = 2;
