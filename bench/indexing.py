"""What the index of a guest that forks and swaps costs, and what it does for `last`.

It records the soak's load without rests. All seconds are CPU time. It prints Markdown.
"""

import argparse
import os
import random
import resource
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import soak
from machines import BACKWALK, record
from measuring import Samples, engines_of, print_table, seconds_to_run

import backwalk

QUESTIONS = 40
# The guest has 160 MiB.
ADDRESSES = range(1 << 20, 159 << 20, 8)

Found = Iterator[tuple[str, float]]


def command_seconds(*command: str | Path) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds_to_run(*command)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def seconds_so_far() -> float:
    """Of this process and its engines."""
    tasks = (
        task for pid in engines_of(os.getpid()) for task in Path(f"/proc/{pid}/task").iterdir()
    )
    spent = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)
    return time.process_time() + spent / 1e9


def seconds_in(work: Callable[[], object]) -> float:
    before = seconds_so_far()
    work()
    return seconds_so_far() - before


def questions(path: Path, which: str) -> Found:
    """Random words at random checkpoints in the second half, with no snapshot left from before."""
    dice, seconds = random.Random(0), []
    with backwalk.open(path) as recording, recording.replay() as machine:
        times = recording.checkpoints[len(recording.checkpoints) // 2 :]
        for _ in range(QUESTIONS):
            machine.take_shortcuts(True)
            machine.seek(dice.choice(times))
            word = dice.choice(ADDRESSES), 8
            seconds.append(seconds_in(partial(machine.last_write_phys, [word])))
    yield f"{which} median", statistics.median(seconds)
    yield f"{which} longest", max(seconds)


def measure(recorded: Path, path: Path) -> Found:
    shutil.copyfile(recorded, path)
    yield "verify", (verifying := command_seconds(BACKWALK, "verify", "-j1", path))
    yield "index", command_seconds(BACKWALK, "index", "-j1", path)
    yield "file", recorded.stat().st_size / 1e6
    yield "added", (path.stat().st_size - recorded.stat().st_size) / 1e6
    with backwalk.open(path) as recording:
        yield "interval", verifying / (len(recording.checkpoints) - 1)
    yield from questions(recorded, "without")
    yield from questions(path, "with")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=20, help="how long the guest runs")
    parser.add_argument("--recording", type=Path, help="one of that load, without an index")
    options = parser.parse_args()
    samples = Samples()
    with tempfile.TemporaryDirectory() as name:
        recorded = options.recording or Path(name, "soak.db")
        if not options.recording:
            seconds_to_run(*record(recorded), *soak.machine(Path(name), options.seconds, 0))
        for _ in range(options.rounds):
            samples.add(
                measure(recorded, Path(name, "indexed.db")), partial(print, file=sys.stderr)
            )
    ms, mb = partial(samples.of, unit=" ms", scale=1e3), partial(samples.of, unit=" MB")
    rows = [
        [
            "building it",
            samples.of("index"),
            f"`verify`: {samples.of('verify')}",
            samples.ratio("index", "verify"),
        ],
        ["its size", mb("added"), f"the file: {mb('file')}", samples.ratio("added", "file")],
    ]
    rows += [
        [
            f"`last` {which} it, {figure}",
            ms(f"{which} {figure}"),
            f"a mean interval: {ms('interval')}",
            samples.ratio(f"{which} {figure}", "interval"),
        ]
        for which in ("with", "without")
        for figure in ("median", "longest")
    ]
    print_table(["the index", "Backwalk", "against", "ratio"], rows)


if __name__ == "__main__":
    main()
