"""The command line that starts gdb on a stub, with Backwalk's script."""

import os
import shutil
from pathlib import Path

from ...errors import Error
from ...host import memory_files
from ...host.distribution import install_command
from ...symbols.table import Symbols
from ..launch import Launch, PrivateFolder
from .empty_file import empty_file
from .name_index import STOP_USING_INDEXES, index_options

# People save this path in their editor's settings, so the file must not move.
GDB_SCRIPT = Path(__file__).parents[1] / "gdb_script.py"
_PATIENCE_SECONDS = 600


def gdb_launch(
    folder: PrivateFolder, symbols: Symbols | None, architecture: str, has_process: bool
) -> Launch:
    if not shutil.which("gdb"):
        raise Error(f"gdb is not installed; run: {install_command(['gdb'])}")
    command = ["gdb", "-q", "-iex", "set sysroot"]
    # A busy host can delay any reply. The stub is ours, and closes the socket if it dies.
    command += ["-iex", f"set remotetimeout {_PATIENCE_SECONDS}"]
    if symbols and symbols.image:
        # The stub lists an EFI program as a library, since it may be loaded more than once.
        command.append(f"--directory={folder.link('sources', symbols.image.absolute().parent)}")
        symbols, has_process = None, True
    if symbols:
        # The script loads symbols that have an offset, or need its call frame information.
        option = "--exec" if symbols.offset or symbols.is_linux_64 else "--se"
        sources = folder.link("sources", symbols.path.absolute().parent)
        command += [f"--directory={sources}", f"{option}={symbols.path}"]
    if has_process and (not symbols or symbols.offset):
        command.append(f"{'--symbols' if symbols else '--se'}={empty_file()}")
    options = index_options(folder, symbols.debug_path) if symbols else []
    if options or memory_files.are_required:  # the user's own settings may turn the cache on
        command += [*options, *STOP_USING_INDEXES]
    command += ["-ex", f"set architecture {architecture}", "-ex", f"target remote {folder.socket}"]
    command += ["-x", str(GDB_SCRIPT)]
    return Launch(command, dict(os.environ))
