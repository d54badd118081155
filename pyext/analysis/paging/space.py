"""A whole address space at one time, and the difference between two of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from typing import NamedTuple

from ...errors import ArgumentError
from ...store import Store, unsigned
from ...store.tables import pte_runs
from ...x86.entries import (
    ACCESSED_BIT,
    DIRTY_BIT,
    FRAME_BITS,
    NO_EXECUTE_BIT,
    PRESENT_BIT,
    USER_BIT,
    bits_in,
)
from ...x86.modes import Paging, leaf_flags
from .scope import Scope

# Tables that link to themselves in every slot map billions of ranges.
MOST_RANGES = 1_000_000
_ENTRY = "(?1 + slot * ?2)"


def _last_in_runs_of(count: int) -> str:
    place, slots = pte_runs.place_of(_ENTRY, count), "slots"
    if count > 1:
        # Most of a table never had a run, and one seek tells that for all of a run's entries.
        slots = (
            f"(SELECT slot + place * 8 / ?2 AS slot FROM slots CROSS JOIN {pte_runs.PLACES} "
            f"WHERE {_ENTRY} % {8 * count} = 0 AND place < {count} AND "
            f"EXISTS (SELECT 1 FROM pte_runs WHERE entry = {_ENTRY} AND count = {count}) "
            "AND slot + place * 8 / ?2 < ?3)"
        )
    return (
        f"SELECT slot, time, turn, new FROM (SELECT slot, {pte_runs.change_at(place)} "
        f"FROM {slots} CROSS JOIN pte_runs ON entry = {_ENTRY} - 8 * {place} AND count = {count} "
        "AND (time, turn) = (SELECT began, turn "
        f"FROM {pte_runs.changes_of(_ENTRY, '-1', '?4', count)} "
        "ORDER BY began DESC, turn DESC LIMIT 1))"
    )


# For each of the ?3 entries of ?2 bytes in the table ?1, its last change before the time ?4 in a
# run of each size. The latest of them comes last.
_LAST_CHANGES = (
    "WITH RECURSIVE slots(slot) AS (VALUES (0) UNION ALL SELECT slot + 1 FROM slots LIMIT ?3) "
    f"{' UNION ALL '.join(map(_last_in_runs_of, pte_runs.COUNTS))} ORDER BY slot, time, turn"
)


@dataclass(frozen=True, slots=True)
class Region:
    """Neighbouring pages with the same bits, from `Recording.address_space`.

    `bits` are the rights that result from all levels of the tables, without A and D. `paddr` is
    where the region starts in physical memory, or None if its frames are not contiguous.
    """

    vaddr: int
    size: int
    bits: frozenset[str]
    paddr: int | None


class Shift(StrEnum):
    """How pages differ between two times. `MOVED` means new frames, and `CHANGED` new bits."""

    MAPPED = "mapped"
    UNMAPPED = "unmapped"
    MOVED = "moved"
    CHANGED = "changed"


@dataclass(frozen=True, slots=True)
class Difference:
    """Neighbouring pages that differ in the same way, from `Recording.space_diff`.

    `old_bits` are their bits at the first time, and `new_bits` are those at the second.
    """

    vaddr: int
    size: int
    kind: Shift
    old_bits: frozenset[str]
    new_bits: frozenset[str]


class Run(NamedTuple):
    """Pages that follow each other in virtual and in physical memory, with the same bits."""

    vaddr: int
    size: int
    paddr: int
    flags: int


@cache
def _names(flags: int) -> frozenset[str]:
    return bits_in(flags, 2)


def _entries(
    store: Store, table: int, paging: Paging, level: int, time: int
) -> Iterator[tuple[int, int]]:
    """The slots and values of a live table's present entries."""
    query = "SELECT max(time), filled FROM table_births WHERE address = ? AND time <= ?"
    [(born, filled)] = store.rows(query, table, time)
    at_birth = int.from_bytes(filled or b"", "little")
    count = paging.entry_count(level)
    found = store.rows(_LAST_CHANGES, table, paging.entry_size, count, time)
    for slot, changed, _turn, new in {row[0]: row for row in found}.values():
        # The frame may have been wiped while it was no table.
        if new & PRESENT_BIT and (changed >= (born or 0) or at_birth >> slot & 1):
            yield slot, unsigned(new)


