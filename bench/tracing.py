"""What memory traces cost on one core, beside plain TCG. It prints Markdown.

"The hook" is a replay that makes each row in the engine's memory, and sends none.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import pairwise
from pathlib import Path

import pyarrow.parquet
from machines import BACKWALK, TITLES, Guest, record, stock_qemu
from measuring import Samples, phases_of, print_table, seconds_for

import backwalk
from backwalk.analysis.trace.tracing import Trace
from backwalk.engine.client import Engine

JOBS = {"hash": 1, "fork": 300, "mmap": 200, "age": 300}
PHASES = ("boot", *JOBS)
# A page of the kernel that most intervals use, for each kind of access.
PAGES = {"w": "jiffies_64", "rw": "jiffies_64", "x": "do_timer"}
SHARES = ("10%", "100%")

Found = Iterator[tuple[str, float]]


def spans_of(recording: backwalk.Recording) -> dict[str, tuple[int, int]]:
    """Each phase lasts up to its mark on the console."""
    times = recording.console_times()
    marks = [(m[1].decode(), times[m.end()]) for m in re.finditer(rb"@(\w+) ", recording.console())]
    marks = [("", 0), *(mark for mark in marks if mark[0] in PHASES)]
    return {name: (start, end) for (_, start), (name, end) in pairwise(marks)}


def with_totals(found: Iterable[tuple[str, float]]) -> Found:
    totals: defaultdict[str, float] = defaultdict(float)
    for name, value in found:
        totals[f"{name.split()[0]} all"] += value
        yield name, value
    yield from totals.items()


def all_writes(recording: backwalk.Recording, output: Path) -> Found:
    for phase, span in spans_of(recording).items():
        trace = recording.trace(*span, "w")
        yield f"hook {phase}", seconds_for(partial(trace.count, jobs=1))
        yield f"file {phase}", seconds_for(partial(trace.write, output, jobs=1))
        yield f"rows {phase}", pyarrow.parquet.read_metadata(output).num_rows
        yield f"bytes {phase}", output.stat().st_size


def replay_intervals_of(trace: Trace, path: Path) -> None:
    with closing(Engine(path)) as engine:
        for piece in trace.pieces():
            engine.run(piece.span.start, piece.span.stop)


def one_page(recording: backwalk.Recording, path: Path, output: Path) -> Found:
    assert recording.symbols
    for access, symbol in PAGES.items():
        page = recording.symbols.address_of(symbol) & -4096
        trace = recording.trace(
            end=spans_of(recording)["boot"][1], access=access, ranges=[(page, 4096)]
        )
        yield f"replay {access}", seconds_for(partial(replay_intervals_of, trace, path))
        yield f"page {access}", seconds_for(partial(trace.write, output, jobs=1))


def peak_megabytes_of(*command: str | Path) -> float:
    """Of its largest process."""
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        _pid, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"this failed: {command}")
    return usage.ru_maxrss * 1024 / 1e6


def memory(path: Path, output: Path) -> Found:
    for share in SHARES:
        command = BACKWALK, "trace", path, "-o", output, "--access", "w", "--to", share
        yield f"megabytes {share}", peak_megabytes_of(*command)


def print_all_writes(samples: Samples) -> None:
    print_table(
        ["all writes", "plain TCG", "rows", "the hook", "with the file", "bytes in a row"],
        [
            [
                TITLES.get(phase, "all of them"),
                samples.of(f"plain {phase}"),
                samples.of(f"rows {phase}", " million", 1e-6),
                samples.ratio(f"hook {phase}", f"plain {phase}"),
                samples.ratio(f"file {phase}", f"plain {phase}"),
                samples.ratio(f"bytes {phase}", f"rows {phase}").replace(
                    "\N{MULTIPLICATION SIGN}", ""
                ),
            ]
            for phase in (*PHASES, "all")
        ],
    )


def print_other_tables(samples: Samples) -> None:
    print_table(
        ["one page in a boot", "a replay of its intervals", "the trace against that"],
        [
            [
                f"`--access {access}`, at `{symbol}`",
                samples.of(f"replay {access}"),
                samples.ratio(f"page {access}", f"replay {access}"),
            ]
            for access, symbol in PAGES.items()
        ],
    )
    peaks = [samples.of(f"megabytes {share}", " MB") for share in SHARES]
    print_table(["", "a tenth of the steps", "all"], [["the largest process", *peaks]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--quick", action="store_true", help="only the trace of all writes")
    options, samples = parser.parse_args(), Samples()
    report = partial(print, file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        path, output, guest = Path(name, "run.db"), Path(name, "out.parquet"), Guest(Path(name))
        machine = guest.machine("jobs=" + ",".join(f"{job}:{count}" for job, count in JOBS.items()))
        qemu = stock_qemu()
        phases_of(*record(path), *machine)
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        with backwalk.open(path, guest.symbols) as recording:
            for _ in range(options.rounds):
                plain = phases_of(*qemu, *machine)
                samples.add(with_totals((f"plain {name}", plain[name]) for name in PHASES), report)
                samples.add(with_totals(all_writes(recording, output)), report)
                if not options.quick:
                    samples.add(one_page(recording, path, output), report)
        print_all_writes(samples)
        if not options.quick:
            samples.add(memory(path, output), report)
            print_other_tables(samples)


if __name__ == "__main__":
    main()
