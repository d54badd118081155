"""A debugger's calls into the guest, which run on a throwaway copy of the machine.

To call a function, a debugger saves the thread's state, writes the arguments and the PC, resumes,
and puts the state back. Only the saving tells those writes from a user's: gdb reads the siginfo,
and LLDB sends QSaveRegisterState. From there to the restoring, this answers the packets that
concern the thread. Memory then still shows the copy, since the result may point into it.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import cached_property

from backwalk.analysis.calling.diversion import Diversion
from backwalk.analysis.calling.scratch import Scratch
from backwalk.debugger.gdb import allocator
from backwalk.errors import ArgumentError, CallError, Error
from backwalk.registers import Registers
from backwalk.symbols import isolation
from backwalk.symbols.efi.convention import check_callable
from backwalk.symbols.loaded import LoadedFile, Location
from backwalk.text.notation import code_address
from backwalk.x86.entries import PAGE_SIZE

from .connection import FAILED, HEX, OK, THREAD, Connection
from .description import registers
from .handlers.state import LARGEST_READ
from .threads import id_in

# In GDB's numbering.
_SIGINT, _SIGTRAP, _SIGABRT = 2, 5, 6
_SIGNALS = {"fault": 11, "device": 12, "wait": _SIGABRT, "limit": 24}
# A debugger puts arguments this far below the stack pointer at most.
_MOST_ON_STACK = 1 << 20
# MOVABS, with its operand.
_LOAD_OF_ADDRESS = re.compile(rb"(?=[\x48\x49][\xb8-\xbf](.{8}))", re.DOTALL)
_WRITABLE = re.compile(r"r(?:[a-d]x|[sd]i|[sb]p|[0-9]+|flags)|pc|xmm[0-9]+|mxcsr")

_Handler = Callable[..., str | None]
_HANDLERS: list[tuple[re.Pattern[str], _Handler]] = []


def _handles(pattern: str) -> Callable[[_Handler], _Handler]:
    def register(handler: _Handler) -> _Handler:
        _HANDLERS.append((re.compile(pattern, re.DOTALL), handler))
        return handler

    return register


class _Phase(Enum):
    PREPARING = auto()
    RUNNING = auto()
    # It has returned or failed, and the debugger has yet to restore the state.
    ENDED = auto()


class _Call:
    def __init__(self, thread: int, cpu: int, regs: Registers) -> None:
        self.thread, self.cpu = thread, cpu
        # Whether the siginfo has told of it, and Backwalk's script in gdb has yet to.
        self.is_unannounced = False
        self.saved = self.regs = regs
        self.phase = _Phase.PREPARING
        self.stop = ""
        # LLDB interrupts a slow call and resumes it, even if the call has just ended by itself.
        self.may_repeat_stop = False
        # The other threads that the debugger believes it has stepped off their breakpoints.
        self.nudged: set[int] = set()


class GuestCalls:
    """A handler that returns None leaves the packet to the replay's own handlers."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        # gdb calls malloc while it prepares another call, and a user can call from a failed one.
        self._calls: list[_Call] = []
        self._has_called = False
        self._scratch: Scratch | None = None
        self._time = connection.machine.time
        # The thread that the copy was made for, while there is a copy.
        self._copied: int | None = None
        # They wait for the resume, since a debugger has little patience with other packets.
        self._stack_writes: list[tuple[int, bytes]] = []
        # What has been written to the scratch memory since the last run, such as LLDB's own code.
        self._scratch_writes = b""
        # The addresses that LLDB may have got from the last call's result.
        self._reachable: set[int] = set()

    def close(self) -> None:
        if "_copy" in vars(self):
            self._copy.engine.close()

    def answer(self, packet: str) -> str | None:
        if self._time != self._connection.machine.time:
            self._forget()
        for pattern, handler in _HANDLERS:
            if match := pattern.fullmatch(packet):
                return handler(self, *match.groups())
        return None

    def _forget(self) -> None:
        self._calls, self._has_called, self._copied = [], False, None
        self._stack_writes.clear()
        self._time = self._connection.machine.time
        if not self._connection.is_lldb:  # which keeps code of its own there
            self._scratch = None

    @property
    def _files(self) -> list[LoadedFile]:
        process = self._connection.session.process
        return [*(process.files if process else ()), *self._connection.machine.files()]

    def _name_of(self, address: int) -> str:
        return code_address(address, Location.among(self._files, address).name)

    @cached_property
    def _copy(self) -> Diversion:
        return Diversion(self._connection.machine._cursor.store, self._name_of)

    @property
    def _made_scratch(self) -> Scratch:
        if not self._scratch:
            self._scratch = Scratch(self._connection.cpu, self._connection.architecture.bits)
        return self._scratch

    def _made_copy(self, call: _Call) -> Diversion:
        if self._copied != call.thread:
            self._copied = None
            self._copy.begin(self._time, call.cpu, self._calls[0].saved, self._made_scratch)
            self._copied = call.thread
        if self._stack_writes:
            self._copy.load(call.saved)
        while self._stack_writes:
            self._copy.write(*self._stack_writes.pop(0))
        return self._copy

    @property
    def _call(self) -> _Call | None:
        """That of the thread which the debugger is talking about."""
        is_meant = self._calls and self._calls[-1].thread == self._connection.threads.general
        return self._calls[-1] if is_meant else None

    # The beginning and the end.

    @_handles("QSaveRegisterState.*")
    def _begin(self) -> str:
        cpu, thread = self._connection.cpu, self._connection.threads.general
        self._calls.append(_Call(thread, cpu.number, self._call.regs if self._call else cpu.regs))
        self._has_called = True
        return "1"

    @_handles("Qbackwalk\\.call")
    def _announce(self) -> str:
        """gdb reads the siginfo only if it takes the guest for Linux."""
        if not (self._calls and self._calls[-1].is_unannounced):
            self._begin()
        self._calls[-1].is_unannounced = False
        return OK

    @_handles(f"qXfer:siginfo:read::{HEX},{HEX}")
    def _begin_for_gdb(self, _offset: str, length: str) -> str:
        self._begin()
        self._calls[-1].is_unannounced = True
        return "m" + "\0" * min(int(length, 16), LARGEST_READ)

    @_handles("QRestoreRegisterState:.*")
    def _end(self) -> str:
        del self._calls[-1:]
        return OK

    @_handles(f"qXfer:siginfo:write::{HEX}:(.*)")
    def _end_for_gdb(self, _offset: str, data: str) -> str:
        self._end()
        return f"{len(data):x}"

    def _drop(self) -> str:
        """The command is over, so its result has been shown."""
        if not self._calls and not self._connection.session.keeps_copy:
            self._copied = None
            self._stack_writes.clear()
        return OK

    @_handles("Qbackwalk\\.done")
    def _end_command(self) -> str:
        """gdb may have given up preparing a call, or only have shown $_siginfo."""
        self._calls = [call for call in self._calls if call.phase is not _Phase.PREPARING]
        return self._drop()

    @_handles("qRcmd,((?:[0-9a-fA-F]{2})*)")
    def _before_command(self, line: str) -> None:
        if not re.match(b"front-end (?!run )", bytes.fromhex(line)):
            self._drop()

    # Registers.

    def _own_registers(self) -> Registers | None:
        if self._calls and self._connection.threads.general in self._calls[-1].nudged:
            return (regs := self._connection.cpu.regs)._replace(rip=regs.rip + 1)
        return self._call.regs if self._call else None

    @_handles(f"g|p{HEX}")
    def _read_registers(self, number: str | None) -> str | None:
        described = registers(self._connection.architecture)
        if not (regs := self._own_registers()):
            return None
        wanted = described if number is None else described[int(number, 16) :][:1]
        return "".join(register.hex(regs) for register in wanted) or FAILED

    @_handles(f"P{HEX}=((?:[0-9a-fA-F]{{2}})+)")
    def _write_register(self, number: str, digits: str) -> str | None:
        described, call = registers(self._connection.architecture), self._call
        if not self._has_called or int(number, 16) >= len(described):
            return None
        register = described[int(number, 16)]
        # gdb goes on putting registers back when the call is over.
        if register.hex(call.regs if call else self._connection.cpu.regs) == digits.lower():
            return OK
        if not call or not _WRITABLE.fullmatch(register.source):
            return None
        value = int.from_bytes(bytes.fromhex(digits), "little")
        if register.source != "pc":
            call.regs = call.regs._replace(**{register.source: value})
        elif call.phase is _Phase.PREPARING:
            call.regs = call.regs._replace(rip=value)
        elif value == call.saved.pc:  # a gdb that knows no siginfo is restoring the state
            self._end()
        else:
            return None
        return OK

    # Memory.

    @_handles(f"_M{HEX},[rwx]*")
    def _allocate(self, size: str) -> str:
        return f"{self._made_scratch.allocate(int(size, 16), PAGE_SIZE):x}"

    @_handles(f"_m{HEX}")
    def _free(self, _address: str) -> str:
        """LLDB uses its pages again, and gives them back only when it leaves."""
        return OK

    @_handles("qbackwalk\\.allocator")
    def _allocator(self) -> str:
        """Its file's path. With no cache folder, only a string argument fails."""
        with suppress(Error, OSError):
            return bytes(allocator.object_file(self._connection.architecture.bits)).hex()
        return ""

    @_handles(f"m{HEX},{HEX}")
    def _read(self, address: str, length: str) -> str | None:
        start, size, connection = int(address, 16), int(length, 16), self._connection
        if connection.physical_memory or size > LARGEST_READ:
            return None
        if self._scratch and self._scratch.holds(start):
            data = self._scratch.peek(start, size)
        elif not (self._shows_copy(start) and (data := isolation.peek(self._copy, start, size))):
            return None
        if connection.is_lldb:
            word = connection.architecture.bits // 8
            words = (data[at : at + word] for at in range(0, len(data), word))
            self._reachable |= {start + len(data), *(int.from_bytes(w, "little") for w in words)}
        return data.hex()

    def _shows_copy(self, address: int) -> bool:
        """LLDB never tells that a command is over, so it sees only what the result leads to."""
        connection = self._connection
        if not connection.is_lldb:
            return self._copied == connection.threads.general
        is_wanted = self._calls or connection.session.keeps_copy or address in self._reachable
        return self._copied is not None and bool(is_wanted)

    @_handles(f"M{HEX},{HEX}:((?:[0-9a-fA-F]{{2}})*)")
    def _write(self, address: str, _length: str, digits: str) -> str | None:
        start, data = int(address, 16), bytes.fromhex(digits)
        call = self._calls[-1] if self._calls else None
        if self._scratch and self._scratch.holds(start, len(data)):
            if self._connection.is_lldb:  # each of its calls begins in this way
                self._drop()
            self._scratch.write(start, data)
            self._scratch_writes += data * self._connection.is_lldb
            return OK
        if not call or not 0 <= call.saved.rsp - start - len(data) < _MOST_ON_STACK:
            return None
        self._stack_writes.append((start, data))
        return OK

    def _check_width(self, call: _Call) -> None:
        bits, own = self._connection.architecture.bits, call.saved.code_bits
        if own != bits:
            raise ArgumentError(f"the CPU runs {own}-bit code, and this is a {bits}-bit call")

    def _check_convention(self, call: _Call) -> None:
        """LLDB runs code of its own, which has the addresses of the functions that it calls."""
        code, self._scratch_writes = self._scratch_writes, b""
        loaded = (int.from_bytes(found, "little") for found in _LOAD_OF_ADDRESS.findall(code))
        addresses = [address for address in (call.regs.pc, *loaded) if not address >> 63]
        files = self._connection.machine.files() if addresses else []
        for place in (Location.among(files, address) for address in addresses):
            if place.address in (call.regs.pc, place.symbol and place.symbol.address):
                check_callable(place)

    # Running.

    def _is_allocation(self, call: _Call) -> bool:
        """gdb asks malloc for a string's memory, even a process's malloc in the kernel."""
        connection = self._connection
        # The kernel has none, and to ask for a process's files takes a search.
        if call.regs.pc >> 63:
            return call.regs.pc == allocator.address(64)
        return call.regs.pc == allocator.address(connection.architecture.bits) or any(
            one.symbol.address == call.regs.pc
            for file in self._files
            if file.holds(call.regs.pc)
            for one in file.definitions(allocator.NAME)
        )

    def _serve_allocation(self, call: _Call, copy: Diversion) -> None:
        regs, word = call.regs, call.regs.code_bits // 8
        back, first = (copy.read(regs.rsp + at, word) for at in (0, word * (word == 4)))
        size = regs.rdi if word == 8 else int.from_bytes(first, "little")
        address, rip = self._made_scratch.allocate(size), int.from_bytes(back, "little")
        call.regs = regs._replace(rax=address, rdx=0, rip=rip, rsp=regs.rsp + word)

    def _run(self, call: _Call, is_step: bool) -> int:
        """Return the signal that it stops with."""
        self._check_width(call)
        self._reachable.clear()
        copy, wire = self._made_copy(call), self._connection.wire
        if call.phase is _Phase.PREPARING and self._is_allocation(call):
            self._serve_allocation(call, copy)
            call.phase = _Phase.ENDED
            return _SIGTRAP
        if call.phase is _Phase.PREPARING:
            self._check_convention(call)
            copy.enter(call.regs)
        call.phase = _Phase.RUNNING
        wire.interrupted &= not self._connection.is_lldb
        try:
            while not (copy.go_on(1) if is_step else copy.go_on()):
                wire.poll()
                if is_step or wire.interrupted:
                    wire.interrupted = False
                    return _SIGTRAP if is_step else _SIGINT
        finally:
            call.regs = copy.regs
        call.phase = _Phase.ENDED
        return _SIGTRAP

    def _stop(self, call: _Call, thread: int, signal: int, field: str = "") -> str:
        self._connection.threads.general = thread
        call.may_repeat_stop = self._connection.is_lldb
        stop = f"T{signal:02x}{field}thread:{thread:x};"
        # No other thread has a reason. If LLDB asked them, it would take a breakpoint for a hit.
        call.stop = stop + f"jstopinfo:{b'[]'.hex()};" * self._connection.is_lldb
        return call.stop

    @_handles("vCont;(.+)|([cs]|[CS][0-9a-fA-F]{2}(?:;.*)?)|b[cs]")
    def _resume(self, actions: str | None, action: str | None) -> str | None:
        call, connection = self._calls[-1] if self._calls else None, self._connection
        is_forwards = (actions or action) and connection.aim is None
        if call and is_forwards and call.phase is _Phase.ENDED and call.may_repeat_stop:
            call.may_repeat_stop = False
            return call.stop
        # Every call has pushed a return address.
        if not (call and is_forwards) or call.phase is _Phase.ENDED or call.regs == call.saved:
            self._forget()
            return None
        step = re.search(f"(?:^|;)(?:s|S..)(?::{THREAD})?", actions or action or "")
        if step and (other := id_in(step[1])) not in (None, call.thread):
            call.nudged.add(other)
            return self._stop(call, other, _SIGTRAP)
        try:
            signal = self._run(call, bool(step))
        except Error as error:
            call.phase = _Phase.ENDED
            signal = _SIGNALS[error.cause] if isinstance(error, CallError) else _SIGABRT
            if connection.is_lldb:
                return self._stop(
                    call, call.thread, signal, f"description:{str(error).encode().hex()};"
                )
            connection.print(f"backwalk: {error}")
        is_hit = signal == _SIGTRAP and call.phase is _Phase.ENDED and not step
        field = "swbreak:;" * (is_hit and "swbreak+" in connection.features)
        return self._stop(call, call.thread, signal, field)

    @_handles(f"qThreadStopInfo{THREAD}")
    def _stop_info(self, thread: str) -> str | None:
        if not (self._calls and (stop := self._calls[-1].stop)):
            return None
        return stop if f"thread:{thread};" in stop else f"T00thread:{thread};"
