"""The calls that are open in code which has no call frame information that would fit its segments.

Each word on the stack that points behind a call may be a return address. The recording then tells
for sure: it is one if a call has pushed it, and no return has taken it since.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ...engine.protocol import StopReason
from ...machine import Cpu, Machine
from ...registers import Registers
from ...symbols.loaded import Location
from ...x86.control import CR0_PE
from ...x86.entries import PAGE_SIZE
from .stack import AFTER_CALL, LONGEST_CALL, Transfer, next_transfer, top_of, watch_on

# How many words of a frame may lie between two return addresses.
_LARGEST_FRAME = 1024
# Beyond so many steps, it is quicker to ask about each slot again than to follow it there.
_FARTHEST_FOLLOWED = 1 << 20
# The bits of FLAGS that have these values whenever an interrupt is taken.
_FIXED_FLAGS, _INTERRUPTIBLE = 0xC32A, 0x0202


class Call(NamedTuple):
    """It is made by the step at `time`. `caller` has the registers from just before that."""

    time: int
    slot: int
    return_address: int
    caller: Registers
    is_interrupt: bool

    @property
    def resumed(self) -> Registers:
        """The caller's registers, at the return address."""
        return self.caller._replace(rip=self.return_address - self.caller.cs_base)


class _Content(NamedTuple):
    """What a slot has been since the step at `time`."""

    time: int
    call: Call | None


def _suspects(cpu: Cpu, regs: Registers) -> Iterator[int]:
    """The slots from the top of a stack upwards that may hold a return address."""

    @cache
    def page(number: int) -> bytes:
        return cpu.peek(number * PAGE_SIZE, PAGE_SIZE).ljust(PAGE_SIZE, b"\0")

    def read(address: int, size: int) -> bytes:
        number, start = divmod(address % 2**32, PAGE_SIZE)
        rest = page(number + 1) if start + size > PAGE_SIZE else b""
        return (page(number)[start : start + size] + rest)[:size]

    def word(address: int, size: int = 2) -> int:
        return int.from_bytes(read(address, size), "little")

    def bases(selector: int) -> Iterator[int]:
        """The frame may be from before a switch of modes."""
        yield selector * 16
        if regs.cr0 & CR0_PE and selector < regs.gdtr_limit:
            descriptor = word(regs.gdtr_base + (selector & ~7), 8)
            yield descriptor >> 16 & 0xFFFFFF | descriptor >> 56 << 24

    def targets(slot: int) -> Iterator[int]:
        for size in (2, 4):
            if offset := word(slot, size):
                for base in {0, regs.cs_base, *bases(word(slot + size))}:
                    yield base + offset

    top, size = top_of(regs), regs.code_bits // 8
    for slot in range(top, top + _LARGEST_FRAME * size, 2):
        is_interrupt = word(slot + 2 * size) & _FIXED_FLAGS == _INTERRUPTIBLE
        if is_interrupt or any(
            AFTER_CALL.search(read(target - LONGEST_CALL, LONGEST_CALL)) for target in targets(slot)
        ):
            yield slot


class OpenCalls:
    """It moves `scout`, and keeps what it has learnt of each slot while the time changes little."""

    def __init__(self, scout: Machine) -> None:
        self._scout = scout
        self._place = 0, 0
        self._contents: dict[int, _Content] = {}
        self._calls: list[Call | None] = []

    def _move(self, cpu: Cpu) -> None:
        (number, before), now = self._place, cpu.time
        if self._place == (cpu.number, now):
            return
        contents, self._contents, self._calls = self._contents, {}, []
        if number != cpu.number or now - before > _FARTHEST_FOLLOWED:
            contents = {}
        contents = {slot: one for slot, one in contents.items() if one.time < now}
        if contents and now > before:
            self._scout.seek(before)
        while contents and now > before and self._scout.time < now:
            if self._scout.run(now, [watch_on(slot, cpu) for slot in contents]).address is not None:
                contents = {}  # the step may have used several
        self._place, self._contents = (cpu.number, now), contents

    def _look_up(self, slot: int, cpu: Cpu) -> _Content:
        scout, past = self._scout, self._scout.cpus[cpu.number]
        scout.seek(cpu.time)
        held = past.peek(slot, 2)
        while scout.run(0, watch_on(slot, cpu)).reason is StopReason.ACCESS:
            time, caller, transfer = scout.time, past.regs, next_transfer(past)
            if transfer is Transfer.CALL and scout.cpu == cpu.number:
                is_interrupt = any(one.kind in ("interrupt", "nmi") for one in past.next_events())
                size = 0 if is_interrupt else len(past.disassemble()[0].code)
                scout.step()
                call = Call(time, slot, caller.pc + size, caller, is_interrupt)
                return _Content(time, call if top_of(past.regs) == slot else None)
            # A function may look at its own return address.
            if transfer is Transfer.RETURN or past.peek(slot, 2) != held:
                return _Content(time, None)
            if not top_of(caller) <= slot < top_of(caller) + 2 * _LARGEST_FRAME:
                return _Content(time, None)
        return _Content(-1, None)

    def _innermost(self, cpu: Cpu, regs: Registers, before: int) -> Call | None:
        for slot in _suspects(cpu, regs):
            if slot not in self._contents:
                self._contents[slot] = self._look_up(slot, cpu)
            if (call := self._contents[slot].call) and call.time < before:
                return call
        return None

    def of_frame(self, cpu: Cpu, level: int) -> Call | None:
        """The call that made a frame, where 0 is the innermost. None if it is the outermost."""
        self._move(cpu)
        while len(self._calls) <= level and all(self._calls):
            inner = self._calls[-1] if self._calls else None
            regs, before = (inner.caller, inner.time) if inner else (cpu.regs, cpu.time)
            self._calls.append(self._innermost(cpu, regs, before))
        return self._calls[level] if level < len(self._calls) else None

    def backtrace(self, cpu: Cpu) -> list[Location]:
        """The next instruction, and then each return address."""
        places = [cpu.locate(cpu.regs.pc)]
        while call := self.of_frame(cpu, len(places) - 1):
            file = cpu.locate(call.caller.pc).file
            places.append(Location(call.return_address, file, not call.is_interrupt))
        return places
