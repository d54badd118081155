"""Where a process ends for someone who debugs it, and why."""

import signal
from contextlib import suppress
from dataclasses import dataclass

from ...engine.protocol import StopReason
from ...errors import AddressError
from ...triggers import Trigger
from ..views import Movable
from .lifeline import Lifeline, ThreadLife
from .moving import Move
from .tasks import Tasks

_SIGNAL_GROUP_EXIT = 4
_FAULTS = (signal.SIGILL, signal.SIGTRAP, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV)
# rt_sigprocmask, exit, kill, tkill, exit_group and tgkill: with these a thread ends its process.
_FINAL_CALLS = (14, 60, 62, 200, 231, 234)


@dataclass(frozen=True, slots=True)
class Ending:
    """How a Linux process ends. It has either an exit `status` or a fatal `signal`.

    At `time`, the thread with the id `thread` is about to run the instruction that faults, or the
    system call that exits or raises the signal. For a signal from elsewhere, `time` is when Linux
    decides to end the process.
    """

    time: int
    thread: int
    status: int | None
    signal: int | None

    @property
    def signal_name(self) -> str | None:
        """Such as "SIGSEGV", or None if the process exits."""
        names = {one.value: one.name for one in signal.Signals}
        return names.get(self.signal, f"signal {self.signal}") if self.signal else None

    def __str__(self) -> str:
        if self.signal is None:
            return f"exits with status {self.status}"
        return f"is killed by {self.signal_name}"


def _find(lifeline: Lifeline, tasks: Tasks, machine: Movable) -> Ending | None:
    reader, first = tasks.reader, lifeline.process.start
    last = max(lifeline.threads, key=lambda thread: thread.end)
    machine.seek(lifeline.last)
    group = reader.number(last.task, "task_struct.signal")
    is_exiting = reader.number(group, "signal_struct.flags") & _SIGNAL_GROUP_EXIT
    if lifeline.process.end is None and not is_exiting:
        return None
    code_at = reader.address(group, "signal_struct.group_exit_code")
    code = reader.word(code_at) % 2**32 or reader.number(last.task, "task_struct.exit_code")
    culprit: ThreadLife | None = last
    if is_exiting and machine.run(first, Trigger(StopReason.WRITE, code_at, 4)).address:
        living = lifeline.threads_at(machine.time)
        culprit = next((one for one in living if one.task == tasks.current.get(machine.cpu)), None)
    else:
        machine.seek(lifeline.last)
    time, fatal = machine.time, code & 0x7F
    if culprit:
        call = tasks.system_call(culprit.task)
        if call in _FINAL_CALLS or (call is None and fatal in _FAULTS):
            stop = Move(lifeline, tasks, machine, culprit.start, True).to_user_mode(culprit)
            time = stop.time if stop.thread else time
    thread = culprit or next(iter(lifeline.threads_at(time)), last)
    return Ending(time, thread.tid, None if fatal else code >> 8 & 0xFF, fatal or None)


def ending_of(lifeline: Lifeline, tasks: Tasks, machine: Movable) -> Ending | None:
    """None if it outlives the recording. The machine is moved."""
    with suppress(AddressError):  # the guest may have been reset by the end of the recording
        return _find(lifeline, tasks, machine)
    return None
