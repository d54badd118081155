"""Files that gdb or lldb can open by a path, and that never reach a disk.

The content is in a descriptor of this process, so it goes however the process ends. Debuggers
show a file's name, so each has a symbolic link, in a private folder that is in memory too.
"""

import atexit
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

from ..errors import Error

_LINKS = "/dev/shm"
# The keyring sets this for as long as an encrypted recording is open.
are_required = False
_files: dict[Path, Path] = {}
_making = threading.RLock()


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork
        shutil.rmtree(folder, ignore_errors=True)


@cache
def _folder() -> str:
    folder = tempfile.mkdtemp(prefix="backwalk-", dir=_LINKS)
    atexit.register(_remove, folder, os.getpid())
    # If this process is killed, the pipe closes, and a shell removes the names.
    theirs, _ours = os.pipe()
    quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
    os.posix_spawn(
        "/bin/sh",
        ["sh", "-c", 'read -r _; rm -rf "$0"', folder],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, theirs, 0), *quiet],
        setsid=True,
    )
    os.close(theirs)
    return folder


def _make(name: str, fill: Callable[[Path], None]) -> Path:
    link = Path(tempfile.mkdtemp(dir=_folder()), name)
    descriptor = os.memfd_create("backwalk")
    try:
        link.symlink_to(f"/proc/{os.getpid()}/fd/{descriptor}")
        fill(link)
    except BaseException:
        shutil.rmtree(link.parent)
        os.close(descriptor)
        raise
    return link


def in_place_of(path: Path, fill: Callable[[Path], None]) -> Path:
    """A file of the same name, which `fill` writes once. It lasts as long as the process."""
    with _making:
        try:
            if path not in _files:
                _files[path] = _make(path.name, fill)
        except OSError as error:
            raise Error(f"cannot keep a file in memory, in {_LINKS}: {error.strerror}") from error
        return _files[path]
