"""A recording opened for reading. It is untrusted, and may be damaged or on read-only media."""

import os
import re
import sqlite3
from bisect import bisect_right
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import ArgumentError, FileDamageError, FormatError
from ..host import cache
from . import waypoints
from .opening import RecordingFile
from .sqlite.connection import uri
from .sqlite.reader import Reader
from .tables import checkpoint_times, schema, versions
from .tables.checksums import RECORDED

MOST_CHECKPOINTS = 2**24
MOST_CPUS = 8
LOGGED_TLB = 3
# An interval ends after 100 s at most. Hardware does tens of iterations of a `rep` in a nanosecond.
MOST_STEPS = {"tcg": 2**36, "kvm": 2**43}

_TEXT_FACTS = "accel arguments created backwalk qemu ended_by processes_key".split()
_NUMBER_FACTS = (
    "complete cpus end indexed_until patched_bytes diverged_intervals keep_ns keep_bytes tlb_model "
    "waypoint_steps card disk_tally"
).split()
_FACT_TYPES = dict.fromkeys(_TEXT_FACTS, str) | dict.fromkeys(_NUMBER_FACTS, int)

# In one statement, since a flight recorder changes both.
_TIMES = (
    "SELECT id, time, (SELECT value FROM facts WHERE name = 'first_checkpoint') FROM checkpoints"
)

# Damaged page versions are an error in any file. Up to this size, an open looks at all of them, so
# that it can mend them at once. That takes up to a millisecond for each megabyte of the file.
_LARGEST_MENDED = 1 << 22
_READS_SUMMED_TABLE = re.compile(rf"\b(?:FROM|JOIN)\s+({'|'.join(RECORDED.tables)})\b")


class _Checkpoints(NamedTuple):
    """The times of the checkpoints from number `first` on."""

    first: int
    times: list[int]


