"""Shares intervals out in stretches, since neighbours run the same code and use the same pages.

An engine that gets every other interval translates nearly all the code that the others do.
"""

import threading

from ..engine.client import Engine

# By then an engine has long paid for its translations, and results still come nearly in order.
_LONGEST_STRETCH = 128


class Stretches:
    """Submit one job for each interval, and let each job ask which one it has."""

    def __init__(self, intervals: range, jobs: int, oldest_first: bool = False) -> None:
        self._length = 1 if oldest_first else min(-(-len(intervals) // jobs), _LONGEST_STRETCH)
        self._unshared = intervals
        self._shares: dict[Engine, range] = {}
        self._lock = threading.Lock()

    def next_for(self, engine: Engine) -> int:
        with self._lock:
            share = self._shares.get(engine) or self._new_share()
            self._shares[engine] = share[1:]
            return share.start

    def _new_share(self) -> range:
        """Once all is shared out, it is the later half of the most that any engine has left."""
        if rest := self._unshared:
            self._unshared = rest[self._length :]
            return rest[: self._length]
        owner, share = max(self._shares.items(), key=lambda item: len(item[1]))
        self._shares[owner] = share[: len(share) // 2]
        return share[len(share) // 2 :]
