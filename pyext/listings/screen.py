"""The screen as a file."""

import os
from pathlib import Path

from ..analysis.screen.picture import Screen
from ..errors import ArgumentError
from ..host.files import written_whole

_OPENING = b"\x89PNG"


def _may_be_replaced(path: Path) -> bool:
    """An earlier picture may go, since it can be made again. A recording or a kernel may not."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return _OPENING.startswith(file.read(len(_OPENING)))
    except OSError as error:
        raise ArgumentError(f"cannot write {path}: {error.strerror}") from error


def save_picture(screen: Screen, time: int, path: Path) -> str:
    """Returns a line that says what it wrote."""
    if path.suffix.lower() in (".jpg", ".jpeg", ".gif", ".bmp", ".ppm", ".txt"):
        raise ArgumentError(f"the picture is a PNG file, so name it {path.with_suffix('.png')}")
    exists = os.path.lexists(path)
    if exists and not _may_be_replaced(path):
        raise ArgumentError(f"{path} exists and is no PNG file, so it is left alone")
    with written_whole(path, replace=exists) as file:
        file.write(screen.png())
    what = f"{screen.width}x{screen.height}" if screen.is_on else "black, as the display is off"
    return f"wrote the screen at time {time} to {path} ({what})"
