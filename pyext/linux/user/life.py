"""What a replay finds out about one process: where it starts and ends, and what it loads when."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property

from ...engine.protocol import StopReason
from ...errors import AddressError
from ...triggers import Trigger
from ..views import Movable
from .ending import Ending, ending_of
from .lifeline import Image, Lifeline
from .moving import Move
from .programs import HostFile, HostFiles, MappedFile, UserFile, mapped_files
from .tasks import Tasks


class _Load:
    def __init__(self, mapped: MappedFile, start: int, end: int) -> None:
        self.mapped, self.start, self.end = mapped, start, end
        self.found: HostFile | None = None
        self.is_elf = True


class ProcessLife:
    """`scout` gives a machine to move about, and its tasks. `first` is the recording's start."""

    def __init__(
        self,
        lifeline: Lifeline,
        scout: Callable[[], tuple[Movable, Tasks]],
        host_files: HostFiles,
        first: int,
    ) -> None:
        self.lifeline = lifeline
        self.process = lifeline.process
        self.confined = lifeline.confined
        self.scout = scout
        self.host_files = host_files
        self._first = first

    @cached_property
    def ending(self) -> Ending | None:
        machine, tasks = self.scout()
        return ending_of(self.lifeline, tasks, machine)

    @property
    def end(self) -> int:
        return self.ending.time if self.ending else self.lifeline.last

    def start_of(self, image: Image) -> int:
        """The time of its first instruction."""
        if image.start == self._first:
            return image.start
        (machine, tasks), limit = self.scout(), min(self.end, image.thread.end)
        machine.seek(min(image.start, self.end))
        return Move(self.lifeline, tasks, machine, limit, False).to_user_mode(image.thread).time

    @cached_property
    def start(self) -> int:
        return self.start_of(self.lifeline.images[0])

    def _look_up(self, load: _Load) -> None:
        try:
            load.found = self.host_files.find(self.scout()[1].reader, load.mapped)
        except LookupError:
            load.is_elf = False

    def _loads_in(self, image: Image) -> list[_Load]:
        """Linux counts a space's pages of code, and does so while its areas are locked."""
        machine, tasks = self.scout()
        counter = tasks.reader.address(image.mm, "mm_struct.exec_vm")
        loads: list[_Load] = []
        current: dict[tuple[int, int], _Load] = {}
        machine.seek(image.start)
        while machine.time < image.end - 1:
            with suppress(AddressError):
                now = {one.place: one for one in mapped_files(tasks.reader, image.mm)}
                for place in current.keys() - now.keys():
                    current.pop(place).end = machine.time
                for place, mapped in now.items():
                    if place not in current:
                        current[place] = _Load(mapped, machine.time, image.end)
                        loads.append(current[place])
                        self._look_up(current[place])
            machine.run(image.end - 1, Trigger(StopReason.WRITE, counter, 8))
        return loads

    @cached_property
    def _loads(self) -> list[_Load]:
        loads = [load for image in self.lifeline.images for load in self._loads_in(image)]
        for load in loads:
            if load.is_elf and not load.found and load.start < self.end:
                # From a disk, more of it has been read by the end.
                self.scout()[0].seek(min(load.end - 1, self.end))
                self._look_up(load)
        return loads

    @cached_property
    def files(self) -> list[UserFile]:
        """Its programs and libraries, oldest first."""
        files = []
        for load in self._loads:
            with suppress(LookupError):
                if load.found:
                    times = range(load.start, load.end)
                    files.append(self.host_files.loaded(load.found, load.mapped, times))
        return files

    @property
    def missing_files(self) -> list[str]:
        """The guest's paths of those that are nowhere to be had."""
        missing = (load.mapped.path for load in self._loads if load.is_elf and not load.found)
        return list(dict.fromkeys(missing))

    def files_at(self, time: int) -> list[UserFile]:
        return [file for file in self.files if time in file.times]

    def changes(self) -> Sequence[int]:
        """The times at which its files change while it can be debugged."""
        times = {time for file in self.files for time in (file.times.start, file.times.stop)}
        return sorted(time for time in times if self.start < time <= self.end)
