"""The changes to page tables are stored as runs, since a kernel fills and clears entries in rows.

A run has 1, 4 or 16 entries, and is aligned to its size. So three seeks find an entry's changes,
however busy its neighbours are. db-schema/index.sql has the table, and a view of single changes.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence

COUNTS = (1, 4, 16)
# The most steps from one change of a run to the next. It bounds a search by time.
SLOWEST_PACE = 4096
COLUMNS = "entry, count, time, turn, pace, level, old, new, rises, writer, rip, cr3, cpu, origin"
# The numbers of a run's changes, in the column `place`.
PLACES = f"(SELECT column1 AS place FROM (VALUES {', '.join(f'({n})' for n in range(16))}))"

_FRAME = 0xFFFFFFFFFF000
# Where the entry points: its frame, and the bits P and PS.
_POINTER = _FRAME | 0x81

# As `protocol.CHANGE`.
Change = tuple[int, ...]


def change_at(place: str) -> str:
    """SQL for the columns of one change of a run. `began` and `turn` order the runs of an entry."""
    return (
        f"entry + 8 * {place} AS entry, time + pace * {place} AS time, turn, level, "
        f"old + (rises & 1) * 4096 * {place} AS old, new + (rises & 2) * 2048 * {place} AS new, "
        f"writer, rip, cr3, origin, cpu, used, time AS began, "
        f"target + (rises & 2) * 2048 * {place} AS target"
    )


def place_of(entry: str, count: int) -> str:
    """SQL for the place that an entry would have in a run of a size."""
    return f"({entry} >> 3 & {count - 1})"


def changes_of(entry: str, since: str, until: str, count: int) -> str:
    """A subquery for an entry's changes between two times, as far as they are in runs of a size.

    The arguments are SQL, and must name no column of a run.
    """
    place = place_of(entry, count)
    return (
        f"(SELECT * FROM (SELECT {change_at(place)} FROM pte_runs "
        f"WHERE entry = {entry} - 8 * {place} AND count = {count} "
        f"AND time >= {since} - {SLOWEST_PACE * (count - 1)} AND time < {until}) "
        f"WHERE time >= {since} AND time < {until})"
    )


def of_entry(columns: str, condition: str = "1", order: str = "ASC", limit: int = -1) -> str:
    """A query for the changes to the entry ?1, from the time ?2 until before ?3, by time."""
    parts = " UNION ALL ".join(
        f"SELECT * FROM (SELECT * FROM {changes_of('?1', '?2', '?3', count)} WHERE {condition} "
        f"ORDER BY began {order}, turn {order} LIMIT {limit})"
        for count in COUNTS
    )
    return f"SELECT {columns} FROM ({parts}) ORDER BY time {order}, turn {order} LIMIT {limit}"


def _step_of(values: tuple[int, ...]) -> int | None:
    first, step, count = values[0], values[1] - values[0], len(values)
    steady = tuple(range(first, first + count * step, step)) if step else (first,) * count
    return step if values == steady else None


def _rises(values: tuple[int, ...]) -> int | None:
    """1 if each points to the frame after the one before, and 0 if they are all the same."""
    step = _step_of(values)
    return step // 4096 if step in (0, 4096) and not (values[0] ^ values[-1]) & ~_FRAME else None


def _as_run(changes: Sequence[Change], births: Sequence[int]) -> tuple[int, ...] | None:
    entries, times, turns, levels, olds, news, *others = zip(*changes, strict=True)
    pace, count = _step_of(times), len(changes)
    if pace is None or not 0 <= pace <= SLOWEST_PACE or _step_of(entries) != 8:
        return None
    old_rises, new_rises = _rises(olds), _rises(news)
    if old_rises is None or new_rises is None:
        return None
    if any(column.count(column[0]) != count for column in (turns, levels, *others)):
        return None
    # The columns `target` and `used` must hold for all of them.
    moves = ((old ^ new) & _POINTER for old, new in zip(olds, news, strict=True))
    if old_rises != new_rises and not all(moves):
        return None
    # Around a birth, a run could enclose changes that are known from elsewhere.
    if bisect_right(births, times[0]) != bisect_right(births, times[-1]):
        return None
    first, rises = changes[0], old_rises + 2 * new_rises
    return first[0], count, *first[1:3], pace, *first[3:6], rises, *first[6:]


def packed(changes: Sequence[Change], births: Sequence[int] = ()) -> Iterator[tuple[int, ...]]:
    """Rows of `COLUMNS` but the last. `births` are the times at which tables came, in order."""
    at = 0
    while at < len(changes):
        entry, time, turn, level, old, new, writer, rip, cr3, cpu = changes[at]
        run = None
        for count in () if entry % 32 else (4,) if entry % 128 else (16, 4):
            last = at + count - 1
            may_be = last < len(changes) and changes[last][0] == entry + 8 * (count - 1)
            if may_be and (run := _as_run(changes[at : last + 1], births)):
                break
        yield run or (entry, 1, time, turn, 0, level, old, new, 0, writer, rip, cr3, cpu)
        at += run[1] if run else 1
