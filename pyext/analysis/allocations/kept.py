"""Keeps what the engine found in each interval in the cache folder, one file for each answer.

An interval never changes, so a recording that grows needs only its new ones replayed. The
recording's own file is never written. A file that is damaged, or cannot be written, only costs a
replay.
"""

import hashlib
import os
import struct
import tempfile
import zlib
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path

from ...engine.hooks import CallParts
from ...host import cache
from ...store import Store

# A checksum of the key and the rest, and the size of each part.
_CHECKSUM = struct.Struct("<I")
_SIZES = struct.Struct(f"<{len(CallParts._fields)}Q")


def _checksum(key: str, data: bytes | memoryview) -> bytes:
    return _CHECKSUM.pack(zlib.crc32(data, zlib.crc32(key.encode())))


class KeptParts:
    """`question` is all that the answers depend on, besides the recording and their keys."""

    def __init__(self, store: Store, question: bytes) -> None:
        self._store = store
        self._top = store.cache_folder()
        self._folder = self._top / f"allocations-{hashlib.sha256(question).hexdigest()[:16]}"
        # Those that could not be written.
        self._held: dict[str, CallParts] = {}

    def _name(self, key: str) -> str:
        return f"{self._folder.name}/{key}"

    def get(self, key: str) -> CallParts | None:
        try:
            whole = self._store.unsealed(self._name(key), (self._folder / key).read_bytes())
        except OSError:
            return self._held.get(key)
        data = memoryview(whole)[_CHECKSUM.size :]
        if len(data) < _SIZES.size or not whole.startswith(_checksum(key, data)):
            return None
        edges = accumulate(_SIZES.unpack_from(data), initial=_SIZES.size)
        return CallParts(*(bytes(data[start:end]) for start, end in pairwise(edges)))

    def put(self, key: str, parts: CallParts) -> None:
        """Any thread may call this."""
        data = b"".join([_SIZES.pack(*map(len, parts)), *parts])
        draft = None
        try:
            if not self._folder.exists():
                cache.make(self._top)
                self._folder.mkdir(exist_ok=True)
            descriptor, draft = tempfile.mkstemp(dir=self._folder)
            with os.fdopen(descriptor, "wb") as file:
                file.write(self._store.sealed(self._name(key), _checksum(key, data) + data))
            Path(draft).replace(self._folder / key)
        except OSError:
            self._held[key] = parts
            if draft:
                with suppress(OSError):
                    Path(draft).unlink()
