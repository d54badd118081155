"""Copies the libraries that a package's programs need into it, and says which glibc is left.

The host's SDL brings the host's own GLib and zlib into the engine's process. So the copies get
other names, and so do their symbols: neither side can then bind to the other's version.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path

from .. import BuildError
from .tools import output_of

FOLDER = "lib"
_PREFIX = "backwalk_"
_OF_GLIBC = re.compile(r"(ld-linux-x86-64|lib(c|m|mvec|dl|rt|util|pthread|resolv|anl))\.so\.\d+")
# The first glibc that has each feature which is not named by its number.
_FEATURES = {"ABI_DT_RELR": "2.36"}


def _dynamic_files(package: Path) -> list[Path]:
    def is_dynamic(path: Path) -> bool:
        with path.open("rb") as file:
            return file.read(4) == b"\x7fELF" and bool(_needed(path))

    return [path for path in sorted(package.rglob("*")) if path.is_file() and is_dynamic(path)]


def _needed(file: Path) -> list[str]:
    return re.findall(r"\(NEEDED\).*\[(.*)\]", output_of("readelf", "--dynamic", file))


def _closure(files: list[Path]) -> dict[str, Path]:
    listing = output_of("ldd", *files)
    if lost := re.search(r"(\S+) => not found", listing):
        raise BuildError(f"this host lacks {lost[1]}, which the wheel must contain")
    found = re.findall(r"^\t([^/\s]+) => (/.*) \(0x", listing, re.MULTILINE)
    return {name: Path(path).resolve() for name, path in found if not _OF_GLIBC.fullmatch(name)}


def _exports(library: Path) -> set[str]:
    listing = output_of("nm", "--dynamic", "--defined-only", "--portability", library)
    rows = map(str.split, listing.splitlines())
    # The absolute symbols are the names of versions.
    return {name.partition("@")[0] for name, kind, *_ in rows if kind != "A"}


def _new_name(library: str) -> str:
    return f"lib{_PREFIX}{library.removeprefix('lib')}"


def bundle(package: Path) -> list[Path]:
    """Return the host's files that were copied."""
    programs = _dynamic_files(package)
    libraries = _closure(programs)
    (folder := package / FOLDER).mkdir()
    copies = [shutil.copyfile(path, folder / _new_name(name)) for name, path in libraries.items()]
    with tempfile.NamedTemporaryFile("w") as symbols:
        exported = sorted({name for path in libraries.values() for name in _exports(path)})
        symbols.writelines(f"{name} {_PREFIX}{name}\n" for name in exported)
        symbols.flush()
        for file in programs + copies:
            # One change in each run, since patchelf mixes some of them up.
            output_of("patchelf", "--rename-dynamic-symbols", symbols.name, file)
            if file in copies:
                output_of("patchelf", "--set-soname", file.name, file)
            if bundled := [name for name in _needed(file) if name in libraries]:
                changes = [
                    w for name in bundled for w in ("--replace-needed", name, _new_name(name))
                ]
                output_of("patchelf", *changes, file)
                way = os.path.relpath(folder, file.parent)
                output_of("patchelf", "--set-rpath", f"$ORIGIN/{way}", file)
    return list(libraries.values())


def _as_version(need: str) -> tuple[int, int]:
    text = need if need[0].isdigit() else _FEATURES.get(need) or host_glibc()
    major, minor, *_ = map(int, text.split("."))
    return major, minor


def host_glibc() -> str:
    return str(os.confstr("CS_GNU_LIBC_VERSION")).split()[1]


def glibc_needed(package: Path) -> tuple[int, int]:
    """The oldest glibc whose loader accepts every file. An unknown feature needs the host's."""
    listing = output_of("readelf", "--version-info", "--wide", *_dynamic_files(package))
    return max(map(_as_version, re.findall(r"Name: GLIBC_(\S+) +Flags:", listing)))
