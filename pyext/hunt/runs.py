"""What a hunt orders, and what comes of it. replay/engine/format/hunt.h has the same in C."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..engine.protocol import NEVER, Purpose, RunEnd

# As in an ordinary recording.
USUAL_TURN = 10_000
# In place of an instruction's RAM offset.
NO_CODE = NEVER


class Stall(NamedTuple):
    """Parks a CPU for `ns`, just before the `hit`th run of the instruction at a RAM offset.

    With no `code`, `hit` is a time. Once another CPU has run `other_code`, that one waits instead.
    """

    code: int
    hit: int
    ns: int
    other_code: int = NO_CODE
    # It begins this many steps later.
    delay: int = 0


@dataclass(frozen=True)
class Schedule:
    """A turn of a CPU has between `turn` and three times as many steps."""

    stalls: tuple[Stall, ...] = ()
    turn: int = USUAL_TURN
    turn_seed: int = 0


class Limits(NamedTuple):
    """A run that reaches either has hung. The time is the guest's, and includes its sleep."""

    steps: int
    ns: int


@dataclass(frozen=True)
class Order:
    schedule: Schedule
    limits: Limits
    purpose: Purpose = Purpose.TRY
    # Unless it is 0, translated blocks get random lengths. No outcome may depend on it.
    scramble: int = 0


class Stalled(NamedTuple):
    """A wait that has happened. `number` is its stall's place in the schedule."""

    number: int
    time: int
    cpu: int
    ns: int


class Chance(NamedTuple):
    """An access before which a stall may pay. Its code is new if the boot never ran it."""

    code: int
    hit: int
    other_code: int
    gap_ns: int
    conflict: int
    is_new: bool
    region: int


class Verdict(NamedTuple):
    """How a run ended, and with which text if it printed one."""

    end: RunEnd
    text: str | None = None


@dataclass(frozen=True)
class Outcome:
    order: Order
    verdict: Verdict
    steps: int
    ns: int
    digest: int
    stalled: tuple[Stalled, ...]
    chances: tuple[Chance, ...] = field(repr=False)
    console_end: bytes
    # The digest of the machine after its boot.
    start: int

    @property
    def as_it_happened(self) -> Schedule:
        """The schedule less the stalls that the run never reached."""
        schedule = self.order.schedule
        numbers = dict.fromkeys(one.number for one in self.stalled)
        return replace(schedule, stalls=tuple(schedule.stalls[number] for number in numbers))
