"""The temporary tables in which new rows wait, and the SQL that adds them to the index."""

import sqlite3
from itertools import groupby
from operator import itemgetter

from ...store.sqlite.connection import run_script
from ...store.tables import pte_runs

_FOR_EVER = 2**59
_CHANGE = "entry, time, turn, level, old, new, writer, rip, cr3, cpu"
# Rows arrive by time and are wanted by entry, so they wait in SQLite's temporary file.
STAGES = {
    "runs": f"({pte_runs.COLUMNS.removesuffix(', origin')})",
    "roots": "(address, paging, time, live)",
    "links": "(entry, level, paging, time, child)",
    "births": "(address, paging, level, time, page, filled)",
    "writes": "(level, number, first_key, data, PRIMARY KEY (level, number, first_key))",
    "gaps": "(since PRIMARY KEY, until, time, detail, damaged)",
    "origins": f"(born, {_CHANGE}, PRIMARY KEY (entry, born)) WITHOUT ROWID",
    "idle": "(address, paging, exit_page)",
    # For each entry and root that has new rows, the time of its last older one, or -1.
    "relinked": "(entry, level, paging, since)",
    "rerooted": "(address, paging, since)",
}
_LINKS_SINCE = f"""
    SELECT child AS address, time, paging, level - 1 AS level, entry AS parent,
        lead(time, 1, {_FOR_EVER}) OVER (PARTITION BY entry, level, paging ORDER BY time) AS until
    FROM relinked CROSS JOIN link_changes USING (entry, level, paging) WHERE time >= since
    UNION ALL
    SELECT iif(live, address, -1), time, paging, max(paging, 2), -1,
        lead(time, 1, {_FOR_EVER}) OVER (PARTITION BY address, paging ORDER BY time)
    FROM rerooted CROSS JOIN root_changes USING (address, paging) WHERE time >= since
"""
_SCALE = "length(printf('%x', until - time))"
_LOADING = f"""
    INSERT INTO relinked SELECT *, (
        SELECT coalesce(max(time), -1) FROM link_changes
        WHERE (entry, level, paging) = (new.entry, new.level, new.paging))
    FROM (SELECT DISTINCT entry, level, paging FROM links) AS new;
    INSERT INTO rerooted SELECT *, (
        SELECT coalesce(max(time), -1) FROM root_changes
        WHERE (address, paging) = (new.address, new.paging))
    FROM (SELECT DISTINCT address, paging FROM roots) AS new;
    DELETE FROM table_links WHERE (address, scale, since, paging, level, parent) IN (
        SELECT address, {_SCALE}, time, paging, level, parent FROM ({_LINKS_SINCE}));

    INSERT OR IGNORE INTO pte_runs ({pte_runs.COLUMNS}) SELECT *, 0 FROM runs ORDER BY 1, 2, 3, 4;
    INSERT OR REPLACE INTO root_changes SELECT * FROM roots ORDER BY address, paging, time, rowid;
    INSERT OR REPLACE INTO link_changes
        SELECT * FROM links ORDER BY entry, level, paging, time, rowid;
    INSERT OR IGNORE INTO table_births
        SELECT address, time, CASE filled WHEN zeroblob(128) THEN x'' ELSE filled END
        FROM births ORDER BY address, time, level DESC;
    INSERT INTO table_links SELECT address, {_SCALE}, time, paging, level, parent, until
        FROM ({_LINKS_SINCE}) WHERE address >= 0 ORDER BY 1, 2, 3;
    INSERT OR REPLACE INTO written_bytes (level, number, first_key, data)
        SELECT * FROM writes ORDER BY 1, 2, 3;
    INSERT INTO index_gaps SELECT * FROM gaps;
    INSERT OR REPLACE INTO last_births
        SELECT address, paging, level, max(time) FROM births GROUP BY 1, 2, 3;
    DELETE FROM idle_roots;
    INSERT INTO idle_roots SELECT * FROM idle;
"""
_IS_NEW = " AND ".join(
    f"NOT EXISTS (SELECT 1 FROM {pte_runs.changes_of('o.entry', 'o.time', 'o.time + 1', count)} "
    "WHERE turn = o.turn)"
    for count in pte_runs.COUNTS
)
# An origin may be known already, as a change to an earlier table in its frame or as that one's.
_NEW_ORIGINS = f"""
    SELECT * FROM (SELECT min(born), {_CHANGE} FROM origins GROUP BY entry, time, turn) AS o
    WHERE {_IS_NEW} ORDER BY 1, 2
"""


def load(db: sqlite3.Connection) -> None:
    """Add all that is staged to the index, within the open transaction."""
    run_script(db, _LOADING)
    db.execute("DELETE FROM runs")
    db.executemany(
        f"INSERT INTO runs VALUES ({', '.join('?' * 13)})",
        (
            run
            for _born, origins in groupby(db.execute(_NEW_ORIGINS), itemgetter(0))
            for run in pte_runs.packed([origin[1:] for origin in origins])
        ),
    )
    db.execute(
        f"INSERT OR IGNORE INTO pte_runs ({pte_runs.COLUMNS}) "
        "SELECT *, 1 FROM runs ORDER BY 1, 2, 3, 4"
    )
