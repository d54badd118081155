"""Finds each run a file of its own."""

import itertools
import os
import pwd
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import platformdirs

from ..errors import ArgumentError
from ..recorder.options import Option

SETTING = "BACKWALK_OUTPUT"
# A recorder renames its draft, so in this order one of the two is always seen.
_SIGNS_OF_USE = ("-draft", "", "-wal", "-shm", "-journal")


def default_folder(options: list[Option]) -> Path:
    """libvirt gives QEMU a home in the folder of its master key, and deletes that afterwards."""
    data = platformdirs.user_data_path("backwalk")
    objects = [option.settings("qom-type") for option in options if option.name == "object"]
    keys = [Path(one.get("file", "")) for one in objects if one.get("id") == "masterKey0"]
    if any(data.is_relative_to(key.parent) for key in keys):
        data = Path(pwd.getpwuid(os.getuid()).pw_dir, ".local", "share", "backwalk")
    return data / "recordings"


def _first_choice(options: list[Option]) -> Path:
    setting = os.environ.get(SETTING, "")
    path = (Path(setting) if setting else default_folder(options)).absolute()
    is_folder = path.is_dir() or setting.endswith("/") or not (path.suffix or path.exists())
    return path / f"{datetime.now():%Y%m%d-%H%M%S}.db" if is_folder else path


def _names(first: Path) -> Iterator[Path]:
    yield first
    for number in itertools.count(2):
        yield first.with_stem(f"{first.stem}-{number}")


class Claim:
    """A name that no file has, and that no other run takes before `release`."""

    def __init__(self, options: list[Option]) -> None:
        first = _first_choice(options)
        try:
            first.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path = next(filter(self._take, _names(first)))
        except OSError as error:
            raise ArgumentError(
                f"cannot record into {first.parent}: {error.strerror}; "
                f"set {SETTING} to a folder that this user can write to"
            ) from error

    def _take(self, path: Path) -> bool:
        marker = Path(f"{path}-claim")
        try:
            marker.touch(exist_ok=False)
        except FileExistsError:
            return False
        self._marker: Path | None = marker
        if any(os.path.lexists(f"{path}{suffix}") for suffix in _SIGNS_OF_USE):
            self.release()
        return self._marker is not None

    def release(self) -> None:
        """Call it once the recorder has made its draft, or never will."""
        if self._marker:
            self._marker.unlink(missing_ok=True)
        self._marker = None
