"""Chooses each run's schedule, from the seed and from what earlier runs have learned."""

import math
import random
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto
from itertools import product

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


class _Way(Enum):
    """How a stall orders its access and the one that conflicts with it."""

    # The other comes first, and so does all that follows it.
    BEFORE = auto()
    # The other comes first, and this one at once after it.
    SWAP = auto()
    # This one comes first, and the other before what follows this one.
    AFTER = auto()


class _Deck:
    """Deals each way of each instruction once, before it deals any again."""

    def __init__(self) -> None:
        self.rounds = 0
        self._cards: list[tuple[int, _Way]] = []
        self._dealt = 0

    def add(self, codes: list[int], generator: random.Random) -> None:
        cards = list(product(codes, _Way))
        generator.shuffle(cards)
        self._cards += cards

    def deal(self) -> tuple[int, _Way]:
        if self._dealt == len(self._cards):
            self.rounds, self._dealt = self.rounds + 1, 0
        self._dealt += 1
        return self._cards[self._dealt - 1]


class Planner:
    """The same calls, in the same order, give the same schedules."""

    def __init__(self, seed: int, first: Outcome) -> None:
        self._random = random.Random(seed)
        self._steps = first.steps
        # A stall of this length lets the other CPUs do all that they would do without this one.
        self.longest_ns = min(max(first.ns, 16 * _SHORTEST_STALL_NS), _LONGEST_STALL_NS)
        # For each instruction, those with its worst conflict, by their hit and their other code.
        self._chances: dict[int, dict[tuple[int, int], Chance]] = {}
        # A small module gets a deck of its own, and so is not lost among a kernel's accesses.
        self._decks: defaultdict[tuple[Conflict, bool, int], _Deck] = defaultdict(_Deck)
        self.learn(first.chances)

    def learn(self, chances: Iterable[Chance]) -> None:
        promoted = {}
        for chance in chances:
            known = self._chances.setdefault(chance.code, {})
            worst = next((one.conflict for one in known.values()), -1)
            if chance.conflict > worst:
                known.clear()
                promoted[chance.code] = Conflict(chance.conflict), chance.is_new, chance.region
            if chance.conflict >= worst and len(known) < _MOST_CHANCES_AT_ONE_CODE:
                known.setdefault((chance.hit, chance.other_code), chance)
        for kind in dict.fromkeys(promoted.values()):
            codes = [code for code, its_kind in promoted.items() if its_kind == kind]
            self._decks[kind].add(codes, self._random)

    def _any_length(self) -> int:
        shortest = self._random.choice([_SHORTEST_STALL_NS, self.longest_ns / 16])
        return _log_uniform(self._random, shortest, self.longest_ns)

    def _stall(self) -> Stall:
        # A deck that has been played through gives way to the others.
        shares = [_SHARES[kind[:2]] / (1 + deck.rounds) for kind, deck in self._decks.items()]
        [deck] = self._random.choices([*self._decks.values(), None], [*shares, _BLIND_SHARE])
        if not deck:
            return Stall(NO_CODE, self._random.randrange(self._steps + 1), self._any_length())
        code, way = deck.deal()
        chance = self._random.choice([*self._chances[code].values()])
        ns = min(2 * chance.gap_ns + _MARGIN_NS, _LONGEST_STALL_NS)
        if chance.conflict == Conflict.NONE or self._random.random() < _SHARE_OF_ANY_LENGTH:
            ns = self._any_length()
        other_code = chance.other_code if way is _Way.SWAP else NO_CODE
        delay = _log_uniform(self._random, 0.6, _LONGEST_DELAY) if way is _Way.AFTER else 0
        return Stall(code, chance.hit, ns, other_code, delay)

    def schedule(self) -> Schedule:
        stalls: list[Stall] = []
        for _ in range(_log_uniform(self._random, 1, _MOST_STALLS)):
            stall = self._stall()
            if stall.ns + sum(one.ns for one in stalls) <= _ALL_STALLS_NS:
                stalls.append(stall)
        turn = self._random.choice([USUAL_TURN, _log_uniform(self._random, *_TURNS)])
        return Schedule(tuple(stalls), turn, self._random.getrandbits(32))
