"""Mappings, working sets and address spaces as text that a person can read."""

from collections.abc import Sequence

from ..analysis.paging.mappings import Mapping
from ..analysis.paging.space import Difference, Region, Shift
from ..analysis.paging.working_set import UsedPage
from ..text.notation import size_text
from ..text.tables import table
from ..x86.entries import LEVEL_NAMES, in_bit_order

_MOST_ROOTS = 3


def roots_text(roots: Sequence[int]) -> str:
    more = f" and {len(roots) - _MOST_ROOTS} more" if len(roots) > _MOST_ROOTS else ""
    return " ".join(map(hex, roots[:_MOST_ROOTS])) + more


def mappings_table(mappings: Sequence[Mapping]) -> str:
    rows = [
        (
            f"{mapping.vaddr:#x}",
            size_text(mapping.size),
            str(mapping.start),
            "end" if mapping.end is None else str(mapping.end),
            f"{LEVEL_NAMES[mapping.level]} {mapping.entry:#x}",
            roots_text(mapping.roots),
        )
        for mapping in mappings
    ]
    return table(("address", "page", "from", "until", "entry", "roots"), rows)


def working_set_table(pages: Sequence[UsedPage]) -> str:
    rows = [
        (
            f"{page.vaddr:#x}",
            size_text(page.size),
            str(page.accessed),
            "" if page.dirtied is None else str(page.dirtied),
            roots_text(page.roots),
        )
        for page in pages
    ]
    accessed = sum(page.size for page in pages) // 1024
    dirtied = sum(page.size for page in pages if page.dirtied is not None) // 1024
    listing = table(("address", "size", "accessed", "dirtied", "roots"), rows)
    return f"{listing}\n{accessed} KiB accessed, {dirtied} KiB dirtied"


def _extent(vaddr: int, size: int) -> tuple[str, str, str]:
    return f"{vaddr:#x}", f"{vaddr + size:#x}", size_text(size)


def regions_table(regions: Sequence[Region]) -> str:
    rows = [
        (
            *_extent(region.vaddr, region.size),
            " ".join(in_bit_order(region.bits)),
            "scattered" if region.paddr is None else f"{region.paddr:#x}",
        )
        for region in regions
    ]
    return table(("start", "end", "size", "bits", "physical"), rows)


def _bits_text(difference: Difference) -> str:
    old, new = difference.old_bits, difference.new_bits
    if difference.kind in (Shift.MAPPED, Shift.UNMAPPED):
        return " ".join(in_bit_order(old | new))
    signed = [f"+{name}" for name in in_bit_order(new - old)]
    return " ".join(signed + [f"-{name}" for name in in_bit_order(old - new)])


def differences_table(differences: Sequence[Difference]) -> str:
    rows = [(*_extent(one.vaddr, one.size), one.kind, _bits_text(one)) for one in differences]
    return table(("start", "end", "size", "what", "bits"), rows)
