"""Keeps the disk writes that a trim leaves out, so that the same images still serve as bases."""

import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

from ...engine.client import Engine
from ...engine.protocol import BlobWork
from ...errors import DamageWarning, ReplayError
from .. import disk_table
from ..disks.rows import HEADER, Drive, DriveRows, Kind, Piece, drives_in
from ..disks.transfers import Transfers
from ..reading import Store
from ..sqlite.connection import writing

_COUNT = """
    INSERT INTO facts VALUES ('disk_tally', ?1) ON CONFLICT (name) DO UPDATE SET value = value + ?1
"""


def _insert(db: sqlite3.Connection, engine: Engine, drive: Drive, kind: Kind, piece: Piece) -> None:
    columns = drive.number, kind.value, piece.where.start, len(piece.where)
    [blob] = engine.convert_blobs(BlobWork.PACK, [HEADER.pack(*columns) + (piece.data or b"")])
    db.execute("INSERT INTO disks VALUES (NULL, ?, ?, ?, ?, ?)", (*columns, blob))
    db.execute(_COUNT, (drive.number + 1,))


def _add_drive(
    db: sqlite3.Connection, store: Store, engine: Engine, drive: Drive, start: int
) -> None:
    transfers, failure = Transfers(store, engine, drive, start), None
    try:
        for piece in transfers.before(with_reads=False):
            _insert(db, engine, drive, Kind.EARLIER, piece)
    except ReplayError as error:
        # A trim is also the way to leave such a place behind.
        failure = f"the copy lacks the earlier writes to drive {drive.number}, since {error}"
        warnings.warn(failure, DamageWarning, stacklevel=2)
    if failure or transfers.lost:
        _insert(db, engine, drive, Kind.FORGOTTEN, Piece(range(0), None))


def add(store: Store, copy: Path, start: int) -> None:
    """The copy has the store's table, and is about to start at that time."""
    if start <= store.start or not disk_table.has_drives(store.rows):
        return
    with closing(Engine(store.path)) as engine, writing(copy) as db:
        db.execute("BEGIN")
        for drive in drives_in(store, engine):
            if not DriveRows(store, engine, drive).is_forgotten():
                _add_drive(db, store, engine, drive, start)
        db.commit()
