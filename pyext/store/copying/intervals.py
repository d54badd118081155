"""Copies intervals from a recording into an empty one. Every row keeps its numbers and its bytes.

The statements take the numbers of the checkpoints at both ends as :first and :last.
"""

import sqlite3
from pathlib import Path

from .. import waypoints
from ..sqlite.connection import uri
from ..tables import versions

# It jumps from each page to the next, and so does not read all of their versions.
_PAGES = """
    WITH RECURSIVE pages (number) AS (
        SELECT min(page) FROM whole.page_versions UNION ALL
        SELECT (SELECT min(page) FROM whole.page_versions WHERE page > number)
        FROM pages WHERE number NOT NULL)
"""
_INTERVALS = f"""
    INSERT INTO facts SELECT * FROM whole.facts;
    INSERT INTO checkpoints SELECT * FROM whole.checkpoints WHERE id BETWEEN :first AND :last;
    INSERT INTO event_chunks
        SELECT * FROM whole.event_chunks WHERE interval >= :first AND interval < :last;
    INSERT INTO summaries
        SELECT * FROM whole.summaries WHERE interval >= :first AND interval < :last;
    INSERT INTO console SELECT * FROM whole.console
        WHERE time >= (SELECT time FROM checkpoints WHERE id = :first)
        AND time < (SELECT time FROM checkpoints WHERE id = :last);
    {_PAGES} INSERT INTO page_versions
        SELECT versions.* FROM pages CROSS JOIN whole.page_versions AS versions
        WHERE page = number AND checkpoint BETWEEN
            coalesce((SELECT max(checkpoint) FROM whole.page_versions
                WHERE page = number AND checkpoint <= :first), :first) AND :last;
    CREATE TEMP TABLE used AS SELECT DISTINCT content FROM page_versions;
    INSERT OR IGNORE INTO page_contents SELECT * FROM whole.page_contents WHERE id IN (
        SELECT content FROM used UNION SELECT base FROM whole.page_contents WHERE id IN used)
"""
# For a copy that stands alone: the roots that its index must know of.
ROOTS_SEEN = """
    INSERT INTO root_sightings SELECT max(interval), address, paging, exit_page
        FROM whole.root_sightings WHERE interval < :first GROUP BY address;
    INSERT INTO root_sightings
        SELECT * FROM whole.root_sightings WHERE interval >= :first AND interval < :last
"""
# For a copy that stands in for the whole: the times of all other checkpoints, and the key of each
# page's next version.
SURROUNDINGS = f"""
    INSERT INTO checkpoints (id, time, elapsed_ns, pause_ns, cpu, tlb, memory_map, pages)
        SELECT id, time, 0, 0, x'', x'', x'', x'' FROM whole.checkpoints
        WHERE time NOT NULL AND id NOT BETWEEN :first AND :last;
    {_PAGES} INSERT INTO page_versions
        SELECT versions.* FROM pages CROSS JOIN whole.page_versions AS versions
        WHERE page = number AND checkpoint = (
            SELECT min(checkpoint) FROM whole.page_versions
            WHERE page = number AND checkpoint > :last)
"""


def begin(copy: sqlite3.Connection, source: Path) -> None:
    """Attach the source as `whole`. Until the commit, a recorder's changes to it do not show."""
    copy.execute("PRAGMA synchronous = OFF")
    copy.execute("ATTACH ? AS whole", [uri(source, "ro")])
    copy.execute("BEGIN")


def add(copy: sqlite3.Connection, intervals: range, extra: str) -> None:
    """Copy what the intervals need to replay, and `ROOTS_SEEN` or `SURROUNDINGS`.

    The page versions get new seals, so run `versions.check_all` on the source first.
    """
    for statement in f"{_INTERVALS}; {extra}".split(";"):
        copy.execute(statement, {"first": intervals.start, "last": intervals.stop})
    versions.reseal(copy)
    waypoints.copy(copy, "whole", intervals)
