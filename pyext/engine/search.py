"""Runs over many intervals: passes over those that can hold no hit, and shares out the rest."""

import os
import select
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Protocol

from .client import Engine
from .messages import FIRST_CODE_KEY, IndexKey, Outcome, Triggers
from .protocol import StopReason

# Each helper is a replay with a cache of its own, and most runs end within a few intervals.
_MOST_HELPERS = 3


class Index(Protocol):
    """The index of written bytes."""

    def stretches(self, keys: list[IndexKey], start: int, limit: int) -> Iterator[tuple[int, int]]:
        """The start and the limit of each part of a run that may write or run one of them."""


class Searcher:
    """It starts helpers when a run first needs them, and keeps them for the next."""

    def __init__(self, path: Path, engine: Engine, index: Index) -> None:
        self._index = index
        self._path = path
        self._engines = [engine]
        self._most_at_once = min(len(os.sched_getaffinity(0)), 1 + _MOST_HELPERS)

    def close(self) -> None:
        for helper in self._engines[1:]:
            helper.close()

    def run(self, origin: int, limit: int, triggers: Triggers, stop_on: int | None) -> Outcome:
        """The same outcome as `Engine.run` has, but the engine may be left anywhere."""
        engine = self._engines[0]
        frames = engine.watched_frames(origin, triggers)
        # The first stretch holds the hit so often that helpers would only be in the way.
        reached, at_once = origin, 1
        candidates = self._candidates(origin, limit, frames, triggers)
        while spans := list(islice(candidates, at_once)):
            if stop_on is not None and select.select([stop_on], [], [], 0)[0]:
                return Outcome(reached, StopReason.INTERRUPTED)
            outcome = self._search(spans, origin, frames, triggers, stop_on)
            if outcome.reason is not StopReason.LIMIT:
                return outcome
            reached, at_once = outcome.time, self._most_at_once
        return Outcome(limit, StopReason.LIMIT)

    def _parts(
        self, origin: int, limit: int, triggers: Triggers
    ) -> Iterator[tuple[int, int, bool, bool]]:
        """The run in parts, each with whether a write can hit in it, and whether code can."""
        keys, way = self._engines[0].index_keys(origin, triggers), 1 if origin < limit else -1
        kinds = [[one for one in keys if (one.key >= FIRST_CODE_KEY) == code] for code in (0, 1)]
        stretches = [
            self._index.stretches(its, origin, limit) if its else iter(()) for its in kinds
        ]
        # For each kind, the stretch that the run is in or comes to next.
        ahead = [(origin, origin)] * 2
        while origin != limit:
            for kind, its in enumerate(stretches):
                if ahead[kind][1] == origin:
                    ahead[kind] = next(its, (limit, limit))
            edges = (edge for pair in ahead for edge in pair if edge * way > origin * way)
            end = min(edges, key=lambda edge: edge * way)
            writes, code = (start * way <= origin * way for start, _end in ahead)
            yield origin, end, writes, code
            origin = end

    def _candidates(
        self, origin: int, limit: int, frames: list[int], triggers: Triggers
    ) -> Iterator[tuple[int, int]]:
        ask = self._engines[0].stop_candidates
        for start, end, *may_hit in self._parts(origin, limit, triggers):
            reached = start
            while reached != end and (found := ask(reached, end, 1, frames, triggers, *may_hit)):
                yield found[0]
                reached = found[0][1]

    def _search(
        self,
        spans: list[tuple[int, int]],
        origin: int,
        frames: list[int],
        triggers: Triggers,
        stop_on: int | None,
    ) -> Outcome:
        """Search all of the spans at once, and return the first outcome that is no limit."""
        try:
            for number, span in enumerate(spans):
                if number == len(self._engines):
                    self._engines.append(Engine(self._path, restarts=True))
                self._engines[number].begin_search(*span, span[0] != origin, frames, triggers)
            for engine in self._engines[: len(spans)]:
                outcome = engine.finish_search(stop_on)
                if outcome.reason is not StopReason.LIMIT:
                    break
            return outcome
        finally:
            for engine in self._engines:
                engine.abandon()
