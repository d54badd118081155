"""Walks backwards through one thread's calls, with no knowledge of the guest's threads.

Going back, a return opens a frame, and the call at the same slot closes it. Anything else that
does not fit is another thread's, so the walk leaps to that call. It leaps over handlers likewise.
"""

from collections.abc import Callable
from dataclasses import dataclass

from ...engine.hooks import Transfer
from ...engine.protocol import TransferKind
from .call import Entrance
from .trail import Trail

# Places that are further apart are on different stacks.
_SAME_STACK = 1 << 20
# A call below the top of the stack by less than this was left without a return, as by longjmp.
_ABANDONED_WITHIN = 1 << 16
# Past so many transfers, such a call counts as another thread's.
_MOST_LOOKED_AHEAD = 4096
# The walk stops when it has passed so many transfers, or so many handlers, with no call among them.
_MOST_FRUITLESS, _MOST_HANDLERS = 1 << 17, 1 << 12
_ENTRANCES = {
    TransferKind.CALL: Entrance.CALL,
    TransferKind.JUMP: Entrance.TAIL_CALL,
    TransferKind.SYSTEM_CALL: Entrance.SYSTEM_CALL,
    TransferKind.INTERRUPT: Entrance.INTERRUPT,
}


@dataclass
class Arrival:
    """A transfer to a function. `origin` is the address after the instruction that made it."""

    time: int
    cpu: int
    target: int
    origin: int
    slot: int
    entrance: Entrance
    end: int | None = None
    is_abandoned: bool = False
    depth: int = 0


def _place_of(transfer: Transfer) -> tuple[int, int]:
    return transfer.slot, transfer.space


