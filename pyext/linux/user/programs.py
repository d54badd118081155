"""The ELF files that a process has mapped, and which file on the host is each of them."""

import hashlib
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...errors import AddressError, ArgumentError
from ...host import cache
from ...symbols.elf_files import debug_file_of, opened_elf
from ...symbols.loaded import ALL_TIMES, LoadedFile
from ...text.notation import printable
from ...x86.entries import PAGE_SIZE
from ..layout.reader import StructReader
from . import areas, sysroot
from .areas import Area
from .headers import PT_INTERP, Header, header_in, header_of
from .page_cache import CachedFile

_VDSO = "linux-vdso.so.1"
# Only what runs on an operating system has one of these.
_USER_SECTIONS = (".note.ABI-tag", ".note.go.buildid", ".gnu.version_r")


def is_user_program(path: Path) -> bool:
    """A static program that has neither glibc nor Go in it looks like a kernel."""
    if not (header := header_of(path)):
        return False
    with opened_elf(path) as elf:
        return bool(header.first(PT_INTERP) or any(map(elf.get_section_by_name, _USER_SECTIONS)))


class UserFile(LoadedFile):
    """A program or a library in a process. `guest_path` is where the guest has it."""

    def __init__(self, found: "HostFile", mapped: "MappedFile", offset: int, times: range) -> None:
        super().__init__(mapped.name, found.path, offset, times, found.debug_path)
        self.guest_path = mapped.path
        self.is_program = mapped.is_program
        self.header = found.header


class HostFile(NamedTuple):
    path: Path
    debug_path: Path
    header: Header


class MappedFile(NamedTuple):
    """A file's first area of code. `mapping` is the kernel's object for the file, or 0."""

    mapping: int
    area: Area
    path: str
    is_program: bool

    @property
    def name(self) -> str:
        return printable(self.path.rpartition("/")[2])

    @property
    def place(self) -> tuple[int, int]:
        """It stays the same for as long as the file stays where it is."""
        return self.mapping, self.area.start - self.area.offset


def mapped_files(reader: StructReader, mm: int) -> Iterator[MappedFile]:
    program = reader.number(mm, "mm_struct.exe_file")
    program = program and reader.number(program, "file.f_mapping")
    seen = set()
    for area in areas.areas_of(reader, mm):
        if area.is_executable and area.file:
            mapping = reader.number(area.file, "file.f_mapping")
            path = os.fsdecode(areas.path_of(reader, area.file))
            found = MappedFile(mapping, area, path, mapping == program)
        elif area.is_executable and areas.is_vdso(reader, area):
            found = MappedFile(0, area._replace(offset=0), _VDSO, False)
        else:
            continue
        if found.place not in seen:
            seen.add(found.place)
            yield found


def _copy_of(name: str, content: bytes) -> Path:
    folder = cache.folder_for("a guest's file", hashlib.sha256(content).digest())
    plain = re.sub(r"^[.-]|[^\w.+-]", "_", name, flags=re.ASCII)[:200] or "_"

    def fill(draft: Path) -> None:
        draft.write_bytes(content)

    return cache.entry(folder / plain, fill)


class HostFiles:
    """Takes the user's program, or a file from the sysroot, or else the guest's own copy."""

    def __init__(self, root: Path | None, program: Path | None) -> None:
        if root and not root.is_dir():
            raise ArgumentError(f"the sysroot {root} is not a folder")
        if program and not header_of(program):
            with opened_elf(program):
                raise ArgumentError(f"{program} is not a program for x86-64")
        self.program = program
        # By a guest's path: the sysroot's file there, if that is another build.
        self.other_builds: dict[str, Path] = {}
        self._root = root.absolute() if root else None
        self._found: dict[tuple[Header, int], HostFile] = {}
        self._loaded: dict[tuple[HostFile, str, int, range], UserFile] = {}

    def _on_host(self, path: str, header: Header) -> Path | None:
        if self.program and (its := header_of(self.program)) and its.is_same_build(header):
            return self.program.absolute()
        others = []
        for candidate in sysroot.candidates(self._root, path) if self._root else ():
            if (its := header_of(candidate)) and its.is_same_build(header):
                return candidate
            others.append(candidate)
        if others:
            self.other_builds[path] = others[0]
        return None

    def _with_debug_file(self, path: Path, header: Header) -> HostFile:
        with warnings.catch_warnings(action="ignore"):  # few libraries have theirs installed
            debug = debug_file_of(path)
        with opened_elf(debug) as elf:
            if not elf.get_section_by_name(".debug_info"):
                debug = sysroot.debug_file(self._root, header) or path
        return HostFile(path, debug, header)

    def _find(self, reader: StructReader, mapped: MappedFile) -> HostFile | None:
        cached = CachedFile(reader, mapped.area.file) if mapped.area.file else None
        page = cached.read(PAGE_SIZE) if cached else areas.vdso_image(reader)[:PAGE_SIZE]
        if page is None:
            return None
        if not (header := header_in(page)):
            raise LookupError(mapped.path)
        if (key := (header, cached.size if cached else 0)) not in self._found:
            if not (path := self._on_host(mapped.path, header)):
                content = cached.read(cached.size) if cached else areas.vdso_image(reader)
                if content is None:
                    return None
                path = _copy_of(mapped.name, content)
            self._found[key] = self._with_debug_file(path, header)
        return self._found[key]

    def find(self, reader: StructReader, mapped: MappedFile) -> HostFile | None:
        """None if it is not to be had now. LookupError if it is no sound x86-64 ELF file."""
        try:
            return self._find(reader, mapped)
        except AddressError:
            return None
        except ArgumentError as error:
            raise LookupError(mapped.path) from error

    def loaded(self, found: HostFile, mapped: MappedFile, times: range) -> UserFile:
        offset = found.header.bias(mapped.area.start, mapped.area.offset)
        if offset is None:
            raise LookupError(mapped.path)
        key = found, mapped.path, offset, times
        return self._loaded.setdefault(key, UserFile(found, mapped, offset % 2**64, times))

    def now_in(self, reader: StructReader, mm: int) -> list[UserFile]:
        files = []
        with suppress(AddressError):  # another CPU may be changing the areas
            for mapped in mapped_files(reader, mm):
                with suppress(LookupError):
                    if found := self.find(reader, mapped):
                        files.append(self.loaded(found, mapped, ALL_TIMES))
        return files
