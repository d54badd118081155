"""Keeps gdb's index of a large symbol file in the cache.

For the `pid` in `task->pid`, gdb 13 looks for a variable of that name, and reads every source file
that defines `struct pid`. In Debian's vmlinux those are 1,666 files. The index that gdb writes for
its own cache names only one file for each type, so a gdb that starts from it reads only that one.
"""

import subprocess
from contextlib import suppress
from pathlib import Path

from ...errors import Error
from ...host import cache
from ...text.progress import progress_bar
from ..launch import PrivateFolder

# gdb reads all of a smaller file within a second or two.
_SMALLEST_INDEXED = 16 << 20
# gdb finds an index by build ID alone, and that of a module holds the addresses of one load. That
# of a guest's program has its names in clear. So the cache must be off before gdb connects.
STOP_USING_INDEXES = ["-ex", "set index-cache enabled off"]
# The script then turns it on again while it loads the kernel's symbols.
_TELL_SCRIPT = ["-iex", "set $_backwalk_has_index = 1"]


def _options(directory: Path) -> list[str]:
    return ["-iex", f"set index-cache directory {directory}", "-iex", "set index-cache enabled on"]


def index_options(folder: PrivateFolder, file: Path) -> list[str]:
    """The options that make gdb use the file's index, which is made first if need be."""

    def build(directory: Path) -> None:
        directory.mkdir()
        command = ["gdb", "-nx", "-batch", "-iex", "set auto-load off", *_options(Path())]
        command.append(f"--se={file.absolute()}")
        with progress_bar("indexing the symbols for gdb", 1):
            subprocess.run(
                command, cwd=directory, stdin=subprocess.DEVNULL, capture_output=True, check=True
            )

    with suppress(Error, OSError, subprocess.CalledProcessError):  # gdb does without
        if file.stat().st_size >= _SMALLEST_INDEXED:
            directory = cache.entry_on_disk(cache.folder_for_symbols(file) / "gdb", build)
            if any(directory.iterdir()):
                return [*_options(folder.link("index", directory)), *_TELL_SCRIPT]
    return []
