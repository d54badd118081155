"""The work behind `Recording.races`."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

from ...engine.messages import Racer, RacingPair
from ...engine.protocol import Access, AccessTrait
from ...errors import ArgumentError
from ...linux.kernel import Kernel
from ...linux.variables import variable_at
from ...linux.views import KernelReplay
from ...store import Store
from . import ranking
from .race import Benign, Race, RacingAccess
from .ranking import Candidate
from .scanning import racing_pairs
from .waiting import is_waiting_loop

_STALL = re.compile(r"stall-[0-9]+")
_TOP_OF_MEMORY = 0xFFFF_FFFF_8000_0000


class RaceSearch(NamedTuple):
    """`left_out` counts the benign pairs that were not asked for."""

    races: list[Race]
    left_out: int


def _linuxs_code(kernel: Kernel, pairs: Sequence[RacingPair]) -> Callable[[int], bool]:
    if symbols := kernel.symbols():
        return symbols.is_code if symbols.linux_text else lambda _rip: False
    image = range(0)
    if any(pair.first.rip >= _TOP_OF_MEMORY for pair in pairs):
        with suppress(ArgumentError):  # the guest is no Linux that describes itself
            layout = kernel.lives.layout
            image = range(layout.address("_stext"), layout.address("_einittext", "_etext"))
    return image.__contains__


class _Sides:
    """Visits the accesses of these pairs, in the order of time."""

    def __init__(self, kernel: Kernel, machine: KernelReplay, pairs: Sequence[RacingPair]) -> None:
        self.accesses: dict[Racer, RacingAccess] = {}
        self.variables: dict[Racer, str | None] = {}
        self.waiting: set[Racer] = set()
        vaddrs = {pair.second: pair.vaddr for pair in pairs}
        for racer in sorted({*vaddrs, *(pair.first for pair in pairs)}, key=lambda one: one.time):
            machine.seek(racer.time)
            stack = machine.backtrace()
            if racer in vaddrs:
                self.variables[racer] = variable_at(
                    kernel.files, machine, vaddrs[racer], racer.size
                )
            if not ranking.writes(racer) and is_waiting_loop(machine):
                self.waiting.add(racer)
            machine.seek(racer.time + 1)
            self.accesses[racer] = RacingAccess(
                *(racer.time, racer.cpu, racer.rip, racer.paddr, racer.size),
                access=Access.WRITE if ranking.writes(racer) else Access.READ,
                locked=AccessTrait.LOCKED in racer.traits,
                value=int.from_bytes(machine.peek(racer.paddr, racer.size, True), "little"),
                stack=tuple(stack),
            )

    def judged_again(self, candidate: Candidate) -> Candidate:
        pair = candidate.pair
        waits = self.waiting & {pair.first, pair.second} and not ranking.is_at_stall(pair)
        return candidate._replace(benign=Benign.WAITING) if waits else candidate

    def race(self, candidate: Candidate, stalls: Mapping[int, str]) -> Race:
        pair = candidate.pair
        stall = stalls[pair.stall] if pair.stall and ranking.is_near_stall(pair) else None
        return Race(
            self.accesses[pair.first],
            self.accesses[pair.second],
            pair.vaddr,
            self.variables[pair.second],
            candidate.times_seen,
            stall,
            pair.steps_from_stall if stall else None,
            ranking.is_interleaved(pair),
            ranking.loses_update(pair),
            candidate.benign,
        )


def find(
    store: Store,
    kernel: Kernel,
    replay: Callable[[], KernelReplay],
    bookmarks: Mapping[str, int],
    span: range,
    with_benign: bool,
    jobs: int | None,
) -> RaceSearch:
    if store.cpus < 2:
        raise ArgumentError(
            "finding races needs a recording of several CPUs, and this one has one: "
            "record with -smp 2"
        )
    stalls = {time: name for name, time in bookmarks.items() if _STALL.fullmatch(name)}
    pairs = racing_pairs(store, span, [time for time in stalls if time in span], jobs)
    candidates = ranking.ranked(pairs, _linuxs_code(kernel, pairs))
    wanted = [one for one in candidates if with_benign or not one.benign]
    with closing(replay()) as machine:
        sides = _Sides(kernel, machine, [one.pair for one in wanted])
    judged = sorted(map(sides.judged_again, wanted), key=ranking.rank)
    races = [sides.race(one, stalls) for one in judged if with_benign or not one.benign]
    return RaceSearch(races, len(candidates) - len(races))
