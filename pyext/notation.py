"""Times and addresses as people type them, and guest text as a terminal may show it."""

import re
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Protocol

from .errors import ArgumentError
from .ranges import Bounded, checked_address, checked_time

_DECIMAL = r"[0-9]{1,32}|[0-9]{1,3}([,_][0-9]{3}){1,10}"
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


def parse_size(text: str) -> int:
    """Decimal, or hex with 0x."""
    if not re.fullmatch(r"0x[0-9a-f]{1,32}|[0-9]{1,32}", text.lower()):
        raise ArgumentError(f"{text!r} is not a size; give a number of bytes")
    return int(text, 16 if "x" in text.lower() else 10)


def parse_range(text: str, locate: Callable[[str], int] = parse_address) -> tuple[int, int]:
    """An address and a size, such as `401000+4096`. The size may be as `size_text` gives it."""
    address, plus, size = (part.strip() for part in text.partition("+"))
    if not plus:
        raise ArgumentError(f"{text!r} is not a range; give ADDRESS+SIZE, such as 0x401000+4096")
    if units := re.fullmatch(r"([0-9]{1,20}) ?([KMGTP])(?:I?B)?", size.upper()):
        return locate(address), int(units[1]) << 10 * " KMGTP".index(units[2])
    return locate(address), parse_size(size)


class Marked(Bounded, Protocol):
    """A recording."""

    @property
    def bookmarks(self) -> Mapping[str, int]: ...


def parse_steps(text: str) -> int | None:
    """A distance in time, such as +10 or -1,000. None if the text is not one."""
    if re.fullmatch(rf"[+-] *({_DECIMAL}|0x[0-9a-f]{{1,32}})", word := text.strip().lower()):
        return int(re.sub("[,_ ]", "", word), 16 if "x" in word else 10)
    return None


def parse_time(text: str, within: Marked) -> int:
    """Decimal, hex with 0x, `start`, `end`, a percentage of the recording, or a bookmark."""
    word = text.strip().lower()
    if word in ("start", "end"):
        return within.end if word == "end" else within.start
    if re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,18})?%", word):
        start, end = within.start, within.end
        return checked_time(start + int(Fraction(word[:-1]) * (end - start) / 100), within)
    if re.fullmatch(r"0x[0-9a-f]{1,32}", word):
        return checked_time(int(word, 16), within)
    if re.fullmatch(f"-?({_DECIMAL})", word):
        return checked_time(int(re.sub("[,_]", "", word)), within)
    if text in within.bookmarks:
        return checked_time(within.bookmarks[text], within)
    raise ArgumentError(
        f"{text!r} is not a time; give a number, a percentage, start, end or a bookmark"
    )


def size_text(size: int) -> str:
    """Such as "4K" or "6M": the largest unit that divides it."""
    unit = next((n for n in (5, 4, 3, 2, 1) if size and size % 1024**n == 0), 0)
    return f"{size // 1024**unit}{' KMGTP'[unit]}".strip()


def printable(text: str) -> str:
    """Escape what a terminal would act on."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
