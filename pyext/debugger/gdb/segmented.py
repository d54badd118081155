"""Instructions, frames and steps in 16-bit code, and in other code that gdb would misread.

gdb_script.py runs this in gdb's own Python, which has only the standard library.
gdbstub/handlers/segmented.py is the other end.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import gdb
import gdb.unwinder

_FRAME_WINDOW, _FRAME_RECORD, _MOST_FRAMES = 0xFEE8_0000, 0x7F0, 256
_LONG_MODE = 1 << 10
_OUTERMOST = 0xFFFF_FFF0
_UNANNOUNCED = "with suppress-cli-notifications on --"
_TARGET = re.compile(r"0x[0-9a-f]+( <.*>)?$")


def _quietly(line: str) -> str:
    return gdb.execute(line, to_string=True) or ""


def _narrow_architectures() -> dict[int, gdb.Architecture]:
    """gdb lets an inferior have another than its target's only while it has no target."""
    setting, own = gdb.parameter("architecture") or "auto", gdb.selected_inferior().num
    found = {}
    _quietly("add-inferior -no-connection")
    spare = max(gdb.inferiors(), key=lambda inferior: inferior.num)
    try:
        _quietly(f"{_UNANNOUNCED} inferior {spare.num}")
        for bits, name in ((16, "i8086"), (32, "i386")):
            _quietly(f"set architecture {name}")
            found[bits] = spare.architecture()
    finally:
        _quietly(f"set architecture {setting}")
        _quietly(f"{_UNANNOUNCED} inferior {own}")
        _quietly(f"remove-inferiors {spare.num}")
    return found


def _function_at(address: int) -> str | None:
    with suppress(RuntimeError):
        block = gdb.block_for_pc(address)
        while block and block.superblock and not block.superblock.is_static:
            block = block.superblock
        return block.function.name if block and block.function else None
    return None


def _is_other_code(address: int) -> bool:
    """Whether an address is in the symbol file, and the CPU's mode now says nothing about it."""
    pc = gdb.newest_frame().pc()
    if "<" not in gdb.format_address(pc):
        return "<" in gdb.format_address(address)
    return _function_at(address) not in (None, _function_at(pc))


def add_disassembler(selected_thread: Callable[[], int], failure: type[Exception]) -> None:
    """gdb decodes all code at the width of its registers. The stub knows the code's mode."""
    import gdb.disassembler

    architectures = _narrow_architectures()

    class BackwalkDisassembler(gdb.disassembler.Disassembler):
        def __call__(self, info: Any) -> Any:
            connection, address = gdb.selected_inferior().connection, info.address % 2**64
            is_own = info.architecture == gdb.selected_inferior().architecture()
            if not is_own or not isinstance(connection, gdb.RemoteTargetConnection):
                return None
            try:
                reply = connection.send_packet(f"qbackwalk.mode:{address:x},{selected_thread():x}")
            except (gdb.error, failure):  # the target is running
                return None
            if not (mode := re.fullmatch(r"(16|32),([01]),(\w*)", reply.decode())):
                return None
            if mode[2] == "0" and _is_other_code(address):
                return None
            architecture = architectures[int(mode[1])]
            if architecture == info.architecture:
                return None
            [found] = architecture.disassemble(address)
            text = str(found["asm"])
            if mode[3]:
                text = _TARGET.sub(lambda _: gdb.format_address(int(mode[3], 16)), text)
            return gdb.disassembler.DisassemblerResult(int(str(found["length"])), text)

    disassembler: Any = BackwalkDisassembler("backwalk")
    gdb.disassembler.register_disassembler(disassembler)


class _FrameId(NamedTuple):
    sp: gdb.Value
    pc: gdb.Value


def _record(level: int) -> dict[str, Any]:
    with suppress(gdb.error, ValueError):
        address = _FRAME_WINDOW + level * _FRAME_RECORD
        return dict(json.loads(bytes(gdb.selected_inferior().read_memory(address, _FRAME_RECORD))))
    return {}


