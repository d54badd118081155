"""An ELF file at its place in the guest, and what such a file says about an address."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Self

from ..errors import Error
from ..text.notation import code_address, printable
from .table import Symbol, Symbols

if TYPE_CHECKING:
    import drgn

FOR_EVER = 2**63 - 1
ALL_TIMES = range(FOR_EVER)


class SourceLine(NamedTuple):
    """A line of a function's source. `file` is as the compiler named it."""

    function: str
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Definition(NamedTuple):
    """A symbol of `file`, which is at its address during the range `times`."""

    file: "LoadedFile"
    symbol: Symbol
    times: range


class LoadedFile:
    """The kernel, a module, a program or a library, at one place during the range `times`.

    `path` is a linked ELF file on this machine, and `offset` is what the guest adds to the
    addresses in it. A module's file is made in the cache for each load. It has the module's symbols
    and debug information at their real addresses, but not its code or data.
    """

    def __init__(
        self,
        name: str,
        path: Path,
        offset: int = 0,
        times: range = ALL_TIMES,
        debug_path: Path | None = None,
    ) -> None:
        self.name = name
        self.offset = offset
        self.times = times
        self._path = path
        self._debug_path = debug_path
        self._lines: dict[int, tuple[SourceLine, ...]] = {}

    @classmethod
    def of(cls, symbols: Symbols) -> Self:
        """Return the file of these symbols, as one that is always there."""
        file = cls(printable(symbols.path.name), symbols.path, symbols.offset)
        file.symbols = symbols
        return file

    def __repr__(self) -> str:
        return f"<LoadedFile {self.name}>"

    def _identity(self) -> object:
        return self.name, self._path, self.offset, self.times.start

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LoadedFile) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    @property
    def path(self) -> Path:
        """The ELF file."""
        return self._path

    @property
    def debug_path(self) -> Path:
        """The file with the debug information, which may be `path` itself."""
        return self.symbols.debug_path

    @cached_property
    def symbols(self) -> Symbols:
        """Its symbols, at their addresses in the guest."""
        return Symbols(self.path, self.offset, self._debug_path)

    def holds(self, address: int) -> bool:
        """Whether an address lies in one of its sections."""
        return self.symbols.holds(address)

    def symbol_at(self, address: int) -> Symbol | None:
        """Return the symbol that covers an address, or None."""
        return self.symbols.symbol_at(address)

    def _symbols_named(self, name: str, clones: bool) -> list[Symbol]:
        return self.symbols.find_all(name, clones)

    def definitions(self, name: str, clones: bool = False) -> list[Definition]:
        """List its symbols with this name. `clones` adds copies such as `name.isra.0`."""
        return [Definition(self, one, self.times) for one in self._symbols_named(name, clones)]

    @cached_property
    def program(self) -> "drgn.Program":
        """A `drgn.Program` with this file alone, at the addresses in the file, and no memory."""
        try:
            from drgn import Architecture, Platform, Program
        except ImportError:
            raise Error("this needs drgn: pip install 'backwalk[linux]'") from None
        bits = self.symbols.bits
        program = Program(Platform(Architecture.X86_64 if bits == 64 else Architecture.I386))
        module = program.extra_module(self.path, create=True)
        for path in dict.fromkeys([self.path, self.debug_path]):
            module.try_file(path, force=True)
        # Only now, or drgn would move the file to the start of the range.
        module.address_range = 0, 2**bits - 1
        return program

    def lines_at(self, address: int) -> tuple[SourceLine, ...]:
        """Return the line of an address, and then that of each call that it is inlined by.

        It is empty if the file has no debug information for the address, or drgn is not installed.
        """
        if address not in self._lines:
            self._lines[address] = ()
            with suppress(Exception):  # drgn has no base class for what bad DWARF makes it raise
                self._lines[address] = tuple(
                    SourceLine(printable(one.name() or ""), printable(one.filename), one.line)
                    for one in self.program.source_location(address - self.offset)
                    if one.filename
                )
        return self._lines[address]


class Location:
    """What lies at `address`. `file` is the `LoadedFile` that holds it, or None.

    >>> print(machine.locate(machine.regs.pc))
    0xffffffff8134a1dc <kfree+0x1c> at mm/slab_common.c:1012
    """

    def __init__(self, address: int, file: LoadedFile | None, is_return: bool = False) -> None:
        self.address = address
        self.file = file
        # A call that never returns can be the last instruction of its function.
        self._within = address - is_return

    @classmethod
    def among(cls, files: Iterable[LoadedFile], address: int, is_return: bool = False) -> Self:
        """Look an address up in these files. A return address counts as part of its call."""
        file = next((file for file in files if file.holds(address - is_return)), None)
        return cls(address, file, is_return)

    @cached_property
    def symbol(self) -> Symbol | None:
        """The symbol that covers the address, or None."""
        return self.file.symbol_at(self._within) if self.file else None

    @property
    def function(self) -> str | None:
        """The name of that symbol, or None."""
        return self.symbol.name if self.symbol else None

    @property
    def name(self) -> str | None:
        """The symbol and the offset, such as "kfree+0x1c", or None."""
        return self.symbol.name_of(self.address) if self.symbol else None

    @property
    def lines(self) -> tuple[SourceLine, ...]:
        """The innermost inlined function's line comes first. This needs DWARF and drgn."""
        return self.file.lines_at(self._within) if self.file else ()

    @property
    def line(self) -> SourceLine | None:
        """The first of `lines`, or None."""
        return next(iter(self.lines), None)

    def __str__(self) -> str:
        return code_address(self.address, self.name) + (f" at {self.line}" if self.line else "")

    def __repr__(self) -> str:
        return f"<Location {self}>"
