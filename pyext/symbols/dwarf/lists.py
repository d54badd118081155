"""DWARF's lists of address ranges, and its location lists, which add an expression to each."""

from collections.abc import Iterator

from .entries import Bytes, Entry, Unit, leb128, number_at

# The kinds of a range list's entries in DWARF 5. A location list has a default as its number 5.
_RANGE_KINDS = "end base_x x_x x_length pair base start_end start_length".split()
_LOCATION_KINDS = [*_RANGE_KINDS[:5], "default", *_RANGE_KINDS[5:], "views"]

_Item = tuple[int, int, bytes]


def _old_items(unit: Unit, data: Bytes, at: int, has_expressions: bool) -> Iterator[_Item]:
    size, base = unit.address_size, unit.top.get("low_pc", 0)
    while at < len(data):
        start, end = number_at(data, at, size), number_at(data, at + size, size)
        at += 2 * size
        if start == 256**size - 1:
            base = end
        elif start or end:
            length = 2 + number_at(data, at, 2) if has_expressions else 0
            yield base + start, base + end, bytes(data[at + 2 : at + length])
            at += length
        else:
            return


def _items(unit: Unit, data: Bytes, at: int, has_expressions: bool) -> Iterator[_Item]:
    base = unit.top.get("low_pc", 0)

    def number() -> int:
        nonlocal at
        found, at = leb128(data, at)
        return found

    def address(is_index: bool) -> int:
        nonlocal at
        if is_index:
            return unit.indexed_address(number())
        at += unit.address_size
        return number_at(data, at - unit.address_size, unit.address_size)

    while (kind := (_LOCATION_KINDS if has_expressions else _RANGE_KINDS)[number()]) != "end":
        if kind.startswith("base"):
            base = address(kind == "base_x")
            continue
        if kind in ("pair", "views"):
            start, end = base + number(), base + number()
        elif kind == "default":
            start, end = 0, 2**64
        else:
            start = address(kind.startswith("x"))
            end = start + number() if kind.endswith("length") else address(kind == "x_x")
        if kind != "views":
            length = number() if has_expressions else 0
            yield start, end, bytes(data[at : at + length])
            at += length


def code_of(entry: Entry) -> list[tuple[int, int]]:
    """The start and the end of each stretch of an entry's code."""
    unit = entry.unit
    if "ranges" in entry:
        read, section = (_items, "rnglists") if unit.version >= 5 else (_old_items, "ranges")
        return [item[:2] for item in read(unit, unit.sections[section], entry["ranges"], False)]
    if "high_pc" not in entry:
        return []
    is_size = not entry.stored["high_pc"][0].startswith("addr")
    return [(entry["low_pc"], entry["high_pc"] + entry["low_pc"] * is_size)]


def listed_location(unit: Unit, offset: int, pc: int) -> bytes | None:
    """The first expression that holds at `pc`. GCC may give the one at the entry an empty range."""
    read, section = (_items, "loclists") if unit.version >= 5 else (_old_items, "loc")
    for start, end, expression in read(unit, unit.sections[section], offset, True):
        if start == pc or start < pc < end:
            return expression
    return None
