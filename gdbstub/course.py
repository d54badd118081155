"""Carries out a debugger's resumes on threads that cannot be resumed one by one.

A debugger believes that it can run one thread and hold the others still, but in a replay all move.
Two things follow, which this module hides from it.

- It steps a thread off a breakpoint alone, and gdb aborts if another thread stops then. So the
  other threads' hits on such a detour are passed over, and the next resume goes back for them.
- Another thread's hit cuts a step short. If gdb passes over that hit and resumes, the step must
  still end where it would have ended, however far its thread has got by then.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from backwalk.debugger.calls import back_out_of_thunks
from backwalk.debugger.commands import Session
from backwalk.debugger.segmented.stack import may_switch_modes
from backwalk.debugger.segmented.stepping import stride_over_call
from backwalk.debugger.threads import Threads
from backwalk.engine.protocol import StopReason
from backwalk.registers import Registers
from backwalk.triggers import Stop, Trigger


class Resume(NamedTuple):
    """What the debugger asks for."""

    backwards: bool
    # The thread that is to make one step, if any.
    stepped: int | None = None
    # The threads that it resumes, unless that is all of them. No other may stop.
    alone: Collection[int] | None = None
    # Whether it passes a signal on, which a debugger does after it has been told of that.
    has_signal: bool = False


@dataclass
class _Detour:
    thread: int
    start: int
    end: int
    triggers: list[Trigger]
    # Whether a breakpoint was taken out for it. If not, gdb has yet to insert that breakpoint, or
    # the user wants this thread to run alone.
    is_off_breakpoint: bool
    # Whether the user has had the prompt at its end.
    shown: bool = False
    # Of each thread that it has stepped, as they were after that step.
    registers: dict[int, Registers] = field(default_factory=dict)


@dataclass
class _Step:
    thread: int
    start: int
    triggers: list[Trigger]
    # Where it ends if no other thread stops it.
    goal: Stop | None = None


@dataclass
class Course:
    """The resumes in one direction, each from where the last one ended."""

    session: Session
    threads: Threads
    backwards: bool
    # Input on it interrupts a run.
    stop_on: int
    # Where the last resume ended.
    time: int
    passes_thunks: bool = False
    # The debugger's width, if a step is to pass over the calls of boot code.
    passes_calls_below: int | None = None
    _detour: _Detour | None = None
    _cut_short: _Step | None = None
    # The hits that the debugger has seen at the end of a detour, ahead of their turn.
    _seen: set[tuple[int, StopReason]] = field(default_factory=set)

    @property
    def origin(self) -> int:
        """The time up to which the debugger has been told of every hit."""
        return self._detour.start if self._detour else self.time

    @property
    def unfinished(self) -> int | None:
        """The one whose step the next resume of all threads goes on with, whatever it asks for."""
        return self._cut_short.thread if self._cut_short else None

    def show(self) -> None:
        """The debugger has ended its command, and shows the stop to the user."""
        self._cut_short = None
        if self._detour and self._detour.is_off_breakpoint:
            self._detour.shown = True
        else:
            self._detour = None

    def resume(
        self, resume: Resume, limit: int, triggers: list[Trigger], lifted: list[Trigger]
    ) -> Stop | None:
        """Return None if it ends at the limit. `lifted` are the breakpoints that it steps off."""
        detour, self._detour = self._detour, None
        thread = resume.stepped
        if resume.alone is None:
            thread = thread if self.unfinished is None else self.unfinished
            stop = self._together(thread, limit, triggers + lifted * (thread is not None), detour)
        elif thread is None:
            stop = self._run(limit, self.threads.limited(triggers, resume.alone))
        else:
            stop = self._stride(thread, self.threads.limited(triggers + lifted, resume.alone))
            if lifted or not detour or detour.thread != thread:
                self._detour = self._extended(detour, thread, triggers, lifted)
                if self._holds_hit(self._detour, stop, limit):
                    self.time = stop.time
                    return stop
        is_edge = self._is_edge(stop, thread, limit)
        if is_edge:
            self.session.machine.seek(limit)
        self.time = self.session.machine.time
        self._seen = {seen for seen in self._seen if self._is_past(seen[0], self.origin)}
        return None if is_edge else stop

    def _extended(
        self, earlier: _Detour | None, thread: int, triggers: list[Trigger], lifted: list[Trigger]
    ) -> _Detour:
        """A debugger may step several threads off their breakpoints, one after the other."""
        detour = _Detour(
            thread, self.time, self.session.machine.time, triggers + lifted, bool(lifted)
        )
        if earlier:
            detour.start, detour.registers = earlier.start, earlier.registers
            detour.triggers = list(dict.fromkeys(earlier.triggers + detour.triggers))
            detour.is_off_breakpoint |= earlier.is_off_breakpoint
        detour.registers[thread] = self.threads[thread].regs
        return detour

    def registers_after_step(self, thread: int) -> Registers | None:
        """If the thread was stepped off a breakpoint on the detour that has led to now."""
        if self._detour and self.time == self.session.machine.time:
            return self._detour.registers.get(thread)
        return None

    def _is_past(self, time: int, other: int) -> bool:
        return time < other if self.backwards else time > other

    def _is_edge(self, stop: Stop, stepped: int | None, limit: int) -> bool:
        """Whether the resume ran out of time before it was done."""
        if self._is_past(stop.time, limit) and self.backwards:
            return True
        if stop.reason is not StopReason.LIMIT or stop.time != limit:
            return False
        if stepped is None or stop.time == self.time:
            return True
        return stop.thread != stepped or (not self.backwards and self.threads.are_several)

    def _stride(self, thread: int, triggers: list[Trigger]) -> Stop:
        bits = None if self.session.process else self.passes_calls_below
        if bits and may_switch_modes(self.threads[thread].regs, bits):
            return stride_over_call(self.threads, thread, self.backwards, triggers, self.stop_on)
        enters = self.session.enter_handlers
        stop = self.threads.stride(thread, self.backwards, triggers, self.stop_on, enters)
        if self.backwards and self.passes_thunks:
            return back_out_of_thunks(self.threads, thread, stop, triggers, self.stop_on)
        return stop

    def _run(self, limit: int, triggers: list[Trigger]) -> Stop:
        while True:
            stop = self.threads.run(limit, triggers, self.stop_on)
            if (stop.time, stop.reason) not in self._seen:
                return stop

    def _holds_hit(self, detour: _Detour, stop: Stop, limit: int) -> bool:
        """Note what a detour ends with. Return whether it has passed both a hit and the limit."""
        if stop.reason is not StopReason.INTERRUPTED:
            self._seen.add((stop.time, StopReason.BREAKPOINT))
        if stop.address is not None:
            self._seen.add((stop.time, stop.reason))
        if not self._is_edge(stop, detour.thread, limit):
            return False
        if stop.time != self.time and self._catch_up(detour, limit, detour.triggers):
            self.session.machine.seek(stop.time)
            return True
        self._detour = None
        return False

    def _catch_up(self, detour: _Detour, limit: int, triggers: list[Trigger]) -> Stop | None:
        """Go to the first hit that a detour passed over, if there is one."""
        if abs(detour.end - detour.start) <= 1:
            return None
        if detour.shown:  # what the user has added since is not for the time before
            places = {(one.reason, one.address) for one in detour.triggers}
            triggers = [one for one in triggers if (one.reason, one.address) in places]
        self.session.machine.seek(detour.start)
        end = limit if self._is_past(detour.end, limit) else detour.end
        stop = self._run(end, triggers)
        return None if stop.reason is StopReason.LIMIT else stop

    def _together(
        self, thread: int | None, limit: int, triggers: list[Trigger], detour: _Detour | None
    ) -> Stop:
        machine = self.session.machine
        if detour and thread is not None and thread != detour.thread and not detour.shown:
            machine.seek(detour.start)  # the step is meant from where gdb last saw its thread
            detour = None
        step, self._cut_short = self._cut_short, None
        if step:
            return self._finish(step)
        step = None if thread is None else _Step(thread, machine.time, triggers)
        if detour and (stop := self._catch_up(detour, limit, triggers)):
            return self._noted(stop, step)
        if not step:
            return self._run(limit, triggers)
        stop = self._stride(step.thread, triggers)
        if stop.thread != step.thread and (stop.time, stop.reason) in self._seen:
            return self._finish(step)
        return self._noted(stop, step)

    def _noted(self, stop: Stop, step: _Step | None) -> Stop:
        if step and stop.address is not None and stop.thread != step.thread:
            self._cut_short = step
        return stop

    def _finish(self, step: _Step) -> Stop:
        machine, reached = self.session.machine, self.session.machine.time
        if not step.goal:
            machine.seek(step.start)
            step.goal = self._stride(
                step.thread, self.threads.limited(step.triggers, [step.thread])
            )
        if self._is_past(step.goal.time, reached):
            others = set(self.threads.known) - {step.thread}
            machine.seek(reached)
            stop = self._run(step.goal.time, self.threads.limited(step.triggers, others))
            if stop.reason is not StopReason.LIMIT:
                return self._noted(stop, step)
        machine.seek(step.goal.time)
        return step.goal
