"""Holds replays that start from waypoints against one that does not."""

import random
import sqlite3
from contextlib import closing

import backwalk
from backwalk import StopReason, Trigger

from .kvm import untimed_copy


def rows_of(path, table):
    with closing(sqlite3.connect(path)) as db:
        return sorted(db.execute(f"SELECT * FROM {table}"))


def waypoint_times(path):
    return [time for time, *_ in rows_of(path, "waypoints")]


def spaced_copy(run, folder, steps):
    """An untimed copy, which gets a waypoint every so many steps."""
    path = untimed_copy(run, folder)
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("REPLACE INTO facts VALUES ('waypoint_steps', ?)", [steps])
    return path


def _triggers_from(machine):
    """What the guest is about to use, so that a search finds something."""
    regs = machine.regs
    return [
        Trigger(StopReason.BREAKPOINT, regs.cs_base + regs.rip),
        Trigger(StopReason.WRITE, regs.rsp - 8, 8),
        Trigger(StopReason.WRITE, regs.rax & ~0xFFF, 4096),
        Trigger(StopReason.ACCESS, regs.rdx & ~7, 8),
    ]


def check_routes(path, original=None, goals=12):
    """Digests and searches, at and around waypoints and in a random order."""
    rng = random.Random(1)
    with (
        backwalk.open(path) as recording,
        backwalk.open(original or path) as whole,
        recording.replay() as machine,
        whole.replay() as witness,
    ):
        assert recording.verify() == []
        near = rng.choices(waypoint_times(path), k=goals)
        times = [time + rng.choice([-1, 0, 1, rng.randrange(5000)]) for time in near]
        times = sorted({min(time, recording.end) for time in times})
        witness.take_shortcuts(False)
        expected = {}
        for time, limit in zip(times, [*times[1:], recording.end], strict=True):
            witness.seek(time)
            digest = witness.digest()
            witness.seek((time + limit) // 2)
            trigger = rng.choice(_triggers_from(witness))
            witness.seek(time)
            expected[time] = digest, limit, trigger, witness.run(limit, trigger)
        for time in rng.sample(times, len(times)):
            digest, limit, trigger, stop = expected[time]
            machine.seek(time)
            assert machine.digest() == digest
            assert machine.run(limit, trigger) == stop
