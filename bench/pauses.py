"""A checkpoint's pause with 4,096 written pages, at two sizes of RAM. It prints Markdown.

With --kvm it records in the AMD lab, whose clock counts the emulated host's instructions.
"""

import argparse
import shlex
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

from machines import BACKWALK, BENCH
from measuring import TIMEOUT_SECONDS, Samples, print_table

from builder.guests import build_kernel

GUESTS = BENCH.parent / "tests" / "guests"
# The lab's host has 1.5 GiB.
MEGABYTES = (128, 1280)
PAGES = 4096
MACHINE = "-kernel dirty.elf -cpu max -nodefaults -display none -device isa-debug-exit,iobase=0xf4"


def record(scratch: Path, *, kvm: bool) -> None:
    options = "--force --accel kvm --no-follow" if kvm else "--force"
    command = "backwalk" if kvm else shlex.quote(BACKWALK)
    # isa-debug-exit's status for 0 is 1.
    script = "\n".join(
        f"{command} record {options} -o {size}.db -- -m {size} {MACHINE} || [ $? = 1 ]"
        for size in MEGABYTES
    )
    lab = [BACKWALK, "lab", "--share", str(scratch), "--"] if kvm else []
    subprocess.run(
        [*lab, "sh", "-ec", script],
        cwd=scratch,
        stdin=subprocess.DEVNULL,
        stdout=sys.stderr,
        timeout=TIMEOUT_SECONDS,
        check=True,
    )


def median_pause(path: Path) -> float:
    query = """
        SELECT pause_ns FROM checkpoints WHERE id > 0 AND id IN
            (SELECT checkpoint FROM page_versions GROUP BY checkpoint HAVING count(*) >= ?)"""
    with closing(sqlite3.connect(path)) as db:
        return float(statistics.median(ns / 1e9 for (ns,) in db.execute(query, [PAGES])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--kvm", action="store_true")
    options = parser.parse_args()
    samples, report = Samples(), partial(print, file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        sources = [BENCH / "guest" / "dirty.c", GUESTS / "boot.S"]
        build_kernel(sources, scratch / "dirty.elf", "-m64", "-DPAGING=4", f"-I{GUESTS}")
        for _ in range(options.rounds):
            record(scratch, kvm=options.kvm)
            found = ((str(size), median_pause(scratch / f"{size}.db")) for size in MEGABYTES)
            samples.add(found, report)
    small, large = map(str, MEGABYTES)
    title = "under KVM, in the lab" if options.kvm else "in software"
    print_table(
        [f"the pause with {PAGES:,} written pages", f"{small} MiB", "ten times the RAM"],
        [[title, samples.of(small, " ms", 1e3), samples.ratio(large, small)]],
    )


if __name__ == "__main__":
    main()
