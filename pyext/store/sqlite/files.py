"""A recording's bytes, and the files that SQLite keeps beside it, seen without SQLite."""

import fcntl
import os
import shutil
import stat
import struct
import threading
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import BinaryIO

from ...encryption import keyring
from ...encryption.keys import Key
from ...errors import ArgumentError, Error, FileDamageError, FormatError
from . import encrypted_pages
from .connection import BEHIND_WAL, MIXED_WITH_WAL, writing
from .inbox import Inbox

SIDE_FILES = ("-wal", "-shm", "-journal")
_JOURNAL_MAGIC = bytes.fromhex("d9d505f920a163d7")
_WAL_MODE = 2
# A page that is being written is not authentic yet.
_REREADS, _REREAD_SECONDS = 25, 0.02
# struct flock: its type, whence, start, length and pid. SQLite's own locks lie at 1 GiB.
_FLOCK = struct.Struct("hhqqi4x")
_FIRST_BYTE = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)

# Closing any descriptor of a file drops all of this process's locks on it, SQLite's too.
_descriptors: dict[tuple[int, int], int] = {}
_users: Counter[tuple[int, int]] = Counter()
_lock = threading.Lock()


def is_writable(path: Path) -> bool:
    """SQLite needs the folder too. The modes count for root as well, who may write anywhere."""
    return all(os.access(p, os.W_OK) and p.stat().st_mode & 0o222 for p in (path, path.parent))


def lock_as_recorder(path: Path) -> BinaryIO:
    """The recording is live until the returned file is closed, or this process dies."""
    file = path.open("r+b")
    fcntl.fcntl(file, fcntl.F_OFD_SETLK, _FIRST_BYTE)
    return file


def _settle(path: Path) -> None:
    with writing(path, waits=False):
        pass


