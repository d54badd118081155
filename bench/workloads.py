"""What recording and replaying cost on each workload, against an unpatched build of the same QEMU.

Rounds are interleaved. It prints a Markdown table of medians, with the least and the most.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from machines import record, stock_qemu
from measuring import MARK, TIMES, Samples, phases_of, print_table, seconds_for, spread
from suite import USUAL, WORKLOADS, Workload

import backwalk

OURS = ("record", "replay")
QEMUS = ("QEMU record", "QEMU replay")


def replayed_phases(path: Path) -> dict[str, float]:
    """One engine replays and checks every step, from one mark on the console to the next."""
    with backwalk.open(path) as recording, recording.replay() as machine:
        times, console = zip(*recording.console_rows(), strict=True)
        machine.take_shortcuts(False)
        phases = {
            mark[1].decode(): seconds_for(partial(machine.run, times[mark.end()]))
            for mark in MARK.finditer(bytes(console))
        }
        machine.run(recording.end)
    return phases


def one_round(
    workload: Workload, machine: list[str], scratch: Path, *, with_qemus: bool
) -> Iterator[tuple[str, float]]:
    qemu, path = [*stock_qemu(), "-accel", "tcg,thread=single", *machine], scratch / "run.db"
    icount = f"shift=auto,rrfile={scratch}/run.log"
    runs = {
        "plain": partial(phases_of, *qemu),
        "record": partial(phases_of, *record(path), *machine),
        "replay": partial(replayed_phases, path),
    }
    if with_qemus:
        runs["QEMU record"] = partial(phases_of, *qemu, "-icount", f"{icount},rr=record")
        runs["QEMU replay"] = partial(phases_of, *qemu, "-icount", f"{icount},rr=replay")
    for who, run in runs.items():
        workload.new_disk(scratch)
        phases = run()
        if workload.mark not in phases:
            raise SystemExit(f"{workload.name} failed its own check, in the run '{who}'")
        yield f"{workload.name} {who}", phases[workload.mark]
    yield f"{workload.name} megabytes", path.stat().st_size / 1e6


def summary(samples: Samples, workloads: Sequence[Workload]) -> list[list[str]]:
    """The mean is taken in each round. The worst is the workload with the highest median."""
    means, worst = [], []
    for who in OURS:
        ratios = [samples.ratios(f"{w.name} {who}", f"{w.name} plain") for w in workloads]
        rounds = zip(*ratios, strict=True)
        means.append(spread([statistics.geometric_mean(one) for one in rounds], TIMES))
        worst.append(spread(max(ratios, key=statistics.median), TIMES))
    return [["**geometric mean**", "", *means, "", "", ""], ["**worst**", "", *worst, "", "", ""]]


def print_results(samples: Samples, workloads: Sequence[Workload]) -> None:
    def row(name: str, title: str) -> list[str]:
        plain = f"{name} plain"
        ours, qemus = (
            [
                samples.ratio(f"{name} {who}", plain) if f"{name} {who}" in samples else ""
                for who in runs
            ]
            for runs in (OURS, QEMUS)
        )
        return [title, samples.of(plain), *ours, samples.of(f"{name} megabytes", " MB"), *qemus]

    heads = ["workload", "plain TCG", "Backwalk records", "replays", "the file"]
    rows = [row(workload.name, workload.title) for workload in workloads]
    print_table([*heads, "QEMU records", "replays"], [*rows, *summary(samples, workloads)])


def main() -> None:
    by_name = {workload.name: workload for workload in WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(by_name)}")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiply the amount of work")
    parser.add_argument("--quick", action="store_true", help="leave out QEMU's record/replay")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave DIR/NAME/run.db there")
    options = parser.parse_args()
    if unknown := set(options.names) - set(by_name):
        parser.error(f"there is no workload {min(unknown)}")
    workloads = [by_name[name] for name in dict.fromkeys(options.names or by_name)]
    samples, report = Samples(), partial(print, file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        folder, machines = (options.keep or Path(name)).absolute(), {}
        for workload in workloads:
            (folder / workload.name).mkdir(parents=True, exist_ok=True)
            machines[workload] = workload.machine(folder / workload.name, options.scale)
        for _ in range(options.rounds):
            for workload, machine in machines.items():
                with_qemus = workload in USUAL and not options.quick
                found = one_round(workload, machine, folder / workload.name, with_qemus=with_qemus)
                samples.add(found, report)
    print_results(samples, workloads)


if __name__ == "__main__":
    main()
