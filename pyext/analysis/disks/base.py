"""Copies the image that a user gives, and checks it against the recorder's hashes."""

import os
import struct
import subprocess
from collections.abc import Iterable
from pathlib import Path

from ...engine.client import Engine
from ...engine.process import exit_description
from ...engine.protocol import BlobWork
from ...errors import ArgumentError
from ...host.installed import ENGINE
from ...store.disks.extents import Extents
from ...store.disks.rows import CHUNK, SECTOR, Drive, DriveRows, Kind, malformed
from ...text.notation import size_text
from ...text.progress import progress_bar
from .raw_file import ZEROS, RawImage

_OF_ZEROS, _NOT_TAKEN = bytes(16), b"\xff" * 16
_FINAL_HASH = struct.Struct("<Q16s")
_CANNOT_WRITE = 2

# By the offset of the chunk. A chunk of zeros may be left out.
Hashes = dict[int, bytes]


class StartingImage:
    """What the recorder found out about a drive before the guest changed it."""

    def __init__(self, rows: DriveRows) -> None:
        self.hashes: Hashes = {}
        self.hashed, self.blank = Extents(), Extents()
        for where, data in rows.of_kind(Kind.HASHES):
            self.hashed.add(where)
            if not data:
                self.blank.add(where)
                continue
            if where.start % CHUNK or len(data) != len(_OF_ZEROS) * len(where[::CHUNK]):
                raise malformed()
            for at, (one,) in zip(where[::CHUNK], struct.iter_unpack("16s", data), strict=True):
                self.hashes[at] = one
                if one == _OF_ZEROS:
                    self.blank.add(range(at, min(at + CHUNK, where.stop)))


def _final_hashes(rows: DriveRows) -> Hashes | None:
    """Of each chunk that was written. None if the recorder did not come to take them."""
    for _where, data in rows.of_kind(Kind.FINAL):
        if len(data) % _FINAL_HASH.size:
            raise malformed()
        return dict(_FINAL_HASH.iter_unpack(data))
    return None


def _format_of(path: Path, drive: Drive) -> str:
    """A raw image is not probed, since its guest could make it look like one that names a file."""
    if not (path.is_file() or path.is_block_device()):
        why = "it is not a regular file" if path.exists() else "it does not exist"
        raise ArgumentError(f"cannot read the base {path}: {why}")
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
    return "raw" if drive.format == "raw" and 0 <= drive.size - size < SECTOR else ""


class Base:
    def __init__(self, path: Path, drive: Drive, image: RawImage, engine: Engine) -> None:
        self._path, self._drive, self._image, self._engine = path, drive, image, engine

    def _refusal(self, why: str, which: str = "the starting or the final") -> ArgumentError:
        drive = f"drive {self._drive.number} ({self._drive.file})"
        return ArgumentError(f"{self._path} is not {which} image of {drive}: {why}")

    def _copy(self) -> None:
        try:
            image_format = _format_of(self._path, self._drive)
        except OSError as error:
            raise ArgumentError(f"cannot read the base {self._path}: {error.strerror}") from error
        output, size = self._image.descriptor, self._drive.size
        # QEMU takes no absolute path for the name of a protocol.
        done = subprocess.run(
            [ENGINE, "copy-image", self._path.absolute(), image_format, str(size), str(output)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            pass_fds=[output],
            check=False,
        )
        why = " ".join(done.stderr.split()) or f"QEMU {exit_description(done.returncode)}"
        if done.returncode == _CANNOT_WRITE:
            raise OSError(0, why)
        if done.returncode:
            raise ArgumentError(f"cannot read the base {self._path}: {why}")
        if int(done.stdout) != size:
            raise self._refusal(f"it has {int(done.stdout)} bytes, and the drive had {size}")

    def _hashes(self, chunks: list[int]) -> Hashes:
        found = {}
        with progress_bar("Checking the base", len(chunks)) as advance:
            for at in chunks:
                if not ZEROS.startswith(data := self._image.chunk(at)):
                    [found[at]] = self._engine.convert_blobs(BlobWork.HASH, [data])
                advance(1)
        return found

    def _check_coverage(self, hashed: Extents, is_trusted: bool) -> None:
        if (unchecked := self._drive.size - hashed.size) and not is_trusted:
            raise ArgumentError(
                f"{size_text(unchecked)} of {self._path} cannot be checked, since the recorder had "
                "not hashed it when it ended; if you know that it is the image of this run, "
                "add --trust-base"
            )

    def load_as_start(self, rows: DriveRows, is_trusted: bool) -> None:
        """Leave the starting image in the output, from either base."""
        self._copy()
        start, final = StartingImage(rows), _final_hashes(rows)
        found = self._hashes([at for at in self._image.chunks_with_data() if at in start.hashed])
        changed = _differing(found, start.hashes, found.keys() | start.hashes.keys())
        if changed and final is not None:
            taken = [at for at, one in final.items() if one != _NOT_TAKEN]
            unlike_final = {*changed} - final.keys() | {*_differing(found, final, taken)}
            if unlike_final:
                is_nearer_start = len(changed) < len(unlike_final)
                raise self._refusal(_difference(changed if is_nearer_start else unlike_final))
        if changed or start.hashed.size < self._drive.size:
            for piece in rows.pieces(Kind.ORIGINAL):
                self._image.put(piece)
        if still := _differing(self._hashes(changed), start.hashes, changed):
            raise self._refusal(_difference(still))
        self._check_coverage(start.hashed, is_trusted)

    def load_as_final(self, rows: DriveRows, reaches_end: bool, is_trusted: bool) -> None:
        """For a drive whose earlier writes are forgotten."""
        start, final = StartingImage(rows), _final_hashes(rows)
        forgotten = "the writes from before the recording's start could not be kept"
        if final is None or not reaches_end or _NOT_TAKEN in final.values():
            raise ArgumentError(
                f"no image can serve as a base for drive {self._drive.number}: {forgotten}, and it "
                "does not lead up to a final image; without --base, you get the known sectors"
            )
        self._copy()
        due = start.hashes | final
        found = self._hashes([at for at in self._image.chunks_with_data() if at in start.hashed])
        if changed := _differing(found, due, found.keys() | due.keys()):
            why = f"{_difference(changed)}, and no other image serves, since {forgotten}"
            raise self._refusal(why, "the final")
        self._check_coverage(start.hashed, is_trusted)


def _differing(found: Hashes, due: Hashes, chunks: Iterable[int]) -> list[int]:
    return sorted(at for at in chunks if found.get(at, _OF_ZEROS) != due.get(at, _OF_ZEROS))


def _difference(chunks: Iterable[int]) -> str:
    return f"it differs within the MiB from sector {min(chunks) // SECTOR} on"
