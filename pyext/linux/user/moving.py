"""Runs and single steps that stay in one process, in both directions.

A thread's place is the first attempt of an instruction. If that faults and Linux tries it again,
the CPU has the resume flag set, and the retry is neither a step nor a hit.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ...engine.conditions import Condition
from ...engine.protocol import StopReason
from ...events import OF_DISKS, EventKind
from ...triggers import Stop, Trigger
from ..views import Movable
from .lifeline import Lifeline, ThreadLife
from .tasks import Tasks, is_in_user_mode

_RESUME_FLAG = 1 << 16
_REP_PREFIXES = (b"\xf2", b"\xf3")
_STRING_OPCODES = {*range(0xA4, 0xA8), *range(0xAA, 0xB0)}
# These are steps of their own, and come before the CPU's next instruction.
_BETWEEN_INSTRUCTIONS = {
    *(EventKind.INTERRUPT, EventKind.NMI, EventKind.TRAP),
    *(EventKind.SWITCH, EventKind.DMA, EventKind.MAP, EventKind.RESET),
    *OF_DISKS,
}


class _Stopped(Exception):  # noqa: N818 - it is no error
    """Ends a move early: at a hit, at an interruption, or at the move's limit."""

    def __init__(self, stop: Stop) -> None:
        self.stop = stop


def _is_task(offset: int, task: int) -> Condition:
    """For user mode. Under page-table isolation it cannot be read, and so is always true."""
    register, const64, add, ref64, equal, end = b"\x26\0\0", b"\x25", b"\2", b"\x1a", b"\x13", b"'"
    current = register + const64 + offset.to_bytes(8, "big") + add + ref64
    return Condition(current + const64 + task.to_bytes(8, "big") + equal + end, ("kernel_gs_base",))


