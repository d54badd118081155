"""An EFI program: the code by which it is known in memory, and the file that has its symbols."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from elftools.elf.constants import SH_FLAGS

from ...errors import ArgumentError, SymbolWarning
from ..elf_files import is_elf, opened_elf
from .conversion import converted
from .pe import PeFile, is_pe

# What EDK2 and gnu-efi's users call the ELF file that an image was made from.
_ELF_SUFFIXES = (".debug", ".dll", ".so", ".elf", ".efi.debug", ".efi.so")

# From a distance from the image's base and a size, to the bytes there.
Reader = Callable[[int, int], bytes]


@dataclass(eq=False)
class Image:
    """Its addresses count from its base, which is `linked_base` in its ELF file."""

    path: Path
    entry: int
    size: int
    code: dict[int, bytes]
    linked_base: int
    elf: Path | PeFile
    relocations: list[tuple[int, int]] = field(default_factory=list)

    @cached_property
    def elf_path(self) -> Path:
        return self.elf if isinstance(self.elf, Path) else converted(self.elf)

    def fixed_part(self, start: int, data: bytes) -> bytes:
        """The bytes from `start` on, with zeros for the addresses that the loader moves."""
        fixed = bytearray(data)
        for place, width in self.relocations:
            first, end = max(place - start, 0), min(place + width - start, len(data))
            if first < end:
                fixed[first:end] = bytes(end - first)
        return bytes(fixed)

    def code_at(self, start: int, size: int) -> bytes:
        pieces = (data[start - at :][:size] for at, data in self.code.items() if start >= at)
        return next(filter(None, pieces), b"")

    def is_in(self, read: Reader) -> bool:
        return all(
            self.fixed_part(start, read(start, len(data))) == self.fixed_part(start, data)
            for start, data in self.code.items()
        )


def _of_pe(pe: PeFile) -> Image:
    code = {one.start: one.data for one in pe.sections if one.is_code}
    return Image(pe.path, pe.entry, pe.size, code, pe.base, pe, pe.relocations)


def _of_elf(path: Path) -> Image:
    with opened_elf(path) as elf:
        loaded = [one for one in elf.iter_sections() if one["sh_flags"] & SH_FLAGS.SHF_ALLOC]
        code = {
            one["sh_addr"]: one.data()
            for one in loaded
            if one["sh_flags"] & SH_FLAGS.SHF_EXECINSTR and one["sh_type"] != "SHT_NOBITS"
        }
        size = max((one["sh_addr"] + one["sh_size"] for one in loaded), default=0)
        return Image(path, elf["e_entry"], size, code, 0, path)


def _joined(pe: PeFile, elf_path: Path) -> Image | None:
    """None unless the PE file was made from the ELF file."""
    image, elf = _of_pe(pe), _of_elf(elf_path)
    image.linked_base, image.elf = elf.entry - pe.entry, elf_path
    pieces = {start - image.linked_base: data for start, data in elf.code.items()}
    is_same = all(
        image.fixed_part(start, image.code_at(start, len(data))) == image.fixed_part(start, data)
        for start, data in pieces.items()
    )
    return image if pieces and is_same else None


def _elf_files_of(pe: PeFile) -> Iterator[Path]:
    for named in filter(None, (pe.path, pe.made_from)):
        yield from filter(is_elf, (named.with_suffix(suffix) for suffix in _ELF_SUFFIXES))


def _from_pe(path: Path) -> Image:
    pe = PeFile(path)
    candidates = [] if pe.has_dwarf else list(_elf_files_of(pe))
    if image := next(filter(None, (_joined(pe, one) for one in candidates)), None):
        return image
    if candidates:
        message = f"{candidates[0]} is of another build than {path}, and is not used"
        warnings.warn(message, SymbolWarning, stacklevel=2)
    return _of_pe(pe)


def _from_elf(path: Path) -> Image | None:
    stem = path.with_suffix("")
    for beside in filter(is_pe, (stem, *(Path(f"{stem}.{one}") for one in ("efi", "EFI")))):
        with suppress(ArgumentError):
            if image := _joined(PeFile(beside), path):
                return image
    # gnu-efi's linker script makes this section, and its images keep the ELF file's layout.
    with opened_elf(path) as elf:
        is_for_efi = elf.get_section_by_name(".reloc") and elf["e_type"] == "ET_DYN"
    return _of_elf(path) if is_for_efi else None


def image_of(path: Path) -> Image | None:
    """None if the symbol file is not that of an EFI program."""
    if is_pe(path):
        return _from_pe(path)
    return _from_elf(path) if is_elf(path) else None


def images_in(folder: Path) -> list[Image]:
    """Those that have symbols. A build has several copies of each, and the best come first."""
    with_lines, with_names = [], []
    for path in filter(is_pe, sorted(folder.rglob("*.[eE][fF][iI]"))):
        with suppress(ArgumentError):  # it may be for another processor
            image = _from_pe(path)
            if isinstance(image.elf, Path) or (image.elf.has_dwarf and image.elf.bits == 64):
                with_lines.append(image)
            elif image.elf.symbols and image.elf.bits == 64:
                with_names.append(image)
    return with_lines + with_names
