"""A set of bytes of a drive, kept as ranges."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator


class Extents:
    def __init__(self, ranges: Iterable[range] = ()) -> None:
        # Starts and ends in turn, all different.
        self._edges: list[int] = []
        for one in ranges:
            self.add(one)

    def __iter__(self) -> Iterator[range]:
        return map(range, self._edges[::2], self._edges[1::2])

    def __bool__(self) -> bool:
        return bool(self._edges)

    def __contains__(self, byte: int) -> bool:
        return bool(bisect_right(self._edges, byte) % 2)

    @property
    def size(self) -> int:
        return sum(self._edges[1::2]) - sum(self._edges[::2])

    def add(self, new: range) -> None:
        if new:
            low, high = bisect_left(self._edges, new.start), bisect_right(self._edges, new.stop)
            self._edges[low:high] = [new.start] * (1 - low % 2) + [new.stop] * (1 - high % 2)

    def gaps_in(self, within: range) -> list[range]:
        if not within:
            return []
        low, high = bisect_right(self._edges, within.start), bisect_left(self._edges, within.stop)
        edges = [within.start, *self._edges[low:high], within.stop][low % 2 :]
        return list(map(range, edges[::2], edges[1::2]))

    def claim(self, new: range) -> list[range]:
        """Add a range, and return those parts of it that were not in the set."""
        gaps = self.gaps_in(new)
        self.add(new)
        return gaps
