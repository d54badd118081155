"""The command line that starts lldb on a stub, with Backwalk's script."""

import os
import shutil
from pathlib import Path

from ...errors import Error
from ...host.distribution import install_command
from ...symbols.table import Symbols
from ..launch import Launch, PrivateFolder
from . import kernel_copy

# lldb puts this script's folder on its module path, so nothing there may be named `lldb`.
LLDB_SCRIPT = Path(__file__).with_name("lldb_script.py")


def _find_lldb() -> Path:
    """$BACKWALK_LLDB, or lldb, or else the newest of Debian's lldb-N."""
    folders = map(Path, os.get_exec_path())
    numbered = {path.name for folder in folders for path in folder.glob("lldb-[0-9][0-9]")}
    chosen = os.environ.get("BACKWALK_LLDB")
    for name in [chosen] if chosen else ["lldb", *sorted(numbered, reverse=True)]:
        if found := shutil.which(name):
            return Path(found)
    raise Error(f"{chosen or 'lldb'} is not installed; run: {install_command(['lldb'])}")


def _lldb_target(folder: PrivateFolder, symbols: Symbols) -> str:
    debug_file = kernel_copy.made_for_lldb(symbols, folder.path)
    if symbols.debug_path == symbols.path:
        return f"target create {folder.link('program', debug_file, symbols.path.name)}"
    program, debug = folder.link("program", symbols.path), folder.link("debug", debug_file)
    return f"target create --symfile {debug} {program}"


def lldb_launch(folder: PrivateFolder, symbols: Symbols | None) -> Launch:
    program = _find_lldb()
    command = [str(program)]
    if symbols:
        # Each of these would have lldb index all of the DWARF before the first frame.
        for setting in ("target.preload-symbols false", "plugin.jit-loader.gdb.enable off"):
            command += ["-O", f"settings set {setting}"]
        sources = folder.link("sources", (symbols.image or symbols.path).absolute().parent)
        command += ["-O", f"settings set target.source-map . {sources}"]
    # The stub lists an EFI program as a library, since it may be loaded more than once.
    if symbols and not symbols.image:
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
