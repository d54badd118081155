"""`Recording.calls`: finds the copies of a function, hooks them, and makes `Call`s of the rows."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

from ...engine.hooks import MOST_HOOKS, CallParts, Hook, Readings
from ...engine.protocol import NEVER
from ...errors import ArgumentError, SymbolWarning
from ...linux.files import LoadedFiles
from ...linux.layout.structs import Layout
from ...linux.processes import Process
from ...store import Store
from ...symbols.loaded import Definition, LoadedFile
from .call import Call
from .functions import DebugInfos, Function, stem_of
from .joining import MOST_CALLS, Join
from .naming import Names
from .owners import read_owner

_MOST_HOSTS_NAMED = 8


class Subject(NamedTuple):
    """A process to which a search is confined, and its programs and libraries."""

    process: Process
    files: Sequence[LoadedFile]
    implementation: Callable[[Definition], Definition] = lambda same: same


class Observed:
    """A function with the readings of its arguments, its task and its result."""

    def __init__(self, function: Function, linux: Layout | None) -> None:
        self.function, self.readings = function, Readings()
        self.owner = read_owner(self.readings, linux)
        self._arguments = function.read_arguments(self.readings).items()
        self.result = function.read_result(self.readings)

    def arguments(self, values: bytes) -> dict[str, Any]:
        return {name: decode(values) for name, decode in self._arguments}

    def hook(self, times: range, root: int = 0, gone: int = NEVER) -> Hook:
        symbol = self.function.symbol
        return Hook(
            symbol.address, symbol.size, self.readings, times, self.function.traits, root, gone
        )


def _overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_HOSTS_NAMED
    return ", ".join(names[:_MOST_HOSTS_NAMED]) + f" and {rest} more" * (rest > 0)


class CallSearch:
    def __init__(
        self,
        store: Store,
        files: LoadedFiles,
        infos: DebugInfos,
        linux: Layout | None,
        subjects: Sequence[Subject],
    ) -> None:
        self._store, self._files, self._infos = store, files, infos
        self._linux, self._subjects = linux, subjects
        self._user_files = [file for subject in subjects for file in subject.files]
        self._kernel_names = Names(files)
        self._names: dict[int | None, Names] = {
            one.process.pid: Names(files, partial(list, one.files)) for one in subjects
        }

    def _definitions(self, name: str) -> list[Definition]:
        """A process's own function hides the kernel's of that name."""
        own = [
            subject.implementation(one)
            for subject in self._subjects
            for file in subject.files
            for one in file.definitions(name, True)
        ]
        found = own or self._files.definitions(name, True)
        code = [one for one in found if one.file.symbols.is_code(one.symbol.address)]
        if found and not code:
            raise ArgumentError(f"{name} is a variable, and not a function")
        return code

    def _hosts(self, name: str, file: LoadedFile, copies: Sequence[Function]) -> list[str]:
        info = self._infos.of(file)
        with info.reading():
            entries = [one.entry for one in copies if one.entry and one.info is info]
            return [host for host in info.inlining_functions(name, entries) if host != name]

    def _refuse(self, name: str) -> ArgumentError:
        kernel = self._files.kernel
        files = [*self._user_files, *self._files.loads(), *filter(None, [kernel])]
        for file in {file.debug_path: file for file in files}.values():
            if hosts := self._hosts(name, file, []):
                return ArgumentError(
                    f"{name} has no calls, since it is inlined wherever it is used, "
                    f"such as in {_some(hosts)}"
                )
        hint = "; for a user program's, give its pid" * bool(self._linux and not self._subjects)
        return ArgumentError(f"there is no function {name!r}{hint}")

    def _copies(self, name: str) -> list[tuple[Function, range]]:
        if not (found := self._definitions(name)):
            raise self._refuse(name)
        # A part is the rest of a function whose start is elsewhere, so it would count a call twice.
        whole = [one for one in found if ".part" not in one.symbol.name.removeprefix(name)] or found
        copies = [(Function(one.file, one.symbol, self._infos), one.times) for one in whole]
        functions = [function for function, _times in copies]
        files = {one.file.debug_path: one.file for one in whole}.values()
        hosts = {host for file in files for host in self._hosts(stem_of(name), file, functions)}
        if hosts and name == stem_of(name):
            message = (
                f"the inlined copies of {name} are left out, such as in {_some(sorted(hosts))}"
            )
            warnings.warn(message, SymbolWarning, stacklevel=5)
        return copies

    def _hooks(self, observed: Observed, times: range) -> Iterator[Hook]:
        file = observed.function.file
        if not (owners := [one.process for one in self._subjects if file in one.files]):
            yield observed.hook(times)
        for space in (space for process in owners for space in process.spaces):
            gone = NEVER if space.end is None else space.end
            # Under isolation, user mode has the second root.
            yield observed.hook(_overlap(times, range(space.start, gone)), space.roots[-1], gone)

    def _calls_in(self, parts: CallParts, hooked: Sequence[Observed]) -> Iterator[Call]:
        for _key, time, end, offset, hook, cpu in parts.rows():
            observed = hooked[hook]
            function = observed.function
            return_address, values, _stack = parts.notes(offset, observed.readings)
            owner = observed.owner(values)
            if self._subjects and owner.pid not in self._names:
                continue
            site = self._names.get(owner.pid, self._kernel_names).locate(return_address, time, True)
            yield Call(
                time=time,
                end=None if end == NEVER else end,
                cpu=cpu,
                function=function.name,
                caller=site.function and stem_of(site.function),
                args=observed.arguments(values),
                result=None if end == NEVER else observed.result(values),
                symbol=function.symbol.name,
                site=site.name,
                return_address=return_address,
                pid=owner.pid,
                tid=owner.tid,
                process=owner.name,
            )

    def find(self, names: Sequence[str], span: range, jobs: int | None) -> list[Call]:
        hooks: dict[tuple[int, range, int], tuple[Hook, Observed]] = {}
        for name in names:
            for function, times in self._copies(name):
                observed = Observed(function, self._linux)
                for hook in self._hooks(observed, _overlap(times, span)):
                    if hook.times:
                        hooks.setdefault((hook.address, hook.times, hook.root), (hook, observed))
        if len(hooks) > MOST_HOOKS:
            raise ArgumentError(f"those functions have more than {MOST_HOOKS} copies")
        hooked = [observed for _hook, observed in hooks.values()]
        join = Join(self._store, [hook for hook, _observed in hooks.values()], jobs)
        # By time, since a vfork gives two processes one root, and so a call two hooks.
        found: dict[int, Call] = {}
        count = 0
        with closing(join.parts(span, self._store.end, "Finding calls")) as all_parts:
            for parts in all_parts:
                if (count := count + parts.row_count) > MOST_CALLS:
                    raise ArgumentError(
                        f"there are more than {MOST_CALLS:,} such calls; ask for a shorter span"
                    )
                found.update((call.time, call) for call in self._calls_in(parts, hooked))
        return [found[time] for time in sorted(found.keys() - join.repeats)]
