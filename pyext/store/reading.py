"""A recording opened for reading. It is untrusted, and may be damaged or on read-only media."""

import os
import re
import sqlite3
from bisect import bisect_right
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import chain, pairwise, repeat
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ArgumentError, Error, FileDamageError, FormatError
from ..host import cache
from . import schema, versions
from .checksums import RECORDED
from .connection import connect, run_script, transaction, uri, writing
from .files import RawFile, is_writable
from .migration import migrate
from .salvage import facts_in, salvage
from .schema import FORMAT_VERSION
from .waiting import notify, patiently

MOST_CHECKPOINTS = 2**24
# An interval ends after 100 ms. Hardware does tens of iterations of a `rep` in a nanosecond.
MOST_STEPS = {"tcg": 2**32, "kvm": 2**36}

_TEXT_FACTS = "accel arguments created backwalk qemu ended_by processes_key".split()
_NUMBER_FACTS = (
    "complete end indexed_until patched_bytes diverged_intervals keep_ns keep_bytes".split()
)
_FACT_TYPES = dict.fromkeys(_TEXT_FACTS, str) | dict.fromkeys(_NUMBER_FACTS, int)

# In one statement, since a flight recorder changes both.
_TIMES = (
    "SELECT id, time, (SELECT value FROM facts WHERE name = 'first_checkpoint') FROM checkpoints"
)

# Forged pages can make a table of a small file endless. So a query may take SQLite this many
# instructions for each byte of the file, and may give one row.
_INSTRUCTIONS_PER_BYTE = 20
_INSTRUCTIONS_PER_LOOK = 100_000
_LEAST_BYTES = 1 << 20
# Damaged page versions are an error in any file. Up to this size, an open looks for them, so that
# it can mend them at once. That takes 0.25 s a gigabyte.
_LARGEST_MENDED = 1 << 30
# A migration of more than this takes over a second.
_LARGEST_SILENTLY_MIGRATED = 1 << 28
_READS_SUMMED_TABLE = re.compile(rf"\b(?:FROM|JOIN)\s+({'|'.join(RECORDED.tables)})\b")
_SIDE_FILE_ERRORS = (
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
)


class _OutOfReachError(Error):
    """SQLite cannot read the file where it is, for want of writing beside it."""


class _Checkpoints(NamedTuple):
    """The times of the checkpoints from number `first` on."""

    first: int
    times: list[int]


def recognise(file: RawFile) -> None:
    """Refuse what is no recording for this host to read. SQLite would touch its side files."""
    if not file.has_header():
        if not {"accel", "cpu_model"} <= facts_in(file).keys():
            raise FormatError(f"{file.name} is not a Backwalk recording")
        return
    file.check_side_files()
    if file.format_version > FORMAT_VERSION:
        raise FormatError(
            f"{file.name} has format version {file.format_version}, which is newer than this "
            f"Backwalk's {FORMAT_VERSION}: upgrade Backwalk to open it"
        )
    file.refuse_other_host()


