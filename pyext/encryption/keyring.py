"""The keys that this process holds. A file names its key, so a path is enough to open it.

While any is held, SQLite encrypts its temporary files, and `cache.entry` keeps off the disk.
"""

import resource
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path

from ..errors import PassPhraseError
from ..host import memory_files
from ..text.notation import printable
from . import phrases
from .keys import Key, Label
from .library import library

_keys: dict[bytes, Key] = {}
_holders: Counter[bytes] = Counter()
_lock = threading.RLock()
_serves_command = False
# The file may be a pipe, which gives its content only once.
_read_once = cache(phrases.read_from)


def serve_one_command() -> None:
    """From now on, ask on the terminal if need be, and hold each key until the process ends."""
    global _serves_command
    _serves_command = True


def hold(key: Key) -> None:
    # A core file would have the key. Debuggers inherit this.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    with _lock:
        if not _holders[key.id] and not library().bw_keyring_add(key.material):
            raise MemoryError
        _keys[key.id] = key
        _holders[key.id] += 1
        memory_files.are_required = True


def release(key: Key) -> None:
    with _lock:
        _holders[key.id] -= 1
        if not _holders[key.id]:
            del _holders[key.id], _keys[key.id]
            library().bw_keyring_remove(key.id)
        memory_files.are_required = bool(_keys)


@contextmanager
def holding(key: Key | None) -> Iterator[None]:
    with ExitStack() as stack:
        if key:
            hold(key)
            stack.callback(release, key)
        yield


def _kept_for_command(key: Key) -> Key:
    if _serves_command:
        hold(key)
    return key


def _phrase(given: str | bytes | None, need: str, *prompts: str) -> bytes:
    if given is not None:
        return phrases.normalized(given, "`key`")
    if path := phrases.key_file():
        return _read_once(path) if _serves_command else phrases.read_from(path)
    if not _serves_command or not phrases.has_terminal():
        other_way = "run this on a terminal" if _serves_command else "pass it as key="
        raise PassPhraseError(
            f"{need}: set {phrases.KEY_FILE} to a file that holds it, or {other_way}"
        )
    phrase, *repeated = [phrases.ask(printable(prompt)) for prompt in prompts]
    if any(again != phrase for again in repeated):
        raise PassPhraseError("the two pass phrases differ")
    return phrase


def promised_key(name: str, given: str | bytes | None = None) -> Callable[[], Key]:
    """Get the pass phrase for a new file now, and leave the slow part to the returned function."""
    prompts = f"New pass phrase for {name}: ", "The same again: "
    phrase = _phrase(given, f"encrypting {name} needs a pass phrase", *prompts)
    return lambda: _kept_for_command(Key.derived_from(phrase))


def new_key(name: str, given: str | bytes | None = None) -> Key:
    """For a file that is about to be made. `name` is for messages."""
    return promised_key(name, given)()


def key_for(label: Label, name: str, given: str | bytes | None = None) -> Key:
    """A pass phrase that is given is always checked."""
    if given is None and (held := _keys.get(label.key_id)):
        return held
    need = f"{name} is encrypted, and needs its pass phrase"
    key = Key.derived_from(_phrase(given, need, f"Pass phrase for {name}: "), label.salt)
    if key.id != label.key_id:
        source = f" in {path}" if given is None and (path := phrases.key_file()) else ""
        raise PassPhraseError(f"wrong pass phrase{source} for {name}")
    return _kept_for_command(key)


def vfs_parameter(must_be_encrypted: bool = False) -> str:
    """For the end of an SQLite URI. The names are those of replay/engine/encryption/vfs.h."""
    if must_be_encrypted:
        return "&vfs=backwalk-encrypted"
    return "&vfs=backwalk-any" if _keys else ""


def key_of_connection(db: sqlite3.Connection) -> Key | None:
    found = db.execute("PRAGMA key_id").fetchone() if _keys else None
    return _keys.get(bytes.fromhex(found[0])) if found else None


def key_of(path: Path) -> Key | None:
    """SQLite looks, since closing a descriptor of our own would drop its locks on the file."""
    if _keys:
        uri = f"{path.absolute().as_uri()}?mode=ro{vfs_parameter()}"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as db:
            return key_of_connection(db)
    return None
