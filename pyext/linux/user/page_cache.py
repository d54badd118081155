"""Reads a guest's file from Linux's page cache. That holds the whole of an initrd's files."""

from ...x86.entries import PAGE_SIZE
from ..layout.reader import StructReader

_LARGEST_FILE = 1 << 31
_SLOTS = 64
# The low bits of an XArray's entry that is a node, or that names the slot of its sibling.
_INTERNAL = 2


class CachedFile:
    """`file` is the address of its struct file. It is read at the time of the reader's machine."""

    def __init__(self, reader: StructReader, file: int) -> None:
        self._reader = reader
        self._mapping = reader.number(file, "file.f_mapping")
        inode = reader.number(self._mapping, "address_space.host")
        self.size = reader.number(inode, "inode.i_size")

    def _folio(self, index: int) -> int | None:
        reader = self._reader
        entry = reader.number(self._mapping, "address_space.i_pages.xa_head")
        reach = 1
        for depth in range(16):
            if entry & 3 != _INTERNAL or not entry >> 63:
                break
            shift = reader.number(entry - _INTERNAL, "xa_node.shift")
            slots = reader.address(entry - _INTERNAL, "xa_node.slots")
            reach = reach if depth else _SLOTS << shift
            entry = reader.word(slots + 8 * ((index >> shift) % _SLOTS))
            if entry & 3 == _INTERNAL and entry >> 2 < _SLOTS:
                entry = reader.word(slots + 8 * (entry >> 2))
        return entry if index < reach and entry >> 63 and not entry & 3 else None

    def _frame(self, index: int) -> int | None:
        reader, layout = self._reader, self._reader.layout
        folio = self._folio(index)
        if not folio or not reader.word(folio) & layout.uptodate_flag:
            return None
        first = reader.number(folio, "folio.index" if layout.has("folio") else "page.index")
        base = layout.find("vmemmap_base")
        pages = reader.word(base) if base else 0xFFFF_EA00_0000_0000
        return ((folio - pages) // layout["page"].size + index - first) * PAGE_SIZE % 2**52

    def read(self, size: int) -> bytes | None:
        """Its first bytes, or None unless all of them are in the cache."""
        size, frames = min(size, self.size), []
        if size > _LARGEST_FILE:
            return None
        for index in range(-(-size // PAGE_SIZE)):
            if (frame := self._frame(index)) is None:
                return None
            frames.append(frame)
        data = b"".join(self._reader.machine.peek(frame, PAGE_SIZE, True) for frame in frames)
        return data[:size] if len(data) >= size else None
