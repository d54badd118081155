"""Chooses the file to read: the user's own, or a migrated, salvaged or plain copy in the cache."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from ..encryption.keys import Key
from ..errors import Error, FileDamageError, FormatError
from ..host import cache
from .repair.migration import migrate
from .repair.salvage import facts_in, salvage
from .sqlite.connection import run_script, transaction, writing
from .sqlite.files import RawFile, is_writable
from .sqlite.reader import OutOfReachError
from .sqlite.waiting import notify
from .tables.schema import FORMAT_VERSION

# A migration of more than this takes over a second.
_LARGEST_SILENTLY_MIGRATED = 1 << 28


def recognise(file: RawFile, phrase: str | bytes | None = None) -> None:
    """Unlock a file. Refuse one that this host cannot read, before SQLite touches it."""
    file.unlock(phrase)
    if file.key and not file.has_header() and file.has_side_data():
        # A crash has torn the first page, and so all of it is lost. The side file has it again.
        file.check_side_files()
        file.refuse_other_host()
        file.settle()
    if not file.has_header():
        if not file.key and not {"accel", "cpu_model"} <= facts_in(file).keys():
            raise FormatError(f"{file.name} is not a Backwalk recording")
        return
    file.check_side_files()
    if file.format_version > FORMAT_VERSION:
        raise FormatError(
            f"{file.name} has format version {file.format_version}, which is newer than this "
            f"Backwalk's {FORMAT_VERSION}: upgrade Backwalk to open it"
        )
    file.refuse_other_host()


class RecordingFile(ABC):
    """`original` is the user's file. `path` is the one that is read, which may be a copy.

    `live` says whether its recorder still ran when it was last looked at.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.path = self.original = Path(os.path.realpath(path))
        # Why SQLite could not read the original, and whether that may have lost its last moments.
        self.fault: str | None = None
        self.lacks_wal = False
        self.live = False
        self._closing = ExitStack()
        self._file = self._hold(self.original)

    def close(self) -> None:
        self._closing.close()

    @property
    def key(self) -> Key | None:
        """Give it to whatever stores anything of the guest."""
        return self._file.key

    @abstractmethod
    def _open(self, path: Path) -> None:
        """Read this file from now on. Raise `FileDamageError` to have a salvaged copy instead."""

    @abstractmethod
    def fact(self, name: str) -> Any: ...

    def _hold(self, path: Path) -> RawFile:
        file = RawFile(path, self.name)
        self._closing.callback(file.close)
        return file

    def _open_what_there_is(self, phrase: str | bytes | None) -> None:
        file = self._file
        recognise(file, phrase)
        if not file.has_header():
            self.format_version, self.fault = FORMAT_VERSION, "its header is lost"
            self._open_copy(self._salvage_to, "salvaged")
            return
        self.format_version = file.format_version
        self.live = file.has_recorder()
        if self.live and self.format_version < FORMAT_VERSION:
            raise FormatError(f"an older Backwalk is recording {self.name}: open it once that ends")
        if not self.live and self._is_parted_from_wal():
            self._open_without_wal()
            return
        file.settle()
        # The last reader of a recording that has ended meanwhile makes it a single file.
        self._closing.callback(file.settle)
        try:
            self._open_whole()
        except FileDamageError as damage:
            self.fault = self._cut() or damage.detail
            try:
                self._open_copy(self._salvage_to, "salvaged")
            except FileDamageError as worse:
                raise FileDamageError(f"{self.fault}, and {worse.detail}") from damage

    def _cut(self) -> str | None:
        size, stated = self._file.size, self._file.stated_size
        return f"the file is cut short, to {size} of {stated} bytes" if size < stated else None

    def _open_whole(self) -> None:
        file = self._file
        if not self.live and file.is_cut:
            raise FileDamageError("the file ends in the middle of a page")
        if not self.format_version:
            raise FileDamageError("its format has no version")
        if self.format_version < FORMAT_VERSION:
            self._open_copy(self._migrate_to, "migrated")
            return
        try:
            if file.needs_writing() and not is_writable(self.original):
                raise OutOfReachError
            self._open(self.original)
        except OutOfReachError:
            self._open_copy(file.copy_to)

    def _migrate_to(self, copy: Path) -> None:
        if self._file.size > _LARGEST_SILENTLY_MIGRATED:
            notify(f"{self.name} has format {self.format_version}; converting a copy in the cache")
        self._file.copy_to(copy)
        migrate(copy, self.name, self.format_version)

    def _is_parted_from_wal(self) -> bool:
        """Whether its -wal is missing and held data. SQLite also removes one after merging it."""
        file = self._file
        if not file.lacks_wal():
            return False
        if self.format_version == 1:  # its recorder left no mark
            return bool(file.excess) or not facts_in(file).get("complete")
        return bool(file.excess)

    def _open_without_wal(self) -> None:
        """The file must stay as it is, or its -wal would no longer fit it."""
        try:
            self._open_copy(self._salvage_to, "salvaged")
        except FileDamageError:
            raise FileDamageError(
                f"{self.name} was copied without {self.original.name}-wal, "
                "which holds the recording: put that beside it"
            ) from None
        self.lacks_wal = not self.fact("complete")
        self.fault = None if self.lacks_wal else self._cut()

    def _salvage_to(self, output: Path) -> None:
        salvage(self._file, output)

    def _open_copy(self, fill: Callable[[Path], None], name: str = "copy") -> None:
        self.live = False
        folder = cache.folder_for(self._file.version)
        copy = cache.entry_on_disk(folder / f"{name}.db", fill).resolve()
        with suppress(OSError):
            os.utime(copy.parent)
        self._hold(copy)
        self._open(copy)

    def make_writable(self) -> None:
        """Go on with a copy in the cache if the file is read-only."""
        if not is_writable(self.path):
            self._open_copy(self._file.copy_to)

    @property
    def _is_migrated(self) -> bool:
        return self.format_version < FORMAT_VERSION and not (self.fault or self.lacks_wal)

    @property
    def is_writable(self) -> bool:
        """Whether `change` reaches the user's own file."""
        return (self.path == self.original or self._is_migrated) and is_writable(self.original)

    def send_to_recorder(self, script: str) -> bool:
        """See `Inbox.send`."""
        return self.live and self._file.inbox.send(script, self.key, self._file.has_recorder)

    def change(self, script: str) -> None:
        """Run some SQL on the user's file as one transaction. It must bear running twice.

        In a file of an older format it must fit that format too.
        """
        if self.send_to_recorder(script):
            return
        for path in {self.path, self.original}:
            with writing(path) as db, transaction(db):
                run_script(db, script)
        if self.path != self.original:
            # The copy still matches the file, and has its index.
            with suppress(Error):
                alias = cache.folder_for(self._file.version) / self.path.name
                cache.entry_on_disk(alias, lambda draft: draft.symlink_to(self.path))
