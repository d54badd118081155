"""Finds the table of its own symbols that Linux keeps in memory, with no help from a file.

scripts/kallsyms.c writes these arrays, each aligned to 8 bytes: the count of the symbols, their
compressed names, markers for every 256th name, the tokens that names are made of, and an index of
those. The addresses come before all that up to Linux 6.3, and after it since.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

from ...errors import ArgumentError
from ...symbols import kernel_memory
from ...symbols.table import Symbol
from ...symbols.views import MachineState

_PIECE = 2 << 20
_IMAGE = range(0xFFFF_FFFF_8000_0000, 0xFFFF_FFFF_C000_0000, _PIECE)
_MOST_PIECES = 64
# A character that occurs in a name is its own token.
_DIGITS = re.compile(b"".join(b"%d\0" % digit for digit in range(10)))
_TOKENS = 256
_NAMES_PER_MARKER = 256
_MARKER_STEPS = range(2 * _NAMES_PER_MARKER, 128 * _NAMES_PER_MARKER)
# Between the markers and the tokens lie at most three bytes for each symbol.
_FARTHEST_MARKERS = 4 << 20


class Kallsyms:
    """It answers as `Symbols` does."""

    def __init__(self, names: list[str], addresses: list[int]) -> None:
        self._names, self._addresses = names, addresses
        self._numbers = dict(zip(reversed(names), reversed(range(len(names))), strict=True))

    def find(self, name: str) -> Symbol | None:
        if (number := self._numbers.get(name)) is None:
            return None
        address = self._addresses[number]
        end = next((one for one in self._addresses[number : number + 64] if one > address), address)
        return Symbol(address, end - address, name)

    def named(self, name: str) -> Symbol:
        if symbol := self.find(name):
            return symbol
        raise ArgumentError(f"the guest's kernel lists no symbol {name!r}; give its vmlinux")

    def address_of(self, name: str) -> int:
        return self.named(name).address


def _aligned(offset: int) -> int:
    return offset + -offset % 8


def _tokens(image: bytes, digits: int) -> tuple[list[str], int, int]:
    """The tokens, where they start, and where their index ends."""
    later = image[digits : digits + 128 * _TOKENS].split(b"\0")[: _TOKENS - ord("0")]
    index_at = _aligned(digits + sum(len(token) + 1 for token in later))
    index = struct.unpack_from(f"<{_TOKENS}H", image, index_at)
    start = digits - index[ord("0")]
    tokens = image[start:index_at].split(b"\0")[:_TOKENS]
    if index != tuple(accumulate((len(token) + 1 for token in tokens[:-1]), initial=0)):
        raise ValueError("these are other digits")
    return [token.decode("latin-1") for token in tokens], start, index_at + 2 * _TOKENS


def _markers(image: bytes, tokens_at: int) -> tuple[list[int], int]:
    first = max(tokens_at - _FARTHEST_MARKERS, 0)
    words = memoryview(image)[first:tokens_at].cast("I")
    for at in range(len(words) - 2, 0, -2):
        if not words[at]:
            end = at + 1
            while end < len(words) and words[end] - words[end - 1] in _MARKER_STEPS:
                end += 1
            if end - at > 16:
                return list(words[at:end]), first + 4 * at
    raise ValueError("there are no markers")


def _compressed(image: bytes, at: int, count: int) -> Iterator[tuple[int, bytes]]:
    """Each name, and where it ends."""
    for _ in range(count):
        size, at = image[at], at + 1
        if size >= 128:
            size, at = size - 128 + (image[at] << 7), at + 1
        at += size
        yield at, image[at - size : at]


def _names_start(image: bytes, markers: list[int], markers_at: int) -> tuple[int, int]:
    """Where the names start, and how many they are."""
    latest = (markers_at - markers[-1]) // 8 * 8
    for start in range(latest, max(latest - _MARKER_STEPS.stop, 8), -8):
        (count,) = struct.unpack_from("<Q", image, start - 8)
        if -(-count // _NAMES_PER_MARKER) == len(markers):
            *_, (end, _name) = _compressed(image, start, _NAMES_PER_MARKER)
            if end - start == markers[1]:
                return start, count
    raise ValueError("there are no names")


def _addresses(image: bytes, at: int, count: int) -> list[int]:
    offsets = struct.unpack_from(f"<{count}i", image, at)
    (base,) = struct.unpack_from("<Q", image, _aligned(at + 4 * count))
    if offsets[-1] >= 0:
        return [base + offset for offset in offsets]
    # The per-CPU variables come first, and are not counted from the base.
    return [offset if offset >= 0 else base - 1 - offset for offset in offsets]


def _table(image: bytes, address: int, digits: int) -> Kallsyms:
    tokens, tokens_at, end = _tokens(image, digits)
    start, count = _names_start(image, *_markers(image, tokens_at))
    # A name begins with a letter for its kind.
    names = [
        name.decode("latin-1").translate(tokens)[1:] for _, name in _compressed(image, start, count)
    ]
    for at in (start - 16 - _aligned(4 * count), end):
        table = Kallsyms(names, _addresses(image, at, count))
        banner = table.find("linux_banner")
        if banner and image.startswith(b"Linux version ", (banner.address - address) % 2**63):
            return table
    raise ValueError("there are no addresses, or none of variables")


def image_start(machine: MachineState) -> int | None:
    """None while nothing is mapped where an x86-64 Linux would be."""
    return next((at for at in _IMAGE if kernel_memory.peek(machine, at, 1)), None)


def in_memory(machine: MachineState, first: int) -> Kallsyms | None:
    """None unless the image at this address is a Linux with CONFIG_KALLSYMS_ALL."""
    image = b""
    for number in range(_MOST_PIECES):
        piece = kernel_memory.peek(machine, first + number * _PIECE, _PIECE)
        image += piece.ljust(_PIECE, b"\0")
        # The last piece is only there for what follows the tokens.
        for digits in _DIGITS.finditer(image, len(image) - 2 * _PIECE, len(image) - _PIECE + 19):
            with suppress(ValueError, IndexError, struct.error):
                return _table(image, first, digits.start())
        if not piece:
            break
    return None
