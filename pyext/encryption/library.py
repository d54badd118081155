"""The engine's encryption as a library. Only a process that meets a key loads it."""

import _sqlite3
import ctypes
import sqlite3
import threading
from contextlib import closing
from functools import cache

from ..errors import Error
from ..host.installed import ENCRYPTION_LIBRARY

# BwSqlite in replay/engine/encryption/vfs.h.
_SQLITE_FUNCTIONS = ("vfs_find", "vfs_register", "database_file_object", "mprintf")
_loading = threading.Lock()


def _add_to_sqlite(loaded: ctypes.CDLL) -> None:
    """Some builds of Python hide SQLite's symbols, and others cannot load an extension."""
    if hasattr(sqlite3.Connection, "enable_load_extension"):
        with closing(sqlite3.connect(":memory:")) as db:
            db.enable_load_extension(True)
            db.execute("SELECT load_extension(?, 'bw_vfs_load')", [str(ENCRYPTION_LIBRARY)])
        return
    sqlite = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
    found = [ctypes.cast(sqlite[f"sqlite3_{name}"], ctypes.c_void_p) for name in _SQLITE_FUNCTIONS]
    if loaded.bw_vfs_register((ctypes.c_void_p * len(found))(*found)):
        raise OSError("libsodium does not start")


@cache
def _load() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(ENCRYPTION_LIBRARY))
        _add_to_sqlite(loaded)
    except (OSError, AttributeError, sqlite3.Error) as error:
        raise Error(f"cannot set up the encryption: {error}") from error
    data, size = ctypes.c_char_p, ctypes.c_size_t
    loaded.bw_key_derive.argtypes = [data, data, size, data]
    loaded.bw_seal.argtypes = loaded.bw_unseal.argtypes = [data, data, size, data, size, data]
    for function in (loaded.bw_key_derive, loaded.bw_unseal, loaded.bw_keyring_add):
        function.restype = ctypes.c_bool
    return loaded


def library() -> ctypes.CDLL:
    with _loading:
        return _load()
