"""`backwalk verify`."""

from contextlib import closing
from pathlib import Path

import click

from ..analysis.verify import Verdict
from ..analysis.verify import verify as verify_store
from ..errors import DamageError, ReplayError
from ..jobs.following import await_recording
from ..recorder import completion
from ..store import Store
from ..text.notation import printable
from .options import (
    follow_option,
    jobs_option,
    recording_argument,
    scheduler_option,
)
from .output import EXIT_UNSOUND


class _Tally:
    """Counts what is replayed, and prints each failure once, as soon as it is known."""

    def __init__(self) -> None:
        self.steps = self.intervals = self.sound = self.dropped = 0
        self._reached: int | None = None
        self._shown: set[str] = set()

    def note(self, verdict: Verdict) -> None:
        self.steps += verdict.end - verdict.start
        self.intervals += verdict.end > verdict.start
        self.sound += verdict.end > verdict.start and not verdict.failure
        self.dropped += 0 if self._reached is None else verdict.start - self._reached
        self._reached = verdict.end
        if verdict.failure:
            self.show(verdict.failure)

    def show(self, failure: ReplayError) -> None:
        if str(failure) not in self._shown:
            self._shown.add(str(failure))
            print(printable(str(failure)), flush=True)


@click.command()
@recording_argument
@jobs_option
@scheduler_option
@follow_option
def verify(path: str, jobs: int | None, scheduler: str | None, follow: bool) -> int:
    """Replay a whole recording, and check that it does what the guest did."""
    failures: list[ReplayError]
    tally = _Tally()
    if follow:
        await_recording(Path(path))
    try:
        with closing(Store(path)) as store:
            completion.catch_up(store)
            failures = verify_store(store, jobs, follow, tally.note, scheduler)
            if not failures:
                intervals = f"{tally.intervals} interval{'s' * (tally.intervals != 1)}"
                print(f"ok: {tally.steps} steps in {intervals} replay as recorded")
            if tally.dropped:
                print(
                    f"{tally.dropped} steps were dropped by the flight recorder before their turn"
                )
            if (patched := store.fact("patched_bytes")) is not None:
                print(f"{patched} bytes of saved flags and FPU padding are patched at checkpoints")
    except DamageError as damage:
        failures = [damage]
    for failure in failures:
        tally.show(failure)
    if spans := _joined([failure.affected for failure in failures if failure.affected]):
        listed = ", ".join(f"{span.start} to {span.stop}" for span in spans)
        rest = "all other intervals replay as recorded" if tally.sound else "no interval is left"
        print(f"affected: times {listed}; {rest}")
    return EXIT_UNSOUND if failures else 0


def _joined(spans: list[range]) -> list[range]:
    joined: list[range] = []
    for span in sorted(spans, key=lambda span: span.start):
        if joined and span.start <= joined[-1].stop:
            joined[-1] = range(joined[-1].start, max(span.stop, joined[-1].stop))
        else:
            joined.append(span)
    return joined
