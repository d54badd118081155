"""Where a thread has its copy of a thread-local variable ("ELF Handling For Thread-Local Storage").

The program's block lies just below the thread pointer. A library's block is found as its own code
finds it: through what the dynamic linker has written for one of the relocations that lead to it.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...errors import AddressError, ArgumentError
from ...store import signed
from ...symbols.elf_sections import RELOCATION, SHT_RELA, SHT_SYMTAB, SYMBOL, sections_of, string_at
from ...symbols.table import Symbol
from .headers import PT_TLS
from .programs import UserFile

_SHT_DYNSYM, _STT_TLS = 11, 6
_DTPMOD64, _TPOFF64, _TLSDESC = 16, 18, 36
# In glibc, the second word at the thread pointer leads to the thread's vector of blocks.
_VECTOR_AT, _VECTOR_SLOT, _UNALLOCATED = 8, 16, 2**64 - 1


class _Reference(NamedTuple):
    """A relocation. It has no name if it is to the file's own block."""

    slot: int
    kind: int
    name: str
    addend: int


class _Tables(NamedTuple):
    # A variable's address is its offset in the block.
    variables: dict[str, Symbol]
    references: list[_Reference]


@lru_cache(256)
def _tables(path: Path) -> _Tables:
    found = _Tables({}, [])
    try:
        file = path.read_bytes()
        sections = sections_of(file)
        for section in sections:
            if section.kind in (SHT_SYMTAB, _SHT_DYNSYM):
                names = sections[section.link].data_in(file)
                for at, kind, _, is_defined, *place in SYMBOL.iter_unpack(section.data_in(file)):
                    if is_defined and kind & 15 == _STT_TLS:
                        name = string_at(names, at).partition("@")[0]
                        found.variables[name] = Symbol(place[0], place[1], name)
            elif section.kind == SHT_RELA:
                table = sections[section.link]
                symbols, names = table.data_in(file), sections[table.link].data_in(file)
                for slot, kind, number, addend in RELOCATION.iter_unpack(section.data_in(file)):
                    if kind in (_DTPMOD64, _TPOFF64, _TLSDESC):
                        name = string_at(
                            names, SYMBOL.unpack_from(symbols, number * SYMBOL.size)[0]
                        )
                        found.references.append(_Reference(slot, kind, name, addend))
    except (OSError, ValueError, IndexError, struct.error) as error:
        raise ArgumentError(f"cannot read the symbols of {path}: {error}") from error
    return found


def variables_of(file: UserFile) -> dict[str, Symbol]:
    """Each has its offset in the file's block as its address."""
    if not file.header.first(PT_TLS):
        return {}
    return _tables(file.path).variables | _tables(file.debug_path).variables


def _references(file: UserFile, loaded: Sequence[UserFile]) -> Iterator[tuple[int, int, int]]:
    """The address and the kind of each, and the offset in the file's block that it is for."""
    variables = _tables(file.path).variables
    for user in dict.fromkeys([file, *loaded]):
        for one in sorted(_tables(user.path).references, key=lambda one: bool(one.name)):
            if one.name in variables or (user is file and not one.name):
                offset = variables[one.name].address if one.name else 0
                yield user.offset + one.slot, one.kind, offset + one.addend


def _in_vector(word: Callable[[int], int], pointer: int, module: int) -> int | None:
    vector = word(pointer + _VECTOR_AT)
    is_listed = 0 < module <= word(vector - _VECTOR_SLOT)
    block = word(vector + module * _VECTOR_SLOT) if is_listed else 0
    return None if block in (0, _UNALLOCATED) else block


def block_of(
    file: UserFile, loaded: Sequence[UserFile], pointer: int, read: Callable[[int, int], bytes]
) -> int:
    """`pointer` is the thread's base of FS."""

    def word(address: int) -> int:
        return int.from_bytes(read(address % 2**64, 8), "little")

    if not (segment := file.header.first(PT_TLS)):
        raise ArgumentError(f"{file.name} has no thread-local variables")
    if pointer and file.is_program:
        return pointer - segment.size - -(segment.address + segment.size) % (segment.alignment or 1)
    for slot, kind, offset in _references(file, loaded) if pointer else ():
        value = word(slot + 8 * (kind == _TLSDESC))
        if signed(value) < 0:
            return pointer + signed(value) - offset
        if value and (
            block := _in_vector(word, pointer, word(value) if kind == _TLSDESC else value)
        ):
            return block
    raise AddressError(f"this thread has no thread-local storage for {file.name} yet")
