"""Which files a debugger should have beside the symbol file, and when that changes."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from typing import Protocol

from ..machine import Machine
from ..symbols.loaded import LoadedFile


class UserFiles(Protocol):
    """The program and the libraries of the process that is being debugged."""

    def files_at(self, time: int) -> Iterable[LoadedFile]: ...

    def changes(self) -> Sequence[int]:
        """The times at which the files differ from those just before, in order."""


def of_modules(machine: Machine) -> list[LoadedFile]:
    return machine._kernel.files.modules_at(machine.time)


def of_process_on(machine: Machine, cpu: int) -> list[LoadedFile]:
    return list(machine._kernel.files.user_files(machine, cpu))


def has_modules(machine: Machine) -> bool:
    """Whether any is ever loaded."""
    return bool(machine._kernel.files.loads())


def has_images(machine: Machine) -> bool:
    """Whether EFI programs have been given."""
    return machine._kernel.files.images.may_have_loads


def next_change(machine: Machine, user: UserFiles | None, origin: int, limit: int) -> int:
    """The first time on the way from `origin` that has other files, or else `limit`."""
    modules = machine._kernel.files.loads(max(origin, limit))
    changes = [time for file in modules for time in (file.times.start, file.times.stop)]
    if user:
        times = user.changes()
        at = bisect_right(times, origin)
        changes += times[max(at - 1, 0) : at + 1]
    if limit < origin:
        return max([limit, *(time - 1 for time in changes if time <= origin)])
    return min([limit, *(time for time in changes if time > origin)])
