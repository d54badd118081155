"""`ProcessReplay` and `Thread`, the public face of one Linux process. linux/user/ does the work."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from .analysis.calls.call import PastCall
from .analysis.dataflow.cells import MEMORY
from .analysis.dataflow.hops import Operand
from .analysis.dataflow.starts import Start
from .engine.protocol import StopReason
from .errors import AddressError, ArgumentError
from .events import Event
from .linux.program import import_drgn
from .linux.user import tls
from .linux.user.ending import Ending
from .linux.user.life import ProcessLife
from .linux.user.lifeline import ThreadLife
from .linux.user.moving import Move
from .linux.user.programs import UserFile
from .linux.user.view import ProcessView, ThreadReader
from .machine import Cpu, Machine
from .registers import Registers
from .symbols.loaded import Definition, Location
from .symbols.table import Symbol
from .text.notation import printable
from .text.ranges import checked_address, whole_number
from .triggers import Stop, Trigger, Write
from .x86.entries import split_at_pages

if TYPE_CHECKING:
    import drgn


class Thread(Cpu):
    """A thread of a `ProcessReplay`. It has the members of a `Cpu`, and follows the machine.

    They use the thread's registers and its process's memory, even while it sleeps in the kernel.
    While the thread does not exist, they raise `ArgumentError`.

    >>> [(thread.tid, thread.state) for thread in process.threads]
    [(84, 'in system call 202'), (85, 'running')]
    """

    def __init__(self, process: "ProcessReplay", life: ThreadLife) -> None:
        super().__init__(process.machine, 0)
        self._process, self._life, self._view = process, life, process._view
        self._reader = ThreadReader(self._cursor, self._view, life)

    def __repr__(self) -> str:
        return f"<Thread {self.tid}>"

    @property
    def tid(self) -> int:
        """Its id in Linux, which is also its id in a debugger."""
        return self._life.tid

    @property
    def name(self) -> str:
        """The name that Linux has for it now."""
        return printable(self._view.task_of(self._life).name)

    @property
    def number(self) -> int:
        """The number of the CPU that it is on, or else of the running CPU."""
        cpu = self._view.tasks.cpu_of(self._life.task) if self.present else None
        return self._cursor.cpu if cpu is None else cpu

    @property
    def present(self) -> bool:
        """Whether it exists now."""
        return self._life.start <= self.time <= self._life.end

    @property
    def is_running(self) -> bool:
        """Whether it is the task of the CPU whose step is next."""
        return self.present and self._view.is_running(self._life)

    @property
    def state(self) -> str:
        """What it does now, such as "running", "interrupted" or "in system call 0"."""
        return self._view.state_of(self._life)

    @property
    def regs(self) -> Registers:
        """Its `user_regs`, or the CPU's while it is running in the kernel and you gave vmlinux."""
        return self._reader.regs

    @property
    def user_regs(self) -> Registers:
        """Its registers in user mode. While it is in the kernel, these are the saved ones."""
        return self._view.user_registers(self._life)

    def why_unreadable(self, vaddr: int) -> str | None:
        """Explain an address that is swapped out or not yet faulted in, and return None for others.

        >>> thread.why_unreadable(0x7F3A5C400000)
        '0x7f3a5c400000 is not yet faulted in at time 1764402113'
        """
        return self._view.why_unreadable(vaddr)

    def tls_address(self, file: UserFile, offset: int = 0) -> int:
        """Return the address of an offset in its thread-local storage for a program or library."""
        return tls.block_of(file, self._process.files, self.user_regs.fs_base, self.read) + offset

    def symbol(self, name: str) -> Symbol:
        """Look up a symbol of the process, or else of the kernel. It has its own thread-locals.

        If a library is not loaded now, the address is from its next load, or else its last.

        >>> int.from_bytes(thread.read(thread.symbol("errno").address, 4), "little")
        9
        """
        return self._definition(name).symbol

    def _definition(self, name: str) -> Definition:
        files = sorted(self._process.files, key=lambda file: not file.is_program)
        for file in files:
            if symbol := tls.variables_of(file).get(name):
                own = symbol._replace(address=self.tls_address(file, symbol.address))
                return Definition(file, own, file.times)
            if found := file.definitions(name):
                return self._process._implementation(found[0])
        kernel = self._kernel.symbols()
        if not (kernel and kernel.find(name)) and (loads := self._process.definitions(name)):
            return next((one for one in loads if one.times.stop > self.time), loads[-1])
        if not kernel:
            raise ArgumentError(f"process {self._process.pid} has no symbol {name!r}")
        return super()._definition(name)

    def _user_files(self) -> list[UserFile]:
        return self._process.files

    def locate(self, address: int) -> Location:
        """Say what lies at an address now, in its process or in the kernel."""
        if checked_address(address) >> 63:
            return super().locate(address)
        return Location.among(self._process.files, address)

    def stack_trace(self) -> "drgn.StackTrace":
        """Return its stack in the kernel, also while it sleeps. This needs vmlinux and drgn."""
        if self._view.tasks.cpu_of(self._life.task) is not None:
            return super().stack_trace()
        return self._machine.program.stack_trace(self.current_task())

    def current_task(self) -> "drgn.Object":
        """Return its `struct task_struct *`. This needs vmlinux and drgn."""
        program = self._machine.program
        return import_drgn().Object(program, "struct task_struct *", self._life.task)

    def history(self, count: int = 30) -> list[PastCall]:
        """List its last calls. If it is on no CPU, they end where it left the last one."""
        if self._view.tasks.cpu_of(self._life.task) is not None:
            return super().history(count)
        return self._machine._functions.history_of_task(self._life.task, self.time, count)

    def last_write(self, vaddr: int, size: int) -> Write | None:
        """Find the last write, by any CPU or device, to the memory that it has at an address."""
        Trigger(StopReason.WRITE, vaddr, whole_number(size, "a size"))  # which checks the range
        pieces = [(self.physical_address(at), length) for at, length in split_at_pages(vaddr, size)]
        return self._machine.last_write_phys(pieces)

    def _start(self, place: int | str | Operand, size: int | None) -> Start:
        start = super()._start(place, size)
        if isinstance(place, Operand) or start.cells[0][0] == MEMORY:
            return start
        if not (saved := self._view.saved_bytes(self._life, start.cells)):
            return start
        return Start([(MEMORY, paddr) for paddr in saved[1]], start.cpu, saved[0])

    def next_events(self) -> list[Event]:
        """List the logged events of the machine's next step, if that step is this thread's."""
        return self._cursor.next_events() if self.regs == self._cursor.regs else []


