"""What a scrolling text screen costs the recorder, in CPU time and in bytes. It prints Markdown."""

import argparse
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from machines import BENCH, SAME_BOARD, record
from measuring import TIMEOUT_SECONDS, Samples, print_table

from backwalk.host.installed import ENGINE, FIRMWARE
from builder.guests import LINKER_SCRIPT, build_kernel

LINES = 1000
MACHINE = "-m 32 -nic none -display none -serial none -device isa-debug-exit,iobase=0xf4".split()


def cpu_seconds(*command: str | Path) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(command, capture_output=True, timeout=TIMEOUT_SECONDS, check=False)
    if done.returncode != 1:  # isa-debug-exit's status for 0
        raise SystemExit(done.stderr.decode())
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def one_round(scratch: Path) -> Iterator[tuple[str, float]]:
    """Each figure is the difference from a guest that prints nothing."""
    path, costs = scratch / "run.db", []
    for lines in (0, LINES):
        machine = ["-kernel", str(scratch / f"{lines}.elf"), *MACHINE]
        plain = cpu_seconds(ENGINE, "-L", FIRMWARE, *SAME_BOARD, *machine)
        costs.append((plain, cpu_seconds(*record(path), *machine), path.stat().st_size))
    for name, idle, busy in zip(("plain", "recorded", "bytes"), *costs, strict=True):
        yield name, (busy - idle) / LINES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, samples = parser.parse_args().rounds, Samples()
    with tempfile.TemporaryDirectory() as name:
        sources = [BENCH / "guest" / "scroll.c", LINKER_SCRIPT.with_name("boot.S")]
        for lines in (0, LINES):
            build_kernel(sources, Path(name) / f"{lines}.elf", "-m64", f"-DLINES={lines}")
        for _ in range(rounds):
            samples.add(one_round(Path(name)), lambda line: print(line, file=sys.stderr))
    times = [samples.of(name, " ms", 1000) for name in ("plain", "recorded")]
    row = [*times, samples.ratio("recorded", "plain"), samples.of("bytes", "")]
    print_table(["not recorded", "recorded", "ratio", "bytes in the file"], [row])


if __name__ == "__main__":
    main()
