"""What gdb needs beside call frame information to get Linux's stacks right.

gdb_script.py runs this in gdb's own Python, which has only the standard library.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any, NamedTuple

import gdb
import gdb.unwinder
from gdb.FrameDecorator import FrameDecorator

_SYSTEM_CALL_ENTRIES = ("entry_SYS", "entry_INT80", "asm_int80", "ret_from_fork")
_FIRST_PAGE = 0x1000
_GENERAL_REGISTERS = "rax rbx rcx rdx rsi rdi rbp r8 r9 r10 r11 r12 r13 r14 r15".split()
_THUNK = re.compile(
    r"<(__x86_indirect_\w*thunk\w*|\w+_(?:return_thunk|safe_ret|untrain_ret))\+?(\d*)>"
)
# The last five bytes of a direct call, of one through a variable, and of one by a register.
_CALL = re.compile(rb"[\xe8\x15]....|...\xff[\xd0-\xd7]", re.DOTALL)
# By a library's path: where it has call frame information. An unwinder cannot ask the stub, since
# any packet makes gdb drop the frames that it is working on.
described_code: dict[str, list[list[int]]] = {}


def _frames() -> Iterator[gdb.Frame]:
    with suppress(gdb.error):  # gdb's own backtrace then says what is wrong
        frame: gdb.Frame | None = gdb.newest_frame()
        while frame and frame.pc() is not None:
            yield frame
            frame = frame.older()


def _is_system_call(frame: gdb.Frame) -> bool:
    is_marked = frame.type() == gdb.SIGTRAMP_FRAME
    return is_marked and (frame.name() or "").startswith(_SYSTEM_CALL_ENTRIES)


class _Named(FrameDecorator):
    """A frame as gdb prints it without a filter, except that a system call's has its name."""

    def function(self) -> Any:
        frame = self.inferior_frame()
        if frame.type() == gdb.SIGTRAMP_FRAME and not _is_system_call(frame):
            return super().function()
        return frame.name() or "??"

    def address(self) -> Any:
        frame = self.inferior_frame()
        newer = frame.newer()
        is_at_line = (
            newer.type() == gdb.INLINE_FRAME if newer else frame.find_sal().pc == frame.pc()
        )
        return None if is_at_line else frame.pc()

    def line(self) -> Any:
        return self.inferior_frame().find_sal().line or None


class SystemCallNames:
    """A frame filter. gdb would show the entry code only as `<signal handler called>`.

    It keeps out of any other stack, since no filter can print an exception's frame as gdb does.
    """

    name = "backwalk"
    priority = 100

    def __init__(self) -> None:
        self._is_allowed = True

    @property
    def enabled(self) -> bool:
        in_kernel = takewhile(lambda frame: not _FIRST_PAGE <= frame.pc() < 2**63, _frames())
        marked = (frame for frame in in_kernel if frame.type() == gdb.SIGTRAMP_FRAME)
        return self._is_allowed and any(map(_is_system_call, islice(marked, 1)))

    @enabled.setter
    def enabled(self, is_allowed: bool) -> None:
        self._is_allowed = is_allowed

    def filter(self, frames: Iterator[Any]) -> Iterator[Any]:
        return map(_Named, frames)


def _is_known(pc: int) -> bool:
    spans = described_code.get(gdb.solib_name(pc) or "", ())
    return "<" in gdb.format_address(pc) or any(start <= pc <= stop for start, stop in spans)


class _FrameId(NamedTuple):
    sp: gdb.Value
    pc: gdb.Value


class UnknownCode(gdb.unwinder.Unwinder):
    """Ends a user's stack where gdb would take each further word for a return address."""

    def __init__(self) -> None:
        super().__init__("backwalk")
        self._level = 0
        self._came_from_kernel = False

    def __call__(self, pending_frame: Any) -> Any:
        pc, level = int(pending_frame.read_register("rip")) % 2**64, pending_frame.level()
        # gdb asks from the inside outwards, though not for inlined calls. Its guesses must stay
        # while it steps through such code.
        self._came_from_kernel = pc >> 63 == 1 or (self._came_from_kernel and level > self._level)
        self._level = level
        if not self._came_from_kernel or pc >> 63 or pc < _FIRST_PAGE or _is_known(pc):
            return None
        # The identity that gdb gives such a frame when it is the innermost, for `finish`.
        sp = pending_frame.read_register("rsp")
        found = pending_frame.create_unwind_info(_FrameId(sp + 8, gdb.Value(0).cast(sp.type)))
        # An unwinder cannot say that there is no caller, but gdb stops at a frame that repeats.
        for name in ("rip", "rsp"):
            found.add_saved_register(name, pending_frame.read_register(name))
        return found


def _read(address: int, size: int) -> bytes:
    try:
        return bytes(gdb.selected_inferior().read_memory(address % 2**64, size))
    except gdb.error:
        return b""


