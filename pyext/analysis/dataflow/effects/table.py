"""What an effect is, and the table of the instructions that do more than compute a result."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ..cells import GENERAL, Cell, low_bytes
from ..hops import HopKind
from ..step import Step

# The cells of an operand, or the name of a register whose values are not followed.
Input = list[Cell] | str


class Effect(NamedTuple):
    """Each target is a copy of the source at the same index, or is made here if that is None.

    `made` says how. With an extension, such bytes belong to the hop of the copied ones below them.
    """

    targets: Sequence[Cell]
    sources: Sequence[Cell | None]
    made: HopKind = HopKind.COMPUTED
    inputs: Sequence[Input] = ()
    port: int | None = None


# It returns None to leave the instruction to arithmetic.py.
Rule = Callable[[Step], list[Effect] | None]
RULES: dict[str, Rule] = {}


def rule(names: str | Iterable[str]) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split() if isinstance(names, str) else names, function))
        return function

    return register


def _widened(targets: list[Cell]) -> list[Cell]:
    """A write to a 32-bit register clears the upper half."""
    is_half = len(targets) == 4 and targets[0][0] in GENERAL
    return low_bytes(targets[0][0], 8) if is_half else targets


def copied(targets: list[Cell], sources: Sequence[Cell | None], signed: bool = False) -> Effect:
    """A shorter source is extended, and a longer one is cut."""
    whole = _widened(targets)
    taken = list(sources[: len(targets)])
    taken += [None] * (len(whole) - len(taken))
    if signed and len(sources) < len(targets):
        return Effect(whole, taken, HopKind.SIGN_EXTENDED, [[one for one in sources if one]])
    return Effect(whole, taken, HopKind.ZERO_EXTENDED)


def computed(targets: list[Cell], *inputs: Input) -> Effect:
    whole = _widened(targets)
    return Effect(whole, [None] * len(whole), HopKind.COMPUTED, inputs)
