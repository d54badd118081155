"""Where Linux has put the parts of one module, read from the guest's memory."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ...symbols import elf_sections as elf
from ...symbols import kernel_memory
from ...symbols.elf_sections import Section
from ...symbols.orc import OrcTable
from ...symbols.table import Symbol
from ...symbols.views import MachineState
from ...text.notation import printable

if TYPE_CHECKING:
    import drgn

PER_CPU = ".data..percpu"
# In `struct module` it follows the state and the list's links.
_NAME_OFFSET, _NAME_SIZE = 24, 56
# Each module has these second names for two of its own functions.
_ALIASES = ("init_module", "cleanup_module")
# A damaged guest must not make us read without end.
_LARGEST_SECTION = 1 << 28
_ORC_ADDRESS_SIZE, _ORC_ENTRY_SIZE = 4, 6

_Reader = Callable[[int, int], bytes]


class Layout(NamedTuple):
    name: str
    build_id: bytes
    sections: tuple[Section, ...]
    symbols: tuple[Symbol, ...]
    orc: OrcTable

    def without_init(self) -> "Layout":
        gone = [one.extent for one in self.sections if one.name.startswith(".init")]
        return self._replace(
            sections=tuple(one for one in self.sections if not one.name.startswith(".init")),
            symbols=tuple(one for one in self.symbols if not any(one.address in at for at in gone)),
        )


def tidied(symbols: Iterable[Symbol], sections: Iterable[Section]) -> tuple[Symbol, ...]:
    """Those in the sections. A label reaches to the end of its section, as the kernel's own do."""
    extents, found = [section.extent for section in sections], []
    for address, size, name in sorted(symbols, key=lambda symbol: symbol.name not in _ALIASES):
        if extent := next((extent for extent in extents if address in extent), None):
            found.append(Symbol(address, size or extent.stop - address, printable(name)))
    return tuple(found)


def _read(machine: MachineState, address: int, size: int) -> bytes:
    fits = 0 < size <= min(_LARGEST_SECTION, 2**64 - address)
    return kernel_memory.peek(machine, address, size) if fits else b""


def _name(read: _Reader, module: int) -> str:
    return printable(elf.string_at(read(module + _NAME_OFFSET, _NAME_SIZE) + b"\0", 0))


def being_loaded(machine: MachineState, header: int, headers: int, module: int) -> Layout:
    """From the arguments of module_finalize. They are plain ELF, and so alike in all kernels.

    It raises ValueError, LookupError or struct.error if they are not what they should be.
    """
    read = partial(_read, machine)
    *_, count, names = elf.FILE_HEADER.unpack(read(header, elf.FILE_HEADER.size))
    rows = read(headers, count * elf.SECTION_HEADER.size)
    strings = Section(
        "", *elf.SECTION_HEADER.unpack_from(rows, names * elf.SECTION_HEADER.size)[1:]
    )
    sections = elf.named_sections(rows, read(strings.address, strings.size))
    by_name = {section.name: section for section in sections}

    def content(name: str) -> bytes:
        return read(by_name[name].address, by_name[name].size) if name in by_name else b""

    symbols = list(elf.symbols_in(content(".symtab"), content(".strtab")))
    loaded = [
        one
        for one in sections
        if one.flags & elf.SHF_ALLOC and one.size and one.name not in (".symtab", ".strtab")
    ]
    if PER_CPU in by_name:
        # Its header is left as it was, and only its symbols have moved.
        number = sections.index(by_name[PER_CPU])
        if addresses := [symbol.address for section, symbol in symbols if section == number]:
            loaded.append(by_name[PER_CPU]._replace(address=min(addresses)))
    orc_address = by_name[".orc_unwind_ip"].address if ".orc_unwind_ip" in by_name else 0
    return Layout(
        _name(read, module),
        elf.build_id_in(content(".note.gnu.build-id")),
        tuple(loaded),
        tidied((symbol for _section, symbol in symbols), loaded),
        OrcTable(orc_address, content(".orc_unwind_ip"), content(".orc_unwind")),
    )


def _blocks(module: "drgn.Object") -> list[range]:
    """The memory that it has now. Linux 6.4 replaced its two layouts by an array."""
    has_array = module.type_.type.has_member("mem")
    blocks = module.mem if has_array else (module.core_layout, module.init_layout)
    spans = [(block.base.value_(), block.size.value_()) for block in blocks]
    return [range(base, base + size) for base, size in spans if base]


def _sections_of(module: "drgn.Object") -> Iterator[Section]:
    """Linux keeps their addresses for sysfs, but not their sizes. Each reaches to the next."""
    known = module.prog_.linux_kernel_loadable_module(module, create=True)
    starts, blocks = dict(known.section_addresses), _blocks(module)
    for name, start in starts.items():
        if block := next((block for block in blocks if start in block), None):
            end = min([block.stop, *(other for other in starts.values() if other > start)])
            flags = elf.SHF_ALLOC | elf.SHF_EXECINSTR * bool(re.search(r"\.text\b", name))
            yield Section(name, elf.SHT_PROGBITS, flags, start, size=end - start)
    if module.type_.type.has_member("percpu") and (size := module.percpu_size.value_()):
        yield Section(PER_CPU, elf.SHT_PROGBITS, elf.SHF_ALLOC, module.percpu.value_(), size=size)


def already_loaded(machine: MachineState, module: "drgn.Object") -> Layout:
    """From its `struct module *`, for a module whose load is not in the recording."""
    read, table, arch = partial(_read, machine), module.kallsyms, module.arch
    sections = tuple(_sections_of(module))
    rows = read(table.symtab.value_(), table.num_symtab.value_() * elf.SYMBOL.size)
    last_name = max((row[0] for row in elf.SYMBOL.iter_unpack(rows)), default=0)
    strings = read(table.strtab.value_(), last_name) + (table.strtab + last_name).string_() + b"\0"
    orc = OrcTable(0, b"", b"")
    if arch.type_.has_member("num_orcs"):
        count, start = arch.num_orcs.value_(), arch.orc_unwind_ip.value_()
        entries = read(arch.orc_unwind.value_(), count * _ORC_ENTRY_SIZE)
        orc = OrcTable(start, read(start, count * _ORC_ADDRESS_SIZE), entries)
    note = next((one for one in sections if one.name == ".note.gnu.build-id"), None)
    return Layout(
        _name(read, module.value_()),
        elf.build_id_in(read(note.address, note.size)) if note else b"",
        sections,
        tidied((symbol for _section, symbol in elf.symbols_in(rows, strings)), sections),
        orc,
    )
