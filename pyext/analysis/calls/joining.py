"""Has the intervals' calls listed in parallel, and finds the ends of those that outlast their own.

See replay/engine/passes/calls/calls.h. An interval is replayed only if its summary allows a hooked
entry, or the instructions on either side of an open call's return address. So a call can miss the
reuse of its stack by other code, but never by code that would return to the same place.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future
from contextlib import closing
from functools import cache, partial
from typing import Protocol

from ...engine.client import Engine
from ...engine.hooks import NO_ORC, CallParts, Hook, OpenCall, OrcLayout, hook_list, needs_no_replay
from ...engine.messages import TriggerSpec
from ...engine.pool import EnginePool
from ...engine.protocol import NEVER, StopReason
from ...store import Store
from ...text.progress import progress_bar

# A call takes about a kilobyte in Python.
MOST_CALLS = 5_000_000

Work = Callable[[Engine], CallParts]


class Memory(Protocol):
    """Remembers the engine's answers. A key stands for one question, given the same hooks."""

    def get(self, key: str) -> CallParts | None: ...

    def put(self, key: str, parts: CallParts) -> None: ...


def spans_that_may_run(
    engine: Engine, span: range, code: Iterable[tuple[int, range]], most: int = NEVER
) -> list[range]:
    """The parts of a span, each within one interval, that may run an address at its times."""
    specs = [TriggerSpec(StopReason.BREAKPOINT, at, 1, False, None, times) for at, times in code]
    found = engine.stop_candidates(span.start, span.stop, most, [], engine.triggers(specs))
    return [range(*part) for part in found]


class Join:
    """`parts` gives the calls in no order. Then leave out those whose times are `repeats`."""

    def __init__(
        self,
        store: Store,
        hooks: Sequence[Hook],
        jobs: int | None,
        orc: OrcLayout = NO_ORC,
        memory: Memory | None = None,
    ) -> None:
        self.repeats: set[int] = set()
        self._store, self._hooks, self._memory = store, hooks, memory
        self._hook_list = cache(lambda numbers: hook_list(((n, hooks[n]) for n in numbers), orc))
        self._pool = EnginePool(store.path, jobs)
        self._ahead: dict[range, Future[CallParts]] = {}
        # By slot and space.
        self._open: dict[tuple[int, int], list[OpenCall]] = {}
        self._returns: list[Future[CallParts]] = []

    def _ask(self, key: str, work: Work) -> Future[CallParts]:
        memory = self._memory
        if memory and (known := memory.get(key)):
            done: Future[CallParts] = Future()
            done.set_result(known)
            return done

        def work_and_remember(engine: Engine) -> CallParts:
            parts = work(engine)
            if memory:
                memory.put(key, parts)
            return parts

        return self._pool.submit(work_and_remember)

    def _begin(self, span: range) -> None:
        if span not in self._ahead:
            hooks = self._hook_list(
                tuple(
                    number
                    for number, hook in enumerate(self._hooks)
                    if hook.times.start < span.stop and span.start < hook.times.stop
                )
            )
            work = partial(Engine.calls, span=span, hooks=hooks, most=MOST_CALLS)
            self._ahead[span] = self._ask(f"{span.start}-{span.stop}", work)

    def _close(self, parts: CallParts) -> Generator[CallParts, None, None]:
        for slot, space, time, number in parts.doubtful_entries():
            if any(call.hook == number for call in self._open.get((slot, space), ())):
                self.repeats.add(time)
        for place in list(self._open):
            if not (use := parts.first_use(*place)):
                continue
            for call in self._open.pop(place):
                hook = self._hooks[call.hook]
                returns = 0 != use.target == call.return_address and use.time <= hook.gone
                if not returns or needs_no_replay(hook.readings):
                    yield CallParts.of_one(call, hook.readings, use if returns else None)
                else:
                    its = self._hook_list((call.hook,))
                    work = partial(Engine.read_call, time=use.time, hook=its, returned=call.record)
                    self._returns.append(self._ask(f"{call.time}+{call.hook}", work))
        for call in parts.open_calls():
            if call.time not in self.repeats:
                self._open.setdefault((call.slot, call.space), []).append(call)

    def _may_end_in(self, planner: Engine, span: range) -> list[range]:
        code = {
            ((call.return_address - before) % 2**64, range(self._hooks[call.hook].gone))
            for calls in self._open.values()
            for call in calls
            for before in (0, 1)
        }
        return spans_that_may_run(planner, span, code, self._pool.jobs) if code and span else []

    def parts(self, span: range, horizon: int, what: str) -> Generator[CallParts, None, None]:
        """Calls begin in `span`, and are followed until the checkpoint at `horizon`."""
        entries = {(hook.address, hook.times) for hook in self._hooks}
        with self._pool, closing(Engine(self._store.path)) as planner:
            needed = deque(spans_that_may_run(planner, range(span.start, horizon), entries))
            reached = span.start
            with progress_bar(what, len(needed)) as advance:
                while True:
                    gap = range(reached, needed[0].start if needed else horizon)
                    coming = self._may_end_in(planner, gap)
                    coming += (needed[n] for n in range(min(len(needed), 2 * self._pool.jobs)))
                    if not coming:
                        break
                    for one in coming:
                        self._begin(one)
                    if needed and needed[0] == coming[0]:
                        needed.popleft()
                        advance(1)
                    parts, reached = self._ahead.pop(coming[0]).result(), coming[0].stop
                    yield parts
                    yield from self._close(parts)
            for job in self._returns:
                yield job.result()
        for calls in self._open.values():
            for call in calls:
                yield CallParts.of_one(call, self._hooks[call.hook].readings, None)
