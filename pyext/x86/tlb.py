"""What the TLB holds at one time."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from .entries import GLOBAL_BIT, NO_EXECUTE_BIT, PAGE_SIZE, USER_BIT, WRITABLE_BIT, bits_in, page_of

_RIGHTS = WRITABLE_BIT | USER_BIT | GLOBAL_BIT | NO_EXECUTE_BIT
# An entry's `rights` also say whose it is, and of what kind: see machine/translation.h.
_PCID_SHIFT, _PCID_COUNT = 16, 4096
_UPPER, _PAE_REGISTER = 1 << 28, 1 << 29


class Loss(StrEnum):
    """Why a TLB entry is stale: what the page tables have taken away since it was cached.

    The page is no longer present, has another frame, has lost a permission, or is no longer dirty.
    """

    PRESENCE = "presence"
    FRAME = "frame"
    PERMISSION = "permission"
    DIRTY = "dirty"


class TlbKind(StrEnum):
    """What a TLB entry holds.

    - `PAGE`: the translation of a page.
    - `TABLE`: an upper entry, which points to a page table. Walks start from it, and do not read it
      again. The manuals call these the paging-structure caches.
    - `REGISTER`: one of the four top entries in PAE mode, which the CPU loads along with CR3.
    """

    PAGE = "page"
    TABLE = "table"
    REGISTER = "register"


@dataclass(frozen=True, slots=True)
class TlbEntry:
    """A translation that the TLB holds, from `Machine.tlb`.

    It maps `size` bytes at `vaddr` to `frame`. `cached` is the value that the leaf entry had when
    it was cached, `entry` is the physical address of that entry, and `level` is its level. If
    `kind` is not a page, these describe an upper entry, and `frame` is the table that it points to.

    `pcid` is 0 for a global page, and when PCIDs are off. `active` says whether the CPU can use the
    entry with the PCID that is in CR3 now. `root` is the top table that was last in CR3 with the
    entry's PCID, and `current` is the last value that a walk from there finds now. `lost` says why
    the entry is stale, or is None if it is not.
    """

    vaddr: int
    size: int
    frame: int
    bits: frozenset[str]
    entry: int
    cached: int
    current: int
    lost: Loss | None
    kind: TlbKind
    level: int
    pcid: int
    root: int
    active: bool


def pcid_of(rights: int) -> int:
    return (rights >> _PCID_SHIFT) % _PCID_COUNT


def is_upper(rights: int) -> bool:
    """Whether an entry of the model points to a table. PAE's registers count."""
    return bool(rights & (_UPPER | _PAE_REGISTER))


def cached_entry(*fields: int, losses: dict[int, Loss]) -> TlbEntry:
    """From the fields of the engine's TLB model. `page` has the logarithm of its size added."""
    page, leaf, entry, rights, frame, current, lost, root, level, active = fields
    kind = TlbKind.TABLE if rights & _UPPER else TlbKind.PAGE
    value = leaf & ~_RIGHTS | rights & _RIGHTS
    if rights & _PAE_REGISTER:
        kind, value = TlbKind.REGISTER, leaf
    vaddr, size = page_of(page), 1 << page % PAGE_SIZE
    bits = bits_in(value, 1 if size == PAGE_SIZE else 2)
    return TlbEntry(
        *(vaddr, size, frame, bits, entry, leaf, current, losses.get(lost)),
        *(kind, level, pcid_of(rights), root, bool(active)),
    )


def selected(entries: Iterable[TlbEntry], of_one_address: bool, everything: bool) -> list[TlbEntry]:
    """What `Machine.tlb` returns, of all entries or of all that cover one address."""
    chosen = [entry for entry in entries if everything or entry.kind is TlbKind.PAGE]
    if of_one_address and not everything:
        usable = (entry for entry in chosen if entry.active)
        return sorted(usable, key=lambda entry: (entry.size, "G" in entry.bits))[:1]
    return sorted(chosen, key=lambda one: (one.vaddr, one.size, one.pcid, one.kind, one.cached))
