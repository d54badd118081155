"""The engine's protocol: its requests, the rows that they carry, and the enums in those rows.

This is the only definition. replay/builder/protocol.py makes the engine's header from it, and the
engine does not compile if one of its structs or enums differs from what stands here.

To add a request, add a line to `Request`, a method to `Engine` in client.py, and a handler to
replay/engine/server/requests.c. The build imports this module, so it may use nothing that needs
more than the standard library.
"""

import struct
from collections.abc import Iterable
from enum import Enum, IntEnum, StrEnum
from functools import cache
from typing import TypeVar

from ..events import EventKind
from ..x86.entries import Writer
from ..x86.modes import Paging
from ..x86.tlb import Loss

# Stands for a time that does not come.
NEVER = 2**64 - 1


class Row(struct.Struct):
    """The layout of a struct of the engine's. A field is 64 bits wide unless it is `name:format`.

    Rows that go into SQLite are `signed`, as its integers are.
    """

    def __init__(self, c_type: str, fields: str, signed: bool = False) -> None:
        self.c_type = c_type
        parts = (field.partition(":") for field in fields.split())
        self.fields = {name: kind or "Qq"[signed] for name, _colon, kind in parts}
        super().__init__("<" + "".join(self.fields.values()))

    def offset_of(self, field: str) -> int:
        before = list(self.fields.values())[: list(self.fields).index(field)]
        return struct.calcsize("<" + "".join(before))


def _within(member: str, fields: str) -> str:
    return " ".join(f"{member}.{field}" for field in fields.split())


# Every message starts with this. The code is a `Request`, or in a reply a `Status`.
HEADER = Row("BwHeader", "code:I size:I")


class Request(Enum):
    """Each line names the request's arguments, which are 64-bit numbers. Records may follow them.

    If the first argument is `at`, the engine seeks to that time before it does anything else. If
    the second is `cpu`, it looks at that CPU, or with `NEVER` at the running one.
    The method of `Engine` with the same name says what the request does.
    """

    # It cuts a run short, and has no reply. If it comes too late, it is ignored.
    INTERRUPT = ""
    # Its reply has a line "name size" for each field of the CPU's state.
    OPEN = ""

    SEEK = "at"
    CPUS = "at"
    STATE = "at cpu"
    HAS_LONG_MODE = ""
    READ = "at cpu address size physical"
    WALK = "at cpu vaddr"
    TRANSLATE = "at cpu vaddr has_root root"
    TLB = "at cpu has_vaddr vaddr"
    DIGEST = "at"
    MEMORY_MAP = "at"
    PAGES = "at address count"
    CODE_PAGES = "interval"
    EVENTS = "interval kinds start end with_exceptions"

    VIDEO_PLACES = "at address size"
    SCREEN = "at"
    SCREEN_CHANGES = "interval shortest_rest longest_burst"
    SCREEN_SIGHTINGS = "interval"  # then the text's codes

    RUN = "at limit"  # then triggers
    STEP_OVER = "at backwards stepped enters"  # then triggers
    WATCHED_FRAMES = "at"  # then triggers
    INDEX_KEYS = "at"  # then triggers
    STOP_CANDIDATES = "start limit most writes_may_hit code_may_hit frame_count"  # then as below
    SEARCH = "start limit start_counts frame_count"  # then frames and triggers

    # From the first of these on, no request seeks, and those that look at the machine see the copy.
    BEGIN_COPY = "time caller tsc scratch scratch_size"
    SET_COPY_STATE = ""  # then a CPU's state
    WRITE_COPY = "paddr"  # then bytes
    RUN_COPY = "return_address steps pages_in"

    VERIFY = "interval"
    AUDIT_WAYPOINTS = "interval"
    STEPS_REPLAYED = ""
    SCRAMBLE = "seed"
    KEEP_SNAPSHOTS = "keep"

    SURVEY = "interval replay idle"  # then that many rows of IDLE_ROOT, and more of likely roots
    ORIGINS = "interval"  # then rows of BIRTH
    UNITE_WRITES = "since until first_key end_key keeps_slices"  # then sections
    TOUCHES = "at until"

    STALE_USES = "interval most_repeats"
    STALE_BLAME = "interval until"  # then rows of SUSPECT
    STALE_VERDICTS = ""  # then a VERDICT_REQUEST and its rows

    TRACE_CANDIDATES = "start until"  # then a FILTER, its roots and its ranges
    TRACE = "at until enough_rows form"  # then the same

    RACES = "at start until"  # then the times of the stalls

    REGISTER_WRITER = "end number bit"  # then rows of ENCODING
    REPORT_STEPS = "at count"

    CALLS = "at until most"  # then a HOOK_LIST, its hooks and their readings
    READ_CALL = "at"  # then the same, and perhaps an OPEN_CALL
    TRANSFERS = "at until most slot"  # then rows of JUMP_ENDS

    TIME_INTERVAL = "interval waypoint_steps"
    REPLAY_TAIL = "waypoint_steps"
    # These two see the machine as the last request left it.
    CUT_CHECKPOINT = ""
    CUT_PAGES = ""  # then their numbers
    CUT_LOG = "start end"

    DISK_CONTENTS = "interval"  # then the numbers of reads and writes
    CONVERT_BLOBS = "work"  # then sections

    def __new__(cls, *_arguments: str) -> "Request":
        request = object.__new__(cls)
        request._value_ = len(cls.__members__)
        return request

    def __init__(self, arguments: str) -> None:
        self.arguments = arguments.split()
        self._layout = struct.Struct(f"{HEADER.format}{len(self.arguments)}Q")

    def message(self, numbers: tuple[int, ...], records: bytes = b"") -> bytes:
        size = 8 * len(numbers) + len(records)
        return self._layout.pack(self._value_, size, *numbers) + records


