"""What a debugger takes for threads: the machine's CPUs, or the threads of one Linux process.

Both kinds are known by their thread ids. A CPU's id is its number plus one.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from ..engine.protocol import StopReason
from ..errors import ArgumentError
from ..listings import places
from ..machine import Cpu, Machine
from ..process import ProcessReplay, Thread
from ..recording import Recording
from ..text.ranges import Bounded
from ..triggers import Stop, Trigger

_USER_MODE = 3


@dataclass(eq=False)
class Threads(ABC):
    """They are of `machine`, wherever it stands. A `Stop` from here names its thread."""

    recording: Recording
    machine: Machine

    @property
    @abstractmethod
    def are_several(self) -> bool:
        """Whether there can ever be more than one."""

    @property
    @abstractmethod
    def bounds(self) -> Bounded:
        """The times at which runs end."""

    @property
    def horizon(self) -> int:
        """How far a move forwards may go."""
        return self.bounds.end

    @property
    @abstractmethod
    def present(self) -> list[int]:
        """There is always at least one."""

    @property
    @abstractmethod
    def running(self) -> int: ...

    @property
    @abstractmethod
    def known(self) -> Collection[int]:
        """All that there ever are."""

    @abstractmethod
    def view(self, thread: int) -> Cpu:
        """The registers and the memory of one that is present."""

    @abstractmethod
    def name(self, thread: int) -> str: ...

    @abstractmethod
    def activity(self, thread: int) -> str: ...

    @abstractmethod
    def limited(self, triggers: Iterable[Trigger], threads: Collection[int]) -> list[Trigger]: ...

    @abstractmethod
    def private_watch(self, thread: int, vaddr: int) -> Trigger:
        """For writes to an address of a thread's, which another process may have too."""

    @abstractmethod
    def run(self, limit: int, triggers: Iterable[Trigger], stop_on: int | None = None) -> Stop: ...

    @abstractmethod
    def stride(
        self,
        thread: int,
        backwards: bool,
        triggers: Iterable[Trigger] = (),
        stop_on: int | None = None,
        enter_handlers: bool = False,
    ) -> Stop:
        """If the thread has no further instruction, the stop is not that thread's."""

    def or_running(self, thread: int | None) -> int:
        return thread if thread is not None and thread in self.present else self.running

    def __getitem__(self, thread: int | None) -> Cpu:
        """The running one stands in for one that is not present."""
        return self.view(self.or_running(thread))


class CpuThreads(Threads):
    @property
    def are_several(self) -> bool:
        return self.recording.cpus > 1

    @property
    def bounds(self) -> Bounded:
        return self.recording

    @property
    def present(self) -> list[int]:
        if not self.are_several:
            return [1]
        return [cpu.number + 1 for cpu in self.machine.cpus if cpu.present]

    @property
    def running(self) -> int:
        return self.machine.cpu + 1

    @property
    def known(self) -> Collection[int]:
        return range(1, self.recording.cpus + 1)

    def view(self, thread: int) -> Cpu:
        return self.machine.cpus[thread - 1]

    def name(self, thread: int) -> str:
        return f"CPU {thread - 1}"

    def activity(self, thread: int) -> str:
        return places.activity(self.machine, self.view(thread))

    def limited(self, triggers: Iterable[Trigger], threads: Collection[int]) -> list[Trigger]:
        cpus = [thread - 1 for thread in threads if thread in self.known]
        return [replace(one, cpu=cpu) for one in triggers for cpu in cpus if one.cpu in (None, cpu)]

    def private_watch(self, thread: int, vaddr: int) -> Trigger:
        cpu = self[thread]
        if cpu.regs.cs & _USER_MODE == _USER_MODE:
            return Trigger(StopReason.WRITE, cpu.physical_address(vaddr), physical=True)
        return Trigger(StopReason.WRITE, vaddr)

    def run(self, limit: int, triggers: Iterable[Trigger], stop_on: int | None = None) -> Stop:
        stop = self.machine.run(limit, triggers, stop_on)
        return replace(stop, thread=stop.cpu + 1)

    def stride(
        self,
        thread: int,
        backwards: bool,
        triggers: Iterable[Trigger] = (),
        stop_on: int | None = None,
        enter_handlers: bool = False,
    ) -> Stop:
        stop = self.machine.stride(backwards, triggers, stop_on, thread - 1, enter_handlers)
        return replace(stop, thread=stop.cpu + 1)


@dataclass(eq=False)
class ProcessThreads(Threads):
    """Before the process exists and after it, the running CPU stands in for its first thread."""

    process: ProcessReplay

    @cached_property
    def _by_id(self) -> dict[int, Thread]:
        return {thread.tid: thread for thread in self.process.all_threads}

    def _living(self, thread: int) -> Thread | None:
        found = self._by_id.get(thread)
        if found and not found.present:  # Linux may have used the id twice
            return next((one for one in self.process.threads if one.tid == thread), None)
        return found

    @property
    def are_several(self) -> bool:
        return len(self.process.all_threads) > 1

    @property
    def bounds(self) -> Bounded:
        return self.process

    @property
    def present(self) -> list[int]:
        return [thread.tid for thread in self.process.threads] or [self.running]

    @property
    def running(self) -> int:
        return self.process.thread().tid if self.process.threads else next(iter(self._by_id))

    def or_running(self, thread: int | None) -> int:
        return thread if thread is not None and self._living(thread) else self.running

    @property
    def known(self) -> Collection[int]:
        return self._by_id.keys()

    def view(self, thread: int) -> Cpu:
        return self._living(thread) or self.machine.cpus[self.machine.cpu]

    def name(self, thread: int) -> str:
        found = self._living(thread)
        return found.name if found else f"CPU {self.machine.cpu}"

    def activity(self, thread: int) -> str:
        found = self._living(thread)
        return found.state if found else f"there is no thread {thread} now"

    def limited(self, triggers: Iterable[Trigger], threads: Collection[int]) -> list[Trigger]:
        if set(threads) >= set(self.known):
            return list(triggers)
        return [
            replace(one, thread=tid)
            for one in triggers
            for tid in threads
            if one.thread in (None, tid)
        ]

    def private_watch(self, thread: int, vaddr: int) -> Trigger:
        return Trigger(StopReason.WRITE, vaddr)

    def run(self, limit: int, triggers: Iterable[Trigger], stop_on: int | None = None) -> Stop:
        return self.process.run(limit, triggers, stop_on)

    def stride(
        self,
        thread: int,
        backwards: bool,
        triggers: Iterable[Trigger] = (),
        stop_on: int | None = None,
        enter_handlers: bool = False,
    ) -> Stop:
        process, now = self.process, self.machine.time
        if not process.start <= now <= process.end:
            if (now < process.start) != backwards:
                self.machine.seek(process.end if backwards else process.start)
            return Stop(StopReason.LIMIT, self.machine.time, None, self.machine.cpu, thread)
        stop = process.stride(backwards, triggers, stop_on, thread, enter_handlers)
        is_stuck = stop.time == now and stop.reason is StopReason.LIMIT and stop.thread is None
        if is_stuck and now != (process.start if backwards else process.end):
            raise ArgumentError(f"thread {thread} {'starts' if backwards else 'ends'} here")
        return stop
