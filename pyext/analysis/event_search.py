"""Lists the events of a span of time. The log has few exceptions, so replays find the rest."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from itertools import islice

from ..engine.client import Engine
from ..engine.pool import EnginePool
from ..errors import ArgumentError, DamageWarning, ReplayError
from ..events import WITH_VECTOR, Event, EventKind, event_kind, vector_number
from ..store import Store
from .cpu_choice import Cpus, chosen_cpus

Kinds = str | Iterable[str] | None
Vectors = int | str | Iterable[int | str] | None


def search(
    store: Store, span: range, kinds: Kinds, vectors: Vectors, jobs: int | None, cpu: Cpus
) -> Iterator[Event]:
    """As `Recording.events`. Bad arguments are refused at once, and the rest is lazy."""
    is_everything = kinds is None and vectors is None
    if kinds is None:
        kinds = EventKind if is_everything else EventKind.EXCEPTION
    wanted = set(map(event_kind, [kinds] if isinstance(kinds, str) else kinds))
    found = _in_order(store, span, wanted, jobs, is_everything)
    if cpus := chosen_cpus(cpu, store.cpus):
        found = (event for event in found if event.cpu in cpus)
    if vectors is None:
        return found
    if not wanted & WITH_VECTOR:
        raise ArgumentError(f"only these kinds have a vector: {', '.join(sorted(WITH_VECTOR))}")
    if isinstance(vectors, str) or not isinstance(vectors, Iterable):
        vectors = [vectors]
    numbers = set(map(vector_number, vectors))
    return (event for event in found if event.vector is None or event.vector in numbers)


def _of_interval(
    engine: Engine, interval: int, kinds: set[EventKind], span: range, forgiving: bool
) -> tuple[Iterator[Event], ReplayError | None]:
    """People look at the log to learn why a replay fails, so a list of everything goes on."""
    replays = EventKind.EXCEPTION in kinds
    try:
        return engine.events(interval, kinds, span, replays), None
    except ReplayError as failure:
        if not forgiving:
            raise
        return engine.events(interval, kinds, span), failure


def _in_order(
    store: Store, span: range, kinds: set[EventKind], jobs: int | None, forgiving: bool
) -> Iterator[Event]:
    if not span:
        return
    intervals = iter(range(store.interval_at(span[0]), store.interval_at(span[-1]) + 1))
    running: deque[Future[tuple[Iterator[Event], ReplayError | None]]] = deque()
    with EnginePool(store.path, jobs if EventKind.EXCEPTION in kinds else 1) as pool:
        while True:
            for interval in islice(intervals, 2 * pool.jobs - len(running)):
                running.append(pool.submit(_of_interval, interval, kinds, span, forgiving))
            if not running:
                return
            events, failure = running.popleft().result()
            if failure:
                message = f"the exceptions of one interval are not listed, since {failure}"
                warnings.warn(message, DamageWarning, stacklevel=2)
            yield from events
