"""What ten hops of `dataflow` cost against ten `last`, and an old register against a replay.

It prints Markdown.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from machines import Guest, record
from measuring import Samples, engines_of, print_table, seconds_to_run

import backwalk
from backwalk import Hop, Machine, Recording

HOPS = 10
# The values are arguments of the recording's last vfs_write.
NEAR, FAR = "the length of a `write`", "the first byte that it writes"
Work = Callable[[Machine], object]


def last(machine: Machine, paddr: int, size: int) -> None:
    """As the command does."""
    if write := machine.last_write_phys([(paddr, size)]):
        machine.seek(write.time)
        machine.name_at(write.rip)


def last_on_stack(machine: Machine) -> None:
    """No `last` is cheaper than that of a busy stack slot."""
    slot = machine.physical_address(machine.regs.rsp)
    for _ in range(HOPS):
        last(machine, slot, 8)


def last_along(hops: list[Hop], machine: Machine) -> None:
    """Find each of the hops to memory, from the hop after it."""
    for later, hop in zip([machine.time, *(hop.time for hop in hops)], hops, strict=False):
        if hop.target.paddr is not None:
            machine.seek(later)
            last(machine, hop.target.paddr, hop.target.size)


def cpu_seconds() -> float:
    """Of this process and its engines. A hop is too short for a busy host's clock."""
    tasks = (one for pid in engines_of(os.getpid()) for one in Path(f"/proc/{pid}/task").iterdir())
    nanoseconds = sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)
    return time.process_time() + nanoseconds / 1e9


def in_new_replay(recording: Recording, now: int, work: Work) -> float:
    with recording.replay() as machine:
        machine.seek(now)
        before = cpu_seconds()
        work(machine)
        return cpu_seconds() - before


def replay_until(end: int, machine: Machine) -> None:
    machine.take_shortcuts(False)
    machine.run(end)


def costs(recording: Recording) -> Callable[[], Iterator[tuple[str, float]]]:
    """Finding the hops once also finds the processes, which both commands need for names."""
    with recording.replay() as machine:
        machine.run_to("start_kernel")
        booting, [*_, old] = machine.time, machine.dataflow("xmm7")
        machine.seek(recording.end)
        machine.run_to("vfs_write", backwards=True)
        now, buffer = machine.time, machine.regs.rsi
        near, far = machine.dataflow("rdx", 8, HOPS), machine.dataflow(buffer, 1, HOPS)
    print(f"the far hops go back {now - far[-1].time:,} steps", file=sys.stderr)
    print(f"the old register is {booting - old.time:,} steps old", file=sys.stderr)
    to_memory = sum(hop.target.paddr is not None for hop in far)
    # Each has a name, a time, the work, and how many hops or `last` that is.
    jobs: list[tuple[str, int, Work, int]] = [
        (f"hops {NEAR}", now, lambda one: one.dataflow("rdx", 8, HOPS), len(near)),
        (f"last {NEAR}", now, last_on_stack, HOPS),
        (f"hops {FAR}", now, lambda one: one.dataflow(buffer, 1, HOPS), len(far)),
        (f"last {FAR}", now, partial(last_along, far), to_memory),
        ("old", booting, lambda one: one.dataflow("xmm7"), HOPS),
        ("replay", old.time, partial(replay_until, booting), HOPS),
    ]
    return lambda: (
        (name, in_new_replay(recording, at, work) * HOPS / count) for name, at, work, count in jobs
    )


def print_costs(path: Path, symbols: Path, rounds: int) -> None:
    samples = Samples()
    with backwalk.open(path, symbols) as recording:
        measure = costs(recording)
        for _ in range(rounds):
            samples.add(measure(), partial(print, file=sys.stderr))

    def row(title: str, ours: str, other: str) -> list[str]:
        times = (samples.of(name, unit=" ms", scale=1e3) for name in (ours, other))
        return [title, *times, samples.ratio(ours, other)]

    print_table(
        ["value", "ten hops", "ten `last`", "ratio"],
        [row(title, f"hops {title}", f"last {title}") for title in (NEAR, FAR)],
    )
    print_table(
        ["register", "its last write", "a replay since then", "ratio"],
        [row("XMM7 at `start_kernel`", "old", "replay")],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as name:
        guest, path = Guest(Path(name)), Path(name, "run.db")
        seconds_to_run(*record(path), *guest.machine("story=1 jobs=fork:20"))
        print_costs(path, guest.symbols, rounds)


if __name__ == "__main__":
    main()
