"""Groups stale uses by the code that made the store, so that one bug is one finding."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath

from ..analysis.tlb.verdicts import StaleUse
from ..engine.protocol import StaleVerdict
from ..linux.callers import Callers, beyond_accessors
from ..linux.program import MODULES_FROM, MODULES_UNTIL
from ..machine import Machine
from ..recording import Recording
from ..symbols.unwinding import Unwinder
from ..x86.entries import PteChange, Writer


@dataclass
class Finding:
    """`stack` and `task` are those of its first store. `uses` is in the order of time."""

    stack: list[str]
    task: str | None
    uses: list[StaleUse] = field(default_factory=list)

    @property
    def is_in_flight(self) -> bool:
        return self.uses[0].verdict is StaleVerdict.IN_FLIGHT


class _Stacks:
    def __init__(self, recording: Recording, machine: Machine) -> None:
        self._machine = machine
        self._callers = Callers(machine)
        self._unwinder = recording.symbols and Unwinder(recording.symbols)

    def of(self, store: PteChange) -> tuple[object, Finding]:
        """What the stores of one finding have in common, and such a finding with no uses yet."""
        if store.by is Writer.DMA or not self._unwinder:
            return store.by is Writer.DMA or store.rip, Finding([], None)
        machine = self._machine
        machine.seek(store.time)
        if not self._callers.are_known:
            returns = [store.rip, *self._unwinder.return_addresses(machine)]
            names = [machine.name_at(pc) or f"{pc:#x}" for pc in returns]
            return tuple(returns[:2]), Finding(names if names[1:] else [], None)
        frames = self._callers.stack()
        frames = beyond_accessors(frames) or frames
        names = [
            f"{frame.function} ({PurePosixPath(frame.file).name}:{frame.line})"
            if frame.file
            else frame.function
            for frame in frames
        ]
        task = self._callers.task()
        return frames[0] if frames else store.rip, Finding(names, str(task) if task else None)


def findings_of(uses: Iterable[StaleUse], recording: Recording) -> list[Finding]:
    """The findings by their first use, and after them the groups of uses in flight."""
    symbols = recording.symbols

    @cache
    def as_code(word: int) -> int:
        is_code = symbols and (symbols.is_code(word) or MODULES_FROM <= word < MODULES_UNTIL)
        return word if is_code else 0

    # An unwind takes milliseconds, so it is made once for all stores that look alike.
    alike = defaultdict(list)
    for use in uses:
        look = use.change.by, use.change.rip, *map(as_code, use.stack_words)
        alike[use.verdict is StaleVerdict.IN_FLIGHT, look].append(use)
    samples = {
        key: min((u.change for u in its), key=lambda c: c.time) for key, its in alike.items()
    }
    findings: dict[tuple[bool, object], Finding] = {}
    with recording.replay() as machine:
        stacks = _Stacks(recording, machine)
        for key in sorted(samples, key=lambda key: samples[key].time):
            code, finding = stacks.of(samples[key])
            findings.setdefault((key[0], code), finding).uses += alike[key]
    for finding in findings.values():
        finding.uses.sort(key=lambda use: use.time)
    return sorted(findings.values(), key=lambda one: (one.is_in_flight, one.uses[0].time))
