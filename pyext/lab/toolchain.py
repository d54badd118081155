"""The compiler and the build tools of a kernel from a newer Debian, with nothing installed.

They need a newer C library than this machine may have. So that library is unpacked too, and each
program is replaced by a script that starts it through that library's own loader.
"""

import os
import re
from pathlib import Path

from ..errors import LabError
from .debian import Archive

# This folder is on no search path, since this machine's own programs must not find the libraries.
_FOLDER = "toolchain"
_SCRIPT = """#!/bin/sh
self=$(realpath "$0")
libraries=${{self%/*}}/{libraries}
exec "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" --argv0 "$self" "$self.elf" "$@"
"""


def _is_program(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or ".so" in path.suffixes:
        return False
    with path.open("rb") as file:
        return os.access(path, os.X_OK) and file.read(4) == b"\x7fELF"


def _wrap(program: Path, libraries: Path) -> None:
    program.rename(f"{program}.elf")
    program.write_text(_SCRIPT.format(libraries=os.path.relpath(libraries, program.parent)))
    program.chmod(0o755)


def unpack(headers: str, kbuild: list[str], archive: Archive, target: Path) -> None:
    """Make the package `headers` usable. It and the packages `kbuild` are unpacked in `target`."""
    if not (gcc := re.search(r"\bgcc-(\d+)", " ".join(archive.dependencies(headers)))):
        raise LabError(f"{headers} names no version of gcc")
    compiler = [f"{part}-{gcc[1]}-x86-64-linux-gnu" for part in ("gcc", "cpp")]
    needed = {name for package in (*compiler, *kbuild) for name in archive.dependencies(package)}
    libraries = sorted(name for name in needed if re.fullmatch(r"lib.*(?<!-dev)", name))
    root = target / _FOLDER
    archive.unpack([*compiler, *libraries], root)

    folders = [root / "usr/bin", root / "usr/libexec", *target.glob("usr/lib/linux-kbuild-*")]
    for program in [path for folder in folders for path in folder.rglob("*") if _is_program(path)]:
        _wrap(program, root / "usr/lib/x86_64-linux-gnu")
    driver = f"x86_64-linux-gnu-gcc-{gcc[1]}"
    (target / "usr/bin").mkdir(exist_ok=True)
    for name in (driver, gcc[0]):
        (target / "usr/bin" / name).symlink_to(f"../../{_FOLDER}/usr/bin/{driver}")
