"""Runs over many intervals: passes over those that can hold no hit, and shares out the rest."""

import os
import select
import struct
from pathlib import Path
from typing import NamedTuple

from .client import Engine, Request

_LIMIT, _INTERRUPTED = 0, 5
# Each helper is a replay with a cache of its own, and most runs end within a few intervals.
_MOST_HELPERS = 3


class Outcome(NamedTuple):
    """Where a run ends, the number of its StopReason, and the address that was hit.

    After a write, `writer` is the number of its Writer.
    """

    time: int
    reason: int
    address: int = 0
    writer: int = 0


def outcome_of(reply: bytes) -> Outcome:
    return Outcome(*struct.unpack("<4Q", reply))


class Searcher:
    """It starts helpers when a run first needs them, and keeps them for the next."""

    def __init__(self, path: Path, engine: Engine) -> None:
        self._path = path
        self._engines = [engine]
        self._most_at_once = min(len(os.sched_getaffinity(0)), 1 + _MOST_HELPERS)

    def close(self) -> None:
        for helper in self._engines[1:]:
            helper.close()

    def run(self, origin: int, limit: int, triggers: bytes, stop_on: int | None) -> Outcome:
        """The same outcome as the request RUN has, but the engine may be left anywhere."""
        engine = self._engines[0]
        frames = engine.ask(Request.FRAMES, origin, 0, records=triggers)
        stops = struct.pack("<Q", len(frames) // 8) + frames + triggers
        # The first stretch holds the hit so often that helpers would only be in the way.
        reached, at_once = origin, 1
        while reply := engine.ask(Request.CANDIDATES, reached, limit, at_once, records=stops):
            if stop_on is not None and select.select([stop_on], [], [], 0)[0]:
                return Outcome(reached, _INTERRUPTED)
            outcome = self._search(list(struct.iter_unpack("<2Q", reply)), origin, stops, stop_on)
            if outcome.reason != _LIMIT:
                return outcome
            reached, at_once = outcome.time, self._most_at_once
        return Outcome(limit, _LIMIT)

    def _search(
        self, spans: list[tuple[int, int]], origin: int, stops: bytes, stop_on: int | None
    ) -> Outcome:
        """Search all of the spans at once, and return the first outcome that is no limit."""
        try:
            for number, span in enumerate(spans):
                if number == len(self._engines):
                    self._engines.append(Engine(self._path, restarts=True))
                self._engines[number].begin(Request.SEARCH, *span, span[0] != origin, records=stops)
            for engine in self._engines[: len(spans)]:
                outcome = outcome_of(engine.finish(stop_on))
                if outcome.reason != _LIMIT:
                    break
            return outcome
        finally:
            for engine in self._engines:
                engine.abandon()
