"""The addresses and the offsets that reading a Linux kernel's structs takes."""

import struct
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Protocol

from ...errors import ArgumentError
from ...symbols import kernel_memory, placement
from ...symbols.elf_files import opened_elf
from ...symbols.table import Symbols
from ...symbols.views import NamedSymbols, Replay
from ..program import import_drgn, plain_program
from . import btf, kallsyms
from .btf import Btf, Member

if TYPE_CHECKING:
    import drgn

_LARGEST_BTF = 64 << 20


class _Types(Protocol):
    def member(self, path: str) -> Member: ...

    def constant(self, name: str) -> int: ...


class Dwarf:
    def __init__(self, program: "drgn.Program") -> None:
        self._program = program

    def member(self, path: str) -> Member:
        drgn, (first, *rest) = import_drgn(), path.split(".")
        found = drgn.Object(self._program, f"struct {first}", address=0)
        for name in rest:
            found = found.member_(name)
        return Member(found.address_, drgn.sizeof(found))

    def constant(self, name: str) -> int:
        return int(self._program.constant(name))


class Layout:
    """A member is named by a path, such as "task_struct.thread.fsbase", and a struct by itself."""

    def __init__(self, symbols: NamedSymbols, types: _Types) -> None:
        self.symbols = symbols
        self._types = types
        self._members: dict[str, Member | None] = {}

    def has(self, path: str) -> bool:
        if path not in self._members:
            self._members[path] = None
            with suppress(LookupError, struct.error):
                self._members[path] = self._types.member(path)
        return self._members[path] is not None

    def __getitem__(self, path: str) -> Member:
        if self.has(path) and (found := self._members[path]):
            return found
        raise ArgumentError(f"the guest's kernel lacks a type that is needed: struct {path}")

    def find(self, *names: str) -> int | None:
        """The address of the first of these symbols that the kernel has."""
        return next((one.address for one in map(self.symbols.find, names) if one), None)

    def address(self, *names: str) -> int:
        found = self.find(*names)
        return self.symbols.address_of(names[0]) if found is None else found

    @cached_property
    def uptodate_flag(self) -> int:
        try:
            return 1 << self._types.constant("PG_uptodate") % 64
        except LookupError:
            raise ArgumentError("the guest's kernel lacks the constant PG_uptodate") from None


def _parsed(data: bytes) -> Btf | None:
    with suppress(struct.error):
        return Btf(data) if data.startswith(btf.MAGIC) else None
    return None


def of_file(symbols: Symbols, replay: Callable[[], Replay]) -> Layout:
    """A vmlinux's BTF is far quicker to read than its DWARF, and needs no drgn."""
    with opened_elf(symbols.path) as elf:
        section = elf.get_section_by_name(".BTF")
        types = _parsed(section.data()) if section else None
    if types:
        return Layout(symbols, types)
    with closing(replay()) as machine:  # only its types are asked for
        return Layout(symbols, Dwarf(plain_program(machine, symbols)))


def of_guest(machine: Replay, checkpoints: Sequence[int]) -> Layout | None:
    """From the guest's memory, if it has a Linux that describes itself."""
    starts = (kallsyms.image_start(machine) for _ in placement.visit(machine, checkpoints))
    first = next(filter(None, starts), None)
    if not first or not (table := kallsyms.in_memory(machine, first)):
        return None
    start, end = table.find("__start_BTF"), table.find("__stop_BTF")
    if not start or not end or end.address - start.address not in range(_LARGEST_BTF):
        return None
    types = _parsed(kernel_memory.peek(machine, start.address, end.address - start.address))
    return Layout(table, types) if types else None
