"""The KVM recorder against plain KVM, in the AMD lab. It prints Markdown.

The guest times itself, by the lab's clock, which counts the emulated host's instructions. So these
are ratios of work done, and not those of hardware, where an exit costs far more than its handler.
"""

import argparse
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from machines import BACKWALK, BENCH, TITLES, Guest, stock_qemu
from measuring import Samples, print_table, seconds_to_run

from backwalk.host.installed import FIRMWARE

JOBS = {"cpu": 100, "fork": 200, "mmap": 200, "populate": 100}
# The compiler would lengthen the boot, so it has a guest of its own.
COMPILING = {"compile": 3}
PHASES = ("boot", *JOBS, *COMPILING)
# The file's writer catches up with the boot before the first job.
REST = {"idle": 4}
RUNS = {
    "plain": "KVM",
    "bare": "recording without A/D",
    "record": "recording",
}
CAUSES = {
    "io_exits": "port",
    "mmio_exits": "MMIO",
    "pf_taken": "nested fault",
    "irq_exits": "host interrupt",
    "irq_window_exits": "interrupt window",
    "halt_exits": "HLT",
    "invlpg": "INVLPG",
}


def commands(counts: dict[str, int], scratch: Path) -> dict[str, str]:
    jobs = ",".join(f"{name}:{count}" for name, count in (REST | counts).items())
    guest = Guest(scratch)
    if counts is COMPILING:
        guest.add_compiler()
    guest.kernel = Path(shutil.copy(guest.kernel, scratch))
    machine = [*guest.machine(f"quiet no_timer_check jobs={jobs}"), "-vga", "none"]
    machine += ["-name", "debug-threads=on"]
    binary, *board = stock_qemu(shutil.copytree(FIRMWARE, scratch / "firmware"))
    # The recorder hides KVM's paravirtual features too.
    board += ["-accel", "kvm", "-cpu", "qemu64,kvm=off"]
    qemu = shlex.join([str(shutil.copy(binary, scratch)), *board, *machine])
    record = "backwalk record --force --accel kvm --no-follow -o {}.db -- " + shlex.join(machine)
    return {
        "plain": qemu,
        "bare": "env BACKWALK_BENCH_WITHOUT_PAGING=1 " + record.format("bare"),
        "record": record.format("record"),
    }


def in_lab(run: str, command: str, phases: list[str], scratch: Path) -> Iterator[tuple[str, float]]:
    script = shutil.copy(BENCH / "guest" / "count-exits.sh", scratch)
    lab = [BACKWALK, "lab", "--share", str(scratch), "--timeout", "3000"]
    lab += ["--no-module"] * (run == "plain")
    said = subprocess.check_output(
        [*lab, "--", "sh", script, *shlex.split(command)], cwd=scratch, text=True, errors="replace"
    )
    if f"@{phases[-1]}" not in said:
        sys.exit(f"this failed in the lab: {command}")
    whole: dict[str, float] = {}
    before: tuple[float, Counter[str]] = 0, Counter()
    for phase, seconds, counters in re.findall(r"^@([a-z]+) ?([0-9.]*) \|(.*)", said, re.MULTILINE):
        uptime, *pairs = counters.split()
        counts = Counter({name: int(count) for name, count in (p.split(":") for p in pairs)})
        writing = (counts["writer"] - before[1]["writer"]) / 1e9
        if phase in phases:
            # The guest's own clock misses the firmware and the kernel's unpacking.
            whole[phase] = float(uptime) - before[0] if phase == "boot" else float(seconds)
            yield f"{run} alone {phase}", whole[phase] - writing
            for cause in ("exits", *CAUSES):
                yield f"{run} {phase} {cause}", counts[cause] - before[1][cause]
        elif phase in REST and "boot" in phases:
            whole["boot"] += writing
        before = float(uptime), counts
    yield from ((f"{run} {phase}", seconds) for phase, seconds in whole.items())


def timing(scratch: Path) -> Iterator[tuple[str, float]]:
    """Outside the lab, on one core. `info` opens the file, which times its events."""
    one_core = ["taskset", "-c", "0", BACKWALK]
    yield "timing", seconds_to_run(*one_core, "info", scratch / "record.db")
    yield "replay", seconds_to_run(*one_core, "verify", scratch / "record.db")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    rounds = parser.parse_args().rounds
    samples, report = Samples(), partial(print, file=sys.stderr)
    for counts, phases in [(JOBS, ["boot", *JOBS]), (COMPILING, [*COMPILING])] * rounds:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            for run, command in commands(counts, scratch).items():
                samples.add(in_lab(run, command, phases, scratch), report)
            if counts is JOBS:
                samples.add(timing(scratch), report)
    ratios = {
        "recording": ("record", "plain"),
        "without the file's writer": ("record alone", "plain"),
        "against recording without A/D": ("record", "bare"),
    }
    print_table(
        ["workload", RUNS["plain"], *ratios],
        (
            [
                TITLES[phase],
                samples.of(f"plain {phase}"),
                *(
                    samples.ratio(f"{one} {phase}", f"{other} {phase}")
                    for one, other in ratios.values()
                ),
            ]
            for phase in PHASES
        ),
    )
    print_table(
        ["workload", "run", "all exits", *CAUSES.values()],
        (
            [
                TITLES[phase],
                title,
                *(samples.of(f"{run} {phase} {c}", "") for c in ("exits", *CAUSES)),
            ]
            for phase in PHASES
            for run, title in RUNS.items()
        ),
    )
    print(f"Timing the events costs {samples.ratio('timing', 'replay')} a later replay.")


if __name__ == "__main__":
    main()
