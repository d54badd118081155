"""What a recording ten times as long costs, and one with ten times the RAM. It prints Markdown."""

import argparse
import os
import random
import sqlite3
import statistics
import sys
import tempfile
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

JOBS = "story=1 jobs=hash:1,fork:100,mmap:50,age:50"
STORY_PAGE = 0x200000000
SEEKS = 40
STEPS = 1000
TIMES = {
    "open": "opening",
    "seek": "a seek, median",
    "step": "a reverse step, median",
    "last_write": "`last_write` of `saved_command_line`",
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
    with backwalk.open(path) as recording:
        recording.build_index()
        yield "steps", recording.end


def open_and_look(path: Path) -> int:
    with backwalk.open(path) as recording, recording.replay() as machine:
        return machine.regs.rip


def replay_costs(path: Path, variable: int) -> Found:
    yield "open", statistics.median(seconds_for(lambda: open_and_look(path)) for _ in range(9))
    with backwalk.open(path) as recording, recording.replay() as machine:
        machine.seek(recording.end)
        yield "last_write", seconds_for(lambda: machine.last_write(variable, 8))
        back = partial(machine.step, -1)
        yield "step", statistics.median(seconds_for(back) for _ in range(STEPS))
        times = random.Random(0).choices(range(recording.end), k=SEEKS)
        yield "seek", statistics.median(seconds_for(partial(machine.seek, at)) for at in times)
        yield "replay", max(map(peak_megabytes, engines_of(os.getpid())))
        space = recording.pte_history(STORY_PAGE)[0].cr3
        history = partial(recording.pte_history, STORY_PAGE, space)
        yield "pte_history", statistics.median(seconds_for(history) for _ in range(9))


def steps_of(path: Path) -> int:
    with backwalk.open(path) as recording:
        return recording.end


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    samples, report = Samples(), partial(print, file=sys.stderr)

    def add(which: str, found: Found) -> None:
        samples.add(((f"{which} {name}", value) for name, value in found), report)

    with tempfile.TemporaryDirectory() as name:
        guest, path = Guest(Path(name)), {w: Path(name, w) for w in ("boot", "base", "long", "big")}
        phases_of(*record(path["boot"]), *guest.machine())
        add("base", recording_costs(path["base"], guest.machine(JOBS)))
        boot, base = steps_of(path["boot"]), steps_of(path["base"])
        repeats = round((10 * base - boot) / (base - boot))
        add("long", recording_costs(path["long"], guest.machine(f"{JOBS} rounds={repeats}")))
        add("big", recording_costs(path["big"], guest.machine(JOBS, megabytes=2560)))
        variable = Symbols(guest.symbols).address_of("saved_command_line")
        for _ in range(rounds):
            for which in ("base", "long", "big"):
                add(which, replay_costs(path[which], variable))

    def row(name: str, title: str, unit: str, scale: float) -> list[str]:
        ratios = (samples.ratio(f"{which} {name}", f"base {name}") for which in ("long", "big"))
        return [title, samples.of(f"base {name}", unit, scale), *ratios]

    print_table(
        ["", "256 MiB", "ten times as long", "ten times the RAM"],
        [
            row("steps", "steps", " million", 1e-6),
            *(row(name, title, " ms", 1e3) for name, title in TIMES.items()),
            *(row(name, title, " MB", 1) for name, title in SIZES.items()),
        ],
    )


if __name__ == "__main__":
    main()
