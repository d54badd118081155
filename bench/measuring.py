"""Stopwatches, and tables of medians."""

import re
import statistics
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

TIMEOUT_SECONDS = 1800
TIMES = "\N{MULTIPLICATION SIGN}"
# The end of a phase. The kernel's banner has an @ too, in a mail address.
MARK = re.compile(rb"(?<!\w)@([a-z]+)\b")


def seconds_for(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def seconds_to_run(*command: str | Path) -> float:
    quiet = subprocess.DEVNULL
    return seconds_for(
        lambda: subprocess.run(
            command, stdin=quiet, stdout=quiet, stderr=quiet, timeout=TIMEOUT_SECONDS, check=True
        )
    )


def peak_megabytes(pid: int) -> float:
    """The most that a process has had resident. It is 0 once the process has ended."""
    try:
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    except OSError:
        return 0
    return int(found[1]) * 1024 / 1e6 if found else 0


def engines_of(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for children in lists for child in children.read_text().split()]


def phases_of(*command: str) -> dict[str, float]:
    """The seconds of each phase that a guest marks on its console, and the engine's megabytes."""
    phases, since = {"megabytes": 0.0}, time.perf_counter()
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet) as process:
        watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
        watchdog.start()
        for line in process.stdout or ():
            if mark := MARK.search(line):
                now = time.perf_counter()
                phases[mark[1].decode()], since = now - since, now
                peaks = map(peak_megabytes, engines_of(process.pid))
                phases["megabytes"] = max(phases["megabytes"], *peaks, 0)
        watchdog.cancel()
    if process.returncode or "boot" not in phases:
        raise SystemExit(f"this failed: {' '.join(command)}")
    return phases


def percentile_99(samples: Sequence[float]) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[-1]


def _digits(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def spread(samples: Sequence[float], unit: str = "") -> str:
    """The median, and the least and the most."""
    median = f"{_digits(statistics.median(samples))}{unit}"
    extremes = f" ({_digits(min(samples))} to {_digits(max(samples))})"
    return median + extremes * (len(samples) > 1)


class Samples:
    """One number for each name in each round."""

    def __init__(self) -> None:
        self._rounds: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, found: Iterable[tuple[str, float]], report: Callable[[str], object]) -> None:
        for name, value in found:
            report(f"{name}: {value:.4g}")
            self._rounds[name].append(value)

    def of(self, name: str, unit: str = " s", scale: float = 1) -> str:
        return spread([value * scale for value in self._rounds[name]], unit)

    def __contains__(self, name: str) -> bool:
        return name in self._rounds

    def ratios(self, name: str, to: str) -> list[float]:
        """Taken within each round, so that they hold where the machine's speed drifts."""
        pairs = zip(self._rounds[name], self._rounds[to], strict=True)
        return [one / other for one, other in pairs]

    def ratio(self, name: str, to: str) -> str:
        return spread(self.ratios(name, to), TIMES)


def print_table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for cells in (heads, ["---"] * len(heads), *rows):
        print(f"| {' | '.join(cells)} |")
    print()
