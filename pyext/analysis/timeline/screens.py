"""Chooses the pictures of the screen that the page holds."""

import base64
from bisect import bisect_right
from heapq import nlargest
from itertools import pairwise
from typing import NamedTuple

from ...engine.client import Engine
from ...engine.pool import EnginePool
from ...store import Store
from ..screen.picture import has_screen, screen_at
from ..screen.replaying import over_intervals

# So many pictures are spread evenly, and so many more are those that stayed longest.
_EVEN_PICTURES = 40
_LASTING_PICTURES = 80
_MOST_BYTES = 8 << 20
# Longer than a guest needs between two characters of one line.
_SHORTEST_REST = 500


class _Rest(NamedTuple):
    """The times from `start` until before `end`, at which the screen is the same."""

    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start


def _rests(store: Store, pool: EnginePool, span: range) -> list[_Rest]:
    longest_burst = len(span) // (2 * _EVEN_PICTURES) + 1
    bursts = [(span.start, span.start)]
    for some in over_intervals(
        store, pool, lambda engine, one: engine.screen_changes(one, _SHORTEST_REST, longest_burst)
    ):
        bursts += [burst for burst in some if span.start < burst[1] <= span.stop]
    bursts.append((span.stop + 1, span.stop + 1))
    return [_Rest(done, following) for (_, done), (following, _) in pairwise(bursts)]


def _by_worth(rests: list[_Rest], span: range) -> list[_Rest]:
    """The last screen comes first, since it often has the panic."""
    marks = (span.stop - len(span) * part // _EVEN_PICTURES for part in range(_EVEN_PICTURES + 1))
    even = [rests[bisect_right(rests, mark, key=lambda rest: rest.start) - 1] for mark in marks]
    lasting = nlargest(_LASTING_PICTURES, rests, key=lambda rest: rest.length)
    return list(
        dict.fromkeys(
            [rests[-1], rests[0], *sorted({*even, *lasting}, key=lambda rest: -rest.length)]
        )
    )


def _pictures(engine: Engine, times: list[int]) -> dict[int, bytes]:
    found, last, png = {}, None, b""
    for time in times:
        if (screen := screen_at(engine, time)) != last:
            last, png = screen, screen.png()
        found[time] = png
    return found


def columns(store: Store, span: range) -> dict[str, object] | None:
    """Picture `shown[N]` is the screen from `times[N]` until before `ends[N]`."""
    if not has_screen(store):
        return None
    with EnginePool(store.path) as pool:
        chosen = _by_worth(_rests(store, pool, span), span)
        pictures = pool.submit(_pictures, sorted(rest.start for rest in chosen)).result()
    numbers: dict[bytes, int] = {}
    kept: list[_Rest] = []
    room = _MOST_BYTES
    for rest in chosen:
        if (png := pictures[rest.start]) not in numbers and (len(png) <= room or not kept):
            numbers[png] = len(numbers)
            room -= len(png)
        if png in numbers:
            kept.append(rest)
    kept.sort()
    return {
        "times": [rest.start for rest in kept],
        "ends": [rest.end for rest in kept],
        "shown": [numbers[pictures[rest.start]] for rest in kept],
        "pictures": [base64.b64encode(png).decode() for png in numbers],
    }
