"""The stale-TLB finder's last pass. See replay/engine/passes/stale/verdicts.h."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import NamedTuple, Protocol

from ...engine.client import Engine
from ...engine.messages import Case, Suspect, VerdictQuestion, Verdicts
from ...engine.protocol import NEVER, Access, StaleVerdict
from ...store import Store
from ...text.progress import progress_bar
from ...x86.entries import PAGE_SIZE_BIT, PteChange
from ...x86.tlb import Loss
from .blame import Blame
from .first_uses import FirstUse


@dataclass(frozen=True, slots=True)
class StaleUse:
    """An access through a TLB entry that no longer agrees with the page tables.

    At `time`, the instruction at `rip` on the CPU `cpu` accessed `vaddr`. `cached` is the entry as
    that CPU held it, and `current` is the last value that a walk finds at that time. `change` is
    the store that made the translation stale. `flushed` is the time at which the translation then
    left the TLB, or None if it never did. If the stale entry was one of an upper level, `table` is
    the physical address of the page table that it led to. `stack_words` are words from the stack at
    the store, which Backwalk uses to group the uses by the code that caused them.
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
    cpu: int
    table: int | None
    # As in `Culprit`. They tell the callers of one function apart without a replay for each store.
    stack_words: tuple[int, ...] = field(kw_only=True, compare=False)

    def __repr__(self) -> str:
        in_hex = (f"{name}={getattr(self, name):#x}" for name in "rip vaddr cached current".split())
        words = (f"{name}={str(getattr(self, name))!r}" for name in ("access", "lost", "verdict"))
        table = [] if self.table is None else [f"table={self.table:#x}"]
        return (
            f"StaleUse(time={self.time}, cpu={self.cpu}, {', '.join([*in_hex, *table, *words])}, "
            f"flushed={self.flushed}, "
            f"change={self.change!r})"
        )


class Allocator(Protocol):
    """What is known of how the guest's kernel frees frames."""

    # Where each function starts and ends that writes to a frame's descriptor only to free it.
    @property
    def freeing_code(self) -> list[tuple[int, int]]: ...

    def descriptor(self, frame: int, /) -> tuple[int, int]:
        """Its physical address and its size, which is 0 if there is none."""


_Blamed = list[tuple[FirstUse, Blame | None]]


class _CaseKey(NamedTuple):
    change: PteChange
    page: int
    cpu: int
    is_table: bool
    frame: int


def _key_of(suspect: Suspect, blame: Blame) -> _CaseKey:
    frame = suspect.frame if blame.table is None else blame.table
    is_table = blame.table is not None
    return _CaseKey(blame.culprit.change, suspect.cached_page, suspect.cpu, is_table, frame)


def _case_for(key: _CaseKey, allocator: Allocator) -> Case:
    store = key.change
    changes_page_size = store.level > 1 and bool((store.old ^ store.new) & PAGE_SIZE_BIT)
    return Case(
        *(store.time, store.by, store.entry, changes_page_size, key.page, key.cpu, key.is_table),
        *allocator.descriptor(key.frame),
    )


class _Plan:
    """What the engine is told of each interval, and which intervals it must replay."""

    def __init__(self, store: Store, blamed: _Blamed, allocator: Allocator) -> None:
        keys = [blame and _key_of(use.suspect, blame) for use, blame in blamed]
        last_use = {key: use.interval for key, (use, _) in zip(keys, blamed, strict=True) if key}
        numbers = {key: n for n, key in enumerate(sorted(last_use, key=lambda k: k.change.time))}
        self.cases: defaultdict[int, list[Case]] = defaultdict(list)
        reach = dict.fromkeys(store.intervals, -1)
        for case in numbers:
            interval = store.interval_at(case.change.time)
            self.cases[interval].append(_case_for(case, allocator))
            reach[interval] = max(reach[interval], last_use[case])
        reaches = zip(reach, accumulate(reach.values(), max), strict=True)
        self.needed = [interval for interval, until in reaches if until >= interval]
        self.blamed: defaultdict[int, _Blamed] = defaultdict(list)
        self.bindings: defaultdict[int, list[tuple[Suspect, int, int, int]]] = defaultdict(list)
        for key, (use, blame) in zip(keys, blamed, strict=True):
            number = numbers[key] if key else NEVER
            flushed = NEVER if use.flushed is None else use.flushed
            self.blamed[use.interval].append((use, blame))
            self.bindings[use.interval].append((use.suspect, use.time, number, flushed))

    def next_needed(self, after: int) -> int | None:
        at = bisect_left(self.needed, after + 1)
        return self.needed[at] if at < len(self.needed) else None


def _uses_in(reply: Verdicts, blamed: _Blamed) -> Iterator[StaleUse]:
    for time, rip, cr3, vaddr, access, lost, cached, current, binding, verdict in reply.uses:
        first, blame = blamed[binding]
        assert blame
        yield StaleUse(
            *(time, rip, cr3, vaddr, access, lost, cached, current),
            *(blame.culprit.change, verdict, first.flushed, first.suspect.cpu, blame.table),
            stack_words=blame.culprit.stack_words,
        )


def judge(
    store: Store,
    engine: Engine,
    blamed: _Blamed,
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
