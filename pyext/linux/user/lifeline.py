"""One process as the kernel's events show it: its threads and its programs, with their times."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...triggers import Trigger, shared_times
from ..processes import Process
from ..task_events import Kind, TaskEvent


@dataclass(eq=False)
class ThreadLife:
    """It is there from `start` to `end`, both included. `task` is its task_struct's address."""

    tid: int
    task: int
    start: int
    end: int


@dataclass(eq=False)
class Image:
    """What a process runs from its fork or an exec until before `end`. `thread` began it."""

    mm: int
    thread: ThreadLife
    start: int
    end: int
    is_exec: bool


class Lifeline:
    """`last` is the end of the recording, which a process may outlive."""

    def __init__(self, process: Process, events: Iterable[TaskEvent], last: int) -> None:
        self.process = process
        self.pid = process.pid
        self.last = last if process.end is None else process.end
        self.threads: list[ThreadLife] = []
        self.images: list[Image] = []
        living: dict[int, ThreadLife] = {}
        for event in events:
            if event.pid != self.pid or not process.start <= event.time <= self.last:
                continue
            if event.kind is Kind.FORK:
                living[event.task] = ThreadLife(event.tid, event.task, event.time, self.last)
                self.threads.append(living[event.task])
            if not (thread := living.get(event.task)):
                continue
            if event.kind is Kind.EXIT:
                living.pop(event.task).end = event.time
            elif event.mm and (event.kind is Kind.EXEC or not self.images):
                self._begin(event, thread)

    def _begin(self, event: TaskEvent, thread: ThreadLife) -> None:
        for image in self.images[-1:]:
            image.end = min(image.end, event.time)
        # The old space is gone a little before the exec is announced.
        ends = (
            space.end
            for space in self.process.spaces
            if space.roots[0] == event.root and space.end and space.start <= event.time < space.end
        )
        end = min(self.last + 1, next(ends, self.last + 1))
        self.images.append(Image(event.mm, thread, event.time, end, event.kind is Kind.EXEC))

    def threads_at(self, time: int) -> list[ThreadLife]:
        return [thread for thread in self.threads if thread.start <= time <= thread.end]

    def confined(self, trigger: Trigger) -> list[Trigger]:
        """Triggers that are hit only in its address spaces, which a vfork child may share."""
        found = []
        for space in self.process.spaces:
            times = range(space.start, self.last + 1 if space.end is None else space.end)
            times = times if trigger.times is None else shared_times(times, trigger.times)
            found += [replace(trigger, root=root, times=times, thread=None) for root in space.roots]
        return found
