"""Runs one CPU of a copy of the machine, in an engine that does nothing else."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic

from ...engine.client import Engine
from ...engine.messages import CallOutcome, Roster
from ...engine.protocol import CallEnd
from ...errors import AddressError, ArgumentError
from ...events import EventKind
from ...navigation.reading import CpuReader
from ...registers import Registers
from ...store import Store
from ...symbols import isolation
from ...x86.entries import PAGE_SIZE, WRITABLE_BIT, split_at_pages
from .endings import failure, is_page_fault
from .scratch import Scratch

# Unless the caller sets a limit. The steps are about a second of ordinary code, but a loop that
# spins with PAUSE or writes beside its own code is far slower.
_MOST_STEPS, _MOST_SECONDS = 200_000_000, 10
# Between two looks for Ctrl-C.
_STEPS_AT_ONCE = 1 << 20
_INTERVALS_WITH_TSC = 8
_USER_MODE = 3
# TF, DF and RF.
_FLAGS_OF_THE_CALLER = 1 << 8 | 1 << 10 | 1 << 16
_DR7_WITH_NO_BREAKPOINT = 0x400
_CR4_SMEP_AND_SMAP = 3 << 20
_CR4_OSFXSR = 1 << 9
# QEMU's own summary of the CPU's mode has the privilege level and a copy of some of CR4's bits.
_HFLAGS_SMAP, _HFLAGS_OSFXSR, _HFLAGS_SS32 = 1 << 23, 1 << 22, 1 << 5
_SEGMENT_DPL, _SEGMENT_BIG = 3 << 13, 1 << 22
# The size of Linux's kernel stacks, with KASAN.
_KERNEL_STACK = 32 << 10
# lock orb $0, (%rax), which is the same in 32-bit code.
_TOUCH = bytes.fromhex("f0800800")


def in_user_mode(regs: Registers) -> bool:
    return regs.hflags & _USER_MODE == _USER_MODE


def check_mode(regs: Registers) -> None:
    if regs.code_bits == 16 or (
        regs.code_bits == 32 and (regs.cs_base or regs.ss_base or regs.ds_base)
    ):
        raise ArgumentError("a call needs a CPU in 64-bit code, or in flat 32-bit code")


class Diversion(CpuReader):
    """Call `begin` before anything else. It reads memory as a debugger does."""

    scratch: Scratch

    def __init__(self, store: Store, name_of: Callable[[int], str]) -> None:
        super().__init__(self, None)
        self.store = store
        self.engine = Engine(store.path, restarts=True)
        self.time = self.cpu = 0
        self._name_of = name_of
        self._steps = self._most_steps = self._goal = 0
        self._deadline = 0.0
        self._may_page_in = self._pages_in = False
        self._last_tsc = -1, 0

    def _tsc(self) -> int:
        """What the guest read last. Its clock must not seem to have gone back."""
        if self._last_tsc[0] != self.time:
            last, found = self.store.interval_at(self.time), 0
            earlier = [one for one in self.store.intervals[::-1] if one <= last]
            for interval in earlier[:_INTERVALS_WITH_TSC]:
                events = self.engine.events(interval, [EventKind.TSC], range(self.time))
                if found := max((event.value for event in events), default=0):
                    break
            self._last_tsc = self.time, found
        return self._last_tsc[1]

    def begin(self, time: int, cpu: int, regs: Registers, scratch: Scratch) -> None:
        """Drop all changes. `regs` may be those of a thread that is not running on that CPU."""
        self.time, self.cpu, self.scratch = time, cpu, scratch
        self.engine.begin_copy(time, cpu, self._tsc(), scratch.addresses)
        own = self.engine.state(time)
        # The kernel would take another thread's fault for one of the thread that it is running.
        self._may_page_in = (own.cs, own.cr3, own.rsp) == (regs.cs, regs.cr3, regs.rsp)
        self.load(regs)

    @property
    def roster(self) -> Roster:
        return Roster(self.cpu, (self.cpu,))

    @property
    def cpus(self) -> tuple[()]:
        """The others, of which a copy has none."""
        return ()

    @property
    def regs(self) -> Registers:
        return self._regs

    def load(self, regs: Registers) -> None:
        self.engine.set_copy_state(regs)
        self._regs = regs
        self._pages_in = self._may_page_in and in_user_mode(regs)

    def peek(self, address: int, size: int, physical: bool = False) -> bytes:
        if not physical and address in self.scratch.addresses:
            return self.scratch.peek(address, size)
        return super().peek(address, size, physical)

    def write(self, vaddr: int, data: bytes) -> None:
        if self.scratch.holds(vaddr, len(data)):
            return self.scratch.write(vaddr, data)
        for start, size in split_at_pages(vaddr, len(data)):
            self._page_in(start)
            paddr = isolation.physical_address(self, start)
            self.engine.write_copy(paddr, data[start - vaddr :][:size])
        return None

    def _page_in(self, vaddr: int) -> None:
        """Have the guest's kernel give the process a page of its own there, if it will."""
        walk = self.walk(vaddr) if self._pages_in and not vaddr >> 63 else []
        if all(entry.bits and entry.value & WRITABLE_BIT for entry in walk):
            return
        regs, code = self.regs, self.scratch.addresses.start
        self.scratch.write(code, _TOUCH)
        self.load(regs._replace(rip=code, rax=vaddr, rflags=regs.rflags & ~_FLAGS_OF_THE_CALLER))
        try:
            self._run(code + len(_TOUCH), _STEPS_AT_ONCE)
        finally:
            self.load(regs)

    @property
    def return_address(self) -> int:
        """An address for a call to return to, which is no code of the guest's."""
        return self.scratch.addresses.start + PAGE_SIZE - 1

    def enter(self, regs: Registers, most_steps: int | None = None) -> None:
        """Start a call, from the registers at its first instruction and the stack as it is."""
        check_mode(regs)
        flags = regs.rflags & ~_FLAGS_OF_THE_CALLER
        regs = regs._replace(halted=0, rflags=flags, dr7=_DR7_WITH_NO_BREAKPOINT)
        if regs.pc in self.scratch.addresses:  # LLDB's code moves structs through XMM registers
            regs = regs._replace(cr4=regs.cr4 | _CR4_OSFXSR, hflags=regs.hflags | _HFLAGS_OSFXSR)
        if regs.code_bits == 32 and regs.rsp in self.scratch.addresses:  # SS may be real mode's
            regs = regs._replace(
                ss_flags=regs.ss_flags | _SEGMENT_BIG, hflags=regs.hflags | _HFLAGS_SS32
            )
        if in_user_mode(regs) and not self._may_page_in:
            regs = self._with_user_root(regs)
        self.load(regs)
        self._steps, self._most_steps = 0, _MOST_STEPS if most_steps is None else most_steps
        self._deadline = monotonic() + _MOST_SECONDS if most_steps is None else float("inf")
        self._goal = int.from_bytes(self.read(regs.rsp, regs.code_bits // 8), "little")

    def _with_user_root(self, regs: Registers) -> Registers:
        """Under page-table isolation, a thread in the kernel has a root that runs no user code."""
        twin = regs._replace(cr3=regs.cr3 | PAGE_SIZE)
        self.load(twin)
        return twin if isolation.kernel_root(self) else regs

    def _run(self, return_address: int, steps: int) -> CallOutcome:
        start, data = self.scratch.addresses.start, self.scratch.data
        for at in range(0, len(data), PAGE_SIZE):
            paddr = self.physical_address(start + at)
            self.engine.write_copy(paddr, bytes(data[at : at + PAGE_SIZE]))
        outcome = self.engine.run_copy(return_address, steps, self._pages_in)
        self._regs = self.engine.state(self.time)
        data[:] = super().peek(start, len(data))
        return outcome

    def _wants_kernel(self, outcome: CallOutcome) -> bool:
        """Whether a call from user mode is for a function or a variable of the kernel."""
        pc = self.regs.pc
        is_by_debugger = pc == outcome.address or pc in self.scratch.addresses
        is_denied = is_page_fault(outcome) and self._pages_in and in_user_mode(self.regs)
        return is_denied and bool(outcome.address >> 63) and is_by_debugger

    def _enter_kernel(self) -> None:
        """As a system call would, but the call keeps the process's stack with its arguments."""
        for depth in range(0, _KERNEL_STACK + PAGE_SIZE, PAGE_SIZE):
            with suppress(AddressError):
                self._page_in(self.regs.rsp - depth)
        regs = self.regs
        selector = regs.star >> 32 & 0xFFFC
        if not regs.gs_base >> 63:
            regs = regs._replace(gs_base=regs.kernel_gs_base, kernel_gs_base=regs.gs_base)
        self.load(
            regs._replace(
                cs=selector,
                ss=selector + 8,
                cs_flags=regs.cs_flags & ~_SEGMENT_DPL,
                ss_flags=regs.ss_flags & ~_SEGMENT_DPL,
                cr3=isolation.kernel_root(self) or regs.cr3,
                cr4=regs.cr4 & ~_CR4_SMEP_AND_SMAP,
                hflags=regs.hflags & ~(_USER_MODE | _HFLAGS_SMAP),
            )
        )

    def go_on(self, steps: int = _STEPS_AT_ONCE) -> bool:
        """Run for a moment, and say whether the call has returned. It may raise `CallError`."""
        steps = max(min(steps, self._most_steps - self._steps), 1)
        outcome = self._run(self._goal, steps)
        self._steps += steps
        if self._wants_kernel(outcome):
            self._enter_kernel()
            return False
        if outcome.end is CallEnd.RETURNED:
            return True
        may_go_on = self._steps < self._most_steps and monotonic() < self._deadline
        if outcome.end is CallEnd.RUNNING and may_go_on:
            return False
        raise failure(outcome, self._name_of(self.regs.pc), self._steps)
