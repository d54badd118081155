"""What --encrypt costs, beside the same work with no encryption. It prints Markdown."""

import argparse
import os
import resource
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from machines import BACKWALK, Guest
from measuring import Samples, print_table, seconds_for, seconds_to_run

from backwalk.encryption.keys import Key

JOBS = "jobs=hash:1,fork:300"
WAYS = {"plain": [], "encrypted": ["--encrypt"]}
TITLES = {"record": "`record`", "info": "`info`"}


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measured(name: str, *arguments: str | Path) -> Iterator[tuple[str, float]]:
    before = cpu_seconds_of_children()
    yield f"{name} wall", seconds_to_run(BACKWALK, *arguments)
    yield f"{name} CPU", cpu_seconds_of_children() - before


def one_way(guest: Guest, path: Path, way: str) -> Iterator[tuple[str, float]]:
    options = "--force", "-o", str(path), *WAYS[way]
    yield from measured(f"{way} record", "record", *options, "--", *guest.machine(JOBS))
    yield from measured(f"{way} info", "info", path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    samples, report = Samples(), partial(print, file=sys.stderr)
    with tempfile.TemporaryDirectory() as name:
        guest, key_file = Guest(Path(name)), Path(name, "key")
        key_file.write_text("a pass phrase\n")
        os.environ["BACKWALK_KEY_FILE"] = str(key_file)
        for number in range(options.rounds):
            for way in sorted(WAYS, reverse=bool(number % 2)):
                samples.add(one_way(guest, Path(name, "run.db"), way), report)
            samples.add([("key", seconds_for(partial(Key.derived_from, b"a guess")))], report)
    rows = (
        [
            title,
            samples.of(f"plain {command} CPU"),
            *(
                samples.ratio(f"encrypted {command} {clock}", f"plain {command} {clock}")
                for clock in ("CPU", "wall")
            ),
        ]
        for command, title in TITLES.items()
    )
    print_table(["command", "plain, CPU time", "encrypted, CPU time", "wall time"], rows)
    print(f"Deriving the key takes {samples.of('key')}.")


if __name__ == "__main__":
    main()
