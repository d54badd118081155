"""Which of Linux's tasks is on a CPU, and the user registers of a task that is in the kernel."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ...errors import AddressError, ArgumentError
from ...registers import Registers
from ...symbols import kernel_memory
from ..layout.reader import StructReader
from ..per_cpu import PerCpuAreas

_PT_REGS = struct.Struct("<21Q")
_SAVED = "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi call rip cs rflags rsp ss"
_NO_CALL = 2**64 - 1
_USER_32_BIT_CS = 0x23
_CODE_FLAGS = {False: 0xAF_FB00, True: 0xCF_FB00}
# Set while the FPU's registers are in the task's memory, and not in the CPU.
_TIF_NEED_FPU_LOAD = 1 << 14
# The layout of XSAVE's area (Intel's manual, volume 1, 13.4).
_X87_HEADER = struct.Struct("<2HBxH2QI")
_X87_AT, _XMM_AT, _FEATURES_AT, _YMM_AT, _XSAVE_SIZE = 32, 160, 512, 576, 832
_X87, _SSE, _AVX = 1, 2, 4
_CR4_OSXSAVE = 1 << 18


class Task(NamedTuple):
    """`address` is that of its task_struct, and `mm` that of its mm_struct or 0."""

    address: int
    tid: int
    pid: int
    name: str
    mm: int


def is_in_user_mode(regs: Registers) -> bool:
    return regs.cs & 3 == 3


class Tasks:
    """Answers for wherever the reader's machine stands."""

    def __init__(self, reader: StructReader) -> None:
        self.reader = reader
        self._layout = layout = reader.layout
        self._areas = PerCpuAreas(layout.symbols)
        # The offset in a per-CPU area. From Linux 6.2 to 6.14, it is the start of a struct.
        self.current_offset = layout.address("current_task", "pcpu_hot")
        self._current: tuple[int, dict[int, int]] | None = None

    def at(self, address: int) -> Task:
        number = self.reader.number
        name = self.reader.raw(address, "task_struct.comm").partition(b"\0")[0]
        tid, pid, mm = (number(address, f"task_struct.{one}") for one in ("pid", "tgid", "mm"))
        return Task(address, tid, pid, name.decode(errors="backslashreplace"), mm)

    def current_pointers(self) -> Iterator[tuple[int, int]]:
        """For each CPU that runs Linux: its number, and where it keeps its current task."""
        machine = self.reader.machine
        for cpu in range(len(machine.cpus)):
            if (area := self._areas.offset_of(machine, cpu)) is not None:
                yield cpu, (area + self.current_offset) % 2**64

    @property
    def current(self) -> dict[int, int]:
        """The address of each CPU's task, by the CPU's number."""
        time = self.reader.machine.time
        if not self._current or self._current[0] != time:
            found = {}
            for cpu, pointer in self.current_pointers():
                with suppress(AddressError):
                    found[cpu] = self.reader.word(pointer)
            self._current = time, found
        return self._current[1]

    def on(self, cpu: int) -> Task | None:
        with suppress(AddressError):  # early in the boot
            return self.at(self.current.get(cpu, 0))
        return None

    def cpu_of(self, task: int) -> int | None:
        return next((cpu for cpu, its in self.current.items() if its == task), None)

    def root_of(self, mm: int) -> int:
        table = self.reader.number(mm, "mm_struct.pgd")
        return kernel_memory.physical_address(self.reader.machine, table)

    def is_in_entry_code(self, regs: Registers) -> bool:
        """Whether the kernel may be yet to store the user's registers where they belong."""
        layout = self._layout
        entry = range(layout.address("__entry_text_start"), layout.address("__entry_text_end"))
        mover = layout.find("sync_regs") or 0
        return regs.pc in entry or regs.pc - mover in range(128)

    def _pt_regs(self, task: int) -> int:
        """They are at the top of its kernel stack, which is as large as the first task's."""
        layout = self._layout
        first = layout.find("__top_init_kernel_stack") or (
            layout.address("__end_init_task", "__end_init_stack") - _PT_REGS.size
        )
        return self.reader.number(task, "task_struct.stack") + first - layout.address("init_stack")

    def _saved(self, task: int) -> dict[str, int]:
        values = _PT_REGS.unpack(self.reader.read(self._pt_regs(task), _PT_REGS.size))
        return dict(zip(_SAVED.split(), values, strict=True))

    def system_call(self, task: int) -> int | None:
        """For a task in the kernel: the number of the call, or None if it came another way."""
        call = self._saved(task)["call"]
        return None if call == _NO_CALL else call

    def user_registers(self, task: int, own: Registers) -> Registers:
        """Of a task in the kernel. `own` are those of its CPU, or of any if it is on none."""
        number, values = self.reader.number, self._saved(task)
        del values["call"]
        values["cs"] &= 0xFFFF
        values |= {
            "cs_flags": _CODE_FLAGS[values["cs"] == _USER_32_BIT_CS],
            "cs_base": 0,
            "ss": values["ss"] & 0xFFFF,
            "hflags": own.hflags | 3,
            "halted": 0,
            "fs_base": number(task, "task_struct.thread.fsbase"),
            "gs_base": number(task, "task_struct.thread.gsbase"),
            "kernel_gs_base": own.gs_base if own.gs_base >> 63 else own.kernel_gs_base,
        }
        if mm := number(task, "task_struct.mm"):
            values["cr3"] = self.root_of(mm)
        if self._has_saved_fpu(task):
            values |= self._fpu_registers(task, own)
        return own._replace(**values)

    def saved_at(self, task: int, own: Registers, register: str, offset: int) -> int | None:
        """The address of a byte of `user_registers`, or None if it is still in the CPU."""
        if register in _SAVED.split():
            return self._pt_regs(task) + 8 * _SAVED.split().index(register) + offset
        if not self._has_saved_fpu(task):
            return None
        area, number = self._fpu_area(task), int(register[3:])
        if register.startswith("fpr"):
            feature, at, number = _X87, _X87_AT, (number - own.fpu_top) % 8
        else:
            feature, at = (_SSE, _XMM_AT) if offset < 16 else (_AVX, _YMM_AT)
        has_xsave = own.cr4 & _CR4_OSXSAVE
        if not feature & (self.reader.read(area + _FEATURES_AT, 1)[0] if has_xsave else ~_AVX):
            raise ArgumentError("Linux has not saved that register, since it is in its first state")
        return area + at + 16 * number + offset % 16

    def _has_saved_fpu(self, task: int) -> bool:
        flags = self.reader.number(task, "task_struct.thread_info.flags")
        return self.cpu_of(task) is None or bool(flags & _TIF_NEED_FPU_LOAD)

    def _fpu_area(self, task: int) -> int:
        reader, layout = self.reader, self._layout
        if layout.has("task_struct.thread.fpu.state"):  # before Linux 5.16
            return reader.address(task, "task_struct.thread.fpu.state")
        if layout.has("task_struct.thread.fpu"):
            fpu = reader.address(task, "task_struct.thread.fpu")
        else:  # since Linux 6.16
            fpu = task + layout["task_struct"].size
        return reader.address(reader.number(fpu, "fpu.fpstate"), "fpstate.regs")

    def _fpu_registers(self, task: int, own: Registers) -> dict[str, int]:
        has_xsave = own.cr4 & _CR4_OSXSAVE
        area = self.reader.read(self._fpu_area(task), _XSAVE_SIZE if has_xsave else _FEATURES_AT)
        # XSAVE leaves out what is in its first state.
        features = area[_FEATURES_AT] if has_xsave else _X87 | _SSE

        def slot(feature: int, at: int, index: int) -> int:
            data = area[at + 16 * index :][:16] if features & feature else b""
            return int.from_bytes(data, "little")

        control, status, used, _opcode, _ip, _dp, mxcsr = _X87_HEADER.unpack_from(area)
        if not features & _X87:
            control, status, used = 0x37F, 0, 0
        top = status >> 11 & 7
        values = {"fpu_control": control, "fpu_status": status, "fpu_top": top}
        values["mxcsr"] = mxcsr if features & (_SSE | _AVX) else 0x1F80
        values["fpu_empty"] = sum((~used >> n & 1) << 8 * n for n in range(8))
        for n in range(8):
            values[f"fpr{(top + n) % 8}"] = slot(_X87, _X87_AT, n)
        for n in range(16):
            values[f"ymm{n}"] = slot(_SSE, _XMM_AT, n) | slot(_AVX, _YMM_AT, n) << 128
        return values
