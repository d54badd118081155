"""What `calls`, `history` and `allocations` cost, against a replay. It prints Markdown."""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from machines import Guest, record
from measuring import Samples, phases_of, print_table

import backwalk

JOBS = "jobs=hash:1,fork:300,mmap:50,age:50"
TITLES = {
    "calls": "`calls kfree`",
    "first": "`allocations`, the first time",
    "again": "`allocations` of another address",
    "history": "`history`",
}


def _processor_seconds() -> float:
    """An engine counts once it has ended, as those of each of these questions have."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def _timed(name: str, work: Callable[[], object]) -> Iterator[tuple[str, float]]:
    began, used = time.perf_counter(), _processor_seconds()
    work()
    yield name, time.perf_counter() - began
    yield f"{name} processor", _processor_seconds() - used


def costs(path: Path, symbols: Path) -> Iterator[tuple[str, float]]:
    """With an empty cache. Every question needs the symbols, so they are read beforehand."""
    with (
        tempfile.TemporaryDirectory() as os.environ["BACKWALK_CACHE"],
        backwalk.open(path, symbols) as recording,
        recording.replay() as machine,
    ):
        machine.symbol("kfree")
        yield from _timed("replay", recording.verify)
        frees: list[backwalk.Call] = []
        yield from _timed("calls", lambda: frees.extend(recording.calls("kfree")))
        freed = [address for call in frees for address in call.args.values() if address >> 63]
        machine.seek(recording.end)
        yield from _timed("first", partial(machine.allocations, freed[-1]))
        yield from _timed("again", partial(machine.allocations, freed[len(freed) * 3 // 4]))
        machine.seek(frees[-1].time)
        yield from _timed("history", machine.history)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options, samples = parser.parse_args(), Samples()
    with tempfile.TemporaryDirectory() as name:
        path, guest = Path(name, "run.db"), Guest(Path(name))
        phases_of(*record(path), *guest.machine(JOBS))
        for _ in range(options.rounds):
            samples.add(costs(path, guest.symbols), partial(print, file=sys.stderr))
    print_table(
        ["after a boot and the workloads", "time", "against `verify`", "in processor time"],
        [["`verify`, which is one replay", samples.of("replay"), "", ""]]
        + [
            [
                *(title, samples.of(name), samples.ratio(name, "replay")),
                samples.ratio(f"{name} processor", "replay processor"),
            ]
            for name, title in TITLES.items()
        ],
    )


if __name__ == "__main__":
    main()
