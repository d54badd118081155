"""Keeps what each interval gave the indexer in the cache, so that an interrupted index resumes."""

import marshal
import os
import shutil
import zlib
from contextlib import suppress
from functools import partial
from typing import Any

from ...host import cache
from ...store import Store


class PartialResults:
    """Any number of indexers may share them. Without a cache, they only have to start again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._folder = store.cache_folder() / "partial"
        with suppress(OSError):
            cache.make(self._folder.parent)
            self._folder.mkdir(exist_ok=True)

    def get(self, name: str) -> Any:
        """None unless it was written whole."""
        with suppress(OSError):
            kept = self._store.unsealed(name, (self._folder / name).read_bytes())
            if len(kept) > 4 and int.from_bytes(kept[:4]) == zlib.crc32(kept[4:]):
                return marshal.loads(kept[4:])
        return None

    def put(self, name: str, result: Any) -> None:
        data, private = marshal.dumps(result), partial(os.open, mode=0o600)
        with suppress(OSError), open(self._folder / name, "wb", opener=private) as file:
            file.write(self._store.sealed(name, zlib.crc32(data).to_bytes(4) + data))

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        with suppress(OSError):
            self._folder.parent.rmdir()
