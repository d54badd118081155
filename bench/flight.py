"""The file and the memory of a flight recorder under Linux. It prints Markdown."""

import argparse
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from machines import BACKWALK, Guest
from measuring import engines_of, peak_megabytes, print_table

ROWS = 10


def megabytes(path: str) -> str:
    with suppress(OSError):
        return f"{Path(path).stat().st_size / 1e6:.0f} MB"
    return "none"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=90)
    parser.add_argument("--keep", default="10s")
    parser.add_argument("--load", choices=("busy", "half", "tenth"), default="busy")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        path = f"{scratch}/run.db"
        machine = Guest(Path(scratch)).machine(f"quiet jobs={options.load}:{2 * options.seconds}")
        limits = ["--keep", options.keep, "--timeout", str(options.seconds + 5)]
        command, quiet = [BACKWALK, "record", "-o", path, *limits, "--"], subprocess.DEVNULL
        with subprocess.Popen([*command, *machine], stdin=quiet, stdout=quiet) as recorder:
            for row in range(1, ROWS + 1):
                time.sleep(options.seconds / ROWS)
                if recorder.poll() is not None:
                    sys.exit("the recorder ended early")
                memory = sum(map(peak_megabytes, [recorder.pid, *engines_of(recorder.pid)]))
                sizes = megabytes(path), megabytes(f"{path}-wal"), f"{memory:.0f} MB"
                rows.append([f"{row * options.seconds / ROWS:.0f} s", *sizes])
        subprocess.run([BACKWALK, "verify", path], stdout=sys.stderr, check=True)
    print_table([f"`--keep {options.keep}`, after", "the file", "its WAL", "peak memory"], rows)


if __name__ == "__main__":
    main()