class RecordedFrames(gdb.unwinder.Unwinder):
    """Gives each caller the registers that it had at its call."""

    def __init__(self) -> None:
        super().__init__("backwalk-segments")
        # Those of the current stack, as far as gdb has asked.
        self._records: list[dict[str, Any]] = []

    def _record_of(self, frame: Any) -> dict[str, Any]:
        """gdb's levels count inlined calls too."""
        pc, sp = (frame.read_register(name) for name in ("pc", "sp"))
        place = [int(one) % 2 ** (8 * pc.type.sizeof) for one in (pc, sp)]
        if not frame.level():
            self._records = []
        for level in range(_MOST_FRAMES):
            if level == len(self._records):
                self._records.append(_record(level))
            record = self._records[level]
            if not record or [record["pc"], record["sp"]] == place:
                return record
            if level >= frame.level():
                break
        return {}

    def __call__(self, pending_frame: Any) -> Any:
        try:
            if int(pending_frame.read_register("efer")) & _LONG_MODE:
                return None
        except (ValueError, gdb.error):  # another target, or a frame that has lost the register
            return None
        if not (record := self._record_of(pending_frame)):
            return None
        call, pointer = record["call"], pending_frame.read_register("sp").type
        identity = (call["cfa"], call["id"]) if call else (_OUTERMOST, 0)
        found = pending_frame.create_unwind_info(
            _FrameId(*(gdb.Value(number).cast(pointer) for number in identity))
        )
        for name, digits in call["regs"].items() if call else ():
            kind = pending_frame.read_register(name).type
            found.add_saved_register(name, gdb.Value(bytes.fromhex(digits), kind))
        if not call:
            # An unwinder cannot say that there is no caller, but gdb stops at a frame that repeats.
            for name in ("pc", "sp", "efer"):
                found.add_saved_register(name, pending_frame.read_register(name))
        return found


def _is_in_long_mode() -> bool:
    return bool(int(gdb.newest_frame().read_register("efer")) & _LONG_MODE)


def _selected_level() -> int:
    """Without the inlined calls."""
    frame, level = gdb.selected_frame(), 0
    while newer := frame.newer():
        frame, level = newer, level + (newer.type() != gdb.INLINE_FRAME)
    return level


class FrameCommands(gdb.Command):
    """Execute backward until just before the selected stack frame is called."""

    # That is the help of `reverse-finish`, which this replaces, since gdb's own needs the bounds of
    # a function. It also helps `next`, `nexti` and `finish`, which would miss a call's return in
    # another mode or to another address.

    def __init__(self, front_end: Any, failure: type[Exception]) -> None:
        super().__init__("reverse-finish", gdb.COMMAND_RUNNING, gdb.COMPLETE_NONE)
        self._front_end = front_end
        self._failure = failure
        self._passes_calls = self._has_aimed = False
        gdb.events.stop.connect(self._end_command)
        gdb.events.before_prompt.connect(self._end_command)
        gdb.unwinder.register_unwinder(None, RecordedFrames(), replace=True)

    def _end_command(self, _event: object = None) -> None:
        with suppress(self._failure, gdb.error):  # the target is running, or gone
            if self._passes_calls:
                self._front_end.ask("pass-calls off")
            if self._has_aimed:
                _quietly("maintenance packet QSetProcessEvent:aim")
            self._passes_calls = self._has_aimed = False

    def _aim(self, request: str, sign: str) -> dict[str, int]:
        """Have the next run end at the selected frame's call or return, if the stub knows those."""
        if _is_in_long_mode() or gdb.selected_frame().type() != gdb.NORMAL_FRAME:
            return {}
        self._front_end.tell_selected_thread()
        if answer := self._front_end.ask(f"{request} {_selected_level()}"):
            self._has_aimed = True
            _quietly(f"maintenance packet QSetProcessEvent:aim {sign}{answer['time']}")
        return dict(answer)

    def before_next(self) -> None:
        with suppress(self._failure, gdb.error):
            if not _is_in_long_mode() and not gdb.selected_frame().level():
                self._passes_calls = True
                self._front_end.ask("pass-calls on")

    def before_finish(self) -> None:
        with suppress(self._failure, gdb.error):
            if gdb.parameter("exec-direction") == "forward" and gdb.selected_frame().older():
                self._aim("return-of-frame", "+")

    def _run_back_to(self, call: dict[str, int]) -> None:
        """The breakpoint only keeps gdb from announcing a stop that it does not expect."""
        point = gdb.Breakpoint(f"*{call['pc']:#x}", internal=True)
        try:
            point.silent, point.condition = True, f"$sp == {call['sp']:#x}"
            gdb.execute("with exec-direction reverse -- continue")
            if point.hit_count:
                gdb.execute("frame")
        finally:
            point.delete()

    def invoke(self, argument: str, from_tty: bool) -> None:
        try:
            if call := self._aim("call-of-frame", ""):
                self._run_back_to(call)
            else:
                gdb.execute(f"with exec-direction reverse -- finish {argument}", from_tty)
        except (gdb.error, self._failure) as error:
            raise gdb.GdbError(str(error)) from None
        finally:
            self._end_command()
