"""The arguments and the results of `Engine`'s methods, where those are more than a number."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NewType

from ..registers import Registers
from ..x86.entries import PteChange, Writer
from ..x86.tlb import Loss
from . import protocol
from .conditions import Condition
from .protocol import Access, AccessTrait, Actor, CallEnd, PairTrait, StaleVerdict, StopReason


class TriggerSpec(NamedTuple):
    """A breakpoint or a watchpoint, which only the steps at `times` can hit."""

    reason: StopReason
    address: int
    size: int
    physical: bool
    condition: Condition | None
    times: range
    cpu: int | None = None
    root: int | None = None


# From `Engine.triggers`. They are packed once, for any number of requests.
Triggers = NewType("Triggers", bytes)
NO_TRIGGERS = Triggers(b"")


class Roster(NamedTuple):
    """The numbers of the running CPU, and of all that are plugged in."""

    running: int
    present: tuple[int, ...]


class Outcome(NamedTuple):
    """Where a run ends and why. At a hit it has the address, and at a write also the writer."""

    time: int
    reason: StopReason
    address: int = 0
    writer: Writer = Writer.CPU
    # The one that is running then. A search, which leaves its engine anywhere, cannot tell.
    cpu: int = 0


class CallOutcome(NamedTuple):
    """`address` and `value` are as in the event of the exception or the access that ended it."""

    end: CallEnd
    address: int
    value: int


class CodePage(NamedTuple):
    """A linear page, with a bit for each 64 bytes that may have run, or have been stored to."""

    address: int
    ran: int
    stored: int


class MapRange(NamedTuple):
    """Physical addresses that lead to RAM or ROM. `offset` says where they lie in all of that."""

    address: int
    size: int
    offset: int
    # 0 is ROM, 1 is RAM, and the others are flash.
    kind: int


# The address, the paging mode and the exit page of a root that is live, but in no CPU's CR3.
IdleRoots = frozenset[tuple[int, ...]]


# The keys from here on stand for code that ran.
FIRST_CODE_KEY = 5 << 56


class IndexKey(NamedTuple):
    """Some bytes of a page, as the index of written bytes names them."""

    key: int
    first: int
    size: int


def blobs_by_key(packed: bytes) -> list[tuple[int, bytes]]:
    """Blobs of written bytes, each with its first key. See format/written_bytes.h."""
    found, at = [], 0
    while at < len(packed):
        first_key, size = struct.unpack_from("<2Q", packed, at)
        at += 16 + size
        found.append((first_key, packed[at - size : at]))
    return found


class TableSurvey(NamedTuple):
    """What happened to the page tables in one interval. See passes/index/survey.h.

    There can be millions of rows, so they stay packed until they go into SQLite.
    """

    idle_at_start: IdleRoots
    idle_at_end: IdleRoots
    packed: tuple[bytes, ...] = (b"",) * 6

    def changes(self) -> Iterator[tuple[Any, ...]]:
        return protocol.CHANGE.iter_unpack(self.packed[0])

    def root_changes(self) -> Iterator[tuple[Any, ...]]:
        return protocol.ROOT_CHANGE.iter_unpack(self.packed[1])

    def link_changes(self) -> Iterator[tuple[Any, ...]]:
        return protocol.LINK_CHANGE.iter_unpack(self.packed[2])

    def births(self) -> Iterator[tuple[Any, ...]]:
        return protocol.BIRTH.iter_unpack(self.packed[3])

    def written_bytes(self) -> list[tuple[int, bytes]]:
        return blobs_by_key(self.packed[4])

    def origins(self) -> Iterator[tuple[Any, ...]]:
        return protocol.ORIGIN.iter_unpack(self.packed[5])


def _word_of_suspect(field: str) -> property:
    start = protocol.SUSPECT.offset_of(field)
    return property(lambda suspect: int.from_bytes(suspect[start : start + 8], "little"))


class Suspect(bytes):
    """One kind of access to one 4 KiB page, through one stale entry of one CPU.

    See passes/stale/uses.h.
    """

    __slots__ = ()

    cpu = _word_of_suspect("cpu")
    page = _word_of_suspect("page")
    frame = _word_of_suspect("frame")
    reached = _word_of_suspect("reached")
    cached_page = _word_of_suspect("cached.page")
    cached_entry = _word_of_suspect("cached.leaf_address")

    @property
    def table_pages(self) -> tuple[int, ...]:
        """The pages of RAM that hold its entries."""
        return protocol.SUSPECT.unpack(self)[:6]

    @property
    def leads_to_table(self) -> bool:
        """Whether the cached entry is of an upper level, so that `frame` holds a page table."""
        return bool(self.reached)


class FirstUses(NamedTuple):
    """The stale uses of an interval, and the flushes of the translations that it began with."""

    # By scope, when each page first left it. Page 0 stands for all of them.
    flushes: dict[int, dict[int, int]]
    # For each use: the bytes of its `Suspect`, its time, `Novelty`, scope and time of flush.
    uses: Iterator[tuple[bytes, int, int, int, int]]


class Culprit(NamedTuple):
    """A store. One of `stack_words` is usually the address to which its function returns."""

    change: PteChange
    stack_words: tuple[int, ...]


class Clue(NamedTuple):
    """Something that happened to a suspect. `kind` is a `ClueKind`. Only a change has a culprit."""

    time: int
    kind: int
    culprit: Culprit | None


class Case(NamedTuple):
    """A store, one translation that it made stale, and where the kernel describes that frame."""

    time: int
    writer: Writer
    entry: int
    changes_page_size: bool
    page: int
    cpu: int
    is_table: bool
    descriptor: int
    descriptor_size: int


class VerdictQuestion(NamedTuple):
    """See passes/stale/verdicts.h."""

    interval: int
    is_first: bool
    has_skipped: bool
    is_last: bool
    guest_ended: bool
    most: int
    freeing_code: Sequence[tuple[int, int]]
    cases: Sequence[Case]
    # From a time on, the uses of a suspect belong to the case with a number, or with NEVER to none.
    # The last number is the time of its flush.
    bindings: Sequence[tuple[Suspect, int, int, int]]


class Verdicts(NamedTuple):
    # Whether a use in flight may yet turn out to be unflushed.
    in_doubt: bool
    # The time, RIP, CR3, address, access, loss, cached and current entry, binding and verdict.
    uses: list[tuple[int, int, int, int, Access, Loss, int, int, int, StaleVerdict]]
    # The uses that have turned out unflushed, counted over all requests.
    unflushed: list[int]


class TraceFilter(NamedTuple):
    """No CPUs, no roots or no ranges means any. A range is its first and its last address."""

    accesses: frozenset[Access]
    actors: frozenset[Actor]
    cpus: frozenset[int]
    physical: bool
    roots: Sequence[int]
    ranges: Sequence[tuple[int, int]]


class TraceRows(NamedTuple):
    """`columns` has one for each field of `protocol.TRACE_ROW`, if they were asked for."""

    reached: int
    rows: int
    columns: list[memoryview]


class ChunkSizes(NamedTuple):
    """Of one column in a row group. `stored` includes the dictionary page, which comes first."""

    dictionary: int
    stored: int
    unpacked: int


class RowGroup(NamedTuple):
    """What a Parquet file's footer must know of the rows that were encoded together."""

    reached: int
    rows: int
    first_time: int
    last_time: int
    columns: list[ChunkSizes]


