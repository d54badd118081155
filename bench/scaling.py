"""What a recording a hundred times as long costs, and one with ten times the RAM.

The guest repeats one round of work. The short recording is the first hundredth of the long one.
For seeks it is the last hundredth, since the first round has few steps in an interval while its
code is being translated. It prints Markdown.
"""

import argparse
import os
import random
import sqlite3
import statistics
import sys
import tempfile
import warnings
from bisect import bisect
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from machines import Guest, record
from measuring import (
    Samples,
    engines_of,
    peak_megabytes,
    percentile_99,
    phases_of,
    print_table,
    seconds_for,
)

import backwalk
from backwalk.symbols.table import Symbols

JOBS = "story=1 jobs=fork:100,mmap:50,age:50"
# Linux writes it just before it starts the first process, and next when it powers off.
VARIABLE = "system_state"
STORY_PAGE = 0x200000000
SEEKS = 100
STEPS = 1000
TIMES = {
    "open": "opening",
    "seek": "a seek, median",
    "step": "a reverse step, median",
    "last_write": f"`last_write` of `{VARIABLE}`",
    "pte_history": "`pte_history` of one page",
    "pause": "a checkpoint's pause, 99th percentile",
}
SIZES = {"recorder": "the recorder's memory", "replay": "a replay's memory"}

Found = Iterator[tuple[str, float]]


def recording_costs(path: Path, machine: list[str]) -> Found:
    yield "recorder", phases_of(*record(path), *machine)["megabytes"]
    with closing(sqlite3.connect(path)) as db:
        pauses = [ns / 1e9 for (ns,) in db.execute("SELECT pause_ns FROM checkpoints WHERE id")]
    yield "pause", percentile_99(pauses)


def work_in(path: Path, variable: int) -> range:
    """From the last checkpoint before the variable is set to the end of the last round."""
    with backwalk.open(path) as recording, recording.replay() as machine:
        console, times = recording.console(), recording.console_times()
        machine.seek(times[console.index(b"@boot")])
        write = machine.last_write(variable, 4)
        assert write
        start = max(time for time in recording.checkpoints if time <= write.time)
        return range(start, times[console.rindex(b"@age")])


def cut(path: Path, span: range, output: Path) -> tuple[Path, range]:
    with backwalk.open(path) as recording:
        recording.trim(output, span.start, span.stop)
    return output, span


def open_and_look(path: Path) -> int:
    with backwalk.open(path) as recording, recording.replay() as machine:
        return machine.regs.rip


def seconds_to_seek(machine: backwalk.Machine, time: int) -> float:
    """With no snapshot of an earlier seek, which only a short recording would often find."""
    machine.take_shortcuts(True)
    return seconds_for(partial(machine.seek, time))


def seconds_for_last(machine: backwalk.Machine, time: int, variable: int) -> float:
    seconds_to_seek(machine, time)
    return seconds_for(partial(machine.last_write, variable, 4))


def seek_costs(path: Path, span: range) -> Found:
    with backwalk.open(path) as recording, recording.replay() as machine:
        times, starts = random.Random(0).choices(span, k=SEEKS), recording.checkpoints
        yield "seek", statistics.median(seconds_to_seek(machine, time) for time in times)
        yield "replayed", statistics.median(at - starts[bisect(starts, at) - 1] for at in times)
        yield "replay", max(map(peak_megabytes, engines_of(os.getpid())))


def replay_costs(path: Path, span: range, variable: int) -> Found:
    yield "open", statistics.median(seconds_for(lambda: open_and_look(path)) for _ in range(9))
    with backwalk.open(path) as recording, recording.replay() as machine:
        yield "steps", recording.end - recording.start
        yield "checkpoints", len(recording.checkpoints)
        # Only the long recording goes on to the interval that writes the variable again.
        start = max(time for time in recording.checkpoints if time <= span.stop)
        yield (
            "last_write",
            statistics.median(seconds_for_last(machine, start, variable) for _ in range(9)),
        )
        machine.seek(span.stop)
        back = partial(machine.step, -1)
        yield "step", statistics.median(seconds_for(back) for _ in range(STEPS))
        space = recording.pte_history(STORY_PAGE)[0].cr3
        history = partial(recording.pte_history, STORY_PAGE, space)
        yield "pte_history", statistics.median(seconds_for(history) for _ in range(9))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--times", type=int, default=100, help="how much longer the long one is")
    options = parser.parse_args()
    warnings.simplefilter("ignore", backwalk.CutOffWarning)
    samples, report = Samples(), partial(print, file=sys.stderr)

    def add(which: str, found: Found) -> None:
        samples.add(((f"{which} {name}", value) for name, value in found), report)

    with tempfile.TemporaryDirectory() as name:
        guest, long, whole = Guest(Path(name)), Path(name, "long"), Path(name, "whole")
        variable = Symbols(guest.symbols).address_of(VARIABLE)
        add("base", recording_costs(whole, guest.machine(f"{JOBS} rounds=2")))
        add("long", recording_costs(long, guest.machine(f"{JOBS} rounds={options.times}")))
        add("big", recording_costs(whole, guest.machine(f"{JOBS} rounds=2", megabytes=2560)))
        work = work_in(long, variable)
        steps, first, last = (
            len(work) // options.times,
            {"long": (long, work)},
            {"long": (long, work)},
        )
        for which, path, span in ("base", long, work), ("big", whole, work_in(whole, variable)):
            first[which] = cut(path, span[:steps], Path(name, f"{which}-first"))
            last[which] = cut(path, span[-steps:], Path(name, f"{which}-last"))
        for path, _span in first.values():
            with backwalk.open(path) as recording:
                recording.build_index()
        for _ in range(options.rounds):
            for which in first:
                add(which, replay_costs(*first[which], variable))
                add(which, seek_costs(*last[which]))

    def row(name: str, title: str, unit: str, scale: float) -> list[str]:
        ratios = (samples.ratio(f"{which} {name}", f"base {name}") for which in ("long", "big"))
        return [title, samples.of(f"base {name}", unit, scale), *ratios]

    print_table(
        ["", "256 MiB", f"{options.times} times as long", "ten times the RAM"],
        [
            row("steps", "steps", " million", 1e-6),
            row("checkpoints", "checkpoints", "", 1),
            row("replayed", "steps that a seek replays, median", " million", 1e-6),
            *(row(name, title, " ms", 1e3) for name, title in TIMES.items()),
            *(row(name, title, " MB", 1) for name, title in SIZES.items()),
        ],
    )


if __name__ == "__main__":
    main()
