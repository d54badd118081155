"""Which implementation each indirect function has in a process, over the whole of a file's load."""

from collections.abc import Callable
from contextlib import closing

from ...errors import ArgumentError
from ...linux.kernel import Kernel
from ...linux.user.life import ProcessLife
from ...linux.user.moving import Move
from ...linux.views import KernelReplay
from ...store import Store
from ...symbols.loaded import Definition
from .copy import MachineCopy
from .indirect import implementation_at, is_indirect, stored_pick, unknown_pick


class Implementations:
    def __init__(self, store: Store, kernel: Kernel, replay: Callable[[], KernelReplay]) -> None:
        self._store, self._kernel, self._replay = store, kernel, replay
        self._known: dict[tuple[ProcessLife, Definition], Definition] = {}

    def of(self, life: ProcessLife, definition: Definition) -> Definition:
        """Any other definition than an indirect function's comes back as it is."""
        if not is_indirect(definition):
            return definition
        if (life, definition) not in self._known:
            self._known[life, definition] = self._find(life, definition)
        return self._known[life, definition]

    def _find(self, life: ProcessLife, resolver: Definition) -> Definition:
        """It looks as late as it can, since a file is mapped well before it is relocated."""
        first, last = max(resolver.times.start, life.start), min(resolver.times.stop - 1, life.end)
        failure = unknown_pick(resolver, f"process {life.process.pid} never runs with that file")
        machine, tasks = life.scout()
        machine.seek(last)
        threads = life.lifeline.threads_at(last)
        for thread in sorted(threads, key=lambda one: tasks.cpu_of(one.task) is None):
            machine.seek(last)
            if Move(life.lifeline, tasks, machine, first, True).to_user_mode(thread).thread:
                try:
                    address = stored_pick(machine, resolver) or self._asked(machine.time, resolver)
                    return implementation_at(address, resolver, life.files_at(machine.time))
                except ArgumentError as error:  # another thread may have run later
                    failure = error
        raise failure

    def _asked(self, time: int, resolver: Definition) -> int:
        with (
            closing(self._replay()) as machine,
            MachineCopy(self._store, self._kernel, machine) as copy,
        ):
            machine.seek(time)
            copy.renew()
            return copy._pick_of(resolver)
