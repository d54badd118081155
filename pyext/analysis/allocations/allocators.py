"""Hooks on Linux's allocators, each of which gives a row whose key is the object or the page.

A hook is on the outermost function that has all that is needed and is never inlined. Parameters go
by their names in the source. Since Linux 6.10, most functions that allocate end in `_noprof`.
"""

from collections.abc import Iterator
from enum import Enum, StrEnum, auto
from typing import NamedTuple

from ...engine.hooks import RAX, Cell, Hook, Readings
from ...engine.protocol import HookTrait
from ...errors import ArgumentError
from ...linux.layout.structs import Layout
from ...symbols.loaded import ALL_TIMES, LoadedFile
from ..calls.functions import DebugInfos, Function
from ..calls.owners import OwnerDecoder, read_owner

_LONGEST_CACHE_NAME = 48


class Allocator(StrEnum):
    """Where memory comes from. A large `kmalloc` counts as slab, with no cache."""

    SLAB = "slab"
    PAGE = "page"
    VMALLOC = "vmalloc"


class AllocationKind(StrEnum):
    """`RCU` is a `kfree_rcu`, which asks for a free that comes after a grace period."""

    ALLOC = "alloc"
    FREE = "free"
    RCU = "kfree_rcu"


class Shape(Enum):
    """How a function has its objects."""

    RESULT = auto()
    PARAMETER = auto()
    # The parameters are an array and its length. An allocator returns that length instead.
    ARRAY = auto()
    FOLIO_BATCH = auto()
    AREA = auto()


class _Site(NamedTuple):
    allocator: Allocator
    kind: AllocationKind
    shape: Shape
    functions: str
    # For the object or the array, and for the size, the order or the length: each of its names.
    subject: str = ""
    amount: str = ""


_SLAB, _PAGE, _VMALLOC = Allocator
_ALLOC, _FREE, _RCU = AllocationKind
_SITES = (
    _Site(
        _SLAB, _ALLOC, Shape.RESULT, "kmem_cache_alloc kmem_cache_alloc_lru kmem_cache_alloc_node"
    ),
    _Site(_SLAB, _ALLOC, Shape.ARRAY, "kmem_cache_alloc_bulk", "p"),
    _Site(_SLAB, _FREE, Shape.PARAMETER, "kfree kmem_cache_free", "object x objp"),
    _Site(_SLAB, _FREE, Shape.ARRAY, "kmem_cache_free_bulk", "p", "size"),
    _Site(_SLAB, _RCU, Shape.PARAMETER, "kvfree_call_rcu", "ptr func"),
    _Site(_PAGE, _ALLOC, Shape.RESULT, "__alloc_pages", amount="order"),
    _Site(_PAGE, _ALLOC, Shape.ARRAY, "__alloc_pages_bulk alloc_pages_bulk", "page_array"),
    _Site(_PAGE, _FREE, Shape.PARAMETER, "__free_pages_ok free_unref_page", "page", "order"),
    _Site(_PAGE, _FREE, Shape.FOLIO_BATCH, "free_unref_folios", "folios"),
    _Site(_VMALLOC, _ALLOC, Shape.AREA, "__get_vm_area_node", amount="size"),
    _Site(_VMALLOC, _FREE, Shape.AREA, "remove_vm_area"),
)
# From Linux 6.1 to 6.7, every kmalloc goes through one of these.
_INNER_KMALLOC = "__kmem_cache_alloc_node __kmalloc_large_node"
_KMALLOC = (
    "__kmalloc __kmalloc_node __kmalloc_node_track_caller __kmalloc_cache __kmalloc_cache_node "
    "__kmalloc_large __kmalloc_large_node kmalloc_trace kmalloc_node_trace"
)
# Before Linux 6.3, free_unref_page_list goes through this, as free_unref_page does.
_INNER_PAGE_FREE = "free_pcp_prepare"


class Watch(NamedTuple):
    """A hook, and the cells in which it leaves an object's facts."""

    allocator: Allocator
    kind: AllocationKind
    hook: Hook
    owner: OwnerDecoder
    # The size that was asked for, or for pages the order.
    amount: Cell | None = None
    # For a folio: its flags. The order counts only if they say that it has several pages.
    flags: Cell | None = None
    cache: Cell | None = None
    # What a cache's objects can hold.
    object_size: Cell | None = None
    # What an object or an area takes, with any padding or guard.
    extent: Cell | None = None
    is_bulk: bool = False