class Walk:
    """`role_of` gives True if an address at a time starts a function, and None in a thunk."""

    def __init__(
        self, trail: Trail, role_of: Callable[[int, int], bool | None], stack: int
    ) -> None:
        self._trail, self._role_of = trail, role_of
        # Latest first.
        self._found: list[Arrival] = []
        # The returns whose calls are yet to come, outermost first.
        self._frames: list[Transfer] = []
        # The slot of the last call that is still open, or at first the top of the stack.
        self._level = stack
        # Where a thunk went on to, while the transfer into that thunk is yet to come.
        self._beyond_thunk: Transfer | None = None

    def _arrive(self, transfer: Transfer, end: int | None, is_abandoned: bool = False) -> None:
        last, self._beyond_thunk = self._beyond_thunk or transfer, None
        role = self._role_of(last.target, last.time)
        is_jump = transfer.kind == TransferKind.JUMP
        if is_jump and self._role_of(transfer.after - 1, transfer.time) is None:
            self._beyond_thunk = last
        elif role or (role is False and not is_jump):
            entrance = _ENTRANCES[TransferKind(transfer.kind)]
            place = last.time + 1, last.cpu, last.target, transfer.after, transfer.slot
            self._found.append(Arrival(*place, entrance, end, is_abandoned))
        elif role is False and last is transfer:
            self._trail.plain_jumps.add((transfer.after, transfer.target))

    def _leap_to_call(self, stranger: Transfer) -> Transfer | None:
        """Calls that were found just below the stranger's slot are its thread's too."""
        frame = self._frames[-1]
        while self._found and self._found[-1].time < frame.time:
            if not self._found[-1].slot < stranger.slot < frame.slot:
                break
            self._found.pop()
        self._beyond_thunk = None
        call = self._trail.start_of(frame)
        # A new thread's first return goes where no call on its stack would.
        if not call or call.after != frame.target:
            return None
        self._arrive(call, self._frames.pop().time + 1)
        return call

    def _is_retpoline(self, before: Transfer, way_back: Transfer) -> bool:
        """That is a jump made of a call, a store over its return address, and a return."""
        return (
            (before.kind, before.slot) == (TransferKind.CALL, way_back.slot)
            and before.after != way_back.target
            and not self._role_of(before.target, before.time)
        )

    def _pass_return(self, transfer: Transfer) -> Transfer | None:
        before = self._trail.previous(transfer.time, transfer.cpu)
        while before and before.kind == TransferKind.RESUME and (way_in := self._pass(before)):
            before = self._trail.previous(way_in.time, way_in.cpu)
        if before and self._is_retpoline(before, transfer):
            self._beyond_thunk = transfer
            return before
        if self._frames and not 0 < self._frames[-1].slot - transfer.slot < _SAME_STACK:
            return self._leap_to_call(transfer)
        self._frames.append(transfer)
        self._beyond_thunk = None
        return transfer

    def _pass(self, transfer: Transfer) -> Transfer | None:
        """Return the transfer before which the walk goes on, or None at the thread's start."""
        frame = self._frames[-1] if self._frames else None
        if transfer.kind == TransferKind.RESUME:
            # An IRET to the next instruction only serializes the CPU.
            return transfer if transfer.after == transfer.target else self._trail.start_of(transfer)
        if transfer.kind == TransferKind.RETURN:
            return self._pass_return(transfer)
        if transfer.kind == TransferKind.JUMP:
            self._arrive(
                transfer, frame.time + 1 if frame and frame.slot == transfer.slot else None
            )
        elif not frame:
            is_abandoned = 0 < self._level - transfer.slot < _ABANDONED_WITHIN
            self._level = self._level if is_abandoned else transfer.slot
            self._arrive(transfer, None, is_abandoned)
        elif transfer.kind == TransferKind.CALL and _place_of(transfer) == _place_of(frame):
            self._arrive(transfer, self._frames.pop().time + 1)
        elif not self._is_part_of_return(transfer, frame):
            if not self._is_abandoned(transfer, frame):
                return self._leap_to_call(transfer)
            self._arrive(transfer, None, is_abandoned=True)
        return transfer

    def _is_abandoned(self, call: Transfer, frame: Transfer) -> bool:
        """Whether it lies within the frame's own call, with no sign of another thread between.

        Such a thread would have come there by returning from a call that it made earlier.
        """
        returns: list[Transfer] = []
        transfer: Transfer | None = call
        for _ in range(_MOST_LOOKED_AHEAD if call.kind == TransferKind.CALL else 0):
            if not transfer:
                break
            if transfer.kind == TransferKind.RETURN:
                returns.append(transfer)
            elif transfer.kind == TransferKind.CALL and returns:
                if transfer.slot == returns[-1].slot:
                    returns.pop()
                elif not self._is_part_of_return(transfer, returns[-1]):
                    break
            elif (
                transfer.kind == TransferKind.CALL
                and not 0 < frame.slot - transfer.slot < _ABANDONED_WITHIN
            ):
                return _place_of(transfer) == _place_of(frame)
            elif transfer.kind == TransferKind.RESUME:
                transfer = self._pass(transfer)
            transfer = transfer and self._trail.previous(transfer.time, transfer.cpu)
        return False

    def _is_part_of_return(self, transfer: Transfer, frame: Transfer) -> bool:
        """A return thunk makes a call, and drops its return address at once."""
        return transfer.kind == TransferKind.CALL and (
            (frame.slot - transfer.slot in (4, 8) and frame.time - transfer.time <= 2)
            or self._role_of(transfer.after - 1, transfer.time) is None
        )

    def _set_depths(self, arrivals: list[Arrival]) -> None:
        """The frames that are left are calls from before the first arrival."""
        stack = [Arrival(0, 0, 0, 0, one.slot, Entrance.CALL, one.time + 1) for one in self._frames]

        def is_over(outer: Arrival, inner: Arrival) -> bool:
            if outer.is_abandoned:
                return outer.slot < inner.slot + (inner.entrance is not Entrance.TAIL_CALL)
            return outer.end is not None and outer.end <= inner.time

        for arrival in arrivals:
            while stack and is_over(stack[-1], arrival):
                stack.pop()
            if stack and arrival.entrance is Entrance.TAIL_CALL:
                arrival.is_abandoned = stack[-1].is_abandoned
            arrival.depth = len(stack)
            stack.append(arrival)
        least = min((arrival.depth for arrival in arrivals), default=0)
        for arrival in arrivals:
            arrival.depth -= least

    def last(self, count: int, time: int, cpu: int) -> list[Arrival]:
        """Oldest first."""
        fruitless = handlers = 0
        while (
            len(self._found) < count and fruitless < _MOST_FRUITLESS and handlers < _MOST_HANDLERS
        ):
            known = len(self._found)
            later = self._trail.previous(time, cpu)
            if not later or not (transfer := self._pass(later)):
                break
            time, cpu = transfer.time, transfer.cpu
            fruitless, handlers = fruitless + 1, handlers + (later.kind == TransferKind.RESUME)
            if len(self._found) != known:
                fruitless = handlers = 0
        arrivals = self._found[::-1]
        self._set_depths(arrivals)
        return arrivals
