"""What the page shows, in columns, which are small and quick to load."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from ...analysis.paging.wording import changed_bits
from ...linux.absent import AbsentEntries, AbsentKind
from ...text import terminal
from ...x86.entries import (
    FRAME,
    LEVEL_NAMES,
    PRESENT_BIT,
    PteChange,
    bits_of_entry,
    frame_in,
    frame_moves,
    in_bit_order,
    meaning_of,
)
from ..paging.working_set import Touch

# The page counts them anew for each frame that it draws.
MOST_TOUCHES = 250_000

Columns = dict[str, object]


def _lanes(changes: Sequence[PteChange]) -> list[Columns]:
    """The entry's own lane, and for each bit and the frame the numbers of the changes to it.

    ~N marks a change that leaves it clear. An entry that is not present has no bits and no frame.
    """
    bits_of = cache(bits_of_entry)
    flips: defaultdict[str, list[int]] = defaultdict(list)
    frames, bits, frame = [], frozenset[str](), None
    for number, change in enumerate(changes):
        new_bits = bits_of(change.new, change.level)
        for name in bits ^ new_bits:
            flips[name].append(number)
        new_frame = frame_in(change.new, change.level)
        if new_frame != frame:
            frames.append(~number if new_frame is None else number)
        bits, frame = new_bits, new_frame
    names = in_bit_order(frozenset(flips) | {"P", "RW", "A", "D"})
    lanes: list[Columns] = [{"name": "entry", "meaning": ""}]
    for name in names:
        its = [~number if at % 2 else number for at, number in enumerate(flips[name])]
        lanes.append({"name": name, "meaning": meaning_of(name), "flips": its})
    return [*lanes, {"name": FRAME, "meaning": "", "flips": frames}]


def _meaning(change: PteChange) -> str:
    """Such as "now accessed and dirty"."""
    if "P" in change.cleared:
        return "no longer present"
    return "; ".join(
        f"{how} {joiner.join(dict.fromkeys(map(meaning_of, in_bit_order(names))))}"
        for how, joiner, names in (
            ("now", " and ", change.set),
            ("no longer", " or ", change.cleared),
        )
        if names
    )


def _kind(change: PteChange, moves: bool, place: str, absent: AbsentEntries) -> Columns:
    kind: Columns = {
        "by": change.by,
        "cpu": change.cpu,
        "bits": changed_bits(change, moves, absent),
        "meaning": _meaning(change),
        "place": place,
        "cr3": hex(change.cr3),
        "old": hex(change.old),
        "value": hex(change.new),
    }
    if change.new & PRESENT_BIT:
        kind["frame"] = hex(frame_in(change.new, change.level) or 0)
    elif change.new:
        kind["absent"] = str(absent.decode(change.new, change.level) or "not present")
    return kind


def _tally(changes: Sequence[PteChange], absent: AbsentEntries) -> str:
    """Such as "7 changes, 1 swap-out", for when the marks leave no room for words."""
    entries = filter(None, (absent.decode(change.new, change.level) for change in changes))
    kinds = Counter(entry.kind for entry in entries)
    counts = {
        "change": len(changes),
        "swap-out": kinds[AbsentKind.SWAP],
        "migration": kinds[AbsentKind.MIGRATION],
    }
    return ", ".join(f"{n:,} {noun}{'s' * (n > 1)}" for noun, n in counts.items() if n)


def tracks(
    vaddr: int,
    changes: Iterable[PteChange],
    place: Callable[[int, int], str],
    authors: Mapping[PteChange, str],
    absent: AbsentEntries,
) -> list[Columns]:
    """One for each entry that mapped the address. `authors` are words to follow a place."""
    by_entry = defaultdict(list)
    for change in changes:
        by_entry[change.level, change.entry].append(change)
    found: list[Columns] = []
    for (level, entry), its in by_entry.items():
        first_times = {change.rip: change.time for change in reversed(its)}
        places = {rip: place(rip, time) for rip, time in first_times.items()}
        moves = set(frame_moves(its))
        # Where and what, without the time: a loop has few of these.
        kinds: list[Columns] = []
        kind_numbers: dict[tuple[object, ...], int] = {}
        numbers = []
        for c in its:
            where, is_move = places[c.rip] + authors.get(c, ""), c in moves
            key = c.by, c.cpu, where, c.cr3, c.old, c.new, c.origin, is_move
            numbers.append(kind_numbers.setdefault(key, len(kinds)))
            if numbers[-1] == len(kinds):
                kinds.append(_kind(c, is_move, where, absent))
        found.append(
            {
                "title": f"{vaddr:#x}",
                "subtitle": f"{LEVEL_NAMES[level]} at {entry:#x}, {_tally(its, absent)}",
                "times": [change.time for change in its],
                "kindNumbers": numbers,
                "kinds": kinds,
                "lanes": _lanes(its),
            }
        )
    never = {"title": f"{vaddr:#x}", "subtitle": "no entry of it ever changes"}
    return found or [never | {"times": [], "kindNumbers": [], "kinds": [], "lanes": []}]


def console(output: Sequence[tuple[int, int]]) -> Columns:
    """From (time, byte) pairs. A line's time is that of the byte in its first column."""
    lines = list(terminal.lines(bytes(byte for _time, byte in output)))
    return {
        "times": [output[line.offset][0] for line in lines],
        "lines": [line.text for line in lines],
    }


def working_set(touches: Iterable[Touch]) -> Columns:
    """A negative page number marks a write. Too many are thinned to one per page and stretch."""
    pages: dict[tuple[int, int], int] = {}
    uses = []
    for touch in touches:
        page = pages.setdefault((touch.entry, touch.vaddr), len(pages))
        uses.append((touch.time, ~page if touch.writes else page))
    stretch = 1
    while True:
        firsts = {(time // stretch, page): time for time, page in reversed(uses)}
        uses = sorted((time, page) for (_stretch, page), time in firsts.items())
        if len(uses) <= MOST_TOUCHES or stretch > uses[-1][0]:
            break
        stretch *= 16
    return {
        "times": [time for time, _page in uses],
        "pages": [page for _time, page in uses],
        "pageCount": len(pages),
        "finest": stretch,
    }
