-- The parts of format 1's index that index.sql defines differently. A migration drops them unread,
-- but first checks that they run no other SQL than this.

CREATE TABLE pte_changes (
    entry  INTEGER NOT NULL,
    time   INTEGER NOT NULL,
    turn   INTEGER NOT NULL,
    level  INTEGER NOT NULL,
    old    INTEGER NOT NULL,
    new    INTEGER NOT NULL,
    writer INTEGER NOT NULL,
    rip    INTEGER NOT NULL,
    cr3    INTEGER NOT NULL,
    origin INTEGER NOT NULL,
    "by"   TEXT GENERATED ALWAYS AS
           (CASE writer WHEN 0 THEN 'cpu' WHEN 1 THEN 'mmu' WHEN 2 THEN 'dma' ELSE 'unknown' END)
           VIRTUAL,
    target INTEGER GENERATED ALWAYS AS
           (CASE WHEN new & 1 AND (origin OR (old | new) & ~(old & new) & 0xFFFFFFFFFF081)
            THEN new & 0xFFFFFFFFFF000 END) VIRTUAL,
    used   INTEGER GENERATED ALWAYS AS
           (CASE WHEN origin OR NOT new & 1 THEN 0 WHEN target IS NULL THEN new & ~old & 0x60
            WHEN new & 0x20 THEN new & 0x60 ELSE 0 END) VIRTUAL,
    PRIMARY KEY (entry, time, turn)
) WITHOUT ROWID;

CREATE VIEW pte_changes_hex AS
SELECT time, printf('0x%x', entry) AS entry, level, printf('0x%016x', old) AS old,
       printf('0x%016x', new) AS new, "by", printf('0x%x', rip) AS rip, printf('0x%x', cr3) AS cr3
FROM pte_changes;
