"""Makes a disk image of a folder, and reads one back.

The guest is root and can leave any bytes in an image, so the reader trusts no name or link in it.
"""

import os
import stat
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from ..errors import LabError
from . import tools

_BLOCK = 4096
_INODE = 256
_ROOT = 2
# The reader knows these features, and no other.
_FEATURES = "none,extent,filetype,sparse_super,large_file,dir_index,dir_nlink,extra_isize,flex_bg"
_EXTENT_MAGIC = 0xF30A
_LONGEST_EXTENT = 32768
_DEEPEST_EXTENT_TREE = 5
# Bochs takes a disk for 16 heads of 63 sectors, and wants whole cylinders.
_CYLINDER = 16 * 63 * 512


def make(folder: Path, image: Path, e2fsprogs: Path, *, room: int = 0) -> None:
    """Write a sparse image of `folder` with about `room` bytes free."""
    sizes = [
        Path(parent, name).lstat().st_size
        for parent, folders, files in os.walk(folder)
        for name in (*folders, *files)
    ]
    inodes = len(sizes) + 64 + room // (4 * _BLOCK)
    size = (sum(sizes) + len(sizes) * _BLOCK + inodes * _INODE + room) * 21 // 20 + (4 << 20)
    with image.open("wb") as file:
        file.truncate(size - size % -_CYLINDER)
    layout = f"-q -F -T default -m 0 -b {_BLOCK} -I {_INODE} -N {inodes} -O {_FEATURES}".split()
    layout += ["-E", "no_copy_xattrs,assume_storage_prezeroed=1"]
    tools.run(f"copy {folder}", "mke2fs", *layout, "-d", folder, image, unpacked=e2fsprogs)


@dataclass(frozen=True)
class Inode:
    """It holds the time of its last change, so an equal one means an untouched file."""

    raw: bytes

    @property
    def mode(self) -> int:
        return int.from_bytes(self.raw[:2], "little")

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.mode)

    @property
    def size(self) -> int:
        return int.from_bytes(self.raw[4:8] + self.raw[108:112], "little")

    @property
    def body(self) -> bytes:
        """The root of its extent tree, or a short link's target."""
        return self.raw[40:100]


def _damaged() -> LabError:
    return LabError("the command damaged the shared folder's file system")


class Reader:
    def __init__(self, image: BinaryIO) -> None:
        self._descriptor = image.fileno()
        self._size = os.fstat(self._descriptor).st_size
        self._inodes_per_group = self._number(1024 + 40)

    def _read(self, offset: int, size: int) -> bytes:
        if offset + size > self._size:
            raise _damaged()
        return os.pread(self._descriptor, size, offset)

    def _number(self, offset: int) -> int:
        return int.from_bytes(self._read(offset, 4), "little")

    def _inode(self, number: int) -> Inode:
        if not self._inodes_per_group:
            raise _damaged()
        group, index = divmod(number - 1, self._inodes_per_group)
        table = self._number(_BLOCK + 32 * group + 8)
        return Inode(self._read(table * _BLOCK + index * _INODE, _INODE))

    def _extents(self, node: bytes, above: int) -> Iterator[tuple[int, bytes]]:
        magic, count, _, depth = struct.unpack_from("<4H", node)
        if magic != _EXTENT_MAGIC or depth >= above or 12 * (count + 1) > len(node):
            raise _damaged()
        for place in range(12, 12 * (count + 1), 12):
            if depth:
                (child,) = struct.unpack_from("<4xI", node, place)
                yield from self._extents(self._read(child * _BLOCK, _BLOCK), depth)
                continue
            first, length, start = struct.unpack_from("<IH2xI", node, place)
            if length <= _LONGEST_EXTENT:  # a longer one is allocated but unwritten
                yield first * _BLOCK, self._read(start * _BLOCK, length * _BLOCK)

    def pieces(self, inode: Inode) -> Iterator[tuple[int, bytes]]:
        """A file's data as offsets and bytes. What lies between them is zero."""
        for offset, data in self._extents(inode.body, _DEEPEST_EXTENT_TREE + 1):
            if offset < inode.size:
                yield offset, data[: inode.size - offset]

    def link_target(self, inode: Inode) -> bytes:
        short = inode.size < len(inode.body)
        target = inode.body if short else b"".join(data for _, data in self.pieces(inode))
        return target[: inode.size].partition(b"\0")[0]

    def _entries(self, folder: Inode) -> Iterator[tuple[str, int]]:
        for _, data in self.pieces(folder):
            place = 0
            while place + 8 <= len(data):
                number, length, name_length = struct.unpack_from("<IHB", data, place)
                name = data[place + 8 : place + 8 + name_length]
                if length < 8 or (number and (not name or b"/" in name or b"\0" in name)):
                    raise _damaged()
                if number and name not in (b".", b".."):
                    yield os.fsdecode(name), number
                place += length

    def listing(self) -> dict[PurePosixPath, Inode]:
        """Everything in the image. A folder comes before what is in it."""
        found: dict[PurePosixPath, Inode] = {}
        waiting, seen = [(PurePosixPath(), self._inode(_ROOT))], {_ROOT}
        while waiting:
            parent, folder = waiting.pop()
            for name, number in self._entries(folder):
                inode = found[parent / name] = self._inode(number)
                if stat.S_ISDIR(inode.mode):
                    if number in seen:
                        raise _damaged()
                    seen.add(number)
                    waiting.append((parent / name, inode))
        return found