def _word_at(address: int) -> int:
    return int.from_bytes(_read(address, 8), "little")


class RetpolineEnd(gdb.unwinder.Unwinder):
    """Finds the caller at the RET with which a retpoline jumps, as symbols/thunks.py does.

    At a RET in assembly code, gdb ignores the call frame information.
    """

    def __init__(self) -> None:
        super().__init__("backwalk-retpoline")

    def __call__(self, pending_frame: Any) -> Any:
        pc = int(pending_frame.read_register("rip")) % 2**64
        if pending_frame.level() or not pc >> 63:
            return None
        if not (thunk := _THUNK.search(gdb.format_address(pc))) or _read(pc, 1) != b"\xc3":
            return None
        sp = pending_frame.read_register("rsp")
        kept = {name: pending_frame.read_register(name) for name in _GENERAL_REGISTERS}
        target = _word_at(int(sp))
        is_held = target in (int(value) % 2**64 for value in kept.values())
        if not is_held or _CALL.fullmatch(_read(target - 5, 5)):
            return None

        def value(number: int) -> gdb.Value:
            return gdb.Value(number % 2**64).cast(sp.type)

        cfa, start = value(int(sp) + 16), value(pc - int(thunk[2] or 0))
        found = pending_frame.create_unwind_info(_FrameId(cfa, start))
        for name, held in (kept | {"rsp": cfa, "rip": value(_word_at(int(sp) + 8))}).items():
            found.add_saved_register(name, held)
        return found


def _runs_backwards() -> bool:
    return "Reverse" in (gdb.execute("show exec-direction", to_string=True) or "")


class ThunkPassing:
    """Has the stub take each step backwards on through Linux's thunks, except those of `stepi`.

    gdb expects the call just before a function's first instruction. It also takes a whole array of
    thunks for one function, and would run back to the start of that.
    """

    def __init__(self, ask: Callable[[str], Any], failure: type[Exception]) -> None:
        self._ask = ask
        self._failure = failure
        self._is_on = False
        self.resume()
        gdb.events.stop.connect(self.resume)
        gdb.events.before_prompt.connect(self.resume)

    def _set(self, is_on: bool) -> None:
        if is_on != self._is_on:
            with suppress(self._failure):  # the target is running, or gone
                self._ask(f"pass-thunks {'on' if is_on else 'off'}")
                self._is_on = is_on

    def resume(self, _event: object = None) -> None:
        self._set(True)

    def suspend(self) -> None:
        self._set(not _runs_backwards())


class _CallSite(gdb.Breakpoint):
    """Where the innermost function was called, until the next stop."""

    def __init__(self, call: dict[str, int]) -> None:
        super().__init__(f"*{call['pc']:#x}", internal=True)
        self.silent = True
        self.condition = f"$sp == {call['sp']:#x}"


class ReverseFinish:
    """gdb runs back to where the function's first line begins.

    In assembly code that can be before the function, or in another thunk of the same array, so the
    run would never stop. A breakpoint of ours at the call ends it.
    """

    def __init__(self, ask: Callable[[str], Any], failure: type[Exception]) -> None:
        self._ask = ask
        self._failure = failure
        self._guard: _CallSite | None = None
        gdb.events.stop.connect(self._stopped)
        gdb.events.before_prompt.connect(self._drop_guard)

    def _drop_guard(self, _event: object = None) -> None:
        if self._guard and self._guard.is_valid():
            self._guard.delete()
        self._guard = None

    def prepare(self) -> None:
        self._drop_guard()
        if not _runs_backwards():
            return
        with suppress(self._failure, gdb.error):
            frame = gdb.selected_frame()
            place = re.search(r"(?:\+(\d+))?>$", gdb.format_address(frame.pc()))
            caller = frame.older()
            if not place or not caller or frame.type() != gdb.NORMAL_FRAME or frame.newer():
                return
            start = frame.pc() - int(place[1] or 0)
            is_in_array = (frame.name() or "").endswith("thunk_array")
            if is_in_array or gdb.find_pc_line(start).pc not in (start, None):
                sp = caller.read_register("sp")
                slot = (int(sp) - sp.type.sizeof) % 2 ** (8 * sp.type.sizeof)
                self._guard = _CallSite(self._ask(f"caller {slot:#x}"))

    def _stopped(self, event: gdb.StopEvent) -> None:
        if self._guard and self._guard.is_valid() and self._guard.enabled:
            self._guard.enabled = False  # gdb is still looking at it, so it cannot be deleted
            if list(getattr(event, "breakpoints", ())) == [self._guard]:
                gdb.execute("frame")


def add_for_linux() -> None:
    gdb.frame_filters[SystemCallNames.name] = SystemCallNames()
    if hasattr(gdb, "format_address"):  # since gdb 13
        gdb.unwinder.register_unwinder(None, UnknownCode(), replace=True)
        gdb.unwinder.register_unwinder(None, RetpolineEnd(), replace=True)
