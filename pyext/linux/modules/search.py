"""Finds the file with a module's debug information, by its build ID."""

import gzip
import lzma
import mmap
import os
import re
import struct
import warnings
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ...errors import ArgumentError, SymbolWarning
from ...symbols import elf_sections as elf
from .layout import Layout

_MODULE_FILE = re.compile(r".+\.(?:ko(?:\.xz|\.gz|\.debug)?|debug)")
# A built kernel tree has about half as many. vmlinux may also lie in a folder as large as a home.
_MOST_ENTRIES_BESIDE = 300_000
DAMAGE = (OSError, EOFError, ValueError, LookupError, struct.error, lzma.LZMAError, zlib.error)

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def checked_folders(given: Folders) -> list[Path]:
    folders = [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given))
    for folder in folders:
        if not os.path.isdir(folder):  # noqa: PTH112, since Path.is_dir raises for a long name
            raise ArgumentError(f"{folder} is not a folder, so no modules can be found in it")
    return [folder.absolute() for folder in folders]


class _Facts(NamedTuple):
    build_id: bytes
    has_dwarf: bool


def content_of(path: Path) -> bytes | mmap.mmap:
    if path.suffix in (".xz", ".gz"):
        return (lzma.decompress if path.suffix == ".xz" else gzip.decompress)(path.read_bytes())
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


def _files_below(top: Path, most: int | None) -> Iterator[Path]:
    """The nearest first. It follows no link to a folder, such as a kernel's `build`."""
    folders, seen = deque([str(top)]), 0
    while folders and (most is None or seen < most):
        with suppress(OSError), os.scandir(folders.popleft()) as entries:
            for entry in entries:
                seen += 1
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif _MODULE_FILE.fullmatch(entry.name) and entry.is_file():
                    yield Path(entry.path)


def _folders_beside(vmlinux: Path) -> Iterator[Path]:
    for path in dict.fromkeys([vmlinux.absolute(), vmlinux.resolve()]):
        yield path.parent
        # Debian has boot/vmlinux-RELEASE, and lib/modules/RELEASE.
        if release := path.name.partition("-")[2]:
            for modules in ("lib/modules", "usr/lib/modules"):
                yield path.parent.parent / modules / release


def _module_name(path: Path) -> str:
    return path.name.partition(".")[0].replace("-", "_")


class ModuleSearch:
    """It lists the folders once, when the first file is wanted."""

    def __init__(self, folders: Sequence[Path], vmlinux: Path) -> None:
        self._folders = folders
        self._vmlinux = vmlinux
        self._facts: dict[Path, _Facts | None] = {}
        self._found: dict[bytes, Path | None] = {}

    @cached_property
    def _named(self) -> list[Path]:
        return [path for folder in self._folders for path in _files_below(folder, None)]

    @cached_property
    def _beside(self) -> list[Path]:
        folders = dict.fromkeys(folder.resolve() for folder in _folders_beside(self._vmlinux))
        return [path for folder in folders for path in _files_below(folder, _MOST_ENTRIES_BESIDE)]

    def _facts_of(self, path: Path) -> _Facts | None:
        if path not in self._facts:
            self._facts[path] = None
            with suppress(*DAMAGE):
                content = content_of(path)
                sections = {section.name: section for section in elf.sections_of(content)}
                build_id = elf.build_id_in(sections[".note.gnu.build-id"].data_in(content))
                self._facts[path] = _Facts(build_id, ".debug_info" in sections)
        return self._facts[path]

    def _candidates(self, module: Layout) -> Iterator[Path]:
        for is_named in (True, False):
            listed = self._named if is_named else self._beside
            yield from (path for path in listed if _module_name(path) == module.name)
            # To unpack all of a kernel's modules would take minutes.
            yield from (path for path in listed if path.suffix in (".ko", ".debug"))

    def _search(self, module: Layout) -> Path | None:
        for path in self._candidates(module):
            if self._facts_of(path) == (module.build_id, True):
                return path
        namesakes = {
            path: self._facts[path]
            for path in self._candidates(module)
            if _module_name(path) == module.name
        }
        if namesakes and (module.build_id, False) not in namesakes.values():
            warnings.warn(
                f"{next(iter(namesakes))} is damaged, or is another build of the module "
                f"{module.name} than the guest loaded, so that module has no lines or types",
                SymbolWarning,
                stacklevel=2,
            )
        return None

    def file_of(self, module: Layout) -> Path | None:
        if module.build_id not in self._found:
            self._found[module.build_id] = self._search(module)
        return self._found[module.build_id]
