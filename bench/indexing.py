"""What the index of a guest that forks and swaps costs, and what it does for `last`.

It records the soak's load without rests. All seconds are CPU time. It prints Markdown.
"""

import argparse
import os
import random
import resource
import shutil
import sys
import tempfile
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import soak
from machines import BACKWALK, record
from measuring import Samples, engines_of, print_table, seconds_to_run

import backwalk

QUESTIONS = 30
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


def questions(paths: dict[str, Path]) -> Found:
    """Random words at random checkpoints in the second half, with no snapshot left from before.

    A third engine makes the same seeks, and replays the whole interval that has each answer.
    """
    dice, seconds = random.Random(0), defaultdict[str, float](float)
    with ExitStack() as stack:
        files = {name: stack.enter_context(backwalk.open(path)) for name, path in paths.items()}
        machines = {name: recording.replay() for name, recording in files.items()}
        twin, times = files["with"].replay(), files["with"].checkpoints
        twin.take_shortcuts(False)
        for _ in range(QUESTIONS):
            now, word = dice.choice(times[len(times) // 2 :]), (dice.choice(ADDRESSES), 8)
            for name, machine in machines.items():
                machine.take_shortcuts(True)
                machine.seek(now)
                before = seconds_so_far()
                write = machine.last_write_phys([word])
                seconds[name] += seconds_so_far() - before
            twin.seek(now)
            before = seconds_so_far()
            twin.seek(times[bisect_right(times, write.time if write else 0)] - 1)
            seconds["interval"] += seconds_so_far() - before
    yield from ((name, total / QUESTIONS) for name, total in seconds.items())


def measure(recorded: Path, path: Path) -> Found:
    shutil.copyfile(recorded, path)
    yield "verify", command_seconds(BACKWALK, "verify", "-j1", path)
    yield "index", command_seconds(BACKWALK, "index", "-j1", path)
    yield "file", recorded.stat().st_size / 1e6
    yield "added", (path.stat().st_size - recorded.stat().st_size) / 1e6
    yield from questions({"without": recorded, "with": path})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=int, default=30, help="how long the guest runs")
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
            f"`last` of a random word, {which} it",
            ms(which),
            f"its interval: {ms('interval')}",
            samples.ratio(which, "interval"),
        ]
        for which in ("with", "without")
    ]
    print_table(["the index", "Backwalk", "against", "ratio"], rows)


if __name__ == "__main__":
    main()
