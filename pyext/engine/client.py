"""A replay engine, with a method for each request. No other code packs a request or reads a reply.

protocol.py defines the requests, and replay/engine/server/requests.c answers them.
"""

import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from ..errors import EngineError
from ..events import Event, EventKind
from ..registers import Registers
from ..x86.entries import PAGE_SIZE, PageTableEntry, PteChange, Writer
from ..x86.tlb import Loss, TlbEntry, cached_entry
from . import protocol
from .hooks import CallParts, HookList, Transfer
from .messages import (
    NO_TRIGGERS,
    CallOutcome,
    ChunkSizes,
    Clue,
    CodePage,
    Culprit,
    CutCheckpoint,
    FirstUses,
    IndexKey,
    MapRange,
    Outcome,
    RacingPair,
    Roster,
    RowGroup,
    StepAccess,
    StepReport,
    Suspect,
    TableSurvey,
    TimedInterval,
    TraceFilter,
    TraceRows,
    Triggers,
    TriggerSpec,
    VerdictQuestion,
    Verdicts,
    blobs_by_key,
)
from .process import EngineProcess
from .protocol import (
    NUMBER,
    Access,
    BlobWork,
    CallEnd,
    ClueKind,
    Entering,
    Request,
    SightingKind,
    StaleVerdict,
    StopReason,
    TraceForm,
    mask_of,
    members,
    number_of,
)

_COLUMN_WIDTHS = [struct.calcsize(kind) for kind in protocol.TRACE_ROW.fields.values()]

_PAGES_IN_A_REPLY = 4096


def _pack(layout: struct.Struct, rows: Iterable[Sequence[Any]]) -> bytes:
    return b"".join(layout.pack(*row) for row in rows)


