"""What a trace is about, and the pieces of the recording that can hold it."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

from ...engine.client import Engine
from ...engine.messages import TraceFilter
from ...engine.protocol import Access, Actor
from ...errors import ArgumentError
from ...store import Store
from ...text.ranges import checked_address, whole_number
from ..paging.scope import Scope, overlap

ACCESSES = {"r": Access.READ, "w": Access.WRITE, "x": Access.FETCH}
# Each access is compared with each range.
MOST_RANGES = 1024


class Piece(NamedTuple):
    """A span within one interval, and the accesses that are wanted of it."""

    span: range
    filter: TraceFilter


def _accesses(letters: str) -> frozenset[str]:
    if not isinstance(letters, str) or not letters or set(letters.lower()) - set(ACCESSES):
        raise ArgumentError(f"an access is r, w, x or several, such as rw, not {letters!r}")
    return frozenset(letters.lower())


def _actors(by: str | Iterable[str]) -> frozenset[Actor]:
    names = [str(name).strip().lower() for name in (by.split(",") if isinstance(by, str) else by)]
    for name in names or [""]:
        if name not in [*Actor, "all"]:
            raise ArgumentError(f"accesses are by {', '.join(Actor)} or all, not by {name!r}")
    return frozenset(Actor if "all" in names else map(Actor, names))


def _first_and_last(bytes_: tuple[int, int]) -> tuple[int, int]:
    if not isinstance(bytes_, tuple | list) or len(bytes_) != 2:
        raise ArgumentError(f"each range is a pair of an address and a size, not {bytes_!r}")
    first, size = checked_address(bytes_[0]), whole_number(bytes_[1], "a size")
    if not 1 <= size <= 2**64 - first:
        raise ArgumentError(f"a range at {first:#x} has 1 to {2**64 - first} bytes, not {size}")
    return first, first + size - 1


@dataclass(frozen=True)
class Query:
    span: range
    scope: Scope
    accesses: frozenset[str]
    actors: frozenset[Actor]
    # Empty for all.
    cpus: frozenset[int]
    # The first and the last address of each.
    ranges: tuple[tuple[int, int], ...]
    physical: bool

    @classmethod
    def checked(
        cls,
        span: range,
        scope: Scope,
        access: str,
        by: str | Iterable[str],
        cpus: frozenset[int],
        ranges: Iterable[tuple[int, int]],
        physical: bool,
    ) -> "Query":
        bounds = tuple(map(_first_and_last, ranges))
        query = cls(span, scope, _accesses(access), _actors(by), cpus, bounds, bool(physical))
        if len(bounds) > MOST_RANGES:
            raise ArgumentError(f"a trace takes at most {MOST_RANGES} ranges, not {len(bounds)}")
        if query.actors != {Actor.CPU} and "w" not in query.accesses:
            raise ArgumentError("of the MMU and DMA only writes are traced, so the access needs w")
        if query.actors != {Actor.CPU} and bounds and not physical:
            raise ArgumentError("the MMU and DMA have no virtual address: give physical ranges")
        return query

    def _filter(self, roots: list[int]) -> TraceFilter:
        accesses = frozenset(ACCESSES[letter] for letter in self.accesses)
        return TraceFilter(accesses, self.actors, self.cpus, self.physical, roots, self.ranges)

    def _stretches(self) -> list[Piece]:
        """The span, cut wherever a root starts or stops counting."""
        if self.scope.roots is None:
            return [Piece(self.span, self._filter([]))]
        lives = [
            (cr3, part) for cr3, life in self.scope.roots if (part := overlap(life, self.span))
        ]
        cuts = sorted({time for _, life in lives for time in (life.start, life.stop)})
        return [
            Piece(span, self._filter(roots))
            for span in map(range, cuts, cuts[1:])
            if (roots := [cr3 for cr3, life in lives if span.start in life])
        ]

    def pieces(self, store: Store) -> list[Piece]:
        """Oldest first. Intervals whose summaries rule out a wanted access are left out."""
        found = []
        with closing(Engine(store.path)) as engine:
            for span, wanted in self._stretches():
                found += [Piece(part, wanted) for part in engine.trace_candidates(span, wanted)]
        return found
