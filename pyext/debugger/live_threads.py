"""The CPUs of a guest that a debugger holds paused, and that runs when a move needs more of it.

Every stop is found in the replay. The recorder gets the triggers only so that the guest, and so its
console, does not run ahead of the debugger.
"""

import select
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

from ..engine.protocol import Entering, StopReason
from ..recorder.run_control import Pause, Place, RunControl
from ..triggers import Stop, Trigger
from .threads import CpuThreads

_FOREVER = 2**62
_COMMIT_POLL_SECONDS = 0.001
# The recorder does not see the MMU or DMA hit a watchpoint, so the replay looks this often.
_UNSEEN_WRITE_SECONDS = 1
# Nor does it know conditions. A pause at each hit would be slow, so after N hits that the replay
# has passed over, the guest passes over N divided by this.
_HITS_PER_PASSED_HIT = 8


def _has_input(descriptor: int | None) -> bool:
    return descriptor is not None and bool(select.select([descriptor], [], [], 0)[0])


def _places(triggers: list[Trigger]) -> set[Place]:
    return {Place(one.reason, one.address, one.size, one.physical) for one in triggers}


@dataclass(eq=False)
class LiveThreads(CpuThreads):
    guest: RunControl

    @property
    def horizon(self) -> int:
        return self.recording.end if self.guest.has_ended else _FOREVER

    def await_commit(self, pause: Pause | None) -> None:
        """If the recorder dies first, a further order finds that out."""
        while pause and self.recording.end < pause.time and self.recording.live:
            time.sleep(_COMMIT_POLL_SECONDS)

    def _is_cut_short(self, pause: Pause | None, stop_on: int | None) -> bool:
        self.await_commit(pause)
        return _has_input(stop_on) or bool(pause and not pause.is_ordered)

    def run(self, limit: int, triggers: Iterable[Trigger], stop_on: int | None = None) -> Stop:
        listed, origin = list(triggers), self.machine.time
        watches_writes = any(one.reason in (StopReason.WRITE, StopReason.ACCESS) for one in listed)
        seconds = _UNSEEN_WRITE_SECONDS if watches_writes else None
        passed, is_cut_short = 0, False
        while True:
            end = self.recording.end
            stop = super().run(min(limit, end), listed, None if is_cut_short else stop_on)
            if stop.reason is not StopReason.LIMIT or limit <= end:
                return stop
            if self.guest.has_ended:
                return stop
            if is_cut_short:
                return replace(stop, reason=StopReason.INTERRUPTED)
            passes, started = passed // _HITS_PER_PASSED_HIT, time.monotonic()
            pause = self.guest.run(
                _places(listed), hits_to_pass=passes, stop_on=stop_on, seconds=seconds
            )
            if seconds is None or time.monotonic() - started < seconds:
                passed += passes + 1
            is_cut_short = self._is_cut_short(pause, stop_on)
            # A run sees no breakpoint at its limit, and none at its start.
            self.machine.seek(max(origin, end - 1))

    def stride(
        self,
        thread: int,
        backwards: bool,
        triggers: Iterable[Trigger] = (),
        stop_on: int | None = None,
        enter_handlers: bool = False,
    ) -> Stop:
        """As in QEMU, a step forwards enters the handler of an INT or of a fault."""
        if backwards:
            return super().stride(thread, backwards, triggers, stop_on, enter_handlers)
        listed, origin, cpu = list(triggers), self.machine.time, thread - 1
        entering = Entering.EVERYTHING if enter_handlers else Entering.EXCEPTIONS
        is_cut_short = False
        while True:
            end = self.recording.end
            stop = self.machine._cursor.step_over(False, listed, stop_on, cpu, entering)
            stop = replace(stop, thread=stop.cpu + 1)
            # A step knows that it is over only when it sees what comes next.
            if stop.reason is not StopReason.LIMIT or stop.time < end or self.guest.has_ended:
                return stop
            if is_cut_short:
                return replace(stop, reason=StopReason.INTERRUPTED)
            pause = self.guest.run(_places(listed), stepped_cpu=cpu, stop_on=stop_on)
            is_cut_short = self._is_cut_short(pause, stop_on)
            self.machine.seek(origin)
