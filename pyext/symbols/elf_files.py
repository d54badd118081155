"""Opening a symbol file: whether it is whole, and where its debug information was split off to."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from ..errors import ArgumentError, SymbolWarning

_MAGIC = b"\x7fELF"
_SYSTEM_DEBUG_FOLDER = Path("/usr/lib/debug")


def _stated_size(path: Path) -> int:
    """How far its header says that it reaches. Linkers put the table of sections last."""
    with path.open("rb") as file:
        header = file.read(64).ljust(64, b"\0")
    table, word, counts = (40, 8, 58) if header[4] == 2 else (32, 4, 46)
    start, each, count = (
        int.from_bytes(header[at : at + size], "little")
        for at, size in ((table, word), (counts, 2), (counts + 2, 2))
    )
    return max(start + each * count, counts + 6)


def is_elf(path: Path) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(len(_MAGIC)) == _MAGIC
    return False


@contextmanager
def opened_elf(path: Path) -> Iterator[ELFFile]:
    try:
        with path.open("rb") as file:
            if file.read(len(_MAGIC)) != _MAGIC:
                raise ArgumentError(
                    f"{path} is not an ELF file; the symbol file comes after the recording, and "
                    "for Linux it is vmlinux and not the bzImage; leave it out if there is none"
                )
            if (size := path.stat().st_size) < (stated := _stated_size(path)):
                raise ArgumentError(
                    f"{path} is truncated: it has {size} bytes, and needs at least {stated}"
                )
            yield ELFFile(file)
    except OSError as error:
        raise ArgumentError(f"cannot read symbols from {path}: {error.strerror}") from error
    except ELFError as error:
        raise ArgumentError(f"{path} is a damaged ELF file: {error}") from error


def _crc_of(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while piece := file.read(1 << 20):
            crc = zlib.crc32(piece, crc)
    return crc


def debug_file_of(path: Path) -> Path:
    """The file that its .gnu_debuglink names, from where gdb looks for that, or else itself."""
    with opened_elf(path) as elf:
        link = elf.get_section_by_name(".gnu_debuglink")
        if not link or elf.get_section_by_name(".debug_info"):
            return path
        content = link.data()
    name = Path(content.partition(b"\0")[0].decode(errors="surrogateescape")).name
    problem = f"{name}, which is not beside it"
    for folder in dict.fromkeys([path.absolute().parent, path.resolve().parent]):
        for place in (folder, folder / ".debug", _SYSTEM_DEBUG_FOLDER / folder.relative_to("/")):
            with suppress(OSError):
                if (found := place / name).is_file() and not found.samefile(path):
                    if _crc_of(found) == int.from_bytes(content[-4:], "little"):
                        return found
                    problem = f"{found}, which is truncated or of another build"
    warnings.warn(f"{path} keeps its debug information in {problem}", SymbolWarning, stacklevel=2)
    return path


def section_of(path: Path, name: str) -> tuple[int, bytes]:
    """Its address and its content, which is empty if the file has none."""
    with opened_elf(path) as elf:
        section = elf.get_section_by_name(name)
        if not section or section["sh_type"] == "SHT_NOBITS":
            return 0, b""
        return section["sh_addr"], section.data()
