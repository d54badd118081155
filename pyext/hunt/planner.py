"""Chooses each run's schedule, from the seed and from what earlier runs have learned."""

import math
import random
from collections import defaultdict
from dataclasses import replace
from enum import Enum, auto
from itertools import accumulate, product

from ..engine.protocol import Conflict
from .runs import NO_CODE, USUAL_TURN, Chance, Outcome, Schedule, Stall

# More stalls try more places at once, but each may spoil the order that another needs.
_MOST_STALLS = 12
_SHORTEST_STALL_NS = 2_000
# Linux's watchdogs need 20 seconds, and its drivers' timeouts mostly one or more.
_LONGEST_STALL_NS = 200_000_000
_ALL_STALLS_NS = 600_000_000
# For what the other thread does after its access, such as the rest of a system call.
_MARGIN_NS = 200_000
_SHARE_OF_ANY_LENGTH = 0.2
_SHARE_OF_ORIGINS = 0.7
_LONGEST_DELAY = 30
# A run with shorter turns is mostly switches.
_TURNS = 500, 500_000
# A run that learns is several times slower, and later ones learn little.
_LEARNS_EVERY = 64
# These runs have long stalls, in which a timer that the test would have cancelled comes due.
_WAITS_LONG_EVERY = 8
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
    # No conflict need be known: the stall waits for timers.
    LONG = auto()


class _Deck:
    """Deals each way of each instruction once, before it deals any again."""

    def __init__(self) -> None:
        self.rounds = 0
        self._cards: list[tuple[int, _Way]] = []
        self._dealt = 0

    def add(self, codes: list[int], ways: list[_Way], generator: random.Random) -> None:
        cards = list(product(codes, ways))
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
        self._long_decks: defaultdict[int, _Deck] = defaultdict(_Deck)
        # The schedule under which an instruction showed its worst conflict, if it had stalls.
        self._origins: dict[int, Schedule] = {}
        self._runs = 0
        self.learn(first)

    def learn(self, outcome: Outcome) -> None:
        promoted: dict[int, tuple[Conflict, bool, int]] = {}
        unseen: defaultdict[int, list[int]] = defaultdict(list)
        for chance in outcome.chances:
            known = self._chances.setdefault(chance.code, {})
            worst = next((one.conflict for one in known.values()), -1)
            if chance.is_new and not known:
                unseen[chance.region].append(chance.code)
            if chance.conflict > worst:
                known.clear()
                promoted[chance.code] = Conflict(chance.conflict), chance.is_new, chance.region
            if chance.conflict >= worst and len(known) < _MOST_CHANCES_AT_ONE_CODE:
                known.setdefault((chance.hit, chance.other_code), chance)
        for kind in dict.fromkeys(promoted.values()):
            codes = [code for code, its_kind in promoted.items() if its_kind == kind]
            self._decks[kind].add(codes, [_Way.BEFORE, _Way.SWAP, _Way.AFTER], self._random)
        for region, codes in unseen.items():
            self._long_decks[region].add(codes, [_Way.LONG], self._random)
        if 0 < len((origin := outcome.as_it_happened).stalls) <= _MOST_STALLS:
            self._origins |= dict.fromkeys(promoted, origin)

    def _any_length(self) -> int:
        shortest = self._random.choice([_SHORTEST_STALL_NS, self.longest_ns / 16])
        return _log_uniform(self._random, shortest, self.longest_ns)

    def _any_deck(self) -> _Deck | None:
        # A deck that has been played through gives way to the others.
        shares = [_SHARES[kind[:2]] / (1 + deck.rounds) for kind, deck in self._decks.items()]
        return self._random.choices([*self._decks.values(), None], [*shares, _BLIND_SHARE])[0]

    def _stall(self, deck: _Deck | None) -> Stall:
        if not deck:
            return Stall(NO_CODE, self._random.randrange(self._steps + 1), self._any_length())
        code, way = deck.deal()
        chance = self._random.choice([*self._chances[code].values()])
        ns = min(2 * chance.gap_ns + _MARGIN_NS, _LONGEST_STALL_NS)
        if way is _Way.LONG:
            ns = _LONGEST_STALL_NS
        elif chance.conflict == Conflict.NONE or self._random.random() < _SHARE_OF_ANY_LENGTH:
            ns = self._any_length()
        other_code = chance.other_code if way is _Way.SWAP else NO_CODE
        delay = _log_uniform(self._random, 0.6, _LONGEST_DELAY) if way is _Way.AFTER else 0
        return Stall(code, chance.hit, ns, other_code, delay)

    def _fresh_schedule(self, stalls: list[Stall]) -> Schedule:
        turn = self._random.choice([USUAL_TURN, _log_uniform(self._random, *_TURNS)])
        return Schedule(tuple(stalls), turn, self._random.getrandbits(32))

    def _any_schedule(self) -> Schedule:
        self._runs += 1
        if self._runs % _WAITS_LONG_EVERY == 0 and self._long_decks:
            decks = self._random.choices([*self._long_decks.values()], k=2)
            return self._fresh_schedule([self._stall(deck) for deck in decks])
        stall = self._stall(self._any_deck())
        # Code that only a stall has brought out needs that stall again.
        if (origin := self._origins.get(stall.code)) and self._random.random() < _SHARE_OF_ORIGINS:
            return replace(origin, stalls=(*origin.stalls, stall))
        more = range(_log_uniform(self._random, 1, _MOST_STALLS) - 1)
        return self._fresh_schedule([stall, *(self._stall(self._any_deck()) for _ in more)])

    def schedule(self) -> Schedule:
        """That of the next run."""
        schedule = self._any_schedule()
        totals = accumulate(stall.ns for stall in schedule.stalls)
        return replace(
            schedule, stalls=schedule.stalls[: sum(ns <= _ALL_STALLS_NS for ns in totals)]
        )
