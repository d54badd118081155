"""Puts an image together: the base, the writes from before the start, and then the log's."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ...engine.client import Engine
from ...errors import ArgumentError, DroppedError
from ...host.files import written_whole
from ...store import Store
from ...store.disks.extents import Extents
from ...store.disks.rows import SECTOR, Drive, DriveRows, Kind, Piece, check_tally, drives_in
from ...store.disks.transfers import Transfers
from ...store.sqlite.files import SIDE_FILES, check_overwrite
from ...text.notation import size_text
from .base import Base, StartingImage
from .raw_file import RawImage


@dataclass(frozen=True, slots=True)
class DiskImage:
    """What `Recording.write_disk` has written.

    `known` has the ranges of 512-byte sectors that are as they were at `time`. All others are zeros
    in the file. With a base, every sector is known.
    """

    drive: Drive
    time: int
    known: tuple[range, ...]

    @property
    def is_whole(self) -> bool:
        """Whether every sector is known."""
        return self.known == (range(self.drive.size // SECTOR),)


def _chosen(store: Store, drives: list[Drive], number: int | None) -> Drive:
    if number is None and drives:
        return next((drive for drive in drives if "pflash" not in drive.device), drives[0])
    for drive in drives:
        if drive.number == number:
            return drive
    if not drives:
        raise ArgumentError(
            f"{store.name} has no drive: the guest had none, or a hunt or an older Backwalk made it"
        )
    listed = ", ".join(f"{one.number} ({one.file})" for one in drives)
    raise ArgumentError(f"{store.name} has no drive {number}; its drives are {listed}")


def _check_output(store: Store, base: Path | None, path: Path, force: bool) -> None:
    if os.path.exists(path):  # noqa: PTH110 - which raises nothing
        if not path.is_file():
            raise ArgumentError(f"cannot write {path}: it exists, and is not a regular file")
        inputs = [f"{store.original}{suffix}" for suffix in ("", *SIDE_FILES)]
        if any(os.path.exists(one) and path.samefile(one) for one in (*inputs, base) if one):  # noqa: PTH110
            raise ArgumentError(f"cannot write {path}: it is the recording or the base")
    check_overwrite([path], force)


class _Assembly:
    """`_known` has the bytes of the output that the recording has supplied."""

    def __init__(self, store: Store, engine: Engine, drive: Drive, time: int, image: RawImage):
        self._store, self._engine, self._drive, self._time = store, engine, drive, time
        self._image = image
        self._rows = DriveRows(store, engine, drive)
        self._transfers = Transfers(store, engine, drive, time)
        self._known = Extents()
        self._is_forgotten = self._rows.is_forgotten()

    def _put(self, piece: Piece) -> None:
        self._image.put(piece)
        self._known.add(piece.where)

    def _add_past(self, with_reads: bool) -> None:
        """The rows come last, since a flight recorder makes them of the events that it drops."""
        logged = Extents()
        for piece in self._transfers.before(with_reads):
            self._put(piece)
            logged.add(piece.where)
        for piece in () if self._is_forgotten else self._rows.pieces(Kind.EARLIER):
            for part in logged.gaps_in(piece.where):
                self._put(piece.part(part))

    def _check_nothing_moved(self) -> None:
        check_tally(self._store)
        [(start,)] = self._store.rows("SELECT min(time) FROM checkpoints")
        if start > self._time or self._rows.is_forgotten() != self._is_forgotten:
            raise DroppedError(
                f"time {self._time} has been dropped: the recorder keeps only the recent past"
            )

    def from_base(self, path: Path, is_trusted: bool) -> list[range]:
        base = Base(path, self._drive, self._image, self._engine)
        if self._is_forgotten:
            store = self._store
            reaches_end = bool(store.fact("ended_by")) and not (store.damage or store.untimed)
            base.load_as_final(self._rows, reaches_end, is_trusted)
            self._add_past(with_reads=True)
            for piece in self._transfers.after(self._known, must_be_all=True):
                self._put(piece)
        else:
            base.load_as_start(self._rows, is_trusted)
            self._add_past(with_reads=False)
        self._check_nothing_moved()
        if lost := self._transfers.lost:
            raise ArgumentError(
                f"the recording lacks what {size_text(lost.size)} of drive {self._drive.number} "
                f"held at time {self._time}; without --base, you get the known sectors"
            )
        return [range(self._drive.size)]

    def from_recording_alone(self) -> list[range]:
        if not self._is_forgotten:
            self._known = StartingImage(self._rows).blank
            for piece in self._rows.pieces(Kind.ORIGINAL):
                self._put(piece)
        self._add_past(with_reads=True)
        for piece in self._transfers.after(self._known, must_be_all=False):
            self._put(piece)
        self._check_nothing_moved()
        for where in self._transfers.lost:
            self._image.put(Piece(where, None))
        return [part for one in self._known for part in self._transfers.lost.gaps_in(one)]


def write(
    store: Store,
    number: int | None,
    time: int,
    base: Path | None,
    output: Path,
    force: bool,
    trust_base: bool,
) -> DiskImage:
    check_tally(store)
    with closing(Engine(store.path)) as engine:
        drive = _chosen(store, drives_in(store, engine), number)
        _check_output(store, base, output, force)
        with written_whole(output, replace=force) as file:
            assembly = _Assembly(store, engine, drive, time, RawImage(file.fileno(), drive.size))
            known = (
                assembly.from_base(base, trust_base) if base else assembly.from_recording_alone()
            )
    sectors = (range(-(-one.start // SECTOR), one.stop // SECTOR) for one in known)
    return DiskImage(drive, time, tuple(filter(None, sectors)))
