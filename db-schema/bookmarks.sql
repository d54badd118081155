-- Times that a person has named in a debugger. The table is made with the first of them.

CREATE TABLE IF NOT EXISTS bookmarks (
    name TEXT PRIMARY KEY,
    time INTEGER NOT NULL
) WITHOUT ROWID;
