"""Times, sizes and addresses as people type them, and guest text as a terminal may show it."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Protocol

from ..errors import ArgumentError
from .ranges import Bounded, checked_address, checked_time

_DECIMAL = r"[0-9]{1,32}|[0-9]{1,3}(?:[,_][0-9]{3}){1,10}"
# What comes before a unit.
AMOUNT = rf"(?:{_DECIMAL})(?:\.[0-9]{{1,18}})?"
_COPIED = re.compile(
    r"(?:[a-z][a-z0-9]{1,2}=|[0-9a-f]{4}:(?=[0-9a-f]{16}))?\[?<?(?:0x)?([0-9a-f]+)>?\]?[:,]?"
)


def parse_address(text: str) -> int:
    """Hex, with or without 0x, in either case. `_` and WinDbg's backquote may group digits.

    What an oops or QEMU's log puts around it may stay, as in `0010:ffffffff81000000`,
    `[<ffffffff81000000>]` and `CR2=00000000deadbeef`.
    """
    digits = _COPIED.fullmatch(re.sub("[_`]", "", text.strip().lower()))
    if not digits:
        raise ArgumentError(f"{text!r} is not an address; addresses are hex, such as 0x401000")
    return checked_address(int(digits[1], 16))


def amount_of(text: str) -> Fraction:
    return Fraction(re.sub("[,_]", "", text))


def _number(text: str) -> int | None:
    word = text.strip().lower()
    if re.fullmatch(r"0x[0-9a-f]{1,32}", word):
        return int(word, 16)
    if re.fullmatch(_DECIMAL, word):
        return int(re.sub("[,_]", "", word))
    if found := re.fullmatch(rf"({AMOUNT}) ?([kmgtp])(?:i?b)?", word):
        return int(amount_of(found[1]) * 1024 ** " kmgtp".index(found[2]))
    return None


def parse_size(text: str) -> int:
    """Such as 4096, 4,096, 0x1000, 4K, 4KiB or 1.5M. K is 1,024."""
    if (size := _number(text)) is None:
        raise ArgumentError(f"{text!r} is not a size; give a number of bytes, such as 16 or 4K")
    return size


def parse_count(text: str) -> int:
    """A number of things, written in any of the ways that a size is."""
    if (count := _number(text)) is None:
        raise ArgumentError(f"{text!r} is not a count; give a number, such as 10, 1,000 or 4K")
    return count


def parse_range(text: str, locate: Callable[[str], int] = parse_address) -> tuple[int, int]:
    """An address and a size, such as `401000+4096`. The size may have a unit."""
    address, plus, size = (part.strip() for part in text.partition("+"))
    if not plus:
        raise ArgumentError(f"{text!r} is not a range; give ADDRESS+SIZE, such as 0x401000+4096")
    return locate(address), parse_size(size)


class Marked(Bounded, Protocol):
    """A recording."""

    @property
    def bookmarks(self) -> Mapping[str, int]: ...


def parse_steps(text: str) -> int | None:
    """A distance in time, such as +10 or -1,000. None if the text is not one."""
    word = text.strip()
    if word[:1] in ("+", "-") and (steps := _number(word[1:])) is not None:
        return -steps if word[0] == "-" else steps
    return None


def parse_time(text: str, within: Marked, part: Bounded | None = None) -> int:
    """A count of steps, `start`, `end`, a percentage of the recording, or a bookmark.

    With `part`, the words and the percentage are of that part of the recording.
    """
    word, part = text.strip().lower(), part or within
    if word in ("start", "end"):
        return part.end if word == "end" else part.start
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,18})?%", word):
        start, end = part.start, part.end
        return checked_time(start + int(Fraction(word[:-1]) * (end - start) / 100), within)
    time = _number(word.removeprefix("-"))
    # A bookmark may have a name such as 4K.
    if time is not None and not (word[-1] in "kmgtpb" and text in within.bookmarks):
        return checked_time(-time if word[0] == "-" else time, within)
    if text in within.bookmarks:
        return checked_time(within.bookmarks[text], within)
    raise ArgumentError(
        f"{text!r} is not a time; give a number, a percentage, start, end or a bookmark"
    )


def size_text(size: int) -> str:
    """Such as "4K" or "6M": the largest unit that divides it."""
    unit = next((n for n in (5, 4, 3, 2, 1) if size and size % 1024**n == 0), 0)
    return f"{size // 1024**unit}{' KMGTP'[unit]}".strip()


def code_address(address: int, symbol: str | None) -> str:
    """Such as "0x1011a4 <write_back+0x2c>"."""
    return f"{address:#x} <{symbol}>" if symbol else f"{address:#x}"


def printable(text: str) -> str:
    """Escape what a terminal would act on."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
