"""What the page shows, in columns, which are small and quick to load."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache

from ..notation import printable
from ..paging.entries import FRAME_BITS, LEVEL_NAMES, PRESENT_BIT, PteChange, bits_in, in_bit_order
from ..paging.working_set import Touch

# The page counts them anew for each frame that it draws.
MOST_TOUCHES = 250_000
_FRAME_LANE = "frame"
# Colours and the clearing of the screen.
_ESCAPE = rb"\x1b(?:c|\[[0-?]*[@-~])"
_LINE = re.compile(rb"(?:%b)*([^\n]*\n|[^\n]+)" % _ESCAPE)

Columns = dict[str, object]


def _lanes(changes: Sequence[PteChange]) -> list[Columns]:
    """For each bit, and for the frame, the numbers of the changes that flip it.

    ~N marks a change that leaves it clear. An entry that is not present has no bits and no frame.
    """
    bits_of = cache(bits_in)
    flips: defaultdict[str, list[int]] = defaultdict(list)
    frames, bits, frame = [], frozenset[str](), None
    for number, change in enumerate(changes):
        new_bits = bits_of(change.new if change.new & PRESENT_BIT else 0, change.level)
        for name in bits ^ new_bits:
            flips[name].append(number)
        new_frame = change.new & FRAME_BITS if change.new & PRESENT_BIT else None
        if new_frame != frame:
            frames.append(~number if new_frame is None else number)
        bits, frame = new_bits, new_frame
    names = in_bit_order(frozenset(flips) | {"P", "RW", "A", "D"})
    lanes = [(name, [~n if at % 2 else n for at, n in enumerate(flips[name])]) for name in names]
    return [{"name": name, "flips": its} for name, its in [*lanes, (_FRAME_LANE, frames)]]


def tracks(
    vaddr: int, changes: Iterable[PteChange], place: Callable[[int, int], str]
) -> list[Columns]:
    """One for each entry that mapped the address."""
    by_entry = defaultdict(list)
    for change in changes:
        by_entry[change.level, change.entry].append(change)
    found: list[Columns] = []
    for (level, entry), its in by_entry.items():
        # Where and what, without the time: a loop has few of these.
        kinds: dict[tuple[str, int, int, int, int], int] = {}
        numbers = [kinds.setdefault((c.by, c.rip, c.cr3, c.old, c.new), len(kinds)) for c in its]
        first_times = {change.rip: change.time for change in reversed(its)}
        places = {rip: place(rip, time) for rip, time in first_times.items()}
        found.append(
            {
                "title": f"{vaddr:#x}",
                "subtitle": f"{LEVEL_NAMES[level]} at {entry:#x}",
                "times": [change.time for change in its],
                "kindNumbers": numbers,
                "kinds": [(by, places[rip], *map(hex, rest)) for by, rip, *rest in kinds],
                "lanes": _lanes(its),
            }
        )
    never = {"title": f"{vaddr:#x}", "subtitle": "no entry of it ever changes"}
    return found or [never | {"times": [], "kindNumbers": [], "kinds": [], "lanes": []}]


def console(output: Sequence[tuple[int, int]]) -> Columns:
    """From (time, byte) pairs. A line's time is that of its first byte after any escapes."""
    times, lines = [], []
    for line in _LINE.finditer(bytes(byte for _time, byte in output)):
        times.append(output[line.start(1)][0])
        text = re.sub(_ESCAPE, b"", line[1]).decode(errors="backslashreplace")
        lines.append(printable(text.rstrip("\r\n").expandtabs()))
    return {"times": times, "lines": lines}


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
