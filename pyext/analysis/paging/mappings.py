"""Which virtual addresses ever mapped a physical one."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from ...store import Store, unsigned
from ...store.tables import pte_runs
from ...x86.entries import PAGE_SIZE, PAGE_SIZE_BIT, page_of
from ...x86.modes import leaf_targets
from .scope import Scope, merged, overlap
from .upwards import Ascent, Place

_REPLACEMENT = pte_runs.of_entry(
    "time + 1", "(time > ?2 OR turn > ?4) AND (target IS NOT NULL OR NOT new & 1)", limit=1
)
# The changes that make an entry point to ?1 before the time ?3. A run's target is its first.
_POINTING = " UNION ALL ".join(
    f"SELECT {pte_runs.change_at('place')} FROM pte_runs INDEXED BY pte_runs_by_target "
    f"CROSS JOIN {pte_runs.PLACES} ON place < count WHERE count = {count} AND time < ?3 "
    f"AND target IN ({', '.join(f'?1 - {n * PAGE_SIZE}' for n in range(count))})"
    for count in pte_runs.COUNTS
)


@dataclass(frozen=True, slots=True)
class Mapping:
    """A virtual address that mapped the physical address given to `Recording.mappings`.

    The mapping held for `start <= time < end`, in the address spaces whose top tables are `roots`.
    `end` is None if it still holds when the recording ends. `size` is the size of the page, and
    `entry` and `level` are the physical address and the level of its leaf entry.
    """

    vaddr: int
    size: int
    entry: int
    level: int
    start: int
    end: int | None
    roots: tuple[int, ...]


def _lasting(store: Store, entry: int, time: int, turn: int) -> range:
    """For how long an entry points where a change has made it point."""
    replaced = store.rows(_REPLACEMENT, entry, time, 2**62, turn)
    return range(time + 1, replaced[0][0] if replaced else store.end + 1)


def _wiped(store: Store, entry: int, entry_size: int, since: int, until: int) -> bool:
    """Whether the entry was zero when its frame became a table again, between two times."""
    query = "SELECT filled FROM table_births WHERE address = ? AND time > ? AND time <= ?"
    slot = entry % PAGE_SIZE // entry_size
    births = store.rows(query, page_of(entry), since, until)
    return any(not int.from_bytes(filled, "little") >> slot & 1 for (filled,) in births)


def _changes_to(store: Store, target: int, span: range) -> list[tuple[int, int, int, int]]:
    """Those that made an entry point there within a span, and each entry's last before it."""
    return store.rows(
        f"WITH found AS MATERIALIZED (SELECT * FROM ({_POINTING}) WHERE target = ?1) "
        "SELECT entry, time, turn, new FROM found WHERE time >= ?2 AND time < ?3 UNION ALL "
        "SELECT entry, max(time), turn, new FROM found WHERE time < ?2 GROUP BY entry",
        target,
        span.start,
        span.stop,
    )


def _places_of(store: Store, paddr: int, span: range) -> Iterator[tuple[int, Place]]:
    """The entries that map it, and their places with the address of that very byte."""
    for target in leaf_targets(paddr):
        for entry, time, turn, new in _changes_to(store, target, span):
            value = unsigned(new)
            if target != page_of(paddr) and not value & PAGE_SIZE_BIT:
                continue
            lasting = overlap(_lasting(store, entry, time, turn), span)
            for place in Ascent(store, lasting).leaves(entry, value, lasting) if lasting else ():
                paging, level = place.paging, place.level
                offset = paddr - paging.frame(value, level)
                if 0 <= offset < paging.page_size(level) and not _wiped(
                    store, entry, paging.entry_size, time, place.span.start
                ):
                    yield entry, place._replace(vaddr=place.vaddr + offset)


def of_frame(store: Store, paddr: int, scope: Scope) -> list[Mapping]:
    spans: defaultdict[tuple[int, int, int, int], list[tuple[int, range]]] = defaultdict(list)
    for entry, (root, paging, level, vaddr, span) in _places_of(store, paddr, scope.hull):
        key = vaddr, paging.page_size(level), entry, level
        spans[key] += [(root, part) for part in scope.during(root, paging, span)]
    found = []
    for key, parts in spans.items():
        whole = merged(part for _root, part in parts)
        roots = defaultdict(set)
        for root, part in parts:
            roots[bisect_right(whole, part.start, key=lambda span: span.start) - 1].add(root)
        for number, span in enumerate(whole):
            end = span.stop if span.stop <= store.end else None
            found.append(Mapping(*key, span.start, end, tuple(sorted(roots[number]))))
    return sorted(found, key=lambda mapping: (mapping.start, mapping.vaddr))