class Store:
    """A recording as it stood at the last `refresh`. `live` says whether its recorder still ran.

    `original` is the user's file. `path` is the one that is read, which may be a copy in the cache.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.name = os.fspath(path)
        self.path = self.original = Path(os.path.realpath(path))
        # Why SQLite could not read the original, and whether that may have lost its last moments.
        self.fault: str | None = None
        self.lacks_wal = False
        self.live = False
        # The file in the cache from which the index is read, if it is not the recording's own.
        self.index_path: Path | None = None
        self._index_inode: int | None = None
        self._closing, self._disconnecting = ExitStack(), ExitStack()
        self._file = self._hold(self.original)
        try:
            self._open_what_there_is()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._disconnecting.close()
        self._closing.close()

    def _hold(self, path: Path) -> RawFile:
        file = RawFile(path, self.name)
        self._closing.callback(file.close)
        return file

    def _open_what_there_is(self) -> None:
        file = self._file
        recognise(file)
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
                raise _OutOfReachError
            self._open(self.original)
        except _OutOfReachError:
            self._open_copy(file.copy_to)

    def _migrate_to(self, copy: Path) -> None:
        if self._file.size > _LARGEST_SILENTLY_MIGRATED:
            notify(f"{self.name} has format {self.format_version}; converting a copy in the cache")
        self._file.copy_to(copy)
        migrate(copy, self.name, self.format_version)

    def _is_parted_from_wal(self) -> bool:
        """Otherwise a missing -wal is one that some program's SQLite has taken in."""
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
        copy = cache.entry(cache.folder_for(self._file.version) / f"{name}.db", fill).resolve()
        with suppress(OSError):
            os.utime(copy.parent)
        self._hold(copy)
        self._open(copy)

    def _connect(self, path: Path, mode: str = "ro") -> None:
        db = connect(path, mode)
        self._disconnecting.close()
        self._db = self._disconnecting.enter_context(closing(db))
        self._checked: dict[str, object] = {}

    def _open(self, path: Path) -> None:
        self.path, self.index_path = path, None
        try:
            self._connect(path)
        except sqlite3.Error as error:
            raise self._explained(error) from error
        self._bytes = _LEAST_BYTES
        schema.check(self.rows(schema.LISTING), self.name)
        self.read_checkpoints()
        if path == self.original and not self.live and self._file.size <= _LARGEST_MENDED:
            self.check_structure("page_versions")

    def check_once(self, what: str, check: Callable[[], None]) -> None:
        """Run a check unless it has passed. If another has written the file since, run it again."""
        state = self.live or self._rows("PRAGMA data_version")
        if self._checked.get(what) != state:
            check()
            self._checked[what] = state

    def check_table(self, table: str) -> None:
        """Any query of the table console or root_sightings does this first."""

        def check() -> None:
            if self._rows(RECORDED.check(table)) != [(1,)]:
                raise FileDamageError(
                    f"the table {table} fails its checksum; `backwalk salvage` mends that"
                )

        self.check_once(table, check)

    def page_versions(self, page: int, first: int, last: int) -> list[tuple[int, int]]:
        """What a page holds at the checkpoints from `first` to `last`, oldest first.

        Each is the checkpoint that stored it, which may be before `first`, and the content.
        """
        return versions.of_page(self._rows, page, first, max(first, last))

    def check_structure(self, table: str | None = None) -> None:
        """SQLite's own check of a table's pages, or of the whole file's. It reads all of them."""
        [(verdict,), *_more] = self.rows(f"PRAGMA quick_check({table or 1})")
        if verdict != "ok":
            raise FileDamageError(f"SQLite says: {verdict.splitlines()[-1]}")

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
        return self.live and self._file.inbox.send(script, self._file.has_recorder)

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
                cache.entry(alias, lambda draft: draft.symlink_to(self.path))

    def read_checkpoints(self) -> None:
        """Take stock of the checkpoints that have a time, and count those that have none yet."""
        self._measure()
        found = self.rows(f"{_TIMES} ORDER BY time LIMIT ?", MOST_CHECKPOINTS + 1)
        if len(found) > MOST_CHECKPOINTS:
            raise FormatError(f"{self.name} is past the limit of {MOST_CHECKPOINTS} checkpoints")
        timed = [(number, time) for number, time, _first in found if time is not None]
        first = found[0][2] if found else None
        start = 0 if first is None or not timed else timed[0][1]
        if timed[:1] != [(first or 0, start)] or type(start) is not int or not 0 <= start < 2**58:
            raise FileDamageError(f"checkpoint {first if type(first) is int else 0} is missing")
        most_steps = MOST_STEPS.get(self.fact("accel"))
        if not most_steps:
            raise FileDamageError("the fact 'accel' is missing or malformed")
        for (number, since), (following, until) in pairwise(timed):
            if following != number + 1 or type(until) is not int or until <= since:
                raise FileDamageError(f"checkpoint {number + 1} is missing or out of order")
            if until - since > most_steps:
                self._refuse_interval(number, until, most_steps)
        self.untimed = len(found) - len(timed)
        self._known = _Checkpoints(timed[0][0], [time for _number, time in timed])

    def refresh(self) -> None:
        """See what the recorder has added and dropped since."""
        if not self.live:
            return
        self.rows("SELECT 1")  # raises if the store is closed, and its descriptor with it
        if not self._file.has_recorder():
            self.read_checkpoints()
            self.live = False
            return
        first, times = self._known
        if new := self.rows(f"{_TIMES} WHERE time > ? ORDER BY time", times[-1]):
            now_first = new[0][2] or 0
            kept = times[now_first - first :]
            self._known = _Checkpoints(now_first, kept + [time for _, time, _ in new])

    @property
    def is_dropping(self) -> bool:
        """Whether a flight recorder is at work on it."""
        return self.live and bool(self.fact("keep_ns") or self.fact("keep_bytes"))

    def check_tlb_is_recorded(self) -> None:
        if self.fact("accel") == "kvm":
            raise ArgumentError(
                f"{self.name} was recorded under KVM, where the real TLB cannot be logged and is "
                "kept in step with the page tables, so no entry is ever stale; "
                "record with --accel tcg"
            )

    def _refuse_interval(self, interval: int, until: int, most_steps: int) -> None:
        if self.rows("SELECT time FROM checkpoints WHERE id = ?", interval + 1) != [(until,)]:
            raise FileDamageError(f"checkpoint {interval + 1} has two times")
        raise FormatError(
            f"interval {interval} of {self.name} is past the limit of {most_steps} steps"
        )

    @property
    def damage(self) -> FileDamageError | None:
        """What is known without replaying."""
        lost = range(self.end, self.fact("end") or 0)
        if self.lacks_wal:
            return FileDamageError(
                f"it is without its -wal file, and lacks whatever that held after time {self.end}; "
                f"if it was copied, copy {self.original.name}-wal too"
            )
        if not self.fault and not lost:
            return None
        fault = self.fault or "its last checkpoints are missing"
        if lost:
            return FileDamageError(f"{fault}; times {lost.start} to {lost.stop} are lost", lost)
        if self.fact("end") is None:
            return FileDamageError(f"{fault}; whatever came after time {self.end} is lost")
        return FileDamageError(f"{fault}; it still reaches its end")

    def cache_folder(self) -> Path:
        """For what is derived from this recording. Bookmarks and growth leave it the same."""
        first = self.rows("SELECT time, pause_ns, elapsed_ns FROM checkpoints ORDER BY id LIMIT 1")
        return cache.folder_for(self.path, self._file.inode, self.fact("created"), first)

    @property
    def cached_index(self) -> Path:
        return self.cache_folder() / "index.db"

    def read_index_from(self, index: Path | None) -> bool:
        """From a file in the cache, whose tables hide the recording's, or with None from that.

        Return whether it is there.
        """
        try:
            # Another process may have put a new file under the same name.
            inode = index.stat().st_ino if index else None
            if (index, inode) == (self.index_path, self.index_path and self._index_inode):
                return True
            # Only a writer can roll back the commit of a killed indexer.
            self._connect(index or self.path, "rw" if index else "ro")
        except (OSError, sqlite3.OperationalError):
            return False
        self.index_path, self._index_inode = index, inode
        if index:
            try:
                self.rows("ATTACH ? AS recording", uri(self.path, "ro"))
            except FileDamageError:
                index.unlink(missing_ok=True)
                self.read_index_from(None)
        return self.index_path == index

    def _measure(self) -> bool:
        """Return whether there are more bytes than there were."""
        files = [Path(name) for _, _, name in self.rows("PRAGMA database_list") if name]
        files += [self.path, Path(f"{self.path}-wal")]
        before = self._bytes
        for path in set(files):
            try:
                self._bytes = max(self._bytes, _LEAST_BYTES + 2 * path.stat().st_size)
            except OSError:
                continue
        return self._bytes > before

    def _fetch(self, query: str, parameters: tuple[int | str, ...]) -> list[Any] | None:
        """None if it is more than the file can hold."""
        looks = self._bytes * _INSTRUCTIONS_PER_BYTE // _INSTRUCTIONS_PER_LOOK
        # A handler written in Python would swallow a KeyboardInterrupt.
        handler = chain(repeat(0, looks), repeat(1)).__next__
        self._db.set_progress_handler(handler, _INSTRUCTIONS_PER_LOOK)
        cursor = self._db.cursor()
        try:
            most = min(self._bytes, 2**31 - 1)
            found = cursor.execute(query, parameters).fetchmany(most)
            return found if len(found) < most else None
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
                return None
            raise
        finally:
            cursor.close()

    def rows(self, query: str, *parameters: int | str) -> list[Any]:
        for table in _READS_SUMMED_TABLE.findall(query):
            self.check_table(table)
        return self._rows(query, *parameters)

    def _rows(self, query: str, *parameters: int | str) -> list[Any]:
        try:
            try:
                found = patiently(
                    self.index_path or self.path, partial(self._fetch, query, parameters)
                )
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_READONLY_ROLLBACK:
                    raise
                self._file.settle()
                found = self._fetch(query, parameters)
        except sqlite3.ProgrammingError as error:
            raise Error(f"{self.name} is closed") from error
        except (sqlite3.DatabaseError, UnicodeDecodeError, MemoryError) as error:
            raise self._explained(error) from error
        if found is not None:
            return found
        if self._measure():
            return self._rows(query, *parameters)
        raise FileDamageError("a table has more rows than the file has room for")

    def _explained(self, error: Exception) -> Error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_BUSY:
            return Error(f"another program keeps {self.name} locked")
        if code in _SIDE_FILE_ERRORS and self._file.has_side_data():
            return _OutOfReachError(f"cannot read {self.name}: {error}")
        return FileDamageError(f"SQLite says: {error}")

    def has_table(self, name: str) -> bool:
        return bool(self.rows(f"PRAGMA table_info({name})"))

    def fact(self, name: str) -> Any:
        """A row of the facts table, or None."""
        for (value,) in self.rows("SELECT value FROM facts WHERE name = ?", name):
            if not isinstance(value, _FACT_TYPES.get(name, object)):
                raise FileDamageError(f"the fact {name!r} is malformed")
            return value
        return None

    @property
    def checkpoints(self) -> list[int]:
        return self._known.times

    @property
    def start(self) -> int:
        return self.checkpoints[0]

    @property
    def end(self) -> int:
        return self.checkpoints[-1]

    @property
    def intervals(self) -> range:
        first, times = self._known
        return range(first, first + len(times) - 1)

    def span_of(self, interval: int) -> range:
        first, times = self._known
        return range(times[interval - first], times[interval - first + 1])

    def interval_at(self, time: int) -> int:
        """The interval that holds the step from `time`."""
        first, times = self._known
        return first + bisect_right(times, time) - 1
