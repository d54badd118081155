"""Guests with several CPUs, beside an unpatched QEMU and beside one CPU. It prints Markdown."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from machines import TITLES, Guest, record, stock_qemu
from measuring import Samples, engines_of, phases_of, print_table, seconds_for

import backwalk

COUNTS = (1, 2, 4, 8)
# Each CPU runs a copy of the job, and together they do it this many times.
JOBS = {"cpu": 320, "fork": 640, "mmap": 640, "age": 320}
PHASES = ("boot", *JOBS)
IDLE_SECONDS = 5
SEEKS = 40
STEPS = 1000

Found = Iterator[tuple[str, float]]


def workloads(guest: Guest, path: Path, count: int) -> Found:
    jobs = ",".join(f"{name}:{total // count}" for name, total in JOBS.items())
    machine = [*guest.machine(f"copies={count} jobs={jobs}", 512), "-smp", str(count)]
    commands = {
        "one thread": [*stock_qemu(), "-accel", "tcg,thread=single"],
        "threads": stock_qemu(),
        "record": record(path),
    }
    for who, command in commands.items():
        phases = phases_of(*command, *machine)
        yield from ((f"{count} {who} {phase}", phases[phase]) for phase in PHASES)


def moving(path: Path, count: int) -> Found:
    """Within the workloads, where all CPUs are busy."""
    with backwalk.open(path) as recording, recording.replay() as machine:
        sent = [event.time for event in recording.events("console")]
        start = sent[recording.console().index(b"@boot")]
        times = random.Random(0).choices(range(start, recording.end), k=SEEKS)
        seeks, steps = [], []
        for time in times:
            seeks.append(seconds_for(partial(machine.seek, time)))
            steps += [seconds_for(partial(machine.stride, True)) for _ in range(STEPS // SEEKS)]
    yield f"{count} seek", statistics.median(seeks)
    yield f"{count} step", statistics.median(steps)


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def idling(guest: Guest, path: Path, count: int) -> Found:
    machine = [*guest.machine(f"jobs=idle:1,idle:{IDLE_SECONDS}"), "-smp", str(count)]
    command, quiet = [*record(path), *machine], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as process:
        used = [
            sum(map(cpu_seconds, engines_of(process.pid)))
            for line in process.stdout or ()
            if b"@idle" in line
        ]
    yield f"{count} idle", (used[1] - used[0]) / IDLE_SECONDS


def print_tables(samples: Samples) -> None:
    heads = [f"{count} CPU{'s' * (count > 1)}" for count in COUNTS]
    for baseline in ("one thread", "threads"):
        print_table(
            [f"recording against QEMU with {baseline}", *heads],
            (
                [TITLES[phase]]
                + [samples.ratio(f"{n} record {phase}", f"{n} {baseline} {phase}") for n in COUNTS]
                for phase in PHASES
            ),
        )
    rows = [
        [
            title,
            samples.of(f"1 {name}", " ms", 1e3),
            *(samples.ratio(f"{count} {name}", f"1 {name}") for count in COUNTS[1:]),
        ]
        for name, title in [("seek", "a seek, median"), ("step", "a reverse step, median")]
    ]
    idle = [samples.of(f"{count} idle", "%", 100) for count in COUNTS]
    print_table(["", *heads], [*rows, ["host CPU while the guest is idle", *idle]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    samples, report = Samples(), partial(print, file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        guest, path = Guest(Path(name)), Path(name) / "run.db"
        for _ in range(options.rounds):
            for count in COUNTS:
                samples.add(workloads(guest, path, count), report)
                samples.add(moving(path, count), report)
                samples.add(idling(guest, path, count), report)
    print_tables(samples)


if __name__ == "__main__":
    main()
