"""The stalls of a hunt's recording, as text."""

from collections.abc import Iterator
from textwrap import indent

from ..hunt.hunting import bookmark_of
from ..hunt.runs import USUAL_TURN, Outcome
from ..hunt.wording import duration
from ..machine import Machine
from .backtraces import backtrace_listing

# Enough to get from a lock's or a list's function to the code that called it.
_FRAMES = 3


def _lines(outcome: Outcome, machine: Machine) -> Iterator[str]:
    schedule = outcome.order.schedule
    if not outcome.stalled:
        yield "The run fails with no stall."
    for number, stalled in enumerate(outcome.stalled, 1):
        machine.seek(stalled.time)
        length = duration(stalled.ns)
        yield f"{bookmark_of(number)}: at time {stalled.time}, CPU {stalled.cpu} waits {length} in"
        yield indent(backtrace_listing(machine.backtrace()[:_FRAMES]), "  ")
    if schedule.turn != USUAL_TURN and len(machine.cpus) > 1:
        yield f"The CPUs take turns of about {2 * schedule.turn:,} steps, not {2 * USUAL_TURN:,}."


def stalls_listing(outcome: Outcome, machine: Machine) -> str:
    return "\n".join(_lines(outcome, machine))
