"""Seeks in a KVM recording from a host that runs 50 times faster than a replay. It prints Markdown.

The AMD lab runs a guest about as fast as a replay does, so this joins every 50 of its intervals
into one. Times are the engines' processor time.
"""

import argparse
import os
import random
import resource
import shlex
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from machines import BACKWALK, BENCH, Guest, record
from measuring import Samples, engines_of, print_table, seconds_to_run

import backwalk
from backwalk.engine.client import Engine

sys.path.insert(0, str(BENCH.parent / "tests"))

from rig.fast_host import join_intervals

SPEED = 50
SEEKS = 30
PARAMETERS = "quiet no_timer_check jobs=cpu:30,fork:30,mmap:30"
KINDS = {"software": "in software", "waypoints": "under KVM", "plain": "without waypoints"}


def record_both(scratch: Path) -> None:
    guest = Guest(scratch)
    guest.kernel = Path(shutil.copy(guest.kernel, scratch))
    machine = [*guest.machine(PARAMETERS), "-vga", "none"]
    seconds_to_run(*record(scratch / "software.db"), *machine)
    command = "backwalk record --accel kvm --no-follow -o untimed.db -- " + shlex.join(machine)
    subprocess.run(
        [BACKWALK, "lab", "--share", ".", "--timeout", "3000", "--", *shlex.split(command)],
        cwd=scratch,
        stdout=subprocess.DEVNULL,
        check=True,
    )
    join_intervals(scratch / "untimed.db", SPEED)


def children_seconds() -> float:
    """Of those that have ended, and of the engines that still run."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    threads = (Path(f"/proc/{pid}/task").glob("*/schedstat") for pid in engines_of(os.getpid()))
    running = sum(int(stat.read_text().split()[0]) for stats in threads for stat in stats)
    return usage.ru_utime + usage.ru_stime + running / 1e9


def cost_of(work: Callable[[], object]) -> float:
    before = children_seconds()
    work()
    return children_seconds() - before


def timing(kind: str, scratch: Path) -> Iterator[tuple[str, float]]:
    path = shutil.copy(scratch / "untimed.db", scratch / f"{kind}.db")
    if kind == "plain":
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("INSERT INTO facts VALUES ('waypoint_steps', 1 << 40)")
    yield f"{kind} timing", cost_of(lambda: backwalk.open(path).close())


def seeks(kind: str, scratch: Path) -> Iterator[tuple[str, float]]:
    path, seconds, steps = scratch / f"{kind}.db", [], []
    with backwalk.open(path) as recording, closing(Engine(path)) as engine:
        rng = random.Random(0)
        for _ in range(SEEKS):
            before = engine.steps_replayed()
            seconds.append(cost_of(partial(engine.seek, int(rng.random() * recording.end))))
            steps.append(engine.steps_replayed() - before)
    yield f"{kind} median", statistics.median(seconds)
    yield f"{kind} longest", max(seconds)
    yield f"{kind} steps", max(steps)
    yield f"{kind} bytes", path.stat().st_size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="keep the recordings here, and reuse them")
    options = parser.parse_args()
    samples, report = Samples(), partial(print, file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        scratch = (options.folder or Path(name)).absolute()
        if not (scratch / "untimed.db").exists():
            record_both(scratch)
        for _ in range(options.rounds):
            for kind in KINDS:
                if kind != "software":
                    samples.add(timing(kind, scratch), report)
                samples.add(seeks(kind, scratch), report)
    rows = {
        "a seek, median": ("median", " ms", 1e3),
        f"the longest of {SEEKS} seeks": ("longest", " ms", 1e3),
        "the most steps that one of them replays": ("steps", " million", 1e-6),
        "the file": ("bytes", " MB", 1e-6),
    }
    print_table(
        ["", *KINDS.values()],
        (
            [title, *(samples.of(f"{kind} {what}", unit, scale) for kind in KINDS)]
            for title, (what, unit, scale) in rows.items()
        ),
    )
    seek = samples.ratio("waypoints median", "software median")
    cost = samples.ratio("waypoints timing", "plain timing")
    print(f"A seek takes {seek} as long as in software, and the timing pass {cost} as long.")


if __name__ == "__main__":
    main()
