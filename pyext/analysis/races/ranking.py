"""Tells the races that look like bugs from those that look meant, and puts the likeliest first."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from math import log2
from typing import NamedTuple

from ...engine.messages import Racer, RacingPair
from ...engine.protocol import AccessTrait, PairTrait
from .race import Benign

# A pair that is this near to a stall, in the stalled CPU's steps, is never called benign.
_AT_STALL = 64
# Further from a stall than this, a pair has nothing to do with it.
_NEAR_STALL = 4096
# A store of Linux's that races so often with Linux's own reads is meant to.
_ROUTINE = 3


class Candidate(NamedTuple):
    """The most telling of all the pairs that two instructions make, and how many those are."""

    pair: RacingPair
    times_seen: int
    benign: Benign | None
    score: float


def writes(racer: Racer) -> bool:
    return AccessTrait.WRITES in racer.traits


def is_near_stall(pair: RacingPair) -> bool:
    return pair.steps_from_stall <= _NEAR_STALL


def is_at_stall(pair: RacingPair) -> bool:
    return pair.steps_from_stall <= _AT_STALL


def is_interleaved(pair: RacingPair) -> bool:
    return PairTrait.INTERLEAVED in pair.traits


def loses_update(pair: RacingPair) -> bool:
    return all(
        {AccessTrait.UPDATES, AccessTrait.CHANGES} <= racer.traits
        for racer in (pair.first, pair.second)
    )


def _are_increments(pair: RacingPair) -> bool:
    """Such as two of `incl counter`. Linux's bit locks mix those with locked ones on purpose."""
    return all(
        {AccessTrait.READS, AccessTrait.WRITES} <= racer.traits
        and AccessTrait.LOCKED not in racer.traits
        for racer in (pair.first, pair.second)
    )


def _changes_nothing(pair: RacingPair) -> bool:
    is_seen = AccessTrait.CHANGES in pair.first.traits and AccessTrait.READS in pair.second.traits
    return not (is_seen or AccessTrait.CHANGES in pair.second.traits or is_interleaved(pair))


def _synchronises(pair: RacingPair) -> Benign | None:
    if any(AccessTrait.SPINS in racer.traits for racer in (pair.first, pair.second)):
        return Benign.WAITING
    if PairTrait.ON_ATOMIC in pair.traits and not loses_update(pair):
        return Benign.ATOMIC
    return Benign.SAME_VALUE if _changes_nothing(pair) else None


class _Judge:
    def __init__(self, pairs: Sequence[RacingPair], is_linuxs: Callable[[int], bool]) -> None:
        self._is_linuxs = is_linuxs
        # By the address of a store: how often it races with Linux's own code.
        self._with_linux: Counter[int] = Counter()
        for pair in filter(self._is_within_linux, pairs):
            for rip in {racer.rip for racer in (pair.first, pair.second) if writes(racer)}:
                self._with_linux[rip] += pair.times_seen

    def _is_within_linux(self, pair: RacingPair) -> bool:
        return self._is_linuxs(pair.first.rip) and self._is_linuxs(pair.second.rip)

    def _is_linuxs_way(self, pair: RacingPair) -> bool:
        """Also a module's read of what Linux itself reads without a lock, such as jiffies."""
        if loses_update(pair) and (is_interleaved(pair) or _are_increments(pair)):
            return False
        stores = [racer.rip for racer in (pair.first, pair.second) if writes(racer)]
        is_routine = all(self._with_linux[rip] >= _ROUTINE for rip in stores)
        return is_routine or (self._is_within_linux(pair) and not is_interleaved(pair))

    def candidate(self, pair: RacingPair, times_seen: int) -> Candidate:
        benign = _synchronises(pair) or (Benign.LINUX if self._is_linuxs_way(pair) else None)
        score = (
            max(0, log2(_NEAR_STALL / (1 + pair.steps_from_stall)))
            + 4 * is_interleaved(pair)
            + 3 * loses_update(pair)
            + 1 * (writes(pair.first) and writes(pair.second))
            + 3 * (not self._is_within_linux(pair))
            - 5 * bool(benign)
            - min(3, log2(times_seen) / 2)
        )
        return Candidate(pair, times_seen, None if is_at_stall(pair) else benign, score)


def rank(candidate: Candidate) -> tuple[bool, float, int, int, int, int]:
    """Lowest first. Of two that are alike, the later one is nearer to a failure."""
    first, second = candidate.pair.first, candidate.pair.second
    order = -second.time, -first.time, second.paddr, first.paddr
    return bool(candidate.benign), -candidate.score, *order


def ranked(pairs: Sequence[RacingPair], is_linuxs: Callable[[int], bool]) -> list[Candidate]:
    """`is_linuxs` says whether an instruction is in Linux's own image, and not in a module."""
    judge, by_code = _Judge(pairs, is_linuxs), defaultdict(list)
    for pair in pairs:
        by_code[frozenset((pair.first.rip, pair.second.rip))].append(pair)
    found = []
    for alike in by_code.values():
        times_seen = sum(pair.times_seen for pair in alike)
        found.append(min((judge.candidate(pair, times_seen) for pair in alike), key=rank))
    return sorted(found, key=rank)