class Watches:
    """`vmemmap` is the address of the first `struct page`."""

    def __init__(
        self, vmlinux: LoadedFile, infos: DebugInfos, layout: Layout, vmemmap: int
    ) -> None:
        self._vmlinux, self._infos, self._vmemmap = vmlinux, infos, vmemmap
        self.layout = layout

    def _read_cache(self, readings: Readings, key: Cell) -> dict[str, Cell]:
        layout = self.layout
        page = readings.head_page(key, self._vmemmap, layout["page"].size)
        cache = readings.memory(page, *layout["slab.slab_cache"])
        name = readings.memory(cache, *layout["kmem_cache.name"])
        cells = {
            "cache": readings.string(name, 0, _LONGEST_CACHE_NAME),
            "object_size": readings.memory(cache, *layout["kmem_cache.object_size"]),
            "extent": readings.memory(cache, *layout["kmem_cache.size"]),
        }
        return {name: readings.keep(cell) for name, cell in cells.items()}

    def _argument(self, function: Function, readings: Readings, names: str) -> Cell:
        for name in names.split():
            found = function.signature and function.signature.parameter(name)
            if found and len(found.place) == 1:
                return function.cell_for(readings, found.place[0])
        raise ArgumentError(
            f"{function.file.path} has no debug information on the parameter {names.split()[0]} of "
            f"{function.symbol.name}, so its allocators cannot be followed"
        )

    def _read_folios(self, readings: Readings, batch: Cell) -> dict[str, Cell]:
        count = readings.memory(batch, *self.layout["folio_batch.nr"])
        folio = readings.each_word(batch, self.layout["folio_batch.folios"].offset, count)
        readings.key, order = folio, self.layout["folio._flags_1"].offset
        cells = {"flags": readings.memory(folio, 0, 1), "amount": readings.memory(folio, order, 1)}
        return {name: readings.keep(cell) for name, cell in cells.items()}

    def _read_area(self, readings: Readings) -> dict[str, Cell]:
        area = readings.register(RAX)
        readings.key = readings.memory(area, *self.layout["vm_struct.addr"])
        return {"extent": readings.keep(readings.memory(area, *self.layout["vm_struct.size"]))}

    def _watch(self, site: _Site, function: Function, from_head: bool = False) -> Watch:
        readings, cells = Readings(), {}
        owner = read_owner(readings, self.layout)
        subject = self._argument(function, readings, site.subject) if site.subject else None
        amount = self._argument(function, readings, site.amount) if site.amount else None
        waits = site.kind is _ALLOC or site.shape is Shape.AREA
        if amount and site.shape is not Shape.ARRAY:
            cells["amount"] = readings.keep(amount)
        if waits:
            readings.at_return()
        if not subject:
            if site.shape is Shape.AREA:
                cells |= self._read_area(readings)
            else:
                readings.key = readings.register(RAX)
        elif site.shape is Shape.FOLIO_BATCH:
            cells |= self._read_folios(readings, subject)
        elif site.shape is Shape.ARRAY:
            readings.key = readings.each_word(subject, 0, amount or readings.register(RAX, 4))
        elif from_head:
            readings.key = readings.difference(self._argument(function, readings, "head"), subject)
        else:
            readings.key = subject
        if site.allocator is _SLAB and readings.key:
            cells |= self._read_cache(readings, readings.key)
        traits = frozenset([HookTrait.UNWINDS, *[HookTrait.ENTRY_ONLY] * (not waits)])
        hook = Hook(function.symbol.address, function.symbol.size, readings, ALL_TIMES, traits)
        is_bulk = site.shape is Shape.ARRAY
        return Watch(site.allocator, site.kind, hook, owner, is_bulk=is_bulk, **cells)

    def _sites(self) -> Iterator[_Site]:
        has = self.layout.find
        kmalloc = _INNER_KMALLOC if has(_INNER_KMALLOC.split()[0]) else _KMALLOC
        yield _Site(_SLAB, _ALLOC, Shape.RESULT, kmalloc, amount="orig_size size")
        for site in _SITES:
            inner = site.functions.replace("free_unref_page", _INNER_PAGE_FREE)
            yield site._replace(functions=inner) if has(_INNER_PAGE_FREE) else site

    def __iter__(self) -> Iterator[Watch]:
        for site in self._sites():
            for name in site.functions.split():
                find = self._vmlinux.symbols.find
                if not (symbol := find(f"{name}_noprof") or find(name)):
                    continue
                function = Function(self._vmlinux, symbol, self._infos)
                yield self._watch(site, function)
                # Before Linux 6.3, `func` is the offset of `head`, or without one the object.
                if (
                    site.kind is _RCU
                    and function.signature
                    and function.signature.parameter("func")
                ):
                    yield self._watch(site, function, from_head=True)