@dataclass
class Move:
    """One move of a machine towards `limit`. Each way to make it returns where it has ended.

    A `Stop` names a thread if that has hit a trigger, or has finished its step.
    """

    lifeline: Lifeline
    tasks: Tasks
    machine: Movable
    limit: int
    backwards: bool
    triggers: Sequence[Trigger] = ()
    stop_on: int | None = None

    def __post_init__(self) -> None:
        self._confined = [
            one for given in self.triggers for one in self.lifeline.confined(self._hastened(given))
        ]

    def _hastened(self, trigger: Trigger) -> Trigger:
        """So that the engine itself passes over most hits by other threads."""
        threads = [one for one in self.lifeline.threads if one.tid == trigger.thread]
        is_plain = trigger.reason is StopReason.BREAKPOINT and not trigger.condition
        if len(threads) != 1 or not is_plain or trigger.address >> 63:
            return trigger
        return replace(trigger, condition=_is_task(self.tasks.current_offset, threads[0].task))

    # Hits.

    def _thread_on(self, cpu: int) -> ThreadLife | None:
        task = self.tasks.current.get(cpu)
        living = self.lifeline.threads_at(self.machine.time)
        return next((thread for thread in living if thread.task == task), None)

    def _outside_writer(self, cpu: int) -> ThreadLife | None:
        """A device can write while another process runs. The hit then goes to the first thread."""
        living, task = self.lifeline.threads_at(self.machine.time), self.tasks.on(cpu)
        if not living or (task and task.mm and task.mm == self.tasks.at(living[0].task).mm):
            return None
        return living[0]

    def _check_hit(self, stop: Stop) -> None:
        if stop.reason is StopReason.INTERRUPTED:
            raise _Stopped(stop)
        hit = [
            one
            for one in self.triggers
            if one.reason is stop.reason and (stop.address or 0) - one.address in range(one.size)
        ]
        if not hit:
            return
        thread = self._thread_on(stop.cpu)
        if stop.reason is StopReason.BREAKPOINT:
            regs = self.machine.regs
            if is_in_user_mode(regs) and regs.rflags & _RESUME_FLAG:
                return
        elif not thread and not hit[0].address >> 63:
            thread = self._outside_writer(stop.cpu)
        if thread and any(one.thread in (None, thread.tid) for one in hit):
            raise _Stopped(replace(stop, thread=thread.tid))

    def _check_breakpoint_here(self) -> None:
        """No run stops at a breakpoint where it starts, and the next one starts here."""
        now, pc = self.machine.time, self.machine.regs.pc
        here = [t for t in self._confined if (t.reason, t.address) == (StopReason.BREAKPOINT, pc)]
        if here and now < self.limit:
            self.machine.seek(now - 1)
            stop = self.machine.run(now + 1, here)
            self.machine.seek(now)
            self._check_hit(stop)

    def _run(self, goal: int, own: Sequence[Trigger] = ()) -> None:
        """To a time, or to a hit of one of its `own` triggers, or to one that does not count."""
        goal = max(goal, self.limit) if self.backwards else min(goal, self.limit)
        if self.machine.time <= goal if self.backwards else self.machine.time >= goal:
            raise _Stopped(self._here())
        stop = self.machine.run(goal, [*self._confined, *own], self.stop_on)
        self._check_hit(stop)
        if not self.backwards and stop.reason not in (StopReason.BREAKPOINT, StopReason.LIMIT):
            self._check_breakpoint_here()

    def _here(self, thread: ThreadLife | None = None) -> Stop:
        tid = thread.tid if thread else None
        return Stop(StopReason.LIMIT, self.machine.time, None, self.machine.cpu, tid)

    def run(self) -> Stop:
        try:
            while True:
                self._run(self.limit)
        except _Stopped as stopped:
            return stopped.stop

    # Following a thread.

    def _user_cpu(self, thread: ThreadLife) -> int | None:
        cpu = self.tasks.cpu_of(thread.task)
        return cpu if cpu is not None and is_in_user_mode(self.machine.cpus[cpu].regs) else None

    def _await(self, thread: ThreadLife, wanted: list[Trigger]) -> None:
        """Run until it gets a CPU or loses it, or meanwhile to one of these triggers."""
        reader, member = self.tasks.reader, "task_struct.on_cpu"
        if reader.layout.has(member):
            turn = Trigger(StopReason.WRITE, reader.address(thread.task, member))
            wanted = [turn, *wanted] if reader.number(thread.task, member) else [turn]
        self._run(self.limit, wanted)

    def _await_mode_change(self, thread: ThreadLife) -> None:
        cpu = self.tasks.cpu_of(thread.task)
        self._await(thread, [Trigger(StopReason.MODE_CHANGE, 0, cpu=cpu)])

    def _is_instruction_next(self) -> bool:
        return not any(one.kind in _BETWEEN_INSTRUCTIONS for one in self.machine.next_events())

    def _is_at_instruction(self, thread: ThreadLife) -> bool:
        return self._user_cpu(thread) == self.machine.cpu and self._is_instruction_next()

    def _forwards_to_instruction(self, thread: ThreadLife) -> None:
        while not self._is_at_instruction(thread):
            if (cpu := self._user_cpu(thread)) is None:
                self._await_mode_change(thread)
            else:
                here = Trigger(StopReason.BREAKPOINT, self.machine.cpus[cpu].regs.pc, cpu=cpu)
                self._run(self.limit, [here, Trigger(StopReason.MODE_CHANGE, 0, cpu=cpu)])

    def _step_forwards(self, thread: ThreadLife) -> None:
        is_in_call = (
            self._user_cpu(thread) is None and self.tasks.system_call(thread.task) is not None
        )
        self._forwards_to_instruction(thread)
        while not is_in_call:
            pc = self.machine.regs.pc
            self._run(self.machine.time + 1)
            has_left = not is_in_user_mode(self.machine.regs)
            self._forwards_to_instruction(thread)
            regs = self.machine.regs
            if not (has_left and regs.pc == pc and regs.rflags & _RESUME_FLAG):
                return

    def _back_in_user_mode(self, thread: ThreadLife) -> None:
        """Go to just before the last step that the thread began in user mode."""
        machine = self.machine
        while True:
            now, cpu = machine.time, self._user_cpu(thread)
            if cpu is None:
                self._await_mode_change(thread)
            elif cpu == machine.cpu:
                self._run(now - 1)
            else:
                self._step_to_turn(cpu)
            if self._user_cpu(thread) == machine.cpu:
                return

    def _is_retry(self) -> bool:
        """A `rep` instruction has the flag too, and each of its iterations is a step."""
        regs = self.machine.regs
        if not regs.rflags & _RESUME_FLAG:
            return False
        code = self.machine.peek(regs.pc, 4)
        return not (code.startswith(_REP_PREFIXES) and _STRING_OPCODES & {*code[1:3]})

    def _step_backwards(self, thread: ThreadLife) -> None:
        self._back_in_user_mode(thread)
        while not self._is_instruction_next() or self._is_retry():
            self._back_in_user_mode(thread)

    def _step_as_cpu(self, thread: ThreadLife, enters: bool) -> None:
        machine, start = self.machine, self.machine.time
        stop = machine.stride(self.backwards, self._confined, self.stop_on, None, enters)
        is_too_far = stop.time < self.limit if self.backwards else stop.time > self.limit
        if not is_too_far:
            self._check_hit(stop)
        if is_too_far or stop.reason is not StopReason.LIMIT:
            machine.seek(start)
            goal = machine.stride(self.backwards, (), self.stop_on, None, enters).time
            machine.seek(start)
            while machine.time != goal:
                self._run(goal)
        # It may have stepped through a context switch.
        while self.tasks.current.get(machine.cpu) != thread.task:
            if (cpu := self.tasks.cpu_of(thread.task)) is not None:
                self._step_to_turn(cpu)
            else:
                pointers = self.tasks.current_pointers()
                self._await(thread, [Trigger(StopReason.WRITE, at, 8) for _cpu, at in pointers])

    def _step_to_turn(self, cpu: int) -> None:
        start = self.machine.time
        goal = self.machine.stride(self.backwards, cpu=cpu, enter_handlers=True).time
        self.machine.seek(start)
        self._run(goal)

    def _to_system_call(self, thread: ThreadLife) -> None:
        while True:
            self._await_mode_change(thread)
            regs = self.machine.regs
            if self.tasks.current.get(self.machine.cpu) == thread.task and regs.pc == regs.lstar:
                return

    def _make(self, thread: ThreadLife, how: Callable[..., None], *arguments: bool) -> Stop:
        try:
            how(thread, *arguments)
        except _Stopped as stopped:
            return stopped.stop
        return self._here(thread)

    def step(self, thread: ThreadLife) -> Stop:
        """One instruction in user mode, over whatever the kernel and other threads do."""
        return self._make(thread, self._step_backwards if self.backwards else self._step_forwards)

    def step_as_cpu(self, thread: ThreadLife, enters_handlers: bool) -> Stop:
        """One instruction of the running thread, in the kernel too."""
        return self._make(thread, self._step_as_cpu, enters_handlers)

    def to_user_mode(self, thread: ThreadLife) -> Stop:
        """To its next instruction in user mode, which may be now, or back to its last one."""
        how = self._step_backwards if self.backwards else self._forwards_to_instruction
        return self._make(thread, how)

    def to_system_call(self, thread: ThreadLife) -> Stop:
        """Forwards, to the first instruction of the kernel after its next `syscall`."""
        return self._make(thread, self._to_system_call)
