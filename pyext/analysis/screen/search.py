"""Finds when a text appeared on a text screen."""

import re
from dataclasses import dataclass

from ...engine.pool import EnginePool
from ...engine.protocol import MOST_TEXT_CELLS, SightingKind
from ...errors import ArgumentError
from ...store import Store
from ...text.cells import cells_for
from ...text.terminal import as_shown
from .picture import check_has_screen, screen_at
from .replaying import over_intervals


@dataclass(frozen=True, slots=True, order=True)
class Appearance:
    """A text that came onto the screen, from `Recording.when_shown`.

    `time` is the first at which all of it stands there, and it begins in `row`, counted from 0.
    """

    time: int
    row: int


def _at_start(store: Store, pool: EnginePool, text: str) -> list[Appearance]:
    """A recording may begin in the middle of a run."""
    rows = pool.submit(screen_at, store.start).result().text or ""
    found = re.finditer(re.escape(text).replace(r"\ ", " +"), rows)
    return [Appearance(store.start, rows.count("\n", 0, match.start())) for match in found]


def appearances(store: Store, text: str, jobs: int | None) -> list[Appearance]:
    check_has_screen(store)
    if not (shown := as_shown(text)).strip():
        raise ArgumentError("give a text to look for")
    if not 0 < len(cells := cells_for(shown)) <= MOST_TEXT_CELLS:
        return []
    store.refresh()
    hidden: set[int] = set()
    with EnginePool(store.path, jobs) as pool:
        found = set(_at_start(store, pool, shown))
        for sightings in over_intervals(
            store, pool, lambda engine, interval: engine.screen_sightings(interval, cells)
        ):
            for kind, time, cell, row in sightings:
                if kind is SightingKind.PRINTED or (
                    kind is SightingKind.IN_VIEW and cell in hidden
                ):
                    found.add(Appearance(time, row))
                (hidden.add if kind is SightingKind.HIDDEN else hidden.discard)(cell)
    return sorted(found)
