"""The cache folder: what cannot go into a recording or is not ready to, and indexes of symbols."""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from ..errors import Error
from . import memory_files
from .installed import ENGINE

_KEPT_SECONDS = 14 * 24 * 3600


def top_folder() -> Path:
    """All of Backwalk's caches are below this one."""
    return Path(os.environ.get("BACKWALK_CACHE") or platformdirs.user_cache_path("backwalk"))


def _folder(part: str, identity: object) -> Path:
    key = hashlib.sha256(ascii(identity).encode()).hexdigest()
    folder = top_folder().resolve() / part / key[:32]
    with suppress(OSError):
        os.utime(folder)
    return folder


def folder_for(*identity: object) -> Path:
    """It may not exist yet. Put the recording's path in `identity`: the rest can be forged."""
    return _folder("recordings", (ENGINE.stat().st_mtime_ns, identity))


def folder_for_symbols(file: Path) -> Path:
    """For the debuggers' indexes of a symbol file, as it is now. It may not exist yet."""
    status = file.stat()
    return _folder("symbols", (file.resolve(), status.st_size, status.st_mtime_ns))


def make(folder: Path) -> None:
    """Only its owner may look inside. Those that have not been used for a while go now."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    for other in folder.parent.iterdir():
        with suppress(OSError):
            if other.stat().st_mtime < time.time() - _KEPT_SECONDS:
                shutil.rmtree(other)
    folder.mkdir(mode=0o700, exist_ok=True)


def entry(path: Path, fill: Callable[[Path], None]) -> Path:
    """If this file in one of the folders is missing, `fill` makes it, and it appears whole.

    Use the path that is returned. While an encrypted recording is open, the file is in memory.
    """
    return (memory_files.in_place_of if memory_files.are_required else entry_on_disk)(path, fill)


def entry_on_disk(path: Path, fill: Callable[[Path], None]) -> Path:
    """Only for a file that holds nothing of the guest, or that has the recording's key."""
    try:
        if not path.exists():
            make(path.parent)
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                fill(draft := Path(scratch, path.name))
                if not path.exists():  # or another process was faster, and has it open
                    draft.rename(path)
    except OSError as error:
        raise Error(
            f"cannot write in {path.parent.parent}: {error.strerror}; "
            "BACKWALK_CACHE can name another cache folder"
        ) from error
    return path
