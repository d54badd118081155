"""Replays intervals against the recording's landmarks."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial

from ..engine.client import Engine
from ..engine.pool import EnginePool
from ..errors import ArgumentError, DroppedError, FileDamageError, ReplayError
from ..jobs.following import pool_beside, rounds
from ..jobs.scheduling import NO_FOLLOWING, Pool, batches, open_pool
from ..jobs.stretches import Stretches
from ..store import Store, process_events
from ..store.disks import rows as disk_rows
from ..store.tables.checksums import RECORDED
from ..text.progress import no_progress_bar, progress_bar
from .index import soundness


@dataclass(frozen=True, slots=True)
class Verdict:
    """The result of replaying the interval from `start` to `end`, in `Recording.verify`.

    `failure` is None if the replay did what the guest did.
    """

    start: int
    end: int
    failure: ReplayError | None


def verify_intervals(engine: Engine, spans: list[tuple[int, range]]) -> list[Verdict]:
    """Without the intervals that a flight recorder drops before their turn."""
    verdicts = []
    for interval, span in spans:
        try:
            engine.verify(interval)
        except ReplayError as failure:
            verdicts.append(Verdict(span.start, span.stop, failure))
        except DroppedError:
            continue
        else:
            verdicts.append(Verdict(span.start, span.stop, None))
    return verdicts


def _verdicts_in_batches(store: Store, pool: Pool, intervals: range) -> Iterator[Verdict]:
    waiting = deque(
        (batch, [(number, store.span_of(number)) for number in batch])
        for batch in batches(store, intervals, pool.batch_size)
    )
    running: deque[Future[list[Verdict]]] = deque()
    while waiting or running:
        while waiting and len(running) < 16 * pool.jobs:
            batch, spans = waiting.popleft()
            running.append(pool.submit_on(batch, verify_intervals, spans))
        yield from running.popleft().result()


def _verdicts_in_stretches(
    store: Store, pool: EnginePool, intervals: range, advance: Callable[[int], object]
) -> Iterator[Verdict]:
    """In order, although a later stretch is done at the same time as an earlier one."""
    spans = {number: store.span_of(number) for number in intervals}
    # A follower's newest intervals can wait, and a flight recorder's oldest ones cannot.
    stretches = Stretches(intervals, pool.jobs, oldest_first=store.live)

    def verify_next(engine: Engine) -> tuple[int, list[Verdict]]:
        number = stretches.next_for(engine)
        return number, verify_intervals(engine, [(number, spans[number])])

    early: dict[int, list[Verdict]] = {}
    running: deque[Future[tuple[int, list[Verdict]]]] = deque()
    unsubmitted = len(intervals)
    for due in intervals:
        while due not in early:
            while unsubmitted and len(running) < 16 * pool.jobs:
                running.append(pool.submit(verify_next))
                unsubmitted -= 1
            number, early[number] = running.popleft().result()
            advance(1)
        yield from early.pop(due)


def _all_verdicts(store: Store, pool: Pool, follow: bool) -> Generator[Verdict, None, None]:
    """In order."""
    done = 0
    bar = no_progress_bar if follow else progress_bar
    with bar("Verifying", len(store.intervals)) as advance:
        for _ in rounds(store) if follow else [None]:
            new = range(max(done, store.intervals.start), store.intervals.stop)
            if isinstance(pool, EnginePool):
                yield from _verdicts_in_stretches(store, pool, new, advance)
            else:
                for verdict in _verdicts_in_batches(store, pool, new):
                    advance(1)
                    yield verdict
            done = new.stop
        # A recording of no steps still has a checkpoint to check.
        if not store.intervals:
            spans = [(done, range(store.start, store.end))]
            yield from pool.submit_on(store.intervals, verify_intervals, spans).result()


def _damage_outside_replays(store: Store) -> FileDamageError | None:
    """Checks all that no replay reads."""
    try:
        store.read_index_from(None)
        store.check_authenticity()
        store.check_structure()
        for table in RECORDED.tables:
            store.check_table(table)
        soundness.check(store)
        process_events.kept(store)
        disk_rows.check_all(store)
    except FileDamageError as damage:
        return damage
    return None


def verify(
    store: Store,
    jobs: int | None,
    follow: bool,
    each: Callable[[Verdict], object],
    scheduler: str | None,
) -> list[ReplayError]:
    if follow and scheduler is not None:
        raise ArgumentError(NO_FOLLOWING)
    failures: dict[str, ReplayError] = {}
    damage_outside_replays = cache(partial(_damage_outside_replays, store))
    with (
        pool_beside(store, jobs)
        if scheduler is None
        else open_pool(store, jobs, scheduler) as pool,
        closing(_all_verdicts(store, pool, follow)) as verdicts,
    ):
        for verdict in verdicts:
            each(verdict)
            if failure := verdict.failure:
                # Damage to a checkpoint shows in the intervals on both sides of it.
                first = failures.setdefault(str(failure), failure)
                since = first.affected.start if first.affected else verdict.start
                first.affected = range(since, verdict.end)
            if not store.live:
                damage_outside_replays()  # once, and while the engines are at work
    # That check is one long read, during which a recorder's WAL would grow.
    structure = None if store.live else damage_outside_replays()
    return [*failures.values(), *filter(None, [structure, store.damage])]
