"""How runs ended, in words."""

from collections.abc import Sequence

from ..engine.protocol import RunEnd
from ..text.terminal import lines
from .runs import Outcome

_LAST_LINES = 4
_ENDS = {
    RunEnd.POWER_OFF: "the guest powered off",
    RunEnd.REBOOT: "the guest rebooted",
    RunEnd.TRIPLE_FAULT: "the guest had a triple fault",
    RunEnd.PANIC: "the guest's kernel panicked",
    RunEnd.DEBUG_EXIT: "the guest wrote to isa-debug-exit",
    RunEnd.STOPPED: "QEMU stopped the machine",
}


def duration(ns: float) -> str:
    scale, unit = next(
        (scale, unit)
        for scale, unit in ((1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1, "ns"))
        if ns >= scale or scale == 1
    )
    return f"{ns / scale:,.{int(ns < 10 * scale)}f} {unit}"


def how_it_ended(outcome: Outcome) -> str:
    if outcome.verdict.end is RunEnd.TEXT:
        return f"the guest printed {outcome.verdict.text!r}"
    if outcome.verdict.end is RunEnd.HANG:
        return f"the guest hung ({outcome.steps:,} steps and {duration(outcome.ns)} of its time)"
    return _ENDS[outcome.verdict.end]


def last_words(outcome: Outcome) -> str:
    shown = [line.text for line in lines(outcome.console_end) if line.text.strip()]
    if not shown:
        return "It printed nothing on its first serial port"
    return f"Its output ended with {', '.join(map(repr, shown[-_LAST_LINES:]))}"


def ended_without(what: str, outcome: Outcome, texts: Sequence[str]) -> str:
    wanted = " or ".join(map(repr, texts))
    return f"in {what}, {how_it_ended(outcome)}, and never printed {wanted}. {last_words(outcome)}"