class RawFile:
    """Keep it open for as long as any connection to the file is.

    Once it is unlocked, an encrypted file has the offsets, the size and the bytes of a plain one.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        self.inbox = Inbox(path)
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise FormatError(f"{name} is not a Backwalk recording: it is not a file")
            self._identity = status.st_dev, status.st_ino
            with _lock:
                if self._identity not in _descriptors:
                    _descriptors[self._identity] = os.open(path, os.O_RDONLY)
                _users[self._identity] += 1
                self._descriptor = _descriptors[self._identity]
        except OSError as error:
            raise FormatError(f"cannot open {name}: {error.strerror}") from error
        self.label = encrypted_pages.label_of(self._descriptor)
        self.key: Key | None = None
        self._unlocked = ExitStack()

    def unlock(self, phrase: str | bytes | None = None) -> None:
        """If it is encrypted, hold its key until it is closed."""
        if self.label and not self.key:
            self.key = keyring.key_for(self.label, self.name, phrase)
            keyring.hold(self.key)
            self._unlocked.callback(keyring.release, self.key)

    def close(self) -> None:
        self._unlocked.close()
        with _lock:
            _users[self._identity] -= 1
            if not _users[self._identity]:
                del _users[self._identity]
                os.close(_descriptors.pop(self._identity))

    def read(self, offset: int, size: int) -> bytes:
        """Fewer bytes at the end of the file, and none from a bad sector. Keep within a page."""
        try:
            if not self.label:
                return os.pread(self._descriptor, size, offset)
            number, start = divmod(offset, encrypted_pages.PAGE)
            return self._decrypted(number)[start : start + size]
        except OSError:
            return b""

    def _decrypted(self, number: int) -> bytes:
        assert self.label
        assert self.key
        for _ in range(_REREADS):
            page = encrypted_pages.read_page(self._descriptor, self.label, self.key, number)
            # Only the header is read beside a writer.
            if page or number or not self.has_side_data():
                break
            time.sleep(_REREAD_SECONDS)
        return page

    def check_authenticity(self) -> None:
        """Of every page of an encrypted file, whether it is in use or not."""
        if not self.key:
            return
        count = self.size // encrypted_pages.PAGE
        failed: Sequence[int] = range(count)
        for _ in range(2):  # an indexer may have been writing them
            failed = [page for page in failed if not self.read(page * encrypted_pages.PAGE, 1)]
        if failed:
            raise FileDamageError(
                f"authentication fails for {len(failed)} of its {count} pages, first at byte "
                f"{failed[0] * encrypted_pages.STORED_PAGE}: the file was altered or has decayed"
            )
        if self.excess > 0 and not (self.is_in_wal_mode or self.has_side_data()):
            raise FileDamageError("bytes were added after its last page")

    def _number(self, offset: int, size: int) -> int:
        return int.from_bytes(self.read(offset, size), "big")

    def _side(self, suffix: str) -> Path:
        return Path(f"{self.path}{suffix}")

    @property
    def inode(self) -> int:
        return self._identity[1]

    @property
    def size(self) -> int:
        stored = os.fstat(self._descriptor).st_size
        return encrypted_pages.plain_size(stored) if self.label else stored

    @property
    def page_size(self) -> int:
        stated = self._number(16, 2)
        return 1 << 16 if stated == 1 else stated

    @property
    def stated_size(self) -> int:
        return self._number(28, 4) * self.page_size

    @property
    def format_version(self) -> int:
        return self._number(60, 4)

    @property
    def version(self) -> tuple[object, ...]:
        """It changes whenever the recording does."""
        found = [p.stat() for p in map(self._side, ("", "-wal", "-journal")) if p.exists()]
        header = self.read(0, 100) + bytes(self.label or b"")
        return self.path, header, *((s.st_size, s.st_mtime_ns) for s in found)

    def has_header(self) -> bool:
        return self.read(0, 16) == b"SQLite format 3\0" and self.read(68, 4) == b"BWLK"

    def check_side_files(self) -> None:
        for side in map(self._side, SIDE_FILES):
            with suppress(FileNotFoundError):
                if not stat.S_ISREG(side.lstat().st_mode):
                    raise FormatError(f"cannot open {self.name}: {side} is not a regular file")
        # A journal of a commit to several databases ends with a path, which SQLite would delete.
        with suppress(OSError), self._side("-journal").open("rb") as journal:
            journal.seek(-len(_JOURNAL_MAGIC), os.SEEK_END)
            if journal.read() == _JOURNAL_MAGIC:
                raise FormatError(f"cannot open {self.name}: its -journal names another file")

    def has_recorder(self) -> bool:
        with suppress(OSError):  # a file system with no locks has no recorder either
            found = fcntl.fcntl(self._descriptor, fcntl.F_OFD_GETLK, _FIRST_BYTE)
            kind, _whence, start, length, _pid = _FLOCK.unpack(found)
            return (kind, start, length) == (fcntl.F_WRLCK, 0, 1)
        return False

    def refuse_other_host(self) -> None:
        """Those who share a WAL share memory, so a reader on another host would see wrong pages."""
        if host := self.inbox.other_host(self.has_recorder()):
            raise FormatError(
                f"{self.name} is being recorded on the host {host!r}, and only that host can read "
                "it until then; `backwalk trim` there makes a copy"
            )

    @property
    def is_in_wal_mode(self) -> bool:
        return self._number(18, 1) == _WAL_MODE

    def has_side_data(self) -> bool:
        return self._side("-wal").exists() or self._side("-journal").exists()

    def needs_writing(self) -> bool:
        """In WAL mode SQLite reads only through a -shm, which it would make."""
        return (self.is_in_wal_mode or self._side("-wal").exists()) and not (
            self._side("-wal").exists() and self._side("-shm").exists()
        )

    def lacks_wal(self) -> bool:
        """An empty one does not count, since any reader makes that."""
        with suppress(FileNotFoundError):
            if self._side("-wal").stat().st_size:
                return False
        return self.is_in_wal_mode and not self._side("-journal").exists()

    @property
    def excess(self) -> int:
        """The bytes past the last page: negative after a cut, or a mark as in record/file/wal.h."""
        return -self.stated_size + self.size  # in this order, since a commit may be going on

    @property
    def is_cut(self) -> bool:
        ends_in_page = self.size % max(self.page_size, 1) > MIXED_WITH_WAL
        return (self.excess < 0 or ends_in_page) and not self.has_side_data()

    @property
    def is_of_one_age(self) -> bool:
        """Whether the file alone is as after some commit. Format 1 has no marks to tell."""
        is_marked_so = self.format_version > 1 and 0 <= self.excess <= BEHIND_WAL
        return is_marked_so or not self.is_in_wal_mode

    def settle(self) -> None:
        """Take in the -wal of a killed recorder, or roll back the -journal of a killed indexer."""
        with suppress(Error, OSError):
            status = self.path.stat()
            is_replaced = (status.st_dev, status.st_ino) != self._identity
            if not is_replaced and is_writable(self.path) and not self.has_recorder():
                self.inbox.remove()
                if self.has_side_data() or self.is_in_wal_mode:
                    _settle(self.path)

    def copy_to(self, copy: Path) -> None:
        """Make a single file of it, with what its side files hold."""
        copy.touch(mode=0o600)
        with copy.open("wb") as out:
            # Where the file system can share blocks, this takes no time and no room.
            with suppress(OSError):
                while os.copy_file_range(self._descriptor, out.fileno(), 1 << 30, out.tell()):
                    pass
            while os.sendfile(out.fileno(), self._descriptor, out.tell(), 1 << 30):
                out.seek(0, os.SEEK_END)
        for suffix in ("-wal", "-journal"):
            if self._side(suffix).exists():
                Path(f"{copy}{suffix}").touch(mode=0o600)
                shutil.copyfile(self._side(suffix), f"{copy}{suffix}")
        if self.has_side_data() or self.is_in_wal_mode:
            _settle(copy)


def check_overwrite(paths: Iterable[Path], force: bool) -> None:
    for path in filter(os.path.lexists, paths):
        if path.is_file():
            with suppress(FormatError), closing(RawFile(path, str(path))) as file:
                if file.has_recorder() or file.inbox.other_host(False):
                    raise ArgumentError(f"{path} is still being recorded; give another name")
        if not force:
            raise ArgumentError(f"{path} already exists; use --force to overwrite it")
