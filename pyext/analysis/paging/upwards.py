"""From an entry up to the roots: which addresses went through it, in which spaces, and when."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import NamedTuple

from ...errors import ArgumentError
from ...store import Store
from ...x86.modes import Paging, tables_holding
from .scope import overlap

# Tables that link to themselves in every slot reach a page in billions of ways.
MOST_PLACES = 1_000_000
ROOT = -1
# A link of scale N that reaches into a span began less than 16^N before it.
_LINKS = f"""
    SELECT since, until, paging, level, parent
    FROM (VALUES {", ".join(f"({scale})" for scale in range(1, 16))}) AS scales
    CROSS JOIN table_links ON address = ?1 AND scale = scales.column1
        AND since > ?2 - (1 << 4 * scales.column1) AND since < ?3
    WHERE until > ?2
"""


class Place(NamedTuple):
    """During `span`, an entry is at this level on the way from a root to `vaddr`."""

    root: int
    paging: Paging
    level: int
    vaddr: int
    span: range


class Link(NamedTuple):
    """During `span`, a table is at this level below the entry `parent`, or is a `ROOT`."""

    span: range
    paging: Paging
    level: int
    parent: int


def links_to(store: Store, table: int, span: range) -> list[Link]:
    rows = store.rows(_LINKS, table, span.start, span.stop)
    return [
        Link(overlap(range(since, until), span), Paging(paging), level, parent)
        for since, until, paging, level, parent in rows
    ]


class Ascent:
    """Answers for one span of time, and remembers the links that it has read."""

    def __init__(self, store: Store, span: range) -> None:
        self._links_to = cache(lambda table: links_to(store, table, span))

    def _places(self, entry: int, span: range, role: tuple[Paging, int] | None) -> Iterator[Place]:
        for table in tables_holding(entry):
            for linked, paging, level, parent in self._links_to(table):
                slot, both = (entry - table) // paging.entry_size, overlap(linked, span)
                if not both or slot >= paging.entry_count(level):
                    continue
                if role not in (None, (paging, level)):
                    continue
                offset = slot * paging.page_size(level)
                if parent == ROOT:
                    yield Place(table, paging, level, offset, both)
                else:
                    for above in self._places(parent, both, (paging, level + 1)):
                        yield Place(above.root, paging, level, above.vaddr + offset, above.span)

    def leaves(self, entry: int, value: int, span: range) -> list[Place]:
        """The places at which an entry with this value maps a page."""
        places = list(islice(self._places(entry, span, None), MOST_PLACES + 1))
        if len(places) > MOST_PLACES:
            raise ArgumentError(f"the entry at {entry:#x} serves over {MOST_PLACES} addresses")
        return [
            place._replace(vaddr=place.paging.extended(place.vaddr))
            for place in places
            if place.paging.is_leaf(value, place.level)
        ]