class ProcessReplay:
    """One Linux process in a replay, from `Recording.process`.

    Its runs and steps move `machine`, stop only in this process, and end at `start` and `end`.

    >>> process = rec.process("greeter")
    >>> process.run_to("receive").thread
    85
    """

    def __init__(self, life: ProcessLife, machine: Machine, program_start: int) -> None:
        self.machine = machine
        self.life = life
        self._program_start = program_start
        lives = machine._kernel.lives
        self._view = ProcessView(life, lives.tasks_in(machine), bool(machine._kernel.symbols()))

    def __repr__(self) -> str:
        return f"<ProcessReplay {self.pid}>"

    def on(self, machine: Machine) -> "ProcessReplay":
        """Return the same process in another machine of the recording, which stays where it is."""
        return ProcessReplay(self.life, machine, self._program_start)

    @property
    def pid(self) -> int:
        """Its id in Linux."""
        return self.life.process.pid

    @property
    def name(self) -> str:
        """Its last name."""
        return self.life.process.name

    @property
    def start(self) -> int:
        """The time of its first instruction after the fork, or the start of the recording."""
        return self.life.start

    @property
    def program_start(self) -> int:
        """The time of the first instruction after its last exec, or `start` if it has none.

        If you opened the recording with a program, it is the exec of that program.
        """
        return self._program_start

    @property
    def end(self) -> int:
        """The time of its `ending`, or the end of the recording if it outlives that."""
        return self.life.end

    @property
    def ending(self) -> Ending | None:
        """Its exit or its fatal signal, or None if it outlives the recording."""
        return self.life.ending

    @property
    def files(self) -> list[UserFile]:
        """The program and the libraries that it has loaded now."""
        return self.life.files_at(self.machine.time)

    @cached_property
    def all_threads(self) -> list[Thread]:
        """Every thread that it ever has, oldest first."""
        return [Thread(self, life) for life in self.life.lifeline.threads]

    @property
    def threads(self) -> list[Thread]:
        """The threads that it has now, oldest first."""
        return [thread for thread in self.all_threads if thread.present]

    def thread(self, tid: int | None = None) -> Thread:
        """Return the thread with an id. By default it is one on a CPU, or else the oldest."""
        threads, now = self.threads, self.machine.time
        if tid is None and self.ending and self.ending.time == now:
            tid = self.ending.thread
        if tid is None:
            on_cpus = self._view.tasks.current.values() if threads else ()
            threads.sort(key=lambda one: (not one.is_running, one._life.task not in on_cpus))
        for thread in threads:
            if tid in (None, thread.tid):
                return thread
        which = "" if tid is None else f" {tid}"
        raise ArgumentError(f"process {self.pid} has no thread{which} at time {now}")

    def definitions(self, name: str) -> list[Definition]:
        """List each symbol with this name that its files ever have, with its times.

        For an indirect function, such as glibc's `memset`, it is the implementation that this
        process uses. If that cannot be known, `ArgumentError` is raised.
        """
        found = (one for file in self.life.files for one in file.definitions(name))
        return [self._implementation(one) for one in found]

    def _implementation(self, definition: Definition) -> Definition:
        return self.machine._functions.implementations.of(self.life, definition)

    def anchored(self, trigger: Trigger, name: str) -> Trigger:
        """Like `Machine.anchored`, and also for a symbol of its programs and libraries."""
        for one in self.definitions(name):
            if trigger.address - one.symbol.address in range(one.symbol.size or 1):
                return replace(trigger, anchor=one.symbol)
        return self.machine.anchored(trigger, name) if trigger.address >> 63 else trigger

    def _placements(self, trigger: Trigger) -> list[Trigger]:
        if not (anchor := trigger.anchor):
            return [trigger]
        loads = self.machine.definitions if trigger.address >> 63 else self.definitions
        offset = trigger.address - anchor.address
        return [
            replace(trigger, address=one.symbol.address + offset, times=one.times, anchor=None)
            for one in loads(anchor.name)
        ]

    def placed(self, trigger: Trigger) -> Trigger | None:
        """Return an anchored trigger at its address now, or None if its file is not loaded."""
        now = self.machine.time
        found = [one for one in self._placements(trigger) if one.times is None or now in one.times]
        # Several files may have the name.
        found.sort(key=lambda one: one.address != self.machine.regs.pc)
        return found[0] if found else None

    def _move(
        self,
        limit: int,
        backwards: bool,
        triggers: Trigger | Iterable[Trigger],
        stop_on: int | None,
    ) -> Move:
        given = [triggers] if isinstance(triggers, Trigger) else triggers
        listed = [one for trigger in given for one in self._placements(trigger)]
        limit = max(limit, self.start) if backwards else min(limit, self.end)
        tasks = self._view.tasks
        return Move(self.life.lifeline, tasks, self.machine, limit, backwards, listed, stop_on)

    def run(
        self, limit: int, triggers: Trigger | Iterable[Trigger] = (), stop_on: int | None = None
    ) -> Stop:
        """Like `Machine.run`, but only this process hits the triggers, in the kernel too.

        `Stop.thread` names the thread that hit one. An instruction that faults and is tried again
        hits its breakpoint once.
        """
        backwards = whole_number(limit, "a time") < self.machine.time
        return self._move(limit, backwards, triggers, stop_on).run()

    def run_to(self, place: int | str, backwards: bool = False) -> Stop | None:
        """Run until it is about to run the instruction at an address or a symbol, or return None.

        A symbol is found wherever its program or library is loaded.
        """
        if isinstance(place, str):
            loads = self.definitions(place) or self.machine.definitions(place)
            if not loads:
                raise ArgumentError(f"process {self.pid} has no symbol {place!r}")
            trigger = Trigger(
                StopReason.BREAKPOINT, loads[0].symbol.address, anchor=loads[0].symbol
            )
        else:
            trigger = Trigger(StopReason.BREAKPOINT, place)
        stop = self._move(self.start if backwards else self.end, backwards, trigger, None).run()
        return None if stop.reason is StopReason.LIMIT else stop

    def _move_of(
        self,
        thread: Thread,
        backwards: bool,
        triggers: Trigger | Iterable[Trigger] = (),
        stop_on: int | None = None,
    ) -> Move:
        limit = thread._life.start if backwards else thread._life.end
        return self._move(limit, backwards, triggers, stop_on)

    def stride(
        self,
        backwards: bool = False,
        triggers: Trigger | Iterable[Trigger] = (),
        stop_on: int | None = None,
        tid: int | None = None,
        enter_handlers: bool = False,
    ) -> Stop:
        """Go one instruction of a thread, as `Machine.stride` does for a CPU.

        In user mode, it passes over system calls, faults and interrupts, and follows the thread to
        other CPUs. If the thread has no further instruction, the machine stops where the thread or
        the process ends or starts, and `Stop.thread` is None.
        """
        thread = self.thread(tid)
        move = self._move_of(thread, backwards, triggers, stop_on)
        if self._view.shows_cpu(thread._life) and (enter_handlers or thread.regs.cs & 3 != 3):
            return move.step_as_cpu(thread._life, enter_handlers)
        return move.step(thread._life)

    def enter_system_call(self, tid: int | None = None) -> int:
        """Go into a thread's system call, and return its number. This needs vmlinux.

        It is the call that the thread is in, or else its next one. The machine stops at the start
        of the kernel's function for it, such as `__x64_sys_read`.
        """
        self.machine._kernel.needed_symbols("going into a system call")
        thread, was = self.thread(tid), self.machine.time
        life = thread._life
        if self._view.system_call(life) is not None:
            self._move_of(thread, True).to_user_mode(life)
        # The last call of a process comes after its end.
        tasks = self._view.tasks
        limit = life.end if self.machine.time == self.end else min(life.end, self.end + 1)
        move = Move(self.life.lifeline, tasks, self.machine, limit, False)
        if not move.to_system_call(life).thread:
            self.machine.seek(was)
            raise ArgumentError(f"thread {thread.tid} makes no further system call")
        number, entry = self.machine.regs.rax, self.machine.time
        with suppress(AddressError, ArgumentError):  # then it stays at the kernel's entry
            handler = tasks.reader.word(tasks.reader.layout.address("sys_call_table") + 8 * number)
            trigger = Trigger(StopReason.BREAKPOINT, handler, thread=life.tid)
            move = Move(self.life.lifeline, tasks, self.machine, life.end, False, [trigger])
            if move.to_user_mode(life).address is None:
                self.machine.seek(entry)
        return number

    def leave_kernel(self, backwards: bool = False, tid: int | None = None) -> None:
        """Go to where a thread returns to user mode, or back to where it entered the kernel."""
        thread, was = self.thread(tid), self.machine.time
        if not self._view.is_in_kernel(thread._life):
            raise ArgumentError(f"thread {thread.tid} is not in the kernel")
        if not self._move_of(thread, backwards).to_user_mode(thread._life).thread:
            self.machine.seek(was)
            never = "has not been in user mode yet" if backwards else "never returns to user mode"
            raise ArgumentError(f"thread {thread.tid} {never}")
