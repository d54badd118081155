"""Turns a function's signature into readings for the engine, and their cells back into values."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ...engine.hooks import MOST_READINGS, Cell, Readings
from ...engine.protocol import HookTrait, OtherRegister
from ...symbols.dwarf.abi import ARGUMENT_REGISTERS, MICROSOFT_REGISTERS, RAX, Piece, Where
from ...symbols.dwarf.debug_info import DebugInfo
from ...symbols.dwarf.entries import Entry
from ...symbols.dwarf.signatures import Parameter, Signature, signature_of
from ...symbols.dwarf.types import extended_float
from ...symbols.dwarf.values import String
from ...symbols.efi.convention import is_microsoft
from ...symbols.loaded import LoadedFile
from ...symbols.table import Symbol

LONGEST_TEXT = 256
LARGEST_VALUE = 256
# Room for a result and a task, after the arguments.
_SPARE_READINGS = 16
_MOST_KEPT = 8192

Decoder = Callable[[bytes], Any]


def stem_of(symbol: str) -> str:
    """The name in the source, without what the compiler adds, such as ".isra.0" or ".cold"."""
    return symbol.partition(".")[0] or symbol


class DebugInfos:
    """Each file's DWARF is opened once."""

    def __init__(self) -> None:
        self._opened: dict[Path, DebugInfo] = {}

    def of(self, file: LoadedFile) -> DebugInfo:
        if file.debug_path not in self._opened:
            self._opened[file.debug_path] = DebugInfo(file.debug_path)
        return self._opened[file.debug_path]


class Function:
    """One copy of a function, at its place in the guest."""

    def __init__(self, file: LoadedFile, symbol: Symbol, infos: DebugInfos) -> None:
        self.file, self.symbol, self.info = file, symbol, infos.of(file)
        self.name = stem_of(symbol.name)
        self.word = file.symbols.bits // 8
        self.traits = frozenset([HookTrait.LEGACY] * (self.word == 4))
        linked = symbol.address - file.offset
        is_clone = any(mark in symbol.name for mark in (".isra", ".constprop", ".part"))
        self._is_microsoft = is_microsoft(file, symbol.address)
        with self.info.reading():
            self.entry: Entry | None = self.info.function_at(linked)
            self.signature: Signature | None = None
            # An assembler describes its functions too, but knows no parameters.
            if self.entry and not (self.entry.unit.top.get("producer") or "").startswith("GNU AS"):
                self.signature = signature_of(self.entry, linked, is_clone, self._is_microsoft)

    def cell_for(self, readings: Readings, piece: Piece) -> Cell:
        """One that is not kept yet."""
        size = min(piece.size, LARGEST_VALUE)
        if piece.where is Where.REGISTER:
            return readings.register(piece.number, size)
        if piece.where is Where.STACK:
            stack = readings.register(OtherRegister.STACK, self.word)
            return readings.memory(stack, piece.number, size)
        if piece.where is Where.BEHIND:
            return readings.memory(readings.register(piece.number, self.word), 0, size)
        number = piece.number + self.file.offset * (piece.where is Where.ADDRESS)
        return readings.constant(number, min(size, 8))

    def _decoder(self, readings: Readings, parameter: Parameter) -> Decoder:
        its_type, place = parameter.type, parameter.place
        is_full = len(readings.cells) + 2 * len(place) > MOST_READINGS - _SPARE_READINGS
        if not place or ((is_full or readings.kept_size > _MOST_KEPT) and parameter.name):
            return lambda _values: None
        cells = [readings.keep(self.cell_for(readings, piece)) for piece in place]
        if its_type.is_string:
            text = readings.keep(readings.string(cells[0], 0, LONGEST_TEXT))
            return lambda values: _string(cells[0].number_in(values), text.text_in(values))
        is_in_st0 = place[0][:2] == (Where.REGISTER, OtherRegister.ST0)
        convert = extended_float if is_in_st0 else its_type.value
        convert(bytes(sum(cell.size for cell in cells)))  # so that damage to the type shows now

        def decode(values: bytes) -> Any:
            data = b""
            for cell in cells:
                if (found := cell.bytes_in(values)) is None:
                    return None
                data += found
            return convert(data)

        return decode

    def _register(self, readings: Readings, number: int) -> Decoder:
        return readings.keep(readings.register(number, self.word)).number_in

    def read_arguments(self, readings: Readings) -> dict[str, Decoder]:
        """Without DWARF, these are the registers that hold a 64-bit function's first arguments."""
        if not self.signature:
            names = "rdi rsi rdx rcx r8 r9".split() if self.word == 8 else []
            pairs = zip(names, ARGUMENT_REGISTERS, strict=False)
            if self._is_microsoft:
                pairs = zip("rcx rdx r8 r9".split(), MICROSOFT_REGISTERS, strict=True)
            return {name: self._register(readings, number) for name, number in pairs}
        with self.info.reading():
            return {one.name: self._decoder(readings, one) for one in self.signature.parameters}

    def read_result(self, readings: Readings) -> Decoder:
        readings.at_return()
        if not self.signature:
            return self._register(readings, RAX)
        with self.info.reading():
            return self._decoder(readings, self.signature.result)


def _string(address: int | None, text: str | None) -> String | None:
    return None if address is None else String.of(address, text)
