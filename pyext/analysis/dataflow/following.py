"""Follows each byte of a value backwards. Bytes that travel together make one hop."""

from collections.abc import Callable
from typing import NamedTuple

from ...errors import ArgumentError
from ...events import EventKind
from ...navigation.cursor import Cursor
from ...registers import Registers
from ...symbols.loaded import LoadedFile, Location
from ...text.ranges import whole_number
from ...x86.entries import Writer
from .cells import MEMORY, register_byte
from .effects import may_write_at_other_times, moves
from .explaining import (
    Carried,
    Explanation,
    Strand,
    add_to,
    consecutive,
    offsets_in,
    operand_of,
)
from .hops import Hop, HopKind
from .starts import Start
from .step import Step
from .writers import Writers

# The engine reports no more steps at once.
_MOST_ITERATIONS = 4096
_DIRECTION_FLAG = 0x400
# Stands for the time of a strand's last write, if the recording does not have it.
_BEFORE_START = -1


class _Waiting(NamedTuple):
    """The key of a strand: the step that may have written it last, and where it is."""

    time: int
    space: str
    # 0 for memory.
    cpu: int


class Follower:
    """Finds the hops of one value."""

    def __init__(self, cursor: Cursor, locate: Callable[[int, int], Location]) -> None:
        """`locate` names an address at a time."""
        self._look_up = locate
        # The file that was found last under each CR3. Finding a process costs more than a hop.
        self._files: dict[int, LoadedFile] = {}
        self._store, self._engine = cursor.store, cursor.engine
        self._writers = Writers(cursor)
        # Each strand comes with a time at which its cells are known to have their values.
        self._waiting: dict[_Waiting, tuple[Strand, int]] = {}
        self._last_step: Step | None = None

    def hops(self, start: Start, limit: int | None) -> list[Hop]:
        cells, cpu, time = start
        if limit is not None and whole_number(limit, "a limit") < 1:
            raise ArgumentError(f"a limit is 1 or more, not {limit}")
        values = self._writers.values(cells, cpu, time)
        strand: Strand = {}
        for offset, cell in enumerate(cells):
            add_to(strand, cell, Carried(values[cell], frozenset([offset])))
        found: list[Hop] = []
        searches = [(strand, cpu, time)]
        while (searches or self._waiting) and (limit is None or len(found) < limit):
            while searches:
                self._search(*searches.pop())
            latest = max(self._waiting)
            found += self._advance(latest, *self._waiting.pop(latest), searches)
        return sorted(found, key=lambda hop: (-hop.time, hop.offsets))[:limit]

    def _search(self, strand: Strand, cpu: int, end: int) -> None:
        time, space = self._writers.candidate(strand, cpu, end), next(iter(strand))[0]
        key = _Waiting(_BEFORE_START if time is None else time, space, cpu * (space != MEMORY))
        joined, known_at = self._waiting.get(key, ({}, end))
        for cell, carried in strand.items():
            add_to(joined, cell, carried)
        self._waiting[key] = joined, min(end, known_at)

    def _locate(self, regs: Registers, time: int) -> Location:
        file = self._files.get(regs.cr3)
        if file and time in file.times and file.holds(regs.pc):
            return Location(regs.pc, file)
        found = self._look_up(regs.pc, time)
        if found.file and regs.cs & 3:
            self._files[regs.cr3] = found.file
        return found

    def _step(self, time: int) -> Step:
        if not self._last_step or self._last_step.time != time:
            self._last_step = self._writers.step(time)
        return self._last_step

    def _advance(
        self, key: _Waiting, strand: Strand, known_at: int, searches: list[tuple[Strand, int, int]]
    ) -> list[Hop]:
        step = None if key.time == _BEFORE_START else self._step(key.time)
        after = step.end if step else self._store.start
        found = self._unseen_changes(strand, key, after, known_at)
        if not strand:
            return found
        if step is None:
            return found + self._ends(strand, key.cpu, after, HopKind.INITIAL)
        if key.space == MEMORY:
            step = self._with_earlier_iterations(step, strand)
        elif self._is_reset(step, key.cpu):
            return found + self._ends(strand, key.cpu, step.time, HopKind.RESET)
        elif step.report.cpu != key.cpu:  # the block was left before it came to the suspect
            searches.append((strand, key.cpu, step.time))
            return found
        explained = Explanation(step, strand, self._locate)
        is_static = key.space != MEMORY and not may_write_at_other_times(step, key.space)
        if explained.untouched and is_static:
            self._writers.clear(explained.untouched, step)
        earlier = dict(explained.sources)
        for cell, carried in explained.untouched.items():
            add_to(earlier.setdefault(key.space, {}), cell, carried)
        searches += [(one, step.report.cpu, step.time) for one in earlier.values()]
        return found + explained.hops

    def _unseen_changes(
        self, strand: Strand, key: _Waiting, start: int, known_at: int
    ) -> list[Hop]:
        """Take out the cells that do not yet have their values after their last known write."""
        if key.space == "rflags":  # RF comes and goes with no instruction to write it
            return []
        step = self._last_step
        if key.space != MEMORY and step and (step.end, step.report.cpu) == (start, key.cpu):
            values = {cell: register_byte(step.after, cell) for cell in strand}
        else:
            values = self._writers.values(strand, key.cpu, start)
        changed = {cell: one for cell, one in strand.items() if values.get(cell) != one.byte}
        if not changed:
            return []
        for cell in changed:
            del strand[cell]
        expected = {cell: carried.byte for cell, carried in changed.items()}
        time = self._writers.unseen_change(expected, key.cpu, start, known_at)
        return self._ends(changed, key.cpu, time, HopKind.UNKNOWN)

    def _ends(self, strand: Strand, cpu: int, time: int, kind: HopKind) -> list[Hop]:
        """The hops of cells that no instruction wrote."""
        regs, running = self._engine.state(time), self._engine.cpus(time).running
        holder = running if next(iter(strand))[0] == MEMORY else cpu
        location = Location(regs.pc, None) if kind is HopKind.INITIAL else self._locate(regs, time)
        where, found = (time, holder, regs.rip, location), []
        for run in consecutive(sorted(strand)):
            values = [strand[cell].byte for cell in run]
            target = operand_of(run, values, time + (kind is not HopKind.INITIAL), holder, regs)
            offsets = offsets_in(strand, run)
            found.append(Hop(*where, "(no instruction)", kind, offsets, target))
        return found

    def _is_reset(self, step: Step, cpu: int) -> bool:
        if step.report.code is not None:
            return False
        span, interval = range(step.time, step.end), self._store.interval_at(step.time)
        return any(one.cpu == cpu for one in self._engine.events(interval, [EventKind.RESET], span))

    def _with_earlier_iterations(self, last: Step, strand: Strand) -> Step:
        """A rep that wrote the strand piece by piece makes one hop."""
        is_rep = moves.is_string_instruction(last) and last.instruction.repeats
        if not (is_rep and last.stored and _is_plain(last)):
            return last
        written = [last.written[at].paddr for _, at in last.stored]
        sign, edge = (1, written[-1]) if last.before.rflags & _DIRECTION_FLAG else (-1, written[0])
        adjacent = 0
        while (MEMORY, edge + sign * (adjacent + 1)) in strand:
            adjacent += 1
        wanted = -(-adjacent // len(written))
        best, least = last, 0
        count = most = min(wanted, last.time - self._store.start, _MOST_ITERATIONS - 1)
        while least < most:
            step = self._writers.step(last.time - count, count + 1)
            if _are_iterations(step, last):
                best, least = step, count
            else:
                most = count - 1
            count = (least + most + 1) // 2
        return best


def _is_plain(step: Step) -> bool:
    accesses = step.report.accesses
    return not step.report.delivered and all(one.writer is not Writer.DMA for one in accesses)


def _are_iterations(step: Step, last: Step) -> bool:
    """Whether all of its steps are the same rep, and none reads what another writes."""
    count = step.end - step.time
    return (
        (step.report.cpu, step.before.pc) == (last.report.cpu, last.before.pc)
        and step.before.rcx - step.after.rcx == count
        and len(step.stored) == count * len(last.stored)
        and _is_plain(step)
        and {one.paddr for one in step.read.values()}.isdisjoint(
            one.paddr for one in step.written.values()
        )
    )
