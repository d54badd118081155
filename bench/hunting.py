"""How fast `hunt` finds six races, against repeating their tests in QEMU. It prints Markdown."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from machines import BACKWALK, BENCH, stock_qemu
from measuring import TIMEOUT_SECONDS, Samples, engines_of, peak_megabytes, print_table

import linux_guest

sys.path.append(str(BENCH.parent / "tests"))

from rig.racy import BUGS, FAILED, PASSED, STARTS, Racy, built_racy

# A test takes milliseconds, so a guest that prints nothing for this long has hung.
SILENCE_SECONDS = 20


def _hunt(racy: Racy, module: str, *options: str) -> list[str]:
    texts = ["--from-console", STARTS, "--pass", PASSED, *(f"--fail={text}" for text in FAILED)]
    output = ["-o", str(racy.folder / "bug.db"), "--force"]
    return [BACKWALK, "hunt", *output, *texts, *options, "--", *racy.machine(module)]


def one_hunt(racy: Racy, module: str, seed: int) -> Iterator[tuple[str, float]]:
    command = _hunt(racy, module, f"--seed={seed}", f"--timeout={TIMEOUT_SECONDS}")
    seen = {}
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout or ():
            seen[line] = time.perf_counter()

    def when(pattern: str) -> tuple[re.Match[str], float]:
        return next((found, at) for line, at in seen.items() if (found := re.search(pattern, line)))

    _, booted = when("with no stall")
    found, failed = when(r"run ([\d,]+) failed")
    runs = int(found[1].replace(",", ""))
    yield f"{module} runs", runs
    yield f"{module} found", failed - booted
    yield f"{module} recorded", when("recorded the failure")[1] - booted
    yield f"{module} stalls", sum(line.startswith("stall-") for line in seen)


def repeats_in_qemu(qemu: list[str], racy: Racy, module: str, most: int) -> tuple[int, bool]:
    """How often the test ran in one boot, with a thread for each CPU, and if it then failed."""
    log = racy.folder / "console"
    quiet = subprocess.DEVNULL
    with (
        log.open("wb") as console,
        subprocess.Popen(
            [*qemu, *racy.machine(module, most)], stdin=quiet, stdout=console
        ) as guest,
    ):
        size = -1
        while guest.poll() is None and size < (size := log.stat().st_size):
            with suppress(subprocess.TimeoutExpired):
                guest.wait(SILENCE_SECONDS)
        guest.kill()
    text = log.read_text(errors="replace")
    return text.count(STARTS), text.count(PASSED) < most


def endurance(racy: Racy, seconds: int) -> None:
    """A fixed twin, for the pace and for the memory."""
    command = _hunt(racy, "sensor_fixed", "--seed=1", f"--timeout={seconds}")
    rows = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        for part in range(1, 6):
            time.sleep(seconds / 5.2)
            engines = statistics.mean(map(peak_megabytes, engines_of(process.pid)))
            own = peak_megabytes(process.pid)
            rows.append([f"{part * seconds / 5.2:,.0f} s", f"{engines:.0f} MB", f"{own:.0f} MB"])
        said = process.communicate()[1]
    print_table(["after", "each engine's peak", "Python's peak"], rows)
    print(*re.findall(r"[\d,]+ runs passed.*", said))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="how many seeds")
    parser.add_argument("--repeats", type=int, default=20_000, help="the most tests in QEMU")
    parser.add_argument("--seconds", type=int, default=60, help="how long the fixed twin runs")
    parser.add_argument("--qemu", help="another QEMU than the unpatched build")
    options, samples = parser.parse_args(), Samples()
    qemu = [options.qemu] if options.qemu else stock_qemu()
    rows = []
    with tempfile.TemporaryDirectory() as name:
        racy = built_racy(linux_guest.prepare(), Path(name), [*BUGS, "sensor_fixed"])
        for module, bug in BUGS.items() if options.rounds else ():
            for seed in range(1, options.rounds + 1):
                samples.add(one_hunt(racy, module, seed), partial(print, file=sys.stderr))
            repeats, has_failed = repeats_in_qemu(qemu, racy, module, options.repeats)
            rows.append(
                [
                    *(bug, samples.of(f"{module} runs", ""), samples.of(f"{module} found")),
                    *(samples.of(f"{module} recorded"), samples.of(f"{module} stalls", "")),
                    f"{repeats:,}" if has_failed else f"no failure in {repeats:,}",
                ]
            )
        heads = ["runs to the failure", "found after", "recorded after", "stalls", "runs in QEMU"]
        print_table(["bug", *heads], rows)
        endurance(racy, options.seconds)


if __name__ == "__main__":
    main()
