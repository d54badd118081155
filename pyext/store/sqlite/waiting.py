"""Waits for a lock that another program holds, and says so."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ...text.notation import printable

_Result = TypeVar("_Result")

# A writer that waits inside SQLite keeps new readers out, so it gives way after each try.
TRY_SECONDS = 1
_PAUSE_SECONDS = 0.25
_SILENT_SECONDS = 2
# A commit of a large index can take minutes.
_MOST_SECONDS = 600


def notify(message: str) -> None:
    """It goes to standard error, unless the program has set up `logging` otherwise."""
    logging.getLogger("backwalk").warning("backwalk: %s", printable(message))


def _holders(path: Path) -> str:
    """Linux lists each lock as its number, class, mode, kind, pid and device:inode."""
    names = set()
    with suppress(OSError, ValueError):
        inode = f":{path.stat().st_ino}"
        for fields in map(str.split, Path("/proc/locks").read_text().splitlines()):
            if fields[1] == "POSIX" and fields[5].endswith(inode) and int(fields[4]) != os.getpid():
                command = Path(f"/proc/{fields[4]}/comm").read_text().strip()
                names.add(f"{command} (pid {fields[4]})")
    return " or ".join(sorted(names)) or "another program"


def patiently(path: Path, attempt: Callable[[], _Result]) -> _Result:
    """Try until the file is no longer locked. The connection should wait `TRY_SECONDS`."""
    began, has_said = time.monotonic(), False
    while True:
        try:
            return attempt()
        except sqlite3.OperationalError as error:
            waited = time.monotonic() - began
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or waited > _MOST_SECONDS:
                raise
        if waited > _SILENT_SECONDS and not has_said:
            notify(f"waiting for {_holders(path)} to end its transaction on {path}")
            has_said = True
        time.sleep(_PAUSE_SECONDS)
