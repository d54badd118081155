"""What drives cost a recorder, and how long `backwalk disk` takes. It prints Markdown."""

import argparse
import os
import resource
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from machines import BACKWALK, BENCH
from measuring import TIMEOUT_SECONDS, print_table

import backwalk

sys.path.insert(0, str(BENCH.parent / "tests"))

from rig import scribbler
from rig.kernels import compiled

SIZE = 256 << 20
POOL = 64 << 10


def cpu_seconds(*command: object) -> float:
    def used() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before, quiet = used(), subprocess.DEVNULL
    words = [*map(str, command)]
    done = subprocess.run(
        words, stdin=quiet, stdout=quiet, stderr=quiet, timeout=TIMEOUT_SECONDS, check=False
    )
    if done.returncode > 1:  # the guest ends with 1
        sys.exit(f"this failed: {' '.join(words)}")
    return used() - before


def writing(kernel: Path, folder: Path, start: bytes, more: list[str]) -> list[str]:
    run = scribbler.prepared(folder, start)
    machine = [*scribbler.machine_for(kernel, run), *more]
    cpu_seconds(BACKWALK, "record", "--force", "-o", run.path, "--", *machine)
    with backwalk.open(run.path) as recording:
        writes = list(recording.events("disk-write"))
    with closing(sqlite3.connect(run.path)) as db:
        [(in_rows,)] = db.execute("SELECT sum(length(data)) FROM disks")
    written = sum(one.length or 0 for one in writes)
    making = cpu_seconds(
        BACKWALK, "disk", run.path, "--base", run.image, "--force", "-o", folder / "out"
    )
    return [
        f"{written / 1e6:.0f} MB",
        f"{sum(one.size for one in writes) / written:.2%}",
        f"{in_rows / written:.2%}",
        f"{making:.1f} s",
    ]


def starting(kernel: Path, folder: Path, size: int, filled: int) -> float:
    run = scribbler.prepared(folder, scribbler.content(0))
    with run.image.open("ab") as image:
        while image.tell() < filled:
            image.write(run.start)
    os.truncate(run.image, size)
    machine = scribbler.machine_for(kernel, run)
    return cpu_seconds(BACKWALK, "record", "--force", "-o", run.path, "--", *machine)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=150)
    noise = scribbler.content(parser.parse_args().rounds, SIZE, longest=128)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kernel = compiled("scribbler", 4, folder)
        cases = {
            "zeros": (noise[:POOL].ljust(SIZE, b"\0"), []),
            "noise": (noise, []),
            "noise, with `-snapshot`": (noise, ["-snapshot"]),
        }
        heads = ["the image has", "written", "in events", "in rows", "`disk`"]
        print_table(heads, [[case, *writing(kernel, folder, *how)] for case, how in cases.items()])
        images = {"4 MiB": (4 << 20, 0), "100 GiB, sparse": (100 << 30, 0)}
        images["100 GiB, with 4 GiB of data"] = 100 << 30, 4 << 30
        rows = [[case, f"{starting(kernel, folder, *how):.2f} s"] for case, how in images.items()]
        print_table(["the image", "recording a guest that ends at once"], rows)


if __name__ == "__main__":
    main()
