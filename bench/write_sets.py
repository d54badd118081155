"""What checkpoints cost a guest that keeps rewriting its memory, and one that touches little of it.

It prints Markdown tables.
"""

import argparse
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from machines import record
from measuring import TIMEOUT_SECONDS, Samples, engines_of, peak_megabytes, print_table, seconds_for
from suite import TEST_GUESTS, WORKLOADS, Bare

import backwalk
from builder.guests import build_kernel

# Each gets so many times its work that only the time ends it.
ENDLESS = {"strided": 5000, "sieve": 400, "random": 5000, "records": 5000}
LARGE = [one for one in WORKLOADS if one.name in ENDLESS]
LARGE.insert(2, Bare("records", "records with text over 256 MiB", 4_000_000, 320))
SEEKS = 7
POLL_SECONDS = 0.05


class Commit(NamedTuple):
    """When a checkpoint showed in the file, and the seconds that all had cost by then."""

    moment: float
    cost: float


@contextmanager
def recording(path: Path, machine: list[str], awaited: bytes) -> Iterator[int]:
    """Yields the engine, once the guest has printed that line."""
    command = [*record(path), *machine, "-name", "debug-threads=on"]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as process:
        try:
            next(line for line in process.stdout or () if awaited in line)
            yield engines_of(process.pid)[0]
        finally:
            process.terminate()
            process.wait(TIMEOUT_SECONDS)


def writer_seconds(engine: int) -> float:
    threads = Path(f"/proc/{engine}/task").iterdir()
    [writer] = (one for one in threads if (one / "comm").read_text() == "writer\n")
    return int((writer / "schedstat").read_text().split()[0]) / 1e9


def commits_of(path: Path, engine: int, seconds: float) -> list[Commit]:
    found: dict[int, Commit] = {}
    start = time.monotonic()
    with closing(sqlite3.connect(path)) as db:
        while (now := time.monotonic() - start) < seconds:
            [(latest, paused)] = db.execute("SELECT max(id), sum(pause_ns) / 1e9 FROM checkpoints")
            found.setdefault(latest, Commit(now, writer_seconds(engine) + paused))
            time.sleep(POLL_SECONDS)
    return list(found.values())


def share_between(first: Commit, last: Commit) -> float:
    return (last.cost - first.cost) / (last.moment - first.moment)


def large(path: Path, machine: list[str], seconds: float) -> Iterator[tuple[str, float]]:
    path.unlink(missing_ok=True)
    with recording(path, machine, b"@begin") as engine:
        commits = commits_of(path, engine, seconds)
    with closing(sqlite3.connect(path)) as db:
        rows = db.execute("SELECT elapsed_ns / 1e9, pause_ns / 1e9 FROM checkpoints").fetchall()
    moments, pauses = zip(*rows, strict=True)
    middle = max(one for one in commits if one.moment <= commits[-1].moment / 2)
    yield "share", share_between(commits[0], commits[-1])
    yield "later share", share_between(middle, commits[-1])
    yield "pause", max(pauses)
    yield "interval", max(end - start for start, end in pairwise(moments))
    with backwalk.open(path) as opened, opened.replay() as replay:
        times = random.Random(1).sample(range(opened.end), SEEKS)
        yield "seek", statistics.median(seconds_for(partial(replay.seek, at)) for at in times)


def scattered_megabytes(scratch: Path) -> float:
    sources = [TEST_GUESTS / "scatter.c", TEST_GUESTS / "boot.S"]
    build_kernel(sources, scratch / "scatter.elf", "-m32", "-DPAGING=2")
    machine = f"-kernel {scratch}/scatter.elf -m 6G -nic none -display none -serial stdio".split()
    with recording(scratch / "scatter.db", machine, b"done") as engine:
        time.sleep(1)
        return peak_megabytes(engine)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    samples, report = Samples(), partial(print, file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        for _ in range(options.rounds):
            for workload in LARGE:
                machine = workload.machine(scratch, ENDLESS[workload.name])
                found = large(scratch / "run.db", machine, options.seconds)
                samples.add(((f"{workload.name} {what}", value) for what, value in found), report)
            samples.add([("scattered", scattered_megabytes(scratch))], report)
    print_table(
        [
            "workload",
            "checkpoints' share",
            "in the second half",
            "longest pause",
            "longest interval",
            "a seek, median",
        ],
        (
            [
                workload.title,
                samples.of(f"{workload.name} share", "%", 100),
                samples.of(f"{workload.name} later share", "%", 100),
                samples.of(f"{workload.name} pause", " ms", 1e3),
                samples.of(f"{workload.name} interval"),
                samples.of(f"{workload.name} seek"),
            ]
            for workload in LARGE
        ),
    )
    row = ["6 GiB, with 1,000 scattered words written", samples.of("scattered", " MB")]
    print_table(["guest", "the recorder's memory"], [row])


if __name__ == "__main__":
    main()