NUMBER = struct.Struct("<Q")
SPAN = Row("BwSpan", "start end")

# Hunting. These go to a recorder: see replay/engine/record/hunt/hunter.h.
ORDER = Row("BwOrder", "purpose most_steps most_ns turn turn_seed scramble stall_count")
STALL = Row("BwStall", "code hit ns other_code delay")
RUN_OUTCOME = Row("BwRunOutcome", "end text steps ns digest stall_count chance_count console_size")
STALLED = Row("BwStalled", "number time cpu ns")
CHANCE = Row("BwChance", "code hit other_code gap_ns conflict:B is_new:? padding:2s region:I")

# Running and inspecting.
TRIGGER = Row("BwTrigger", "kind address size from until cpu root physical:I condition_size:I")
INDEX_KEY = Row("BwIndexKey", "key first size")
CONDITION = Row("BwCondition", "register_count:I")
REGISTER_PLACE = Row("BwRegisterPlace", "offset:H size:H")
# In place of a register's offset: the engine works this one out from RIP and the base of CS.
PLACE_OF_PC = 0xFFFF
ROSTER = Row("BwRoster", "running:I present:I")
OUTCOME = Row("BwOutcome", "time kind address writer cpu")
CALL_OUTCOME = Row("BwCallOutcome", "end address value")
MAP_RANGE = Row("BwMapRange", "address size offset kind")
CODE_PAGE = Row("BwCodePage", "address ran stored")
PAGE_TABLE_ENTRY = Row("BwEntry", "address value level")
EVENT = Row("BwEventRow", "time kind rip address value size cpu")
_TRANSLATION = "page leaf leaf_address rights"
CACHED_PAGE = Row(
    "BwCachedPage",
    f"{_within('translation', _TRANSLATION)} frame current lost root level is_active",
)

# The screen.
VIDEO_PLACE = Row("BwVideoPlace", "read first size")
PICTURE = Row("BwPicture", "width height columns rows")
SIGHTING = Row("BwSighting", "kind time cell row")
MOST_TEXT_CELLS = 16000

