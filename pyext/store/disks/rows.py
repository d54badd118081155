"""The rows of the table `disks`. db-schema/README.md describes each kind."""

import struct
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from ...engine.client import Engine
from ...engine.protocol import BlobWork
from ...errors import DamageError, FileDamageError
from .. import disk_table
from ..reading import Store

SECTOR = 512
CHUNK = 1 << 20
HEADER = struct.Struct("<4Q")
_LARGEST_DRIVE = 1 << 48
_BATCH = 64
_TALLY = """
    SELECT (SELECT coalesce(sum(drive + 1), 0) FROM disks NOT INDEXED WHERE kind IN (4, 6)),
        coalesce((SELECT value FROM facts WHERE name = 'disk_tally'), 0)
"""


class Kind(IntEnum):
    DRIVE = 1
    HASHES = 2
    ORIGINAL = 3
    EARLIER = 4
    FINAL = 5
    FORGOTTEN = 6


@dataclass(frozen=True, slots=True)
class Drive:
    """One of `Recording.drives`.

    `device` is QEMU's name for the device that it was in, such as "ide-hd", and `size` is in bytes.
    `file` and `format` say which image QEMU had opened. Backwalk never opens that path by itself.
    """

    number: int
    device: str
    format: str
    file: str
    size: int


class Piece(NamedTuple):
    """Some bytes of a drive. None stands for zeros."""

    where: range
    data: bytes | memoryview | None

    def part(self, where: range) -> "Piece":
        if self.data is None:
            return Piece(where, None)
        start = where.start - self.where.start
        return Piece(where, memoryview(self.data)[start : start + len(where)])


def malformed() -> FileDamageError:
    return FileDamageError("a row of the table disks is malformed")


def _rows(
    store: Store, engine: Engine, kind: Kind, drive: int | None
) -> Iterator[tuple[int, range, bytes]]:
    """Oldest first, and with those that a recorder adds meanwhile."""
    query = f"""SELECT id, drive, kind, start, size, data FROM disks NOT INDEXED
        WHERE id > ? AND kind = ? {"" if drive is None else f"AND drive = {drive:d}"}
        ORDER BY id LIMIT {_BATCH}"""
    last = 0
    while found := store.rows(query, last, kind.value):
        if not all(isinstance(row[-1], bytes) for row in found):
            raise malformed()
        try:
            blobs = engine.convert_blobs(BlobWork.UNPACK, [row[-1] for row in found])
        except DamageError as error:
            raise FileDamageError("a row of the table disks fails its checksum") from error
        for (_id, *columns, _frame), blob in zip(found, blobs, strict=True):
            if len(blob) < HEADER.size or list(HEADER.unpack_from(blob)) != columns:
                raise malformed()
            number, _kind, start, size = columns
            if start + size > _LARGEST_DRIVE:
                raise malformed()
            yield number, range(start, start + size), blob[HEADER.size :]
        last = found[-1][0]


def drives_in(store: Store, engine: Engine) -> list[Drive]:
    drives = []
    if disk_table.has_drives(store.rows):
        for number, where, text in _rows(store, engine, Kind.DRIVE, None):
            names = text.decode(errors="replace").split("\n", 2)
            if len(names) != 3:
                raise malformed()
            drives.append(Drive(number, names[0], names[1], names[2], where.stop))
    return drives


def drives_of(store: Store) -> list[Drive]:
    if not disk_table.has_drives(store.rows):
        return []
    with closing(Engine(store.path)) as engine:
        return drives_in(store, engine)


def check_tally(store: Store) -> None:
    """The loss of any other row only makes Backwalk refuse a base, or know less."""
    if store.has_table("disks"):
        [(found, due)] = store.rows(_TALLY)
    else:
        found, due = 0, store.fact("disk_tally") or 0
    if found != due:
        raise FileDamageError("the table disks lacks some of the writes from before the start")


def check_all(store: Store) -> None:
    check_tally(store)
    if disk_table.has_drives(store.rows):
        with closing(Engine(store.path)) as engine:
            for kind in Kind:
                for _row in _rows(store, engine, kind, None):
                    pass


class DriveRows:
    """The rows of one drive."""

    def __init__(self, store: Store, engine: Engine, drive: Drive) -> None:
        self._store, self._engine, self._drive = store, engine, drive

    def of_kind(self, kind: Kind) -> Iterator[tuple[range, bytes]]:
        for _number, where, data in _rows(self._store, self._engine, kind, self._drive.number):
            if where.stop > self._drive.size:
                raise malformed()
            yield where, data

    def pieces(self, kind: Kind) -> Iterator[Piece]:
        for where, data in self.of_kind(kind):
            if len(data) not in (0, len(where)):
                raise malformed()
            yield Piece(where, data or None)

    def is_forgotten(self) -> bool:
        """Whether the writes from before the start are lost."""
        return bool(list(self.of_kind(Kind.FORGOTTEN)))
