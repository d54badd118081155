"""The facts patched_bytes and diverged_intervals, for a copy of a part of a KVM recording."""

from contextlib import closing, suppress
from pathlib import Path

from ...engine.client import Engine
from ...errors import ReplayError
from ...events import EventKind
from ..sqlite.connection import writing


def recount(path: Path) -> None:
    """From the logs that the file has."""
    with writing(path) as db:
        if not db.execute("SELECT 1 FROM facts WHERE (name, value) = ('accel', 'kvm')").fetchall():
            return
        [(first, last)] = db.execute("SELECT min(id), max(id) FROM checkpoints WHERE time NOT NULL")
        counts = []
        with closing(Engine(path)) as engine:
            for interval in range(first, last):
                with suppress(ReplayError):
                    kinds = [EventKind.PATCH, EventKind.DIVERGENCE]
                    events = list(engine.events(interval, kinds))
                    patched = sum(event.size for event in events if event.kind is EventKind.PATCH)
                    diverged = any(event.kind is EventKind.DIVERGENCE for event in events)
                    counts.append((interval, patched, diverged))
        db.executescript("BEGIN; DELETE FROM follower_counts")
        db.executemany("INSERT INTO follower_counts VALUES (?, ?, ?)", counts)
        for fact, column in (("patched_bytes", 1), ("diverged_intervals", 2)):
            total = sum(row[column] for row in counts)
            db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (fact, total))
        db.commit()