class StepAccess(NamedTuple):
    """Bytes in one page, as they were before the access and after the steps."""

    time: int
    # None for a write that is no store of the CPU's. Its `old` and `new` are empty.
    vaddr: int | None
    paddr: int
    size: int
    is_write: bool
    writer: Writer
    is_device: bool
    in_delivery: bool
    old: bytes
    new: bytes


class StepReport(NamedTuple):
    """See passes/flow/step_report.h. `code` is None if no instruction began."""

    cpu: int
    code: bytes | None
    delivered: bool
    vector: int | None
    before: Registers
    after: Registers
    accesses: list[StepAccess]


class TimedInterval(NamedTuple):
    """An interval of a KVM recording, with times that count from its start."""

    steps: int
    events: int
    patched_bytes: int
    diverged: int
    # The time and the byte of each.
    console: list[tuple[int, ...]]
    # The address, the paging mode and the exit page of each.
    roots_seen: list[tuple[int, ...]]
    # Empty if the interval diverged.
    summary: bytes
    log: bytes
    # The time of each, and its blobs in the order of their columns.
    waypoints: list[tuple[int, list[bytes]]]
    # The key of each, and its blob.
    waypoint_contents: list[tuple[int, list[bytes]]]


class CutCheckpoint(NamedTuple):
    """The blobs of a checkpoint, as the file stores them."""

    cpu: bytes
    tlb: bytes
    memory_map: bytes
    # The number, the hash and the data of each page that may differ from the checkpoint before.
    # A page of zeros has neither.
    pages: Iterable[tuple[int, bytes, bytes]]


class Racer(NamedTuple):
    """One access of a racing pair."""

    time: int
    rip: int
    paddr: int
    size: int
    cpu: int
    traits: frozenset[AccessTrait]


class RacingPair(NamedTuple):
    """It stands for `times_seen` pairs with the same instructions and traits."""

    first: Racer
    second: Racer
    vaddr: int
    times_seen: int
    stall: int | None
    steps_from_stall: int
    traits: frozenset[PairTrait]

    @classmethod
    def of_row(cls, row: tuple[int, ...]) -> "RacingPair":
        first, second = (
            Racer(time, rip, paddr, size, cpu, protocol.members_in(AccessTrait, traits))
            for time, rip, paddr, size, cpu, traits in (row[:6], row[6:12])
        )
        vaddr, count, stall, steps, traits = row[12:]
        near = None if stall == protocol.NEVER else stall
        return cls(first, second, vaddr, count, near, steps, protocol.members_in(PairTrait, traits))
