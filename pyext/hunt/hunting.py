"""A whole hunt: sets up its engines, searches, and leaves the failure as a recording."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ..encryption import keyring
from ..encryption.keys import Key
from ..engine.protocol import Purpose, RunEnd
from ..errors import ArgumentError, Error
from ..jobs.scheduling import NO_JOBS
from ..recorder import drafts
from ..recorder.arguments import Plan, plan, split_program, without_accelerators
from ..recorder.ending import EndedBy, Texts
from ..recorder.options import options_of
from ..store import Store
from ..store.bookmarks import Bookmarks
from ..text.progress import CountingBar
from .crew import Crew
from .guest import Guest
from .hunter import Hunters
from .runs import Outcome
from .search import Search
from .wording import duration, how_it_ended, last_words


@dataclass(frozen=True)
class Settings:
    output: Path
    qemu_arguments: Sequence[str]
    texts: Texts
    seed: int
    runs: int | None = None
    timeout: float | None = None
    steps: int | None = None
    jobs: int | None = None
    scheduler: str | None = None
    force: bool = False
    encrypt: bool = False


def bookmark_of(stall_number: int) -> str:
    return f"stall-{stall_number}"


def _plan_in_software(qemu_arguments: Sequence[str]) -> Plan:
    """A hunt counts steps, so it runs in software whatever the arguments prefer."""
    program, rest = split_program(qemu_arguments)
    words = [word for option in without_accelerators(options_of(rest)) for word in option.words()]
    return plan([program, *words] if program else words, "tcg")


def _crew(settings: Settings, guest: Guest, here: Hunters, stack: ExitStack) -> Crew:
    if settings.scheduler is None:
        crew = Crew(here.run, settings.jobs or len(os.sched_getaffinity(0)), settings.timeout)
    elif settings.jobs:
        raise ArgumentError(NO_JOBS)
    else:
        from .dask_hunters import DaskHunters  # importing Dask takes a second

        there = stack.enter_context(closing(DaskHunters(guest, settings.scheduler)))
        crew = Crew(there.run, there.jobs, settings.timeout)
    return stack.enter_context(closing(crew))


def _record(settings: Settings, failure: Outcome, here: Hunters, key: Key | None) -> Outcome:
    output = settings.output
    with drafts.create(output, settings.qemu_arguments, "tcg", {}, key):
        try:
            recorded = here.run(replace(failure.order, purpose=Purpose.RECORD))
        finally:
            drafts.remove(output)
        end = recorded.verdict.end
        drafts.note_ending(output, EndedBy.FAIL if end is RunEnd.TEXT else EndedBy(end.value))
    if (recorded.verdict, recorded.digest) != (failure.verdict, failure.digest):
        raise Error(
            f"the failing run went otherwise when it was made again for {output}, "
            "so this machine cannot be rewound exactly"
        )
    with closing(Store(output)) as store:
        for number, stalled in enumerate(recorded.stalled, 1):
            Bookmarks(store)[bookmark_of(number)] = stalled.time
    return recorded


def hunt(settings: Settings, notify: Callable[[str], None], bar: CountingBar) -> Outcome | None:
    """Returns the recorded failure, or None. Ctrl-C and the timeout cut the shrinking short."""
    planned = _plan_in_software(settings.qemu_arguments)
    guest = Guest.of(planned, settings.texts, settings.seed)
    drafts.check_output(settings.output, planned, settings.force)
    if settings.encrypt and settings.scheduler:
        raise ArgumentError("a cluster would see the guest in clear: leave out --scheduler")
    key = keyring.new_key(str(settings.output)) if settings.encrypt else None
    with keyring.holding(key), ExitStack() as stack:
        here = stack.enter_context(closing(Hunters(guest, settings.output.absolute(), key)))
        crew = _crew(settings, guest, here, stack)
        search = Search(guest, crew, settings.steps)
        notify(
            f"hunting with --seed {settings.seed}, on {crew.jobs} engine" + "s" * (crew.jobs > 1)
        )
        try:
            with bar("booting", None):
                first = search.make_first_run()
        except TimeoutError:
            raise Error(
                "the time that --timeout allows ran out in the boot or in the first run; "
                "`backwalk record` shows what the guest does"
            ) from None
        if not search.failure:
            notify(f"with no stall, a run passes in {first.steps:,} steps")
            _search(search, settings, notify, bar)
        if not search.failure:
            return None
        words = f". {last_words(search.failure)}" if search.failure.verdict.text is None else ""
        notify(f"run {search.runs:,} failed: {how_it_ended(search.failure)}{words}")
        try:
            with bar("shrinking", None) as advance:
                search.shrink(advance)
        except (TimeoutError, KeyboardInterrupt):
            notify("the shrinking was cut short, so some of the stalls may not matter")
        with bar("recording", None):
            crew.finish()
            return _record(settings, search.failure, here, key)


def _search(
    search: Search, settings: Settings, notify: Callable[[str], None], bar: CountingBar
) -> None:
    began = time.monotonic()
    try:
        with suppress(TimeoutError), bar("runs", settings.runs and settings.runs - 1) as advance:
            search.search(settings.runs, advance)
    finally:
        seconds = time.monotonic() - began
        pace = f"in {duration(seconds * 1e9)}, {search.runs / seconds:.1f} a second"
        places = f"with stalls at {len(search.places):,} different instructions"
        notify(f"{search.runs - bool(search.failure):,} runs passed {pace}, {places}")
