"""One step as the engine reports it, with its instruction decoded."""

from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import capstone

from ...engine.messages import StepAccess, StepReport
from ...events import exception_name
from ...x86.control import EFER_LMA
from ...x86.disassembly import decode
from .cells import MEMORY, Cell, named_register, register_byte

_DEBUG_EXCEPTION = 1
_SEGMENT_32_BIT = 1 << 22
_PREFIXES = b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3"
_REX = bytes(range(0x40, 0x50))


class Argument(NamedTuple):
    """An operand as the instruction spells it: a register, a number, or else memory."""

    size: int
    is_read: bool
    register: str | None = None
    number: int | None = None
    address_registers: tuple[str, ...] = ()

    @property
    def is_memory(self) -> bool:
        return self.register is None and self.number is None


class Decoded(NamedTuple):
    code: bytes
    bits: int
    # Without prefixes. It is empty for an instruction that capstone does not know.
    name: str = ""
    arguments: tuple[Argument, ...] = ()
    prefixes: bytes = b""
    # From the opcode on.
    opcode: bytes = b""
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()

    @property
    def repeats(self) -> bool:
        return b"\xf2" in self.prefixes or b"\xf3" in self.prefixes


@cache
def _decoder(bits: int) -> capstone.Cs:
    modes = {16: capstone.CS_MODE_16, 32: capstone.CS_MODE_32, 64: capstone.CS_MODE_64}
    decoder = capstone.Cs(capstone.CS_ARCH_X86, modes[bits])
    decoder.detail = True
    return decoder


def _argument(instruction: capstone.CsInsn, operand: "capstone.x86.X86Op") -> Argument:
    plain = Argument(operand.size, operand.access != capstone.CS_AC_WRITE)
    if operand.type == capstone.CS_OP_REG:
        return plain._replace(register=instruction.reg_name(operand.reg))
    if operand.type == capstone.CS_OP_IMM:
        return plain._replace(number=operand.imm)
    used = (instruction.reg_name(one) for one in (operand.mem.base, operand.mem.index) if one)
    return plain._replace(address_registers=tuple(used))


@lru_cache(4096)
def decoded(code: bytes, bits: int) -> Decoded:
    opcode = code.lstrip(_PREFIXES + _REX * (bits == 64))
    prefixes = code[: len(code) - len(opcode)]
    if bits == 16 and opcode[:1] in (b"\x0f", b"\xc4", b"\xc5"):
        # Here capstone takes SSE for MMX. But for the address size, 32-bit code has the same forms.
        other = prefixes.replace(b"\x67", b"") if b"\x67" in prefixes else b"\x67" + prefixes
        wide = decoded(other + opcode, 32)
        if any("mm" in (argument.register or "") for argument in wide.arguments):
            return wide
    # To its end, since Python drops a KeyboardInterrupt while it finalizes a generator.
    for found in list(_decoder(bits).disasm(code, 0, 1)):
        return Decoded(
            code,
            bits,
            found.mnemonic.split()[-1],
            tuple(_argument(found, operand) for operand in found.operands),
            prefixes,
            opcode,
            tuple(map(found.reg_name, found.regs_read)),
            tuple(map(found.reg_name, found.regs_write)),
        )
    return Decoded(code, bits, prefixes=prefixes, opcode=opcode)


class Byte(NamedTuple):
    """A byte of memory that a step accessed."""

    access: StepAccess
    position: int

    @property
    def paddr(self) -> int:
        return self.access.paddr + self.position


class Step:
    """It may also be several iterations of one rep. Its cells of memory have virtual addresses."""

    def __init__(self, time: int, count: int, report: StepReport) -> None:
        self.time, self.end, self.report = time, time + count, report
        self.before, self.after = report.before, report.after
        self.bits = report.before.code_bits
        self.in_long_mode = bool(report.before.efer & EFER_LMA)
        self.instruction = decoded(report.code or b"", self.bits)
        # An instruction that enters a handler does nothing else, unless a debug trap follows it.
        self.completed = report.code is not None and (
            not report.delivered or report.vector == _DEBUG_EXCEPTION
        )
        self.read: dict[int, Byte] = {}
        self.written: dict[int, Byte] = {}
        for access in report.accesses:
            if access.vaddr is not None:
                known = self.written if access.is_write else self.read
                for position in range(len(access.old)):
                    known.setdefault(self.linear(access.vaddr + position), Byte(access, position))

    def linear(self, address: int) -> int:
        return address % (2**64 if self.in_long_mode else 2**32)

    @cached_property
    def loaded(self) -> list[Cell]:
        """What the instruction read, in the order in which it did."""
        return [(MEMORY, at) for at, byte in self.read.items() if not byte.access.in_delivery]

    @cached_property
    def stored(self) -> list[Cell]:
        return [(MEMORY, at) for at, byte in self.written.items() if not byte.access.in_delivery]

    @cached_property
    def text(self) -> str:
        regs, code, vector = self.before, self.report.code, self.report.vector
        if code is None:
            interrupt = (
                "(delivery of an interrupt)" if self.report.delivered else "(no instruction)"
            )
            return interrupt if vector is None else f"(delivery of {exception_name(vector)})"
        known = self.instruction
        found = decode(known.code, regs.pc, regs.pc - regs.rip, known.bits, 1)
        text = found[0].text if found else "(an instruction in MMIO)"
        return text if vector is None else f"{text} (delivery of {exception_name(vector)})"

    def register(self, name: str) -> list[Cell]:
        """It has no cells if its values are not followed."""
        return named_register(name.replace("(", "").replace(")", ""), self.before) or []

    def source(self, number: int) -> list[Cell]:
        """The cells from which an operand is read."""
        argument = self.instruction.arguments[number]
        return self.loaded if argument.is_memory else self.register(argument.register or "")

    def target(self, number: int) -> list[Cell]:
        return self.stored if self.instruction.arguments[number].is_memory else self.source(number)

    def on_stack(self, offset: int, size: int, after: bool = False) -> list[Cell]:
        """Bytes at an offset from the stack pointer, as it is before the step or after it."""
        regs = self.after if after else self.before
        pointers = range(regs.rsp + offset, regs.rsp + offset + size)
        if regs.code_bits == 64:
            return [(MEMORY, at % 2**64) for at in pointers]
        wrap = 2**32 if regs.ss_flags & _SEGMENT_32_BIT else 2**16
        return [(MEMORY, (regs.ss_base + at % wrap) % 2**32) for at in pointers]

    def old_byte(self, cell: Cell) -> int | None:
        """None if the step did not read that memory, or if it is a device's."""
        if cell[0] != MEMORY:
            return register_byte(self.before, cell)
        byte = self.read.get(cell[1])
        return None if not byte or byte.access.is_device else byte.access.old[byte.position]

    def new_byte(self, cell: Cell) -> int | None:
        if cell[0] != MEMORY:
            return register_byte(self.after, cell)
        byte = self.written.get(cell[1])
        return None if not byte or byte.access.is_device else byte.access.new[byte.position]

    def old_value(self, cells: list[Cell]) -> int:
        return int.from_bytes(bytes(self.old_byte(cell) or 0 for cell in cells), "little")

    def new_value(self, cells: list[Cell]) -> int:
        return int.from_bytes(bytes(self.new_byte(cell) or 0 for cell in cells), "little")
