"""The command lines that start gdb and lldb on a stub, with Backwalk's scripts."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ..errors import Error
from ..symbols.table import Symbols
from . import cold_parts

GDB_SCRIPT = Path(__file__).with_name("gdb_script.py")
LLDB_SCRIPT = Path(__file__).with_name("lldb_script.py")


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]


class PrivateFolder(NamedTuple):
    """A debugger gets every path through here, by the folder's descriptor, which it inherits.

    Such a path is short enough for a socket, and has nothing that a debugger's parser would act on.
    """

    descriptor: int

    @property
    def path(self) -> Path:
        return Path(f"/proc/self/fd/{self.descriptor}")

    @property
    def socket(self) -> Path:
        return self.path / "stub"

    def link(self, purpose: str, target: Path, name: str = "") -> Path:
        (self.path / purpose).mkdir()
        link = self.path / purpose / re.sub(r"[^\w.-]", "_", name or target.name or "root")
        link.symlink_to(target.absolute())
        return link


@contextmanager
def private_folder() -> Iterator[PrivateFolder]:
    """No other user can reach into it."""
    with tempfile.TemporaryDirectory() as name:
        descriptor = os.open(name, os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield PrivateFolder(descriptor)
        finally:
            os.close(descriptor)


def gdb(folder: PrivateFolder, symbols: Symbols | None, architecture: str) -> Launch:
    if not shutil.which("gdb"):
        raise Error("gdb is not installed; on Debian, run: sudo apt-get install gdb")
    command = ["gdb", "-q"]
    if symbols:
        # The script loads symbols that have an offset.
        option = "--exec" if symbols.offset else "--se"
        sources = folder.link("sources", symbols.path.absolute().parent)
        command += [f"--directory={sources}", f"{option}={symbols.path}"]
    command += ["-ex", f"set architecture {architecture}", "-ex", f"target remote {folder.socket}"]
    return Launch([*command, "-x", str(GDB_SCRIPT)], dict(os.environ))


def _find_lldb() -> Path:
    """$BACKWALK_LLDB, or lldb, or else the newest of Debian's lldb-N."""
    folders = map(Path, os.get_exec_path())
    numbered = {path.name for folder in folders for path in folder.glob("lldb-[0-9][0-9]")}
    chosen = os.environ.get("BACKWALK_LLDB")
    for name in [chosen] if chosen else ["lldb", *sorted(numbered, reverse=True)]:
        if found := shutil.which(name):
            return Path(found)
    raise Error(f"{chosen or 'lldb'} is not installed; on Debian, run: sudo apt-get install lldb")


def _lldb_target(folder: PrivateFolder, symbols: Symbols) -> str:
    debug_file = cold_parts.cut_off(symbols, folder.path)
    if symbols.debug_path == symbols.path:
        return f"target create {folder.link('program', debug_file, symbols.path.name)}"
    program, debug = folder.link("program", symbols.path), folder.link("debug", debug_file)
    return f"target create --symfile {debug} {program}"


def lldb(folder: PrivateFolder, symbols: Symbols | None) -> Launch:
    program = _find_lldb()
    command = [str(program)]
    if symbols:
        # Each of these would have lldb index all of the DWARF before the first frame.
        for setting in ("target.preload-symbols false", "plugin.jit-loader.gdb.enable off"):
            command += ["-O", f"settings set {setting}"]
        sources = folder.link("sources", symbols.path.absolute().parent)
        command += ["-O", f"settings set target.source-map . {sources}"]
        command += ["-O", _lldb_target(folder, symbols)]
    command += ["-o", f"process connect -p gdb-remote unix-connect://{folder.socket}"]
    script = folder.link("scripts", LLDB_SCRIPT.parent) / LLDB_SCRIPT.name
    command += ["-o", f"command script import {script}"]
    if symbols and symbols.offset:
        command += ["-o", "frame select 0"]
    # Debian's LLDB 14 looks for its own module in the wrong place, and takes the standard library
    # from beside the first python3 on the PATH.
    modules = program.resolve().parents[1].glob("lib/python3*/*-packages/lldb/__init__.py")
    python_path = [str(module.parents[1]) for module in modules]
    return Launch(
        command,
        os.environ
        | {
            "PYTHONPATH": ":".join(filter(None, [*python_path, os.environ.get("PYTHONPATH")])),
            "PATH": ":".join(["/usr/bin", *os.get_exec_path()]),
        },
    )
