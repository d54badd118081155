"""Which pages were used between two times: by their A and D bits, or by a replay."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ...engine.client import Engine
from ...engine.pool import EnginePool
from ...engine.protocol import NEVER
from ...store import Store, unsigned
from ...store.tables import pte_runs
from ...text.progress import progress_bar
from ...x86.entries import DIRTY_BIT, PAGE_SIZE
from ...x86.modes import Paging
from .scope import Scope, merged, overlap
from .upwards import Ascent


@dataclass(frozen=True, slots=True)
class UsedPage:
    """A page that was used, from `Recording.working_set`.

    `accessed` is the time of its first use in the span. `dirtied` is the time of its first write,
    or None. `roots` are the address spaces in which it was used, or which shared its entry then.
    """

    vaddr: int
    size: int
    accessed: int
    dirtied: int | None
    roots: tuple[int, ...]


class Touch(NamedTuple):
    time: int
    root: int
    vaddr: int
    size: int
    entry: int
    writes: bool


def touches_by_bits(store: Store, span: range, scope: Scope) -> Iterator[Touch]:
    """Each time that an entry gains A or D, or is made with them, oldest first."""
    ascent = Ascent(store, span)
    for time, entry, new, used in store.rows(
        f"SELECT time, entry, new, used FROM (SELECT {pte_runs.change_at('place')} "
        f"FROM pte_runs INDEXED BY pte_runs_by_use CROSS JOIN {pte_runs.PLACES} ON place < count "
        f"WHERE used > 0 AND time >= ?1 - {16 * pte_runs.SLOWEST_PACE} AND time < ?2) "
        "WHERE time >= ?1 AND time < ?2 ORDER BY time, entry, turn",
        span.start,
        span.stop,
    ):
        step = range(time, time + 1)
        for root, paging, level, vaddr, _ in ascent.leaves(entry, unsigned(new), step):
            if any(scope.during(root, paging, step)):
                size = paging.page_size(level)
                yield Touch(time, root, vaddr, size, entry, bool(used & DIRTY_BIT))


def _pieces(store: Store, span: range, scope: Scope) -> Iterator[range]:
    """Cut the span at checkpoints, and wherever a root starts or stops counting."""
    counting = [span] if scope.roots is None else [overlap(span, part) for _, part in scope.roots]
    cuts = sorted({*store.checkpoints, *(t for part in counting for t in (part.start, part.stop))})
    for whole in merged(counting):
        inside = cuts[cuts.index(whole.start) : cuts.index(whole.stop) + 1]
        yield from map(range, inside, inside[1:])


def touches_by_replay(store: Store, span: range, scope: Scope) -> Iterator[Touch]:
    """The first access and the first write to each 4 KiB page, in each piece of the span."""
    with EnginePool(store.path) as pool:
        futures = deque(pool.submit(Engine.touches, piece) for piece in _pieces(store, span, scope))
        with progress_bar("Replaying", len(futures)) as advance:
            while futures:
                for row in futures.popleft().result():
                    root, paging, vaddr, entry, accessed, written = row
                    if any(scope.during(root, Paging(paging), range(accessed, accessed + 1))):
                        yield Touch(accessed, root, vaddr, PAGE_SIZE, entry, writes=False)
                        if written != NEVER:
                            yield Touch(written, root, vaddr, PAGE_SIZE, entry, writes=True)
                advance(1)


def pages_of(touches: Iterable[Touch], scope: Scope) -> list[UsedPage]:
    """Across all address spaces, one address is as many pages as it has entries."""
    pages: dict[tuple[int, int, int], tuple[int, int, set[int]]] = {}
    for time, root, vaddr, size, entry, writes in touches:
        key = vaddr, size, entry if scope.roots is None else 0
        accessed, dirtied, roots = pages.get(key) or (NEVER, NEVER, set())
        roots.add(root)
        pages[key] = min(accessed, time), min(dirtied, time) if writes else dirtied, roots
    return [
        UsedPage(vaddr, size, accessed, None if dirtied == NEVER else dirtied, (*sorted(roots),))
        for (vaddr, size, _entry), (accessed, dirtied, roots) in sorted(pages.items())
    ]
