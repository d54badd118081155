"""Names the variable that lies at an address, down to its member or element."""

from contextlib import suppress
from typing import TYPE_CHECKING

from ..errors import ArgumentError
from ..symbols.loaded import LoadedFile
from ..symbols.table import Symbol
from ..text.notation import printable
from .files import LoadedFiles
from .per_cpu import PerCpuAreas
from .program import import_drgn
from .views import KernelReplay

if TYPE_CHECKING:
    import drgn

# Linux's static per-CPU variables, and the room that it keeps for those of modules.
_LARGEST_AREA = 1 << 24


def _path_within(kind: "drgn.Type", offset: int, size: int) -> str:
    """Such as ".slots[3].owner", for the smallest part that holds all the bytes."""
    drgn = import_drgn()
    while kind.kind == drgn.TypeKind.TYPEDEF:
        kind = kind.type
    if kind.kind == drgn.TypeKind.ARRAY and size <= (stride := drgn.sizeof(kind.type)):
        return f"[{offset // stride}]" + _path_within(kind.type, offset % stride, size)
    if kind.kind in (drgn.TypeKind.STRUCT, drgn.TypeKind.UNION):
        for member in kind.members or ():
            inside = offset - member.bit_offset // 8
            if not member.bit_field_size and 0 <= inside <= drgn.sizeof(member.type) - size:
                name = f".{member.name}" if member.name else ""
                return name + _path_within(member.type, inside, size)
    return f"+{offset:#x}" if offset else ""


def _name_in(file: LoadedFile, symbol: Symbol, address: int, size: int) -> str:
    with suppress(Exception):  # drgn may be missing, and its errors have no base class
        kind = file.program.variable(symbol.name).type_
        # Several files can have a static variable of one name.
        if import_drgn().sizeof(kind) == symbol.size:
            return symbol.name + printable(_path_within(kind, address - symbol.address, size))
    return symbol.name_of(address)


def _per_cpu_name(files: LoadedFiles, machine: KernelReplay, vaddr: int, size: int) -> str | None:
    if not (kernel := files.kernel) or not kernel.symbols.is_linux_64:
        return None
    with suppress(ArgumentError):  # a kernel for one CPU has no such areas
        areas = PerCpuAreas(kernel.symbols)
        for cpu in range(len(machine.cpus)):
            base = areas.offset_of(machine, cpu)
            if base is None or (offset := vaddr - base) not in range(_LARGEST_AREA):
                continue
            for file in [kernel, *files.modules_at(machine.time)]:
                if symbol := file.symbol_at(offset):
                    return f"{_name_in(file, symbol, offset, size)} of CPU {cpu}"
    return None


def variable_at(files: LoadedFiles, machine: KernelReplay, vaddr: int, size: int) -> str | None:
    """In the running CPU's address space. What is on a heap or a stack has no name."""
    place = files.locate(machine, vaddr)
    if place.file and place.symbol:
        return _name_in(place.file, place.symbol, vaddr, size)
    return _per_cpu_name(files, machine, vaddr, size)
