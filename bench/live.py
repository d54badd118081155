"""What a follower costs the recorded guest, and how far it lags. It prints Markdown."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress
from functools import partial
from pathlib import Path

from machines import BACKWALK, TITLES, Guest, record
from measuring import Samples, phases_of, print_table

import backwalk
from backwalk.analysis.index import location
from backwalk.jobs.following import await_recording
from backwalk.store import Store

JOBS = {"hash": 1, "fork": 300, "mmap": 200, "age": 300}
FOLLOWERS = ("verify", "index")
_SAMPLE_SECONDS = 0.25
_QUIET = subprocess.DEVNULL


def follower(name: str, path: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen([BACKWALK, name, "--follow", path], stdout=_QUIET, stderr=_QUIET)


def slowed_phases(guest: Guest, path: Path, name: str) -> Iterator[tuple[str, float]]:
    jobs = ",".join(f"{job}:{count}" for job, count in JOBS.items())
    with follower(name, path) if name in FOLLOWERS else nullcontext() as process:
        phases = phases_of(*record(path), *guest.machine(f"jobs={jobs}"))
        if process:
            if process.poll():
                sys.exit(f"{name} --follow failed")
            process.terminate()
    return ((f"{name} {phase}", phases[phase]) for phase in ("boot", *JOBS))


class Lag:
    """By how many seconds of the guest's life a follower is behind the last checkpoint."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name, self._verified = path, name, 0

    def verify(self) -> None:
        def note(verdict: backwalk.Verdict) -> None:
            self._verified = verdict.end
            if verdict.failure:
                print(verdict.failure, file=sys.stderr)
            if not recording.live:
                raise EOFError

        with backwalk.open(self._path) as recording, suppress(EOFError):
            recording.verify(follow=True, each=note)

    def seconds(self, store: Store) -> float:
        store.read_index_from(store.cached_index)
        reached = self._verified if self._name == "verify" else location.reach(store) or 0
        query = "SELECT elapsed_ns FROM checkpoints WHERE time <= ? ORDER BY time DESC LIMIT 1"
        [(then,)], [(now,)] = store.rows(query, reached), store.rows(query, 2**62)
        return float(now - then) / 1e9


def lags(guest: Guest, path: Path, name: str, job: str, seconds: int) -> list[float]:
    """Samples from the end of the boot until the guest ends."""
    command, found = [*record(path), *guest.machine(f"quiet jobs={job}:{seconds}")], []
    with subprocess.Popen(command, stdin=_QUIET, stdout=subprocess.PIPE, stderr=_QUIET) as recorder:
        await_recording(path)
        lag = Lag(path, name)
        indexer = follower(name, path) if name == "index" else None
        verifier = threading.Thread(target=lag.verify if name == "verify" else None)
        verifier.start()
        next(line for line in recorder.stdout or () if b"@begin" in line)
        with closing(Store(path)) as store:
            while recorder.poll() is None:
                found.append(lag.seconds(store))
                time.sleep(_SAMPLE_SECONDS)
        if indexer:
            indexer.terminate()
            indexer.wait()
        verifier.join()
    return found


def lag_row(guest: Guest, name: str, job: str, seconds: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        found = lags(guest, Path(folder, "run.db"), name, job, seconds)
    fifth = len(found) // 5 or 1
    parts = found[:fifth], found[2 * fifth : 3 * fifth], found[-fifth:]
    busy = "half of the time" if job == "half" else "always"
    return [f"`{name} --follow`", busy, *(f"{statistics.median(part):.1f} s" for part in parts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of the workloads; 0 leaves them out")
    parser.add_argument("--seconds", type=int, default=20, help="of each run under a busy guest")
    parser.add_argument("--half-seconds", type=int, default=60, help="under a half busy guest")
    options, samples = parser.parse_args(), Samples()
    with tempfile.TemporaryDirectory() as scratch:
        guest = Guest(Path(scratch))
        for name in ("alone", *FOLLOWERS) * options.rounds:
            with tempfile.TemporaryDirectory() as folder:
                phases = slowed_phases(guest, Path(folder, "run.db"), name)
                samples.add(phases, partial(print, file=sys.stderr))
        rows = [lag_row(guest, "verify", "half", options.half_seconds)]
        rows += [lag_row(guest, name, "busy", options.seconds) for name in FOLLOWERS]
    if options.rounds:
        print_table(
            ["", "recording alone", *(f"with `{name} --follow`" for name in FOLLOWERS)],
            [
                [
                    TITLES[phase],
                    samples.of(f"alone {phase}"),
                    *(samples.ratio(f"{name} {phase}", f"alone {phase}") for name in FOLLOWERS),
                ]
                for phase in ("boot", *JOBS)
            ],
        )
    print_table(["lag", "the guest is busy", "first fifth", "middle fifth", "last fifth"], rows)


if __name__ == "__main__":
    main()
