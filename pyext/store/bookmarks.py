"""Named times, kept in the recording. db-schema/bookmarks.sql has their table."""

import re
from collections.abc import Iterator, MutableMapping

from ..errors import ArgumentError
from ..host.installed import SCHEMA
from ..text.ranges import checked_time
from .reading import Store

_LONGEST_NAME = 200
# What `seek` would not take for a name.
_RESERVED = re.compile(r"start|end|undo|-|([+-] *)?([0-9][0-9,_.]*%?|0x[0-9a-f]+)", re.IGNORECASE)


def _check_name(name: str) -> None:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= _LONGEST_NAME):
        raise ArgumentError(f"a bookmark's name has 1 to {_LONGEST_NAME} printable characters")
    if _RESERVED.fullmatch(name):
        raise ArgumentError(f"{name!r} cannot name a bookmark, since it is a time to `seek`")


class Bookmarks(MutableMapping[str, int]):
    """A dictionary from names to times, ordered by time. Get it from `Recording.bookmarks`.

    Changes are saved in the recording. If the file is read-only, they last until it is closed.

    >>> rec.bookmarks["before the oops"] = machine.time
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsaved: dict[str, int] | None = None

    @property
    def saved(self) -> bool:
        """Whether changes go into the file."""
        return self._unsaved is None and self._store.is_writable

    def _all(self) -> dict[str, int]:
        if self._unsaved is not None:
            return self._unsaved
        if not self._store.has_table("bookmarks"):
            return {}
        return dict(
            self._store.rows(
                "SELECT name, time FROM bookmarks "
                "WHERE typeof(name) = 'text' AND typeof(time) = 'integer'"
            )
        )

    def _change(self, name: str, time: int | None) -> None:
        if not self.saved:
            others = {other: at for other, at in self._all().items() if other != name}
            self._unsaved = others if time is None else others | {name: time}
            return
        text = f"CAST(x'{name.encode(errors='surrogatepass').hex()}' AS TEXT)"
        self._store.change(
            (SCHEMA / "bookmarks.sql").read_text()
            + (
                f"DELETE FROM bookmarks WHERE name = {text};"
                if time is None
                else f"INSERT OR REPLACE INTO bookmarks VALUES ({text}, {time:d});"
            )
        )

    def __getitem__(self, name: str) -> int:
        return self._all()[name]

    def __setitem__(self, name: str, time: int) -> None:
        _check_name(name)
        self._store.refresh()
        self._change(name, checked_time(time, self._store))

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self._change(name, None)

    def __iter__(self) -> Iterator[str]:
        times = self._all()
        return iter(sorted(times, key=times.__getitem__))

    def __len__(self) -> int:
        return len(self._all())
