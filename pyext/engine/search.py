"""Runs over many intervals: passes over those that can hold no hit, and shares out the rest."""

import os
import select
import struct
from pathlib import Path
from typing import NamedTuple

from .client import Engine, Request
from .pool import EnginePool

_LIMIT, _INTERRUPTED = 0, 5
# Each helper is a replay with a cache of its own, and most runs end within a few intervals.
_MOST_HELPERS = 3


class Outcome(NamedTuple):
    """Where a run ends, the number of its StopReason, and the address that was hit."""

    time: int
    reason: int
    address: int


def _search(
    engine: Engine, span: tuple[int, int], origin: int, stops: bytes, stop_on: int | None = None
) -> Outcome:
    reply = engine.ask(Request.SEARCH, *span, span[0] != origin, records=stops, stop_on=stop_on)
    return Outcome(*struct.unpack("<3Q", reply))


class Searcher:
    """It starts helpers when a run first needs them, and keeps them for the next."""

    def __init__(self, path: Path, engine: Engine) -> None:
        self._engine = engine
        self._helper_count = min(len(os.sched_getaffinity(0)) - 1, _MOST_HELPERS)
        self._helpers = EnginePool(path, max(self._helper_count, 1))

    def close(self) -> None:
        self._helpers.close()

    def run(self, origin: int, limit: int, triggers: bytes, stop_on: int | None) -> Outcome:
        """The same outcome as the request RUN has, but the engine may be left anywhere."""
        frames = self._engine.ask(Request.FRAMES, origin, 0, records=triggers)
        stops = struct.pack("<Q", len(frames) // 8) + frames + triggers
        # The first stretch holds the hit so often that helpers would only be in the way.
        reached, at_once = origin, 1
        while reply := self._engine.ask(Request.CANDIDATES, reached, limit, at_once, records=stops):
            if stop_on is not None and select.select([stop_on], [], [], 0)[0]:
                return Outcome(reached, _INTERRUPTED, 0)
            first, *later = struct.iter_unpack("<2Q", reply)
            helping = [self._helpers.submit(_search, span, origin, stops) for span in later]
            outcome = _search(self._engine, first, origin, stops, stop_on)
            for helper in helping:
                if outcome.reason == _LIMIT:
                    outcome = helper.result()
                helper.cancel()
            if outcome.reason != _LIMIT:
                return outcome
            reached, at_once = outcome.time, 1 + self._helper_count
        return Outcome(limit, _LIMIT, 0)