# The PTE index.
_CHANGE = "entry time turn level old new writer rip cr3 cpu"
IDLE_ROOT = Row("BwIdleRoot", "address paging exit_page", signed=True)
CHANGE = Row("BwChange", _CHANGE, signed=True)
ROOT_CHANGE = Row("BwRootChange", "address paging time live", signed=True)
LINK_CHANGE = Row("BwLinkChange", "entry level paging time child", signed=True)
BIRTH = Row("BwBirth", "address paging level time page filled:128s", signed=True)
ORIGIN = Row("BwOrigin", f"born {_within('change', _CHANGE)}", signed=True)
TOUCH = Row("BwTouch", "root paging page entry accessed written")

# The stale-TLB finder.
SUSPECT = Row(
    "BwSuspect",
    f"ram_pages:6Q {_within('cached', _TRANSLATION)} cpu page frame root paging lost_bits "
    "entries:6Q type reached is_harmless",
)
_SUSPECT = f"suspect:{SUSPECT.size}s"
FLUSH = Row("BwFlush", "scope page time")
ANY_PCID_IN_SCOPE = 0xFFFF
FIRST_USE = Row("BwFirstUse", f"{_SUSPECT} time novelty scope flushed")
CLUE = Row("BwClue", f"suspect kind {_within('change', _CHANGE)} callers:2Q")
VERDICT_REQUEST = Row(
    "BwVerdictRequest",
    "interval is_first has_skipped is_last guest_ended most code_count case_count binding_count",
)
FREEING_CODE = Row("BwFreeingCode", "start end")
CASE = Row(
    "BwCase", "time writer entry changes_page_size page cpu is_table descriptor descriptor_size"
)
BINDING = Row("BwBinding", f"{_SUSPECT} time case_number flushed")
VERDICTS = Row("BwVerdicts", "in_doubt use_count")
JUDGED_USE = Row(
    "BwJudgedUse",
    _within("use", "time rip cr3 vaddr type lost cached current") + " binding verdict",
)

# Traces. A reply has a column for each field of TRACE_ROW.
FILTER = Row("BwFilter", "accesses actors cpus physical root_count range_count")
BYTE_RANGE = Row("BwByteRange", "first last")
TRACE_PROGRESS = Row("BwTraceProgress", "time rows")
TRACE_ROW = Row("BwTraceRow", "time rip cr3 vaddr paddr value size:B access:B actor:B cpu:B")
GROUP_SUMMARY = Row("BwGroupSummary", "first_time last_time")
CHUNK_SIZES = Row("BwChunkSizes", "dictionary stored unpacked")

# Races.
_RACER = "time rip paddr size:H cpu:H traits:I"
RACE_ROW = Row(
    "BwRaceRow",
    f"{_within('first', _RACER)} {_within('second', _RACER)} "
    "vaddr count stall steps_from_stall:I traits:I",
)

# Data flow.
ENCODING = Row("BwEncoding", "code:15s size:B code_bits:B")
STEP_REPORT = Row("BwStepReport", "cpu began delivered vector code_size access_count code:16s")
STEP_ACCESS = Row(
    "BwStepAccess",
    "time vaddr paddr size is_write:B writer:B is_virtual:B is_device:B in_delivery:I",
)

# Calls of functions.
_ORC = "ips entries count call_type modules module_ips module_entries module_count"
HOOK_LIST = Row("BwHookList", f"{_within('orc', _ORC)} hook_count reading_count")
HOOK = Row(
    "BwHook",
    "number address code_size traits from until gone root first_reading entry_readings "
    "all_readings values_size kept_size key",
)
READING = Row("BwReading", "source base other offset cell size")
CALL_ROW = Row("BwCallRow", "key time end notes:I hook:H cpu:H")
CALL_NOTES = Row("BwCallNotes", "return_address depth")
OPEN_CALL = Row("BwOpenCall", "slot space time hook cpu notes_size")
FIRST_USE_OF_SLOT = Row("BwFirstUseOfSlot", "slot space time target rax rdx")
DOUBTFUL_ENTRY = Row("BwDoubtfulEntry", "slot space time hook")
JUMP_ENDS = Row("BwJumpEnds", "after target")
TRANSFER = Row("BwTransfer", "time slot space after target kind:I cpu:I")

