"""The calls, returns, jumps and interrupts before a time, fetched as a walk needs them."""

from bisect import bisect_left
from collections.abc import Iterator

from ...engine.client import Engine
from ...engine.hooks import Transfer
from ...engine.messages import TriggerSpec
from ...engine.protocol import StopReason, TransferKind
from ...store import Store

# Each fetch replays up to an interval, whatever its size.
_AT_ONCE = 1 << 15
# A search for the start of a call, or for a CPU's last turn, gives up after replaying so much.
_LONGEST_SEARCH = 1 << 30
_NEAR = TransferKind.CALL, TransferKind.RETURN
_FAR = TransferKind.SYSTEM_CALL, TransferKind.INTERRUPT, TransferKind.RESUME
# A jump, a call through a thunk and its return can all use one slot before the wanted transfer.
_USES_AT_ONCE = 64


class Trail:
    def __init__(self, store: Store, engine: Engine) -> None:
        self._store, self._engine = store, engine
        # All transfers of a span.
        self._span = range(0)
        self._transfers: list[Transfer] = []
        # The two ends of each jump that is known to be no call. A spinning thread makes millions.
        self.plain_jumps: set[tuple[int, int]] = set()

    def _interval_before(self, time: int) -> range:
        return range(self._store.span_of(self._store.interval_at(time - 1)).start, time)

    def _held_before(self, time: int) -> Iterator[Transfer]:
        end = bisect_left(self._transfers, (time,))
        return (self._transfers[index] for index in reversed(range(end)))

    def previous(self, time: int, cpu: int) -> Transfer | None:
        """A CPU's last transfer before a time."""
        limit = max(self._store.start, time - _LONGEST_SEARCH)
        while time > limit:
            if time - 1 not in self._span:
                span = self._interval_before(time)
                self._transfers = self._engine.transfers(span, _AT_ONCE, 0, self.plain_jumps)
                is_cut = len(self._transfers) == _AT_ONCE
                self._span = range(self._transfers[0].time if is_cut else span.start, time)
            for one in self._held_before(time):
                is_plain = (one.after, one.target) in self.plain_jumps
                if one.cpu == cpu and not (is_plain and one.kind == TransferKind.JUMP):
                    return one
            time = self._span.start
        return None

    def _uses_before(self, way_back: Transfer) -> Iterator[Transfer]:
        """Those of its slot, latest first. A call stores there, and an interrupt comes in code."""
        time = way_back.time
        if time - 1 in self._span:
            yield from (one for one in self._held_before(time) if one.slot == way_back.slot)
            time = self._span.start
        always = range(time)
        triggers = self._engine.triggers(
            [TriggerSpec(StopReason.WRITE, way_back.slot, 1, False, None, always)]
            + [
                TriggerSpec(
                    StopReason.BREAKPOINT, (way_back.target - n) % 2**64, 1, False, None, always
                )
                for n in (0, 1)
                if way_back.kind == TransferKind.RESUME
            ]
        )
        replayed = 0
        while replayed < _LONGEST_SEARCH:
            if not (
                parts := self._engine.stop_candidates(time, self._store.start, 1, [], triggers)
            ):
                return
            span = range(*reversed(parts[0]))
            uses = self._engine.transfers(span, _USES_AT_ONCE, way_back.slot)
            yield from reversed(uses)
            time = uses[0].time if len(uses) == _USES_AT_ONCE else span.start
            replayed += len(span)

    def start_of(self, way_back: Transfer) -> Transfer | None:
        """The call that a return ends, or the way into the handler that a resumption leaves."""
        kinds = _NEAR if way_back.kind == TransferKind.RETURN else _FAR
        for use in self._uses_before(way_back):
            if use.space == way_back.space and use.kind in kinds:
                return None if use.kind == way_back.kind else use
        return None
