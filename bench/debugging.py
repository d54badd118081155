"""What gdb's start and its commands cost: over a long call, and at a hot breakpoint.

It prints Markdown.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from machines import BACKWALK, BENCH, Guest, record
from measuring import TIMEOUT_SECONDS, Samples, print_table, seconds_to_run

import backwalk
from builder.guests import build_kernel

GUESTS = BENCH.parent / "tests" / "guests"
MACHINE = "-m 32 -nic none -display none -device isa-debug-exit,iobase=0xf4".split()
HITS = 100_000
_TIMED = (
    "python import time; began = time.perf_counter(); gdb.execute({!r}); "
    "print('seconds', time.perf_counter() - began, int({}))"
)


def seconds_in_gdb(path: Path, setup: list[str], command: str, proof: str) -> float:
    """In a new session, so that nothing is warm. The Python in `proof` must hold afterwards."""
    script = [word for line in (*setup, _TIMED.format(command, proof)) for word in ("-ex", line)]
    gdb = [BACKWALK, "gdb", str(path), str(path.with_suffix(".elf")), "--", "-nx", "-batch"]
    output = subprocess.check_output([*gdb, *script], text=True, timeout=TIMEOUT_SECONDS)
    found = re.search(r"seconds (\S+) 1\n", output)
    return float(found[1]) if found else sys.exit(f"{command} went wrong:\n{output}")


def costs(path: Path, hits_in_gdb: int) -> Iterator[tuple[str, float]]:
    lines = (GUESTS / "moments.c").read_text().splitlines()
    call = next(n for n, line in enumerate(lines, 1) if "/* the call */" in line)
    for command, start, end in (("next", call, call + 1), ("reverse-next", call + 1, call)):
        proof = f"gdb.selected_frame().find_sal().line == {end}"
        setup = [f"directory {GUESTS}", f"tbreak moments.c:{start}", "continue"]
        yield command, seconds_in_gdb(path, setup, command, proof)
    for side, hits in (("target", HITS), ("host", hits_in_gdb)):
        condition = f"n == {hits - 1}"
        setup = [f"set breakpoint condition-evaluation {side}", "tbreak write_twice", "continue"]
        setup += [f"directory {GUESTS}", f"break hot if {condition}"]
        seconds = seconds_in_gdb(path, setup, "continue", f"gdb.parse_and_eval({condition!r})")
        yield side, seconds * HITS / hits


def starts(path: Path, vmlinux: Path) -> Iterator[tuple[str, float]]:
    """From the command line to the value of a common member, with a cache that begins empty."""
    script = ["-nx", "-batch", "-ex", "print init_task.pid"]
    yield "plain", seconds_to_run("gdb", vmlinux, *script)
    with tempfile.TemporaryDirectory() as cache:
        gdb = ["env", f"BACKWALK_CACHE={cache}", BACKWALK, "gdb", str(path), str(vmlinux)]
        for session in ("first", "second"):
            yield session, seconds_to_run(*gdb, "--at", "end", "--", *script)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--hits-in-gdb", type=int, default=5000, help=f"the time for {HITS} is scaled from these"
    )
    options, samples = parser.parse_args(), Samples()
    with tempfile.TemporaryDirectory() as name:
        path, kernel = Path(name, "moments.db"), Path(name, "moments.elf")
        build_kernel([GUESTS / "moments.c", GUESTS / "boot.S"], kernel, "-m64", "-DPAGING=4")
        command = [*record(path), "-kernel", str(kernel), "-cpu", "max", *MACHINE]
        subprocess.run(command, timeout=TIMEOUT_SECONDS, check=False)
        guest, boot = Guest(Path(name)), Path(name, "boot.db")
        seconds_to_run(*record(boot), *guest.machine())
        for each in (path, boot):
            with backwalk.open(each) as recording:
                recording.build_index()  # or gdb's stub would, beside what is measured
        for _ in range(options.rounds):
            samples.add(costs(path, options.hits_in_gdb), partial(print, file=sys.stderr))
            samples.add(starts(boot, guest.symbols), partial(print, file=sys.stderr))
    print_table(
        ["`print init_task.pid`", "gdb alone", "first session", "second session", "ratio"],
        [["", *map(samples.of, ("plain", "first", "second")), samples.ratio("plain", "second")]],
    )
    in_ms = partial(samples.of, unit=" ms", scale=1e3)
    print_table(
        ["over a call of a million instructions", "`next`", "`reverse-next`", "ratio"],
        [["", in_ms("next"), in_ms("reverse-next"), samples.ratio("reverse-next", "next")]],
    )
    in_gdb = f"in gdb, scaled from {options.hits_in_gdb:,} hits"
    print_table(
        [f"a condition at {HITS:,} hits", "in the stub", in_gdb, "ratio"],
        [["", samples.of("target"), samples.of("host"), samples.ratio("host", "target")]],
    )


if __name__ == "__main__":
    main()
