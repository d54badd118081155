"""`Machine.history`: the last calls of a thread, with their names, arguments and results."""

import re
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...engine.client import Engine
from ...engine.hooks import OpenCall, hook_list
from ...errors import ArgumentError
from ...linux.layout.structs import Layout
from ...store import Store
from ...symbols.elf_files import opened_elf
from ...symbols.loaded import LoadedFile, Location
from ...symbols.table import Symbol
from ...text.ranges import whole_number
from .call import Entrance, PastCall
from .functions import DebugInfos, Function, stem_of
from .naming import Names
from .owners import NOBODY, Owner
from .search import Observed
from .trail import Trail
from .walk import Arrival, Walk

LONGEST_HISTORY = 10_000
# What compilers and Linux put between a call and its function, or between a function and its RET.
_THUNKS = re.compile(
    r"__x86_(indirect|return)_\w*thunk|__x86\.get_pc_thunk|__llvm_retpoline|__SCT__|__fentry__$"
    r"|(srso|retbleed|zen|its|call_depth)_\w*(thunk|ret)$"
)


@dataclass
class _Reading:
    """What the machine says of an arrival, if that is at a function's start."""

    call: OpenCall | None = None
    owner: Owner = NOBODY
    args: dict[str, Any] = field(default_factory=dict)
    result: Any = None


class History:
    def __init__(self, store: Store, names: Names, infos: DebugInfos, linux: Layout | None) -> None:
        self._store, self._names, self._infos, self._linux = store, names, infos, linux
        self._observed: dict[tuple[LoadedFile, Symbol], Observed] = {}
        self._plts: dict[Path, list[range]] = {}

    def _is_in_plt(self, file: LoadedFile, address: int) -> bool:
        if file.path not in self._plts:
            with opened_elf(file.path) as elf:
                self._plts[file.path] = [
                    range(one["sh_addr"], one["sh_addr"] + one["sh_size"])
                    for one in elf.iter_sections()
                    if one.name.startswith((".plt", ".iplt"))
                ]
        return any(address - file.offset in plt for plt in self._plts[file.path])

    def _role_of(self, address: int, time: int) -> bool | None:
        location = self._names.locate(address, time)
        if not (location.file and location.symbol):
            return None if location.file and self._is_in_plt(location.file, address) else False
        if _THUNKS.match(location.symbol.name):
            return None
        return location.symbol.address == address and ".cold" not in location.symbol.name

    def _observe(self, location: Location) -> Observed | None:
        file, symbol = location.file, location.symbol
        if not (file and symbol and symbol.address == location.address):
            return None
        if (file, symbol) not in self._observed:
            self._observed[file, symbol] = Observed(
                Function(file, symbol, self._infos), self._linux
            )
        return self._observed[file, symbol]

    def _read(self, engine: Engine, arrivals: list[Arrival]) -> list[_Reading]:
        """The engine goes through all entries and returns in the order of their times."""
        found = [_Reading() for _ in arrivals]
        moments = [(one.time, True, n) for n, one in enumerate(arrivals)]
        moments += [(one.end, False, n) for n, one in enumerate(arrivals) if one.end is not None]
        for time, is_entry, number in sorted(moments):
            arrival, reading = arrivals[number], found[number]
            if not (observed := self._observe(self._names.locate(arrival.target, arrival.time))):
                continue
            hook, is_typed = hook_list([(0, observed.hook(range(0)))]), observed.function.signature
            if is_entry:
                [reading.call] = engine.read_call(time, hook).open_calls()
                values = reading.call.notes(observed.readings).values
                reading.owner = observed.owner(values)
                reading.args = observed.arguments(values) if is_typed else {}
            elif is_typed and reading.call:
                parts = engine.read_call(time, hook, reading.call.record)
                reading.result = observed.result(parts.notes(0, observed.readings).values)
        return found

    def _described(self, arrival: Arrival, reading: _Reading) -> PastCall:
        time, entrance = arrival.time, arrival.entrance
        site = self._names.locate(arrival.origin, time, entrance is not Entrance.INTERRUPT)
        symbol = self._names.locate(arrival.target, time).name or hex(arrival.target)
        jumped = reading.call if entrance is Entrance.TAIL_CALL else None
        return PastCall(
            time=time,
            end=arrival.end,
            cpu=arrival.cpu,
            function=stem_of(symbol),
            caller=site.function and stem_of(site.function),
            args=reading.args,
            result=reading.result,
            symbol=symbol,
            site=site.name,
            return_address=jumped.return_address if jumped else arrival.origin,
            pid=reading.owner.pid,
            tid=reading.owner.tid,
            process=reading.owner.name,
            depth=arrival.depth,
            entrance=entrance,
        )

    def before(self, time: int, cpu: int, stack: int, count: int) -> list[PastCall]:
        if not 0 <= whole_number(count, "a number of calls") <= LONGEST_HISTORY:
            raise ArgumentError(f"a history has 0 to {LONGEST_HISTORY} calls, not {count}")
        # An engine of its own, since the probes would stay in a machine's code and slow it.
        with closing(Engine(self._store.path)) as engine:
            walk = Walk(Trail(self._store, engine), self._role_of, stack)
            arrivals = walk.last(count, time, cpu)
            return list(map(self._described, arrivals, self._read(engine, arrivals)))