# The timing of a recording made under KVM.
TIMING = Row("BwTiming", "steps events patched diverged console_rows roots waypoints", True)
CONSOLE_ROW = Row("BwConsoleRow", "time byte", signed=True)
ROOT_SEEN = Row("BwRootRow", "address paging exit_page", signed=True)


class Status(IntEnum):
    """The payload of a reply that is not OK is a time and a message."""

    OK = 0
    DIVERGED = 1
    DAMAGED = 2
    REFUSED = 3
    DROPPED = 4


class StopReason(Enum):
    """Why a run ended, or what a `Trigger` waits for.

    `LIMIT` means that no trigger was hit, and `INTERRUPTED` that input came on `stop_on`. `ACCESS`
    is a watchpoint on both reads and writes. `MODE_CHANGE` is a step that enters user mode or
    leaves it.
    """

    LIMIT = 0
    BREAKPOINT = 1
    WRITE = 2
    READ = 3
    ACCESS = 4
    INTERRUPTED = 5
    MODE_CHANGE = 6


class Entering(IntEnum):
    """Which handlers a single step enters. See debug/step_over.h."""

    NOTHING = 0
    EVERYTHING = 1
    EXCEPTIONS = 2


class CallEnd(IntEnum):
    """Why a call on a copy of the machine stopped. See debug/copy.h."""

    RUNNING = 0
    RETURNED = 1
    FAULT = 2
    PORT = 3
    MMIO = 4
    APIC = 5
    CPUID = 6
    HALTED = 7
    ELSEWHERE = 8
    SYSTEM_CALL = 9


class Access(StrEnum):
    """What an access does with memory."""

    READ = "read"
    WRITE = "write"
    FETCH = "fetch"


class Actor(StrEnum):
    """Who makes an access. A patch is a KVM recording's correction to what the CPU stored."""

    CPU = "cpu"
    MMU = "mmu"
    DMA = "dma"
    PATCH = "patch"


class TraceForm(IntEnum):
    """What a reply has of a trace's rows. See passes/trace/trace.h."""

    COUNT = 0
    COLUMNS = 1
    ROW_GROUP = 2


class StaleVerdict(StrEnum):
    """Why a use of a stale TLB entry shows a missing flush.

    - `OWN`: the code that changed the entry used the old translation itself.
    - `LATE`: the use came after that code had finished.
    - `FREED`: the use came after Linux had freed the frame, or the page table.
    - `UNFLUSHED`: that code never flushes the TLB of this CPU. It had gone back to waiting, or it
      flushed only its own TLB.
    - `IN_FLIGHT`: that code could still flush, so the use is not a bug if the flush then comes.
    """

    OWN = "own"
    LATE = "late"
    FREED = "freed"
    UNFLUSHED = "unflushed"
    IN_FLIGHT = "in flight"


class Novelty(IntEnum):
    """Why the engine reports a stale use. See passes/stale/first_uses.h."""

    NEW_SUSPECT = 0
    STALE_AGAIN = 1
    STALE_TOO_OFTEN = 2


class ClueKind(IntEnum):
    """What happened to a cached translation. See passes/stale/blame.h."""

    CACHED = 0
    WALK_CHANGED = 1
    LEAF_CHANGED = 2


class AccessTrait(Enum):
    """See passes/races/shadow.h."""

    READS = 0
    WRITES = 1
    LOCKED = 2
    UPDATES = 3
    CHANGES = 4
    SPINS = 5


class PairTrait(Enum):
    """See passes/races/pairs.h."""

    INTERLEAVED = 0
    ON_ATOMIC = 1


class Source(IntEnum):
    """Where a reading takes its bytes from. See passes/calls/readings.h."""

    REGISTER = 0
    CONSTANT = 1
    MEMORY = 2
    STRING = 3
    ARRAY = 4
    DIFFERENCE = 5
    HEAD_PAGE = 6


class OtherRegister(IntEnum):
    """What a reading can take besides the 16 general registers."""

    STACK = 16
    PER_CPU = 17
    ST0 = 18
    XMM0 = 19