def _pack_numbers(numbers: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def _pack_filter(wanted: TraceFilter) -> bytes:
    masks = mask_of(wanted.accesses), mask_of(wanted.actors), sum(1 << cpu for cpu in wanted.cpus)
    head = protocol.FILTER.pack(*masks, wanted.physical, len(wanted.roots), len(wanted.ranges))
    return head + _pack_numbers(wanted.roots) + _pack(protocol.BYTE_RANGE, wanted.ranges)


def _cpu_or_none(cpu: int | None) -> int:
    return protocol.NEVER if cpu is None else cpu


def _outcome(reply: bytes) -> Outcome:
    time, reason, address, writer, cpu = protocol.OUTCOME.unpack(reply)
    return Outcome(time, members(StopReason)[reason], address, members(Writer)[writer], cpu)


class _Reply:
    """A reply with several parts, which are taken from its front. Nothing is copied."""

    def __init__(self, payload: bytes | memoryview) -> None:
        self.rest = memoryview(payload)

    def take(self, size: int) -> memoryview:
        part, self.rest = self.rest[:size], self.rest[size:]
        return part

    def row(self, layout: struct.Struct) -> tuple[Any, ...]:
        return layout.unpack(self.take(layout.size))

    def rows(self, layout: struct.Struct, count: int) -> Iterator[Any]:
        return layout.iter_unpack(self.take(count * layout.size))


def _sections(payload: bytes | memoryview) -> list[bytes]:
    """The parts of a reply in which each part follows its size."""
    reply, parts = _Reply(payload), []
    while reply.rest:
        parts.append(bytes(reply.take(*reply.row(NUMBER))))
    return parts


def _joined(sections: Iterable[bytes]) -> bytes:
    return b"".join(part for section in sections for part in (NUMBER.pack(len(section)), section))


def _numbered(parts: list[bytes], width: int) -> list[tuple[int, list[bytes]]]:
    """Rows of that many sections, the first of which is a number."""
    return [
        (int.from_bytes(parts[at], "little"), parts[at + 1 : at + width])
        for at in range(0, len(parts), width)
    ]


class Engine:
    """A replay of one recording. Use it from one thread at a time.

    A request may be given up at any point, as by a KeyboardInterrupt. The next one then cuts it
    short and drops its reply.
    """

    def __init__(self, path: Path, restarts: bool = False) -> None:
        # Whether the request after one that found the process dead starts another.
        self.restarts = restarts
        self._path = path
        self._is_closed = False
        self._process = EngineProcess(path)
        self._state_layout = self._process.state_layout

    def kill(self) -> None:
        """End the process. Unlike the other methods, this may be called from any thread."""
        self._process.kill()

    def close(self) -> None:
        self._is_closed = True
        self._process.close()

    def abandon(self) -> None:
        """Tell the engine that nobody waits for the request that was begun, if there is one."""
        if not self._is_closed and not self._process.exit_was_reported:
            self._process.interrupt()

    def _begin(self, message: bytes) -> None:
        if self._is_closed:
            raise EngineError("the replay is closed")
        if self.restarts and self._process.exit_was_reported:
            self._process.close()
            self._process = EngineProcess(self._path)
        self._process.begin(message)

    def _ask(
        self, request: Request, *numbers: int, records: bytes = b"", stop_on: int | None = None
    ) -> bytes:
        self._begin(request.message(numbers, records))
        return self._process.finish(stop_on)

    # Looking at the machine. Without a `cpu`, each looks at the running one.

    def seek(self, time: int) -> None:
        self._ask(Request.SEEK, time)

    def cpus(self, time: int) -> Roster:
        running, mask = protocol.ROSTER.unpack(self._ask(Request.CPUS, time))
        return Roster(running, tuple(n for n in range(mask.bit_length()) if mask >> n & 1))

    def state(self, time: int, cpu: int | None = None) -> Registers:
        return Registers(self._state_layout, self._ask(Request.STATE, time, _cpu_or_none(cpu)))

    def has_long_mode(self) -> bool:
        return any(self._ask(Request.HAS_LONG_MODE))

    def read(
        self, time: int, address: int, size: int, physical: bool, cpu: int | None = None
    ) -> bytes:
        """As many of the bytes as are mapped and are RAM or ROM."""
        return self._ask(Request.READ, time, _cpu_or_none(cpu), address, size, physical)

    def walk(self, time: int, vaddr: int, cpu: int | None = None) -> list[PageTableEntry]:
        reply = self._ask(Request.WALK, time, _cpu_or_none(cpu), vaddr)
        rows = protocol.PAGE_TABLE_ENTRY.iter_unpack(reply)
        return [PageTableEntry(*row) for row in rows]

    def translate(
        self, time: int, vaddr: int, root: int | None = None, cpu: int | None = None
    ) -> int | None:
        """`root` is the address of a top table to use in place of CR3's."""
        reply = self._ask(
            Request.TRANSLATE, time, _cpu_or_none(cpu), vaddr, root is not None, root or 0
        )
        return NUMBER.unpack(reply)[0] if reply else None

    def tlb(self, time: int, vaddr: int | None = None, cpu: int | None = None) -> list[TlbEntry]:
        """All entries, or all that cover `vaddr`, of every kind and PCID."""
        reply = self._ask(Request.TLB, time, _cpu_or_none(cpu), vaddr is not None, vaddr or 0)
        rows = protocol.CACHED_PAGE.iter_unpack(reply)
        return [cached_entry(*row, losses=members(Loss)) for row in rows]

    def digest(self, time: int) -> bytes:
        return self._ask(Request.DIGEST, time)

    def memory_map(self, time: int) -> list[MapRange]:
        reply = self._ask(Request.MEMORY_MAP, time)
        return [MapRange(*row) for row in protocol.MAP_RANGE.iter_unpack(reply)]

    def code_pages(self, interval: int) -> list[CodePage]:
        """By its summary, the pages that ran at addresses low enough to be their physical ones."""
        reply = self._ask(Request.CODE_PAGES, interval)
        return list(map(CodePage._make, protocol.CODE_PAGE.iter_unpack(reply)))

    def pages(self, time: int, address: int, count: int) -> Iterator[tuple[int, memoryview]]:
        """The address and the bytes of those that are not all zeros. The engine keeps none."""
        reply = _Reply(self._ask(Request.PAGES, time, address, count))
        while reply.rest:
            yield reply.row(NUMBER)[0], reply.take(PAGE_SIZE)

    def events(
        self,
        interval: int,
        kinds: Iterable[EventKind],
        span: range = range(2**63),
        with_exceptions: bool = False,
    ) -> Iterator[Event]:
        """Those in the log. `with_exceptions` replays the interval, to add those that it lacks."""
        arguments = interval, mask_of(kinds), span.start, span.stop, with_exceptions
        rows = protocol.EVENT.iter_unpack(self._ask(Request.EVENTS, *arguments))
        kind_numbered = members(EventKind)
        return (
            Event(time, kind_numbered[kind], rip, address, value, size, cpu)
            for time, kind, rip, address, value, size, cpu in rows
        )

    # The screen.

    def video_places(self, time: int, paddr: int, size: int) -> list[tuple[int, int, int]]:
        """A row for each address that leads to video memory. See machine/memory/peek.h."""
        reply = self._ask(Request.VIDEO_PLACES, time, paddr, size)
        return list(protocol.VIDEO_PLACE.iter_unpack(reply))

    def screen(self, time: int) -> tuple[int, int, int, bytes, bytes]:
        """The width, the height, the columns, each cell's code, and the pixels."""
        reply = _Reply(self._ask(Request.SCREEN, time))
        width, height, columns, rows = reply.row(protocol.PICTURE)
        return width, height, columns, bytes(reply.take(columns * rows)), bytes(reply.rest)

    def screen_changes(
        self, interval: int, shortest_rest: int, longest_burst: int
    ) -> list[tuple[int, int]]:
        """For each burst of drawing, the first time with some of it and the first with all."""
        reply = self._ask(Request.SCREEN_CHANGES, interval, shortest_rest, longest_burst)
        return list(protocol.SPAN.iter_unpack(reply))

    def screen_sightings(
        self, interval: int, cells: bytes
    ) -> list[tuple[SightingKind, int, int, int]]:
        """The kind, the time, the first cell and the row of each sighting of a text."""
        reply = self._ask(Request.SCREEN_SIGHTINGS, interval, records=cells)
        rows = protocol.SIGHTING.iter_unpack(reply)
        return [(SightingKind(kind), time, cell, row) for kind, time, cell, row in rows]

    # Running. Input on the file descriptor `stop_on` interrupts a run.

    def triggers(self, specs: Iterable[TriggerSpec]) -> Triggers:
        records = []
        for reason, address, size, physical, condition, times, cpu, root in specs:
            code = condition.packed(self._state_layout) if condition else b""
            fields = reason.value, address, size, times.start, times.stop, _cpu_or_none(cpu)
            table = 2**64 - 1 if root is None else root
            records += [protocol.TRIGGER.pack(*fields, table, physical, len(code)), code]
        return Triggers(b"".join(records))

    def run(
        self, time: int, limit: int, triggers: Triggers = NO_TRIGGERS, stop_on: int | None = None
    ) -> Outcome:
        return _outcome(self._ask(Request.RUN, time, limit, records=triggers, stop_on=stop_on))

    def step_over(
        self,
        time: int,
        backwards: bool,
        triggers: Triggers,
        stop_on: int | None = None,
        cpu: int | None = None,
        enters: Entering = Entering.NOTHING,
    ) -> Outcome:
        """Go one instruction of a CPU, over handlers that return unless it `enters` them."""
        arguments = time, backwards, _cpu_or_none(cpu), enters
        reply = self._ask(Request.STEP_OVER, *arguments, records=triggers, stop_on=stop_on)
        return _outcome(reply)

    def watched_frames(self, time: int, triggers: Triggers) -> list[int]:
        """Where each watched page leads. Every part of a run that starts then needs these."""
        reply = self._ask(Request.WATCHED_FRAMES, time, records=triggers)
        return [frame for (frame,) in NUMBER.iter_unpack(reply)]

    def index_keys(self, time: int, triggers: Triggers) -> list[IndexKey]:
        """What to look for in the index of written bytes, for a run that starts then."""
        reply = self._ask(Request.INDEX_KEYS, time, records=triggers)
        return list(map(IndexKey._make, protocol.INDEX_KEY.iter_unpack(reply)))

    def stop_candidates(
        self,
        start: int,
        limit: int,
        most: int,
        frames: list[int],
        triggers: Triggers,
        writes_may_hit: bool = True,
        code_may_hit: bool = True,
    ) -> list[tuple[int, int]]:
        """The start and the limit of the first `most` parts of a run that can hold a hit."""
        records = _pack_numbers(frames) + triggers
        arguments = start, limit, most, writes_may_hit, code_may_hit, len(frames)
        reply = self._ask(Request.STOP_CANDIDATES, *arguments, records=records)
        return list(protocol.SPAN.iter_unpack(reply))

    def begin_search(
        self, start: int, limit: int, start_counts: bool, frames: list[int], triggers: Triggers
    ) -> None:
        """Have the engine search one part of a run while the caller goes on."""
        arguments = start, limit, start_counts, len(frames)
        self._begin(Request.SEARCH.message(arguments, _pack_numbers(frames) + triggers))

    def finish_search(self, stop_on: int | None) -> Outcome:
        return _outcome(self._process.finish(stop_on))

    # Calls. An engine that has begun a copy is good for nothing else. See debug/copy.h.

    def begin_copy(self, time: int, cpu: int, tsc: int, scratch: range) -> None:
        self._ask(Request.BEGIN_COPY, time, cpu, tsc, scratch.start, len(scratch))

    def set_copy_state(self, regs: Registers) -> None:
        self._ask(Request.SET_COPY_STATE, records=regs._state)

    def write_copy(self, paddr: int, data: bytes) -> None:
        """The bytes must lie in one page."""
        self._ask(Request.WRITE_COPY, paddr, records=data)

    def run_copy(self, return_address: int, steps: int, pages_in: bool) -> CallOutcome:
        reply = self._ask(Request.RUN_COPY, return_address, steps, pages_in)
        end, address, value = protocol.CALL_OUTCOME.unpack(reply)
        return CallOutcome(CallEnd(end), address, value)

    # Checking the replay.

    def verify(self, interval: int) -> None:
        """Raise unless the interval replays as it was recorded."""
        self._ask(Request.VERIFY, interval)

    def audit_waypoints(self, interval: int) -> Iterator[tuple[int]]:
        """The keys of the contents that its waypoints need. Raise if those are damaged."""
        return NUMBER.iter_unpack(self._ask(Request.AUDIT_WAYPOINTS, interval))

    def steps_replayed(self) -> int:
        """How many steps the engine's process has replayed in all."""
        return int.from_bytes(self._ask(Request.STEPS_REPLAYED), "little")

    def scramble(self, seed: int) -> None:
        """Translate guest code in blocks of random lengths, or normally with 0."""
        self._ask(Request.SCRAMBLE, seed)

    def keep_snapshots(self, keep: bool) -> None:
        self._ask(Request.KEEP_SNAPSHOTS, keep)

    # The index. See replay/engine/passes/index/.

    def survey(
        self,
        interval: int,
        idle: Sequence[tuple[int, ...]],
        replay: bool = True,
        likely: Iterable[tuple[int, ...]] = (),
    ) -> TableSurvey:
        """Without a replay, the tables come and go at the interval's end and never change."""
        records = _pack(protocol.IDLE_ROOT, [*idle, *likely])
        parts = _sections(self._ask(Request.SURVEY, interval, replay, len(idle), records=records))
        at_start, at_end = (frozenset(protocol.IDLE_ROOT.iter_unpack(one)) for one in parts[:2])
        return TableSurvey(at_start, at_end, tuple(parts[2:]))

    def origins(self, interval: int, births: Iterable[Sequence[Any]]) -> list[tuple[int, ...]]:
        """The last stores to tables before their births, as rows of `protocol.ORIGIN`."""
        reply = self._ask(Request.ORIGINS, interval, records=_pack(protocol.BIRTH, births))
        return list(protocol.ORIGIN.iter_unpack(reply))

    def unite_writes(
        self, span: range, keys: range, blobs: list[tuple[int, bytes]], keeps_slices: bool
    ) -> list[tuple[int, bytes]]:
        """Blobs of written bytes with all that these have of the keys, or none if one is damaged.

        Each of these comes with the place of its block in the span.
        """
        arguments = span.start, span.stop, keys.start, keys.stop, keeps_slices
        records = _joined(bytes([place]) + blob for place, blob in blobs)
        return blobs_by_key(self._ask(Request.UNITE_WRITES, *arguments, records=records))

    def touches(self, span: range) -> Iterator[tuple[int, ...]]:
        """A row of `protocol.TOUCH` for each 4 KiB page that the span uses, in each root."""
        return protocol.TOUCH.iter_unpack(self._ask(Request.TOUCHES, span.start, span.stop))

    # The stale-TLB finder. See replay/engine/passes/stale/.

    def stale_uses(self, interval: int, most_repeats: int) -> FirstUses:
        reply = _Reply(self._ask(Request.STALE_USES, interval, most_repeats))
        flushes: dict[int, dict[int, int]] = {}
        for scope, page, time in reply.rows(protocol.FLUSH, *reply.row(NUMBER)):
            flushes.setdefault(scope, {})[page] = time
        return FirstUses(flushes, protocol.FIRST_USE.iter_unpack(reply.rest))

    def stale_blame(self, interval: int, until: int, suspects: list[Suspect]) -> list[list[Clue]]:
        """The clues about each suspect."""
        reply = self._ask(Request.STALE_BLAME, interval, until, records=b"".join(suspects))
        clues: list[list[Clue]] = [[] for _suspect in suspects]
        writers = members(Writer)
        for row in protocol.CLUE.iter_unpack(reply):
            number, kind, entry, time, _turn, level, old, new, writer, rip, cr3, cpu = row[:12]
            culprit = None
            if kind != ClueKind.CACHED:
                change = PteChange(time, rip, cr3, entry, level, old, new, writers[writer], cpu=cpu)
                culprit = Culprit(change, row[12:])
            clues[number].append(Clue(time, kind, culprit))
        return clues

    def stale_verdicts(self, question: VerdictQuestion) -> Verdicts:
        code, bindings = question.freeing_code, question.bindings
        cases = [(time, number_of(writer), *rest) for time, writer, *rest in question.cases]
        records = [
            protocol.VERDICT_REQUEST.pack(*question[:-3], len(code), len(cases), len(bindings)),
            _pack(protocol.FREEING_CODE, code),
            _pack(protocol.CASE, cases),
            _pack(protocol.BINDING, bindings),
        ]
        reply = _Reply(self._ask(Request.STALE_VERDICTS, records=b"".join(records)))
        in_doubt, count = reply.row(protocol.VERDICTS)
        accesses, losses, verdicts = members(Access), members(Loss), members(StaleVerdict)
        uses = [
            (*row[:4], accesses[row[4]], losses[row[5]], *row[6:9], verdicts[row[9]])
            for row in reply.rows(protocol.JUDGED_USE, count)
        ]
        return Verdicts(bool(in_doubt), uses, [use for (use,) in NUMBER.iter_unpack(reply.rest)])

    # Traces. See replay/engine/passes/trace/.

    def trace_candidates(self, span: range, wanted: TraceFilter) -> list[range]:
        """The parts of the span that can hold a wanted access, each within one interval."""
        records = _pack_filter(wanted)
        reply = self._ask(Request.TRACE_CANDIDATES, span.start, span.stop, records=records)
        return [range(*part) for part in protocol.SPAN.iter_unpack(reply)]

    def trace(
        self, span: range, wanted: TraceFilter, enough_rows: int, with_columns: bool
    ) -> TraceRows:
        """Replay the span until there are enough rows."""
        form = TraceForm.COLUMNS if with_columns else TraceForm.COUNT
        arguments = span.start, span.stop, enough_rows, form
        reply = _Reply(self._ask(Request.TRACE, *arguments, records=_pack_filter(wanted)))
        reached, rows = reply.row(protocol.TRACE_PROGRESS)
        columns = [reply.take(rows * width) for width in _COLUMN_WIDTHS if with_columns]
        return TraceRows(reached, rows, columns)

    def trace_row_group(
        self, span: range, wanted: TraceFilter, enough_rows: int
    ) -> tuple[RowGroup, memoryview]:
        """The same, with the rows as the column chunks of a Parquet file."""
        arguments = span.start, span.stop, enough_rows, TraceForm.ROW_GROUP
        reply = _Reply(self._ask(Request.TRACE, *arguments, records=_pack_filter(wanted)))
        head = *reply.row(protocol.TRACE_PROGRESS), *reply.row(protocol.GROUP_SUMMARY)
        columns = map(ChunkSizes._make, reply.rows(protocol.CHUNK_SIZES, len(_COLUMN_WIDTHS)))
        return RowGroup._make((*head, list(columns))), reply.rest

    # Races. See replay/engine/passes/races/.

    def races(self, since: int, span: range, stalls: Sequence[int]) -> list[RacingPair]:
        """The pairs whose first access is at `since` or later, and whose second is in the span."""
        records = _pack_numbers(sorted(stalls))
        reply = self._ask(Request.RACES, since, span.start, span.stop, records=records)
        return list(map(RacingPair.of_row, protocol.RACE_ROW.iter_unpack(reply)))

    # Data flow. See replay/engine/passes/flow/.

    def register_writer(
        self, end: int, cpu: int, bit: int, innocent: Iterable[tuple[bytes, int]]
    ) -> int | None:
        """The last step before `end` that may write a register, if its interval has one.

        Each of the `innocent` is an instruction's bytes and the width of its code.
        """
        records = _pack(protocol.ENCODING, ((code, len(code), bits) for code, bits in innocent))
        [time] = NUMBER.unpack(self._ask(Request.REGISTER_WRITER, end, cpu, bit, records=records))
        return None if time == protocol.NEVER else time

    def report_steps(self, time: int, count: int = 1) -> StepReport:
        reply = _Reply(self._ask(Request.REPORT_STEPS, time, count))
        cpu, began, delivered, vector, size, accesses, code = reply.row(protocol.STEP_REPORT)
        rows = list(reply.rows(protocol.STEP_ACCESS, accesses))
        state_size = (len(reply.rest) - 2 * sum(row[3] * row[6] for row in rows)) // 2
        before, after = (Registers(self._state_layout, bytes(reply.take(state_size))) for _ in "ba")
        made = []
        for at, vaddr, paddr, width, is_write, writer, is_virtual, *flags in rows:
            old, new = (bytes(reply.take(width * is_virtual)) for _ in range(2))
            where = at, vaddr if is_virtual else None, paddr, width
            is_device, in_delivery = map(bool, flags)
            who = members(Writer)[writer]
            made.append(StepAccess(*where, bool(is_write), who, is_device, in_delivery, old, new))
        exception = None if vector == protocol.NEVER else vector
        instruction = code[:size] if began else None
        return StepReport(cpu, instruction, bool(delivered), exception, before, after, made)

    # Calls of functions. See replay/engine/passes/calls/.

    def calls(self, span: range, hooks: HookList, most: int) -> CallParts:
        """Replay a span, or only until it has made more than `most` calls."""
        reply = self._ask(Request.CALLS, span.start, span.stop, most, records=hooks)
        return CallParts(*_sections(reply))

    def read_call(self, time: int, hook: HookList, returned: bytes = b"") -> CallParts:
        """Take a hook's readings at its entry, or just after an open call has `returned`."""
        return CallParts(*_sections(self._ask(Request.READ_CALL, time, records=hook + returned)))

    def transfers(
        self, span: range, most: int, slot: int = 0, ignored_jumps: Iterable[tuple[int, int]] = ()
    ) -> list[Transfer]:
        """The last `most` in a span, or of those that use one place on a stack."""
        records = _pack(protocol.JUMP_ENDS, sorted(ignored_jumps))
        reply = self._ask(Request.TRANSFERS, span.start, span.stop, most, slot, records=records)
        return list(map(Transfer._make, protocol.TRANSFER.iter_unpack(reply)))

    # Making parts of a file. See replay/engine/passes/timing/ and cuts/.

    def time_interval(self, interval: int, waypoint_steps: int) -> TimedInterval:
        """Give the events of an interval that was recorded under KVM their times."""
        return self._timed(_Reply(self._ask(Request.TIME_INTERVAL, interval, waypoint_steps)))

    def replay_tail(self, waypoint_steps: int) -> tuple[int, TimedInterval]:
        """Go to the end of the last checkpoint's tail. Return its `elapsed_ns`, and its rows."""
        reply = self._ask(Request.REPLAY_TAIL, waypoint_steps)
        return NUMBER.unpack_from(reply)[0], self._timed(_Reply(reply[NUMBER.size :]))

    @staticmethod
    def _timed(reply: _Reply) -> TimedInterval:
        steps, events, patched, diverged, printed, seen, count = reply.row(protocol.TIMING)
        console = list(reply.rows(protocol.CONSOLE_ROW, printed))
        roots = list(reply.rows(protocol.ROOT_SEEN, seen))
        summary, log, *parts = _sections(reply.rest)
        waypoints, contents = _numbered(parts[: 6 * count], 6), _numbered(parts[6 * count :], 2)
        return TimedInterval(
            steps, events, patched, diverged, console, roots, summary, log, waypoints, contents
        )

    def cut_checkpoint(self) -> CutCheckpoint:
        """The machine where the last request left it. It must stay there while `pages` is read."""
        cpu, tlb, memory_map, listed = _sections(self._ask(Request.CUT_CHECKPOINT))
        return CutCheckpoint(cpu, tlb, memory_map, self._cut_pages(array("I", listed)))

    def _cut_pages(self, numbers: Sequence[int]) -> Iterator[tuple[int, bytes, bytes]]:
        for first in range(0, len(numbers), _PAGES_IN_A_REPLY):
            some = numbers[first : first + _PAGES_IN_A_REPLY]
            parts = _sections(self._ask(Request.CUT_PAGES, records=_pack_numbers(some)))
            yield from zip(some, parts[::2], parts[1::2], strict=True)

    def cut_log(self, span: range) -> tuple[int, bytes]:
        """The number of events in a span within one interval, and their packed log."""
        count, log = _sections(self._ask(Request.CUT_LOG, span.start, span.stop))
        return NUMBER.unpack(count)[0], log

    # Drives.

    def disk_contents(self, interval: int, numbers: Sequence[int]) -> bytes:
        """What some of an interval's disk reads and writes moved, joined. They count from 0."""
        return self._ask(Request.DISK_CONTENTS, interval, records=_pack_numbers(numbers))

    def convert_blobs(self, work: BlobWork, blobs: Iterable[bytes]) -> list[bytes]:
        return _sections(self._ask(Request.CONVERT_BLOBS, work, records=_joined(blobs)))
