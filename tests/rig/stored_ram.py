"""The recorder's own RAM at a checkpoint, read from db-schema/ alone, and the tables in it."""

import sqlite3
import struct
from functools import cache

import zstandard

FRAME = 0xFFFFFFFFFF000


def page_from(data):
    """The 4,096 bytes that the unpacked data of a content stands for."""
    if len(data) == 4096:
        return data
    words = [word for word in range(512) if data[word // 8] >> word % 8 & 1]
    masks, values = data[64 : 64 + len(words)], data[64 + len(words) :]
    places = [
        8 * word + byte
        for word, mask in zip(words, masks, strict=True)
        for byte in range(8)
        if mask >> byte & 1
    ]
    page = bytearray(4096)
    for place, value in zip(places, values, strict=True):
        page[place] = value
    return bytes(page)


class StoredRam:
    """Main memory starts at offset 0, so below 3 GiB a physical address is its own offset."""

    def __init__(self, path):
        self.db = sqlite3.connect(path)
        self.content = cache(self._content)

    def close(self):
        self.db.close()

    def _content(self, number):
        if not number:
            return 0
        [(base, data)] = self.db.execute(
            "SELECT base, data FROM page_contents WHERE id = ?", [number]
        )
        return int.from_bytes(page_from(zstandard.decompress(data)), "little") ^ self.content(base)

    def page(self, checkpoint, address):
        found = self.db.execute(
            "SELECT content FROM page_versions WHERE page = ? AND checkpoint <= ? "
            "ORDER BY checkpoint DESC LIMIT 1",
            [address >> 12, checkpoint],
        ).fetchone()
        return self.content(found and found[0]).to_bytes(4096, "little")

    def tables(self, checkpoint, table, level=4, found=None):
        """The content of each 64-bit table that can be reached from this one, by address."""
        found = {} if found is None else found
        found[table] = self.page(checkpoint, table)
        for entry in struct.unpack("<512Q", found[table]) if level > 1 else ():
            if entry & 0x81 == 1 and entry & FRAME not in found:
                self.tables(checkpoint, entry & FRAME, level - 1, found)
        return found