class HookTrait(Enum):
    """See passes/calls/calls.h."""

    ENTRY_ONLY = 0
    UNWINDS = 1
    LEGACY = 2


class TransferKind(IntEnum):
    """How control moves. See passes/calls/instructions.h."""

    CALL = 0
    RETURN = 1
    JUMP = 2
    SYSTEM_CALL = 3
    INTERRUPT = 4
    RESUME = 5


class SightingKind(IntEnum):
    """How a text came to stand in video memory. See machine/screen/text_watch.h."""

    PRINTED = 0
    HIDDEN = 1
    COPIED = 2
    IN_VIEW = 3


class Purpose(IntEnum):
    """Why a hunt makes a run."""

    TRY = 0
    LEARN = 1
    RECORD = 2


class Conflict(IntEnum):
    """How a later access to the same bytes relates to an earlier one. See format/hunt.h."""

    NONE = 0
    ORDERED = 1
    ATOMIC = 2
    RACING = 3


class RunEnd(StrEnum):
    """How a run of a hunt ends. Most are also values of the fact `ended_by`."""

    TEXT = "text"
    HANG = "hang"
    POWER_OFF = "power-off"
    REBOOT = "reboot"
    TRIPLE_FAULT = "triple-fault"
    PANIC = "panic"
    DEBUG_EXIT = "debug-exit"
    STOPPED = "stopped"


class BlobWork(IntEnum):
    """See passes/disks/blobs.h."""

    PACK = 0
    UNPACK = 1
    HASH = 2


# The prefix of each enum's names in C, and the number of its first member. The others count on.
ENUMS: dict[type[Enum], tuple[str, int]] = {
    Status: ("BW_", 0),
    StopReason: ("BW_STOP_", 0),
    Entering: ("BW_ENTERING_", 0),
    CallEnd: ("BW_CALL_", 0),
    Access: ("BW_ACCESS_", 0),
    Actor: ("BW_ACTOR_", 0),
    TraceForm: ("BW_TRACE_", 0),
    StaleVerdict: ("BW_", 0),
    Novelty: ("BW_", 0),
    ClueKind: ("BW_CLUE_", 0),
    AccessTrait: ("BW_IT_", 0),
    PairTrait: ("BW_PAIR_", 0),
    Source: ("BW_FROM_", 0),
    OtherRegister: ("BW_REGISTER_", 16),
    HookTrait: ("BW_HOOK_", 0),
    TransferKind: ("BW_TRANSFER_", 0),
    SightingKind: ("BW_TEXT_", 0),
    Purpose: ("BW_TO_", 0),
    Conflict: ("BW_CONFLICT_", 0),
    RunEnd: ("BW_RUN_", 0),
    BlobWork: ("BW_BLOB_", 0),
    Writer: ("BW_BY_", 0),
    Loss: ("BW_LOST_", 1),
    EventKind: ("BW_", 1),
    Paging: ("BW_PAGING_", 1),
}
# The numbers before these belong to the kinds of a log that is not timed yet.
_OUT_OF_TURN: dict[Enum, int] = {
    EventKind.SWITCH: 25,
    EventKind.FILL: 26,
    EventKind.RESULT: 27,
    EventKind.SCREEN: 28,
    EventKind.DISK_READ: 29,
    EventKind.DISK_WRITE: 30,
    EventKind.DISK_FLUSH: 31,
}

Member = TypeVar("Member", bound=Enum)


@cache
def members(enum: type[Member]) -> dict[int, Member]:
    """By their numbers in the protocol."""
    return {number_of(member): member for member in enum}


def number_of(member: Enum) -> int:
    enum = type(member)
    return _OUT_OF_TURN.get(member, list(enum).index(member) + ENUMS[enum][1])


def members_in(enum: type[Member], mask: int) -> frozenset[Member]:
    return frozenset(member for number, member in members(enum).items() if mask >> number & 1)


def mask_of(chosen: Iterable[Enum]) -> int:
    return sum({1 << number_of(member) for member in chosen})
