"""The raw image that is being made. Zeros stay holes, so a large drive costs only its data."""

import errno
import os
from collections.abc import Iterator

from ...store.disks.rows import CHUNK, Piece

ZEROS = bytes(CHUNK)


class RawImage:
    def __init__(self, descriptor: int, size: int) -> None:
        self.descriptor, self.size = descriptor, size
        os.ftruncate(descriptor, size)

    def _data_in(self, where: range) -> Iterator[range]:
        at = where.start
        while at < where.stop:
            try:
                at = os.lseek(self.descriptor, at, os.SEEK_DATA)
            except OSError as error:
                if error.errno == errno.ENXIO:  # the rest is a hole
                    return
                raise
            end = os.lseek(self.descriptor, at, os.SEEK_HOLE)
            yield range(at, min(end, where.stop))
            at = end

    def chunks_with_data(self) -> list[int]:
        """Their offsets."""
        extents = self._data_in(range(self.size))
        return sorted(
            {at for one in extents for at in range(one.start // CHUNK * CHUNK, one.stop, CHUNK)}
        )

    def chunk(self, offset: int) -> bytes:
        return os.pread(self.descriptor, CHUNK, offset)

    def _write(self, offset: int, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.pwrite(self.descriptor, rest, offset + len(data) - len(rest)) :]

    def put(self, piece: Piece) -> None:
        if piece.data is not None:
            self._write(piece.where.start, piece.data)
            return
        for filled in self._data_in(piece.where):
            for at in filled[::CHUNK]:
                self._write(at, memoryview(ZEROS)[: filled.stop - at])
