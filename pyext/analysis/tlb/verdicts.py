"""The stale-TLB finder's last pass. See replay/engine/passes/stale/verdicts.h."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Protocol

from ...engine.client import Engine
from ...engine.messages import Case, Culprit, Suspect, VerdictQuestion, Verdicts
from ...engine.protocol import NEVER, Access, StaleVerdict
from ...store import Store
from ...text.progress import progress_bar
from ...x86.entries import PAGE_SIZE_BIT, PteChange
from ...x86.tlb import Loss
from .first_uses import FirstUse


@dataclass(frozen=True, slots=True)
class StaleUse:
    """An access through a TLB entry that no longer agrees with the page tables.

    At `time`, the instruction at `rip` accessed `vaddr`. `cached` is the leaf entry as the TLB held
    it, and `current` is the last value that a walk finds at that time. `change` is the store that
    made the translation stale. `flushed` is the time at which the translation then left the TLB, or
    None if it never did. `stack_words` are words from the stack at that store, which Backwalk uses
    to group the uses by the code that caused them.
    """

    time: int
    rip: int
    cr3: int
    vaddr: int
    access: Access
    lost: Loss
    cached: int
    current: int
    change: PteChange
    verdict: StaleVerdict
    flushed: int | None
    # As in `Culprit`. They tell the callers of one function apart without a replay for each store.
    stack_words: tuple[int, ...] = field(kw_only=True, compare=False)

    def __repr__(self) -> str:
        in_hex = (f"{name}={getattr(self, name):#x}" for name in "rip vaddr cached current".split())
        words = (f"{name}={str(getattr(self, name))!r}" for name in ("access", "lost", "verdict"))
        return (
            f"StaleUse(time={self.time}, {', '.join([*in_hex, *words])}, flushed={self.flushed}, "
            f"change={self.change!r})"
        )


class Allocator(Protocol):
    """What is known of how the guest's kernel frees frames."""

    # Where each function starts and ends that writes to a frame's descriptor only to free it.
    @property
    def freeing_code(self) -> list[tuple[int, int]]: ...

    def descriptor(self, frame: int) -> tuple[int, int]:
        """Its physical address and its size, which is 0 if there is none."""


class _Plan:
    """What the engine is told of each interval, and which intervals it must replay."""

    def __init__(
        self, store: Store, blamed: list[tuple[FirstUse, Culprit | None]], allocator: Allocator
    ) -> None:
        last_use = {
            (culprit.change, use.suspect.translation[0], use.suspect.frame): use.interval
            for use, culprit in blamed
            if culprit
        }
        numbers = {case: n for n, case in enumerate(sorted(last_use, key=lambda c: c[0].time))}
        self.cases: defaultdict[int, list[Case]] = defaultdict(list)
        reach = dict.fromkeys(store.intervals, -1)
        for case in numbers:
            change, page, frame = case
            interval = store.interval_at(change.time)
            self.cases[interval].append(
                Case(change.time, change.by, page, *allocator.descriptor(frame))
            )
            reach[interval] = max(reach[interval], last_use[case])
        reaches = zip(reach, accumulate(reach.values(), max), strict=True)
        self.needed = [interval for interval, until in reaches if until >= interval]
        self.blamed: defaultdict[int, list[tuple[FirstUse, Culprit | None]]] = defaultdict(list)
        self.bindings: defaultdict[int, list[tuple[Suspect, int, int]]] = defaultdict(list)
        for use, culprit in blamed:
            number = NEVER
            if culprit:
                number = numbers[culprit.change, use.suspect.translation[0], use.suspect.frame]
            self.blamed[use.interval].append((use, culprit))
            self.bindings[use.interval].append((use.suspect, use.time, number))

    def next_needed(self, after: int) -> int | None:
        at = bisect_left(self.needed, after + 1)
        return self.needed[at] if at < len(self.needed) else None


def _changes_page_size(store: PteChange) -> bool:
    return store.level > 1 and bool((store.old ^ store.new) & PAGE_SIZE_BIT)


def _uses_in(reply: Verdicts, blamed: list[tuple[FirstUse, Culprit | None]]) -> Iterator[StaleUse]:
    for time, rip, cr3, vaddr, access, lost, cached, current, binding, verdict in reply.uses:
        first, culprit = blamed[binding]
        assert culprit
        # A kernel that remaps its own stack with large pages, as 32-bit Linux does, has to write
        # there before it can flush. The frames stay the same, and nobody has cleared a dirty bit.
        is_own_write = verdict is StaleVerdict.OWN and lost is Loss.DIRTY
        if is_own_write and first.flushed is not None and _changes_page_size(culprit.change):
            verdict = StaleVerdict.IN_FLIGHT
        yield StaleUse(
            *(time, rip, cr3, vaddr, access, lost, cached, current),
            *(culprit.change, verdict, first.flushed),
            stack_words=culprit.stack_words,
        )


def judge(
    store: Store,
    engine: Engine,
    blamed: list[tuple[FirstUse, Culprit | None]],
    allocator: Allocator,
    guest_ended: bool,
    most: int,
) -> list[StaleUse]:
    """Past the stores and their uses, it replays on only while a writer's flush is in doubt."""
    plan = _Plan(store, blamed, allocator)
    found: list[StaleUse] = []
    code = allocator.freeing_code
    previous, interval = None, plan.next_needed(-1)
    with progress_bar("Judging the stores", len(store.intervals)) as advance:
        while interval is not None:
            is_last = interval == store.intervals[-1]
            question = VerdictQuestion(
                interval=interval,
                is_first=previous is None,
                has_skipped=previous != interval - 1,
                is_last=is_last,
                guest_ended=guest_ended,
                most=most,
                freeing_code=code,
                cases=plan.cases[interval],
                bindings=plan.bindings[interval],
            )
            reply = engine.stale_verdicts(question)
            found += _uses_in(reply, plan.blamed[interval])
            for number in reply.unflushed:
                found[number] = replace(found[number], verdict=StaleVerdict.UNFLUSHED)
            advance(interval - (store.intervals.start if previous is None else previous))
            previous = interval
            goes_on = reply.in_doubt and not is_last
            interval = interval + 1 if goes_on else plan.next_needed(interval)
    return found