def _append(runs: list[Run], run: Run) -> None:
    if runs:
        vaddr, size, paddr, flags = runs[-1]
        if (vaddr + size, paddr + size, flags) == (run.vaddr, run.paddr, run.flags):
            runs[-1] = Run(vaddr, size + run.size, paddr, flags)
            return
    if len(runs) == MOST_RANGES:
        raise ArgumentError(f"the space has over {MOST_RANGES} ranges; try --user")
    runs.append(run)


def _runs_of(store: Store, root: int, paging: Paging, time: int, user: bool) -> list[Run]:
    @cache
    def below(table: int, level: int) -> list[Run]:
        runs: list[Run] = []
        size = paging.page_size(level)
        for slot, value in _entries(store, table, paging, level, time):
            withheld = paging.withheld(value, level)
            if user and withheld & USER_BIT:
                continue
            base = paging.extended(slot * size) if level == paging.levels else slot * size
            if paging.is_leaf(value, level):
                _append(runs, Run(base, size, paging.frame(value, level), leaf_flags(value)))
                continue
            no_execute = value & NO_EXECUTE_BIT
            for vaddr, length, paddr, flags in below(value & FRAME_BITS, level - 1):
                _append(runs, Run(base + vaddr, length, paddr, flags & ~withheld | no_execute))
        return runs

    return below(root, paging.levels)


def runs_in(store: Store, scope: Scope, time: int, user: bool) -> list[Run] | None:
    """What the last of the scope's roots that is live at a time maps, or None if none is."""
    query = (
        "SELECT live FROM root_changes WHERE address = ? AND paging = ? AND time <= ? "
        "ORDER BY time DESC LIMIT 1"
    )
    for cr3, span in reversed(scope.roots or ()):
        for paging in Paging if time in span else ():
            if store.rows(query, paging.root_in(cr3), paging, time) == [(1,)]:
                return _runs_of(store, paging.root_in(cr3), paging, time, user)
    return None


def regions_of(runs: Iterable[Run]) -> list[Region]:
    regions: list[Region] = []
    for vaddr, size, paddr, flags in runs:
        bits = _names(flags & ~(ACCESSED_BIT | DIRTY_BIT))
        last = regions[-1] if regions else None
        if last and (last.vaddr + last.size, last.bits) == (vaddr, bits):
            start = last.paddr if last.paddr == paddr - last.size else None
            regions[-1] = Region(last.vaddr, last.size + size, bits, start)
        else:
            regions.append(Region(vaddr, size, bits, paddr))
    return regions


def _covering(runs: list[Run], cuts: list[int]) -> Iterator[Run | None]:
    """The run at each of some rising addresses."""
    at = 0
    for cut in cuts:
        while at < len(runs) and runs[at].vaddr + runs[at].size <= cut:
            at += 1
        yield runs[at] if at < len(runs) and runs[at].vaddr <= cut else None


def _shift(old: Run | None, new: Run | None) -> Shift | None:
    if not old or not new:
        return Shift.UNMAPPED if old else Shift.MAPPED if new else None
    if old.paddr - old.vaddr != new.paddr - new.vaddr:
        return Shift.MOVED
    return Shift.CHANGED if old.flags != new.flags else None


def differences(before: list[Run], after: list[Run]) -> list[Difference]:
    same = set(before) & set(after)
    before, after = ([run for run in runs if run not in same] for runs in (before, after))
    cuts = sorted({at for run in (*before, *after) for at in (run.vaddr, run.vaddr + run.size)})
    found: list[Difference] = []
    for start, stop, old, new in zip(
        cuts, cuts[1:], _covering(before, cuts), _covering(after, cuts), strict=False
    ):
        if kind := _shift(old, new):
            bits = _names(old.flags if old else 0), _names(new.flags if new else 0)
            last = found[-1] if found else None
            if last and (last.vaddr + last.size, last.kind, last.old_bits, last.new_bits) == (
                start,
                kind,
                *bits,
            ):
                found[-1] = replace(last, size=stop - last.vaddr)
            else:
                found.append(Difference(start, stop - start, kind, *bits))
    return found