class Store(RecordingFile):
    """A recording as it stood at the last `refresh`."""

    def __init__(self, path: str | os.PathLike[str], phrase: str | bytes | None = None) -> None:
        super().__init__(path)
        # The file in the cache from which the index is read, if it is not the recording's own.
        self.index_path: Path | None = None
        self._index_inode: int | None = None
        self._reader = Reader(self._file)
        try:
            self._open_what_there_is(phrase)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._reader.close()
        super().close()

    def _open(self, path: Path) -> None:
        self.path, self.index_path = path, None
        self._reader.open(path)
        schema.check(self.rows(schema.LISTING), self.name)
        self.read_checkpoints()
        if path == self.original and not self.live:
            versions.check_root(self.rows)
            if self._file.size <= _LARGEST_MENDED:
                self.check_structure("page_versions")

    def check_once(self, what: str, check: Callable[[], None]) -> None:
        """Run a check unless it has passed. If another has written the file since, run it again."""
        state = self.live or self._reader.rows("PRAGMA data_version")
        if self._reader.passed_checks.get(what) != state:
            check()
            self._reader.passed_checks[what] = state

    def check_table(self, table: str) -> None:
        """Any query of the table console or root_sightings does this first."""

        def check() -> None:
            if self._reader.rows(RECORDED.check(table)) != [(1,)]:
                raise FileDamageError(
                    f"the table {table} fails its checksum; `backwalk salvage` mends that"
                )

        self.check_once(table, check)

    def page_versions(self, page: int, first: int, last: int) -> list[tuple[int, int]]:
        """What a page holds at the checkpoints from `first` to `last`, oldest first.

        Each is the checkpoint that stored it, which may be before `first`, and the content.
        """
        return versions.of_page(self._reader.rows, page, first, max(first, last))

    def check_structure(self, table: str | None = None) -> None:
        """SQLite's own check of a table's pages, or of the whole file's. It reads all of them."""
        [(verdict,), *_more] = self.rows(f"PRAGMA quick_check({table or 1})")
        if verdict != "ok":
            raise FileDamageError(f"SQLite says: {verdict.splitlines()[-1]}")

    def check_authenticity(self) -> None:
        """If the user's file is encrypted, this reads all of it."""
        self._file.check_authenticity()

    def read_checkpoints(self) -> None:
        """Read the checkpoints that have a time, and count those that have none yet."""
        self._reader.measure()
        found = checkpoint_times.read(self.rows, MOST_CHECKPOINTS + 1)
        if found.untimed + len(found.times) > MOST_CHECKPOINTS:
            raise FormatError(f"{self.name} is past the limit of {MOST_CHECKPOINTS} checkpoints")
        found.check_start()
        most_steps = MOST_STEPS.get(self.fact("accel"))
        if not most_steps:
            raise FileDamageError("the fact 'accel' is missing or malformed")
        if not found.is_regular(most_steps):
            self._refuse_first_irregular(found, most_steps)
        self.untimed = found.untimed
        self._known = _Checkpoints(found.numbers[0], found.times)

    def _refuse_first_irregular(self, found: checkpoint_times.Listing, most_steps: int) -> None:
        timed = zip(found.numbers, found.times, strict=True)
        for (number, since), (following, until) in pairwise(timed):
            if following != number + 1 or type(until) is not int or until <= since:
                raise FileDamageError(f"checkpoint {number + 1} is missing or out of order")
            if until - since > most_steps:
                self._refuse_interval(number, until, most_steps)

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

    @property
    def waypoint_steps(self) -> int:
        """How far apart the timing pass puts its waypoints."""
        steps: int = self.fact("waypoint_steps") or waypoints.USUAL_STEPS
        return max(steps, 1)

    def check_tlb_is_recorded(self) -> None:
        if self.fact("accel") == "kvm" and self.fact("tlb_model") != LOGGED_TLB:
            raise ArgumentError(
                f"{self.name} was recorded under KVM by a release that kept the TLB in step with "
                "the page tables, so no entry is ever stale; record it again"
            )

    def _refuse_interval(self, interval: int, until: int, most_steps: int) -> None:
        if self.rows("SELECT time FROM checkpoints WHERE id = ?", interval + 1) != [(until,)]:
            raise FileDamageError(f"checkpoint {interval + 1} has two times")
        raise FormatError(
            f"interval {interval} of {self.name} is past the limit of {most_steps} steps"
        )

    @property
    def cpus(self) -> int:
        count: int = self.fact("cpus") or 1
        if not 1 <= count <= MOST_CPUS:
            raise FileDamageError(f"it claims {count} CPUs, and the limit is {MOST_CPUS}")
        return count

    @property
    def damage(self) -> FileDamageError | None:
        """The damage that shows without a replay, if there is any."""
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
        return cache.folder_for(
            self.path, self._file.inode, self.fact("created"), first, self._file.label
        )

    def sealed(self, name: str, data: bytes) -> bytes:
        """What to write in a file of `cache_folder`. The name says what the data is."""
        return self.key.seal(f"cache {name}".encode(), data) if self.key else data

    def unsealed(self, name: str, stored: bytes) -> bytes:
        """Nothing if it is not authentic."""
        return (self.key.unseal(f"cache {name}".encode(), stored) or b"") if self.key else stored

    @property
    def cached_index(self) -> Path:
        return self.cache_folder() / "index.db"

    def reader_of(self, index: Path) -> Reader:
        """A further connection, to an index in the cache. The caller closes it."""
        reader = Reader(self._file)
        reader.open(index)
        return reader

    def read_index_from(self, index: Path | None) -> bool:
        """Read the index from a file in the cache, or with None from the recording itself.

        Return whether that file is there.
        """
        try:
            # Another process may have put a new file under the same name.
            inode = index.stat().st_ino if index else None
            if (index, inode) == (self.index_path, self.index_path and self._index_inode):
                return True
            # Only a writer can roll back the commit of a killed indexer.
            self._reader.connect(index or self.path, "rw" if index else "ro")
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

    def rows(self, query: str, *parameters: int | str) -> list[Any]:
        for table in _READS_SUMMED_TABLE.findall(query):
            self.check_table(table)
        return self._reader.rows(query, *parameters)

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
