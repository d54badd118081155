"""`Machine.allocations`: picks the rows that cover one address, out of those of all allocators."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

from ...engine.hooks import CallParts, CallRow, hook_list
from ...linux.files import LoadedFiles
from ...store import Store
from ...symbols.loaded import Location
from ...text.notation import printable
from ...x86.entries import PAGE_SIZE
from ..calls.joining import Join
from ..calls.naming import Names
from .allocators import AllocationKind, Allocator, Watch, Watches
from .kept import KeptParts
from .unwinding import orc_layout

# The page allocator's largest block has 2**10 pages, and starts at a multiple of its size.
_ORDERS = range(11)
# No slab is larger, unless one of its objects is.
_USUAL_SLAB = 8 * PAGE_SIZE
_PG_HEAD = 1 << 6


@dataclass(frozen=True, slots=True)
class Allocation:
    """An allocation or a free that covered an address, from `Machine.allocations`.

    `kind` says which, and `allocator` is the one that made it. The object starts at `address`, and
    `size` is what was asked for, in bytes. `cache` is the name of its slab cache, or else None.

    An allocation's `time` is just after the allocator has returned. A free's is just before the
    first instruction of the function that frees. `stack` has a `Location` for that function, and
    then one for each of its callers. `pid`, `tid` and `process` give the task that was on `cpu`.
    """

    time: int
    kind: AllocationKind
    allocator: Allocator
    address: int
    size: int
    cache: str | None
    cpu: int
    pid: int | None
    tid: int | None
    process: str | None
    stack: tuple[Location, ...]


class MemoryMap(NamedTuple):
    """Where Linux maps the first frame, and where it has that frame's `struct page`."""

    direct: int
    vmemmap: int


class _Found(NamedTuple):
    """`extent` is how far the object reaches, or None if only its allocation knows."""

    time: int
    began: int
    watch: Watch
    address: int
    size: int
    extent: int | None
    cpu: int
    values: bytes
    stack: tuple[int, ...]


class Allocations:
    """The first question replays the recording as far as it reaches. Later ones read the cache."""

    def __init__(
        self, store: Store, files: LoadedFiles, watches: Watches, where: MemoryMap
    ) -> None:
        self._store, self._names, self._map = store, Names(files), where
        self._orc = orc_layout(watches.layout)
        self._watches, self._page_size = list(watches), watches.layout["page"].size
        self._hooks = [watch.hook for watch in self._watches]
        self._kept = KeptParts(store, hook_list(enumerate(self._hooks), self._orc))

    def _keys(self, allocator: Allocator, vaddr: int) -> list[range]:
        """Those of the objects that may cover an address."""
        if allocator is Allocator.VMALLOC:
            return [range(1, vaddr + 1)]
        blocks = {vaddr & -(PAGE_SIZE << order) for order in _ORDERS}
        if allocator is Allocator.SLAB:
            near = range(vaddr & -_USUAL_SLAB, vaddr + 1)
            # A larger object is at its slab's start, or after a red zone.
            far = (range(start, start + PAGE_SIZE) for start in blocks if start not in near)
            return [near, *far]
        frames = ((start - self._map.direct) // PAGE_SIZE for start in blocks)
        pages = (self._map.vmemmap + frame * self._page_size for frame in frames if frame >= 0)
        return [range(page, page + 1) for page in pages]

    def _found(self, parts: CallParts, row: CallRow) -> _Found:
        address, began, end, offset, hook, cpu = row
        watch = self._watches[hook]
        _return_address, values, stack = parts.notes(offset, watch.hook.readings)
        amount, flags, object_size, extent = (
            cell.number_in(values) if cell else None
            for cell in (watch.amount, watch.flags, watch.object_size, watch.extent)
        )
        if watch.allocator is Allocator.PAGE:
            order = 0 if flags is not None and not flags & _PG_HEAD else min(amount or 0, 32)
            frame = (address - self._map.vmemmap) // self._page_size
            address, amount = self._map.direct + frame * PAGE_SIZE, PAGE_SIZE << order
            extent = amount
        elif watch.cache and watch.cache.text_in(values) is None:
            # A large kmalloc, whose pages have no cache.
            extent = amount and max(PAGE_SIZE, 1 << (amount - 1).bit_length())
            object_size = None
        time = end if watch.kind is AllocationKind.ALLOC else began
        size = amount or object_size or extent or 0
        return _Found(time, began, watch, address, size, extent, cpu, values, stack)

    def _near(self, vaddr: int, now: int, jobs: int | None) -> list[_Found]:
        store = self._store
        horizon = store.span_of(store.interval_at(now)).stop if now < store.end else store.end
        join = Join(store, self._hooks, jobs, self._orc, self._kept)
        keys = {allocator: self._keys(allocator, vaddr) for allocator in Allocator}
        found = []
        with closing(
            join.parts(range(store.start, horizon), horizon, "Finding allocations")
        ) as all_:
            for parts in all_:
                for number, watch in enumerate(self._watches):
                    for row in parts.rows_with(number, keys[watch.allocator]):
                        one = self._found(parts, row)
                        if one.extent is None or vaddr < one.address + one.extent:
                            found.append(one)
        kept = (one for one in found if one.time <= now and one.began not in join.repeats)
        return sorted(kept, key=lambda one: (one.time, one.began))

    def _described(self, found: _Found) -> Allocation:
        watch, values = found.watch, found.values
        cache = watch.cache.text_in(values) if watch.cache else None
        stack = (self._names.locate(pc | 2**63, found.began, pc >= 2**63) for pc in found.stack)
        owner = watch.owner(values)
        return Allocation(
            time=found.time,
            kind=watch.kind,
            allocator=watch.allocator,
            address=found.address,
            size=found.size,
            cache=cache and printable(cache),
            cpu=found.cpu,
            pid=owner.pid,
            tid=owner.tid,
            process=owner.name,
            stack=tuple(stack),
        )

    def _events(self, near: list[_Found]) -> Iterator[Allocation]:
        live: dict[Allocator, _Found] = {}
        for one in near:
            allocator, kind = one.watch.allocator, one.watch.kind
            owner = live.get(allocator)
            is_owned = owner is not None and owner.address == one.address
            if kind is AllocationKind.ALLOC:
                # One allocator may call another, and a bulk one also counts what it was given.
                if not (owner and is_owned and (one.watch.is_bulk or owner.began > one.began)):
                    live[allocator] = one
                    yield self._described(one)
            elif owner and is_owned and allocator is not Allocator.PAGE:
                yield replace(self._described(one), size=owner.size)
            elif one.extent is not None:
                yield self._described(one)
            if kind is AllocationKind.FREE and (is_owned or one.extent is not None):
                live.pop(allocator, None)

    def of(self, vaddr: int, now: int, jobs: int | None) -> list[Allocation]:
        return list(self._events(self._near(vaddr, now, jobs)))
