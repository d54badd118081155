"""The index's first pass: which frames are tables when, and every change while they are.

An interval's survey needs the idle roots at its start, which only the interval before it knows.
So batches of intervals start in parallel from a guess, and the merge goes through them in order
and surveys again whichever interval started from a wrong one. The result is that of a single run.
"""

from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future
from typing import NamedTuple

from ...engine.client import Engine
from ...engine.messages import IdleRoots, TableSurvey
from ...errors import DamageError, ReplayError
from ...jobs.scheduling import Pool, batches
from ...store import Store, unsigned
from .partial import PartialResults

# Longer batches guess less often. Shorter ones balance better, and hold fewer rows in memory.
LONGEST_BATCH = 8


class Survey(NamedTuple):
    """What the engine found in an interval."""

    tables: TableSurvey
    # Where the interval stops replaying. Its changes are then unknown.
    failure: ReplayError | None = None
    # Whether not even its checkpoints can be read, so that all later tables are unknown too.
    is_last: bool = False


def survey_interval(engine: Engine, interval: int, idle: IdleRoots, likely: IdleRoots) -> Survey:
    # Of several exit pages for one root, the engine takes the first that maps. A kernel's is best.
    in_order = sorted(idle, key=lambda root: (root[:2], -unsigned(root[2])))
    try:
        return Survey(engine.survey(interval, in_order, likely=likely))
    except ReplayError as error:
        try:
            return Survey(engine.survey(interval, in_order, replay=False), error)
        except DamageError:
            return Survey(TableSurvey(idle, idle), error, is_last=True)


def _survey_batch(
    engine: Engine, batch: range, idle: IdleRoots, likely: list[IdleRoots]
) -> list[Survey]:
    surveys = []
    for interval, roots in zip(batch, likely, strict=True):
        surveys.append(survey_interval(engine, interval, idle, roots))
        idle = surveys[-1].tables.idle_at_end
    return surveys


def _guess(store: Store, known: IdleRoots, between: range) -> IdleRoots:
    """Guess the idle roots after some intervals: the known ones, and all that were seen since."""
    seen = store.rows(
        "SELECT CAST(address AS INTEGER), CAST(paging AS INTEGER), CAST(exit_page AS INTEGER) "
        "FROM root_sightings WHERE address + paging + exit_page NOT NULL "
        "AND interval >= ? AND interval < ? ORDER BY interval",
        between.start,
        between.stop,
    )
    return frozenset({root[0]: root for root in (*known, *seen)}.values())


def _likely(store: Store, interval: int) -> IdleRoots:
    """The roots whose tables an interval may fill before they are live."""
    return _guess(store, frozenset(), range(interval, interval + 2))


def idle_at_start(store: Store) -> IdleRoots:
    """The roots that may be idle when the recording starts. The engine knows which cannot be."""
    first = store.intervals.start
    seen = _guess(store, frozenset(), range(first)) | _guess(
        store, frozenset(), range(first, first + 1)
    )
    # The exit page of a root that is still in CR3 when an interval ends is just the code that ran
    # then. So also try the most common exit page, which is the scheduler's.
    usual = Counter(exit_page for *_, exit_page in seen).most_common(1)
    return seen | {(*root[:2], exit_page) for root in seen for exit_page, _ in usual}


def _starts_right(store: Store, interval: int, survey: Survey, idle: IdleRoots) -> bool:
    return survey.tables.idle_at_start == idle or interval == store.intervals.start


def _survey_anew(store: Store, pool: Pool, intervals: range, idle: IdleRoots) -> Iterator[Survey]:
    size = LONGEST_BATCH
    while size > 1 and len(intervals) < 4 * pool.jobs * size:
        size //= 2
    waiting = deque(batches(store, intervals, size))
    running: deque[tuple[range, Future[list[Survey]]]] = deque()
    merged = intervals.start
    while waiting or running:
        # With a batch in reserve, an engine that ends early need not wait for the merge.
        while waiting and len(running) < 2 * pool.jobs - 1:
            batch = waiting.popleft()
            between = range(merged, batch.start)
            guess = _guess(store, idle, between) if between else idle
            likely = [_likely(store, interval) for interval in batch]
            running.append((batch, pool.submit_on(batch, _survey_batch, batch, guess, likely)))
        batch, future = running.popleft()
        for interval, guessed in zip(batch, future.result(), strict=True):
            survey, alone = guessed, range(interval, interval + 1)
            if not _starts_right(store, interval, guessed, idle):
                roots = _likely(store, interval)
                survey = pool.submit_on(alone, survey_interval, interval, idle, roots).result()
            idle = survey.tables.idle_at_end
            yield survey
        merged = batch.stop


def survey_all(
    store: Store, pool: Pool, partial: PartialResults, intervals: range, idle: IdleRoots
) -> Iterator[Survey]:
    """Yield each interval's survey, in order. `idle` are the idle roots before the first."""
    while intervals and (kept := partial.get(f"survey-{intervals[0]}")):
        if not _starts_right(store, intervals[0], survey := Survey(TableSurvey(*kept)), idle):
            break
        yield survey
        intervals, idle = intervals[1:], survey.tables.idle_at_end
    for interval, survey in zip(intervals, _survey_anew(store, pool, intervals, idle), strict=True):
        if not survey.failure:
            partial.put(f"survey-{interval}", tuple(survey.tables))
        yield survey
