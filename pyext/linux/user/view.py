"""Reads one process and its threads at the time where a machine stands."""

from ...errors import AddressError, ArgumentError
from ...navigation.reading import LARGEST_READ, CpuReader, Position
from ...registers import Registers
from ...symbols import kernel_memory
from ...text.ranges import checked_address, whole_number
from ...x86.entries import PageTableEntry
from ..absent import AbsentEntries
from .life import ProcessLife
from .lifeline import ThreadLife
from .memory import UserMemory
from .tasks import Task, Tasks, is_in_user_mode

# The entry code has stored the user's registers long before.
_LONGEST_ENTRY = 400


class ProcessView:
    """`shows_kernel` says whether a thread that is running in the kernel is seen there."""

    def __init__(self, life: ProcessLife, tasks: Tasks, shows_kernel: bool) -> None:
        self.tasks = tasks
        self._life = life
        self._shows_kernel = shows_kernel
        self._machine = tasks.reader.machine
        self._absent = AbsentEntries(tasks.reader.layout.symbols)
        self._memory: tuple[int, UserMemory | None] | None = None

    def _checked(self, thread: ThreadLife) -> int:
        if not thread.start <= self._machine.time <= thread.end:
            raise ArgumentError(f"there is no thread {thread.tid} at time {self._machine.time}")
        return thread.task

    def task_of(self, thread: ThreadLife) -> Task:
        return self.tasks.at(self._checked(thread))

    def is_running(self, thread: ThreadLife) -> bool:
        return self.tasks.current.get(self._machine.cpu) == thread.task

    def shows_cpu(self, thread: ThreadLife) -> bool:
        ending = self._life.ending
        is_killed = ending and ending.time == self._machine.time and self.is_in_kernel(thread)
        return self._shows_kernel and self.is_running(thread) and not is_killed

    def is_in_kernel(self, thread: ThreadLife) -> bool:
        cpu = self.tasks.cpu_of(self._checked(thread))
        return cpu is None or not is_in_user_mode(self._machine.cpus[cpu].regs)

    def _settled(self, thread: ThreadLife) -> Tasks:
        """The tasks of a machine in which the kernel has stored this thread's user registers."""
        cpu = self.tasks.cpu_of(self._checked(thread))
        if cpu is None or not self.tasks.is_in_entry_code(self._machine.cpus[cpu].regs):
            return self.tasks
        scout, tasks = self._life.scout()
        scout.seek(self._machine.time)
        for _ in range(_LONGEST_ENTRY):
            if not tasks.is_in_entry_code(scout.cpus[cpu].regs):
                break
            scout.stride(cpu=cpu, enter_handlers=True)
        return tasks

    def system_call(self, thread: ThreadLife) -> int | None:
        """The number of the one that it is in."""
        return self._settled(thread).system_call(thread.task) if self.is_in_kernel(thread) else None

    def state_of(self, thread: ThreadLife) -> str:
        if not self.is_in_kernel(thread):
            return "running" if self.is_running(thread) else "parked"
        call = self.system_call(thread)
        return "interrupted" if call is None else f"in system call {call}"

    def user_registers(self, thread: ThreadLife) -> Registers:
        tasks = self._settled(thread)
        machine, cpu = tasks.reader.machine, tasks.cpu_of(thread.task)
        if cpu is None:
            own = next(kernel_memory.cpus_reaching(machine, thread.task), machine).regs
        elif is_in_user_mode(own := machine.cpus[cpu].regs):
            return own
        return tasks.user_registers(thread.task, own)

    def saved_bytes(
        self, thread: ThreadLife, wanted: list[tuple[str, int]]
    ) -> tuple[int, list[int]] | None:
        """A time, and the physical addresses that these bytes of its shown registers have then.

        It is None if they are in a CPU.
        """
        if self.shows_cpu(thread) or not self.is_in_kernel(thread):
            return None
        own, tasks = self.user_registers(thread), self._settled(thread)
        machine = tasks.reader.machine
        places = (tasks.saved_at(thread.task, own, *byte) for byte in wanted)
        found = [kernel_memory.physical_address(machine, at) for at in places if at is not None]
        return (machine.time, found) if found else None

    @property
    def memory(self) -> UserMemory | None:
        """None once its threads have given it up."""
        now = self._machine.time
        if not self._memory or self._memory[0] != now:
            spaces = (self.task_of(one).mm for one in self._life.lifeline.threads_at(now))
            mm, files = next(filter(None, spaces), 0), lambda: self._life.files_at(now)
            self._memory = now, UserMemory(self.tasks, mm, self._absent, files) if mm else None
        return self._memory[1]

    def why_unreadable(self, vaddr: int) -> str | None:
        memory = None if checked_address(vaddr) >> 63 else self.memory
        why = memory and memory.translate(vaddr) is None and memory.why_absent(vaddr)
        return f"{vaddr:#x} {why} at time {self._machine.time}" if why else None


class ThreadReader(CpuReader):
    """Reads the machine as a thread sees it."""

    def __init__(self, at: Position, view: ProcessView, thread: ThreadLife) -> None:
        super().__init__(at, None)
        self._view, self._thread = view, thread
        self._shown: tuple[int, Registers] | None = None

    @property
    def _cpu(self) -> int | None:
        return self._view.tasks.cpu_of(self._view.task_of(self._thread).address)

    @property
    def regs(self) -> Registers:
        if not self._shown or self._shown[0] != self._at.time:
            is_cpus = self._view.shows_cpu(self._thread)
            regs = super().regs if is_cpus else self._view.user_registers(self._thread)
            self._shown = self._at.time, regs
        return self._shown[1]

    def _memory(self, vaddr: int) -> UserMemory | None:
        self._view.task_of(self._thread)
        return None if checked_address(vaddr) >> 63 else self._view.memory

    def peek(self, address: int, size: int, physical: bool = False) -> bytes:
        if physical or not 0 <= whole_number(size, "a size") <= LARGEST_READ:
            return super().peek(address, size, physical)
        if memory := self._memory(address):
            return memory.peek(address, size)
        machine = self._view.tasks.reader.machine
        return kernel_memory.peek(machine, address, size) if address >> 63 else b""

    def read(self, vaddr: int, size: int) -> bytes:
        found = self.peek(vaddr, size)
        if len(found) < size and (why := self._view.why_unreadable(vaddr + len(found))):
            raise AddressError(why)
        return found if len(found) == size else super().read(vaddr, size)

    def walk(self, vaddr: int) -> list[PageTableEntry]:
        memory = self._memory(vaddr)
        return memory.walk(self._canonical(vaddr)) if memory else super().walk(vaddr)

    def translate(self, vaddr: int, root: int | None = None) -> int | None:
        memory = self._memory(vaddr) if root is None else None
        return memory.translate(vaddr) if memory else super().translate(vaddr, root)

    def physical_address(self, vaddr: int) -> int:
        if checked_address(vaddr) >> 63:
            return kernel_memory.physical_address(self._view.tasks.reader.machine, vaddr)
        if why := self._view.why_unreadable(vaddr):
            raise AddressError(why)
        return super().physical_address(vaddr)
