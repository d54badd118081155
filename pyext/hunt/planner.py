"""Chooses each run's schedule, from the seed and from what earlier runs have learned."""

import math
import random
from collections.abc import Iterable

from ..engine.protocol import Conflict
from .runs import NO_CODE, USUAL_TURN, Chance, Outcome, Schedule, Stall

# More stalls try more places at once, but each may spoil the order that another needs.
_MOST_STALLS = 12
_SHORTEST_STALL_NS = 2_000
# Linux's watchdogs need 20 seconds, and its drivers' timeouts mostly one or more.
_LONGEST_STALL_NS = 200_000_000
_ALL_STALLS_NS = 500_000_000
# For what the other thread does after its access, such as the rest of a system call.
_MARGIN_NS = 200_000
_SHARE_OF_ANY_LENGTH = 0.2
_LONGEST_DELAY = 30
# A run with shorter turns is mostly switches.
_TURNS = 500, 500_000
# A run that learns is several times slower, and later ones learn little.
_LEARNS_EVERY = 64
# The most runs that may be under way at once without knowing each other's outcome.
_LONGEST_LAG = 512

# The share of the stalls for each kind of instruction: by its worst conflict, and by whether it is
# new. The code under test is likeliest to be what the boot never ran.
_SHARES = {
    (Conflict.RACING, True): 40,
    (Conflict.RACING, False): 12,
    (Conflict.ATOMIC, True): 25,
    (Conflict.ATOMIC, False): 5,
    (Conflict.ORDERED, True): 8,
    (Conflict.ORDERED, False): 2,
    (Conflict.NONE, True): 3,
}
# And of those at a random time, which also serve where nothing was seen to be shared.
_BLIND_SHARE = 5
_MOST_CHANCES_AT_ONE_CODE = 16


def learns(run: int) -> bool:
    return run % _LEARNS_EVERY == 0 or (8 <= run < _LEARNS_EVERY and run & run - 1 == 0)


def last_known(run: int) -> int:
    """A run's schedule depends on the outcomes up to this run's, however many are in already."""
    return max(run // 2, run - _LONGEST_LAG)


def _log_uniform(generator: random.Random, low: float, high: float) -> int:
    return round(math.exp(generator.uniform(math.log(low), math.log(high))))


class Planner:
    def __init__(self, seed: int, first: Outcome) -> None:
        self._seed = seed
        self._steps = first.steps
        # A stall of this length lets the other CPUs do all that they would do without this one.
        self.longest_ns = min(max(first.ns, 16 * _SHORTEST_STALL_NS), _LONGEST_STALL_NS)
        # For each instruction, those with its worst conflict, by their hit and their other code.
        self._chances: dict[int, dict[tuple[int, int], Chance]] = {}
        self._kinds: dict[tuple[int, bool], list[list[Chance]]] = {}
        self.learn(first.chances)

    def learn(self, chances: Iterable[Chance]) -> None:
        for chance in chances:
            known = self._chances.setdefault(chance.code, {})
            worst = next(iter(known.values()), chance).conflict
            if chance.conflict > worst:
                known.clear()
            if chance.conflict >= worst and len(known) < _MOST_CHANCES_AT_ONE_CODE:
                known.setdefault((chance.hit, chance.other_code), chance)
        self._kinds = {}
        for known in self._chances.values():
            alike = list(known.values())
            self._kinds.setdefault((alike[0].conflict, alike[0].is_new), []).append(alike)

    def _any_length(self, generator: random.Random) -> int:
        shortest = generator.choice([_SHORTEST_STALL_NS, self.longest_ns / 16])
        return _log_uniform(generator, shortest, self.longest_ns)

    def _stall(self, generator: random.Random) -> Stall:
        shares = [_SHARES[Conflict(conflict), is_new] for conflict, is_new in self._kinds]
        [kind] = generator.choices([*self._kinds.values(), []], [*shares, _BLIND_SHARE])
        if not kind:
            return Stall(NO_CODE, generator.randrange(self._steps + 1), self._any_length(generator))
        chance = generator.choice(generator.choice(kind))
        stall = Stall(
            chance.code, chance.hit, min(2 * chance.gap_ns + _MARGIN_NS, _LONGEST_STALL_NS)
        )
        if chance.conflict < Conflict.ATOMIC or generator.random() < _SHARE_OF_ANY_LENGTH:
            stall = stall._replace(ns=self._any_length(generator))
        return generator.choice(
            [
                # The other access comes just before this one, and so does all that follows it.
                stall,
                # This one comes just after the other, and before all that follows that.
                stall._replace(other_code=chance.other_code),
                # The other comes soon after this one, and before what follows this one.
                stall._replace(delay=_log_uniform(generator, 0.6, _LONGEST_DELAY)),
            ]
        )

    def schedule(self, run: int) -> Schedule:
        generator = random.Random(f"{self._seed} {run}")
        stalls: dict[int, Stall] = {}
        for number in range(_log_uniform(generator, 1, _MOST_STALLS)):
            stall = self._stall(generator)
            if stall.ns + sum(one.ns for one in stalls.values()) <= _ALL_STALLS_NS:
                stalls[~number if stall.code == NO_CODE else stall.code] = stall
        turn = generator.choice([USUAL_TURN, _log_uniform(generator, *_TURNS)])
        return Schedule(tuple(stalls.values()), turn, generator.getrandbits(32))
