"""What each CPU of guests/relay.c does at each time, from single steps of the whole machine."""

from typing import NamedTuple

import backwalk

WINDOW = 0x40000000
CPUS = range(3)
_NO_INSTRUCTION = {"switch", "interrupt", "nmi", "reset", "map"}


class Step(NamedTuple):
    time: int
    cpu: int
    pc: int
    # "instruction", or the kind of the event that takes its place.
    kind: str
    # How many handlers the CPU is in.
    depth: int


class Relay:
    """The steps from `begin` to `end`."""

    def __init__(self, run):
        self.run, self.symbols, self.steps = run, run.symbols, []
        handlers = {self.symbols["on_wake"], self.symbols["on_page_fault"]}
        depths = dict.fromkeys(CPUS, 0)
        with backwalk.open(run.path) as recording, recording.replay() as machine:
            self.start, self.recording_end = run.run_to(recording, machine, "begin"), recording.end
            while machine.regs.pc != self.symbols["end"]:
                cpu, pc = machine.cpu, machine.regs.pc
                kinds = {event.kind for event in machine.next_events()} & _NO_INSTRUCTION
                kind = min(kinds, default="instruction")
                depths[cpu] += kind == "instruction" and pc in handlers
                self.steps.append(Step(machine.time, cpu, pc, kind, depths[cpu]))
                if depths[cpu] and kind == "instruction":
                    depths[cpu] -= machine.peek(pc, 2) == b"\x48\xcf"
                machine.step()
            self.end = machine.time

    def at(self, time):
        return self.steps[time - self.start]

    def hits(self, symbol, cpu=None):
        """The times at which the instruction at a symbol is about to run."""
        return [
            step
            for step in self.steps
            if (step.pc, step.kind) == (self.symbols[symbol], "instruction")
            and cpu in (None, step.cpu)
        ]

    def stops(self, cpu):
        """Where single steps over handlers stop. A retry after a fault is no new instruction."""
        retry = self.hits("faulting", cpu)[1]
        return [
            step
            for step in self.steps
            if (step.cpu, step.kind, step.depth) == (cpu, "instruction", 0) and step != retry
        ]

    def after(self, cpu, time, count=1):
        """Where that many single steps lead. The first runs an instruction even if it must wait."""
        return [step for step in self.stops(cpu) if step.time >= time][count]

    def before(self, cpu, time, count=1):
        return [step for step in self.stops(cpu) if step.time < time][-count]
