"""The command lines that start gdb and lldb on a stub, with Backwalk's scripts."""

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

from ..errors import Error
from . import cold_parts
from .symbols import Symbols

GDB_SCRIPT = Path(__file__).with_name("gdb_script.py")
LLDB_SCRIPT = Path(__file__).with_name("lldb_script.py")


class Launch(NamedTuple):
    command: list[str]
    environment: dict[str, str]


def gdb(socket: Path, symbols: Symbols | None, architecture: str) -> Launch:
    if not shutil.which("gdb"):
        raise Error("gdb is not installed; on Debian, run: sudo apt-get install gdb")
    command = ["gdb", "-q"]
    if symbols:
        # The script loads symbols that have an offset.
        option = "--exec" if symbols.offset else "--se"
        command += [f"--directory={symbols.path.absolute().parent}", f"{option}={symbols.path}"]
    command += ["-ex", f"set architecture {architecture}", "-ex", f"target remote {socket}"]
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


def _quoted(path: Path) -> str:
    return '"' + re.sub(r'["\\`]', r"\\\g<0>", str(path)) + '"'


def lldb(socket: Path, symbols: Symbols | None) -> Launch:
    program = _find_lldb()
    command = [str(program)]
    if symbols:
        # Each of these would have lldb index all of the DWARF before the first frame.
        for setting in ("target.preload-symbols false", "plugin.jit-loader.gdb.enable off"):
            command += ["-O", f"settings set {setting}"]
        command += [
            "-O",
            f"settings set target.source-map . {_quoted(symbols.path.absolute().parent)}",
        ]
        command += ["--file", str(cold_parts.cut_off(symbols, socket.parent))]
    command += ["-o", f"process connect -p gdb-remote unix-connect://{socket}"]
    command += ["-o", f"command script import {_quoted(LLDB_SCRIPT)}"]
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
