"""The registers as a debugger sees them (GDB manual, G.5.4).

A connection keeps one description whatever mode the guest is in, so `g` never changes length.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from itertools import groupby
from operator import attrgetter

from backwalk.debugger.commands import Session
from backwalk.registers import Registers
from backwalk.x86.modes import Paging


class Architecture(StrEnum):
    X86_64 = "i386:x86-64"
    I386 = "i386"

    @property
    def bits(self) -> int:
        return 64 if self is Architecture.X86_64 else 32


def architecture_of(session: Session) -> Architecture:
    """gdb takes a 32-bit file only with 32-bit registers, and cannot change them later."""
    recording = session.recording
    if {Paging.FOUR_LEVEL, Paging.FIVE_LEVEL} & recording.paging_modes:
        return Architecture.X86_64
    if symbols := session.symbols:
        is_narrow = symbols.bits == 32
    else:
        program = "".join(recording.info()["arguments"][:1])
        is_narrow = program.endswith("qemu-system-i386") or not session.machine.has_long_mode
    return Architecture.I386 if is_narrow else Architecture.X86_64


@dataclass(frozen=True)
class Register:
    feature: str
    name: str
    bits: int
    type: str
    # The name of one of the machine's registers, or how to work the value out from them.
    read: str | Callable[[Registers], int]
    group: str | None = None

    @property
    def source(self) -> str:
        return self.read if isinstance(self.read, str) else ""

    def hex(self, regs: Registers) -> str:
        value: int = getattr(regs, self.read) if isinstance(self.read, str) else self.read(regs)
        return (value % (1 << self.bits)).to_bytes(self.bits // 8, "little").hex()


_CORE, _SSE, _AVX, _SEGMENTS, _LINUX = (
    f"org.gnu.gdb.i386.{name}" for name in ("core", "sse", "avx", "segments", "linux")
)
_SYSTEM = "org.backwalk.system"
_FLAG_BITS = {"CF": 0, "PF": 2, "AF": 4, "ZF": 6, "SF": 7, "TF": 8, "IF": 9, "DF": 10, "OF": 11}
_FLAG_BITS |= {"NT": 14, "RF": 16, "VM": 17, "AC": 18, "VIF": 19, "VIP": 20, "ID": 21}
_LANES = {
    "v4_float": ("ieee_single", 4),
    "v2_double": ("ieee_double", 2),
    "v16_int8": ("int8", 16),
    "v8_int16": ("int16", 8),
    "v4_int32": ("int32", 4),
    "v2_int64": ("int64", 2),
}
_TYPES = {
    _CORE: '<flags id="eflags" size="4">'
    + "".join(f'<field name="{n}" start="{b}" end="{b}"/>' for n, b in _FLAG_BITS.items())
    + "</flags>",
    _SSE: "".join(f'<vector id="{n}" type="{t}" count="{c}"/>' for n, (t, c) in _LANES.items())
    + '<union id="vec128">'
    + "".join(f'<field name="{name}" type="{name}"/>' for name in _LANES)
    + '<field name="uint128" type="uint128"/></union>',
}


def _x87_stack(depth: int) -> Callable[[Registers], int]:
    return lambda regs: getattr(regs, f"fpr{(regs.fpu_top + depth) % 8}")


def _x87_tag(regs: Registers, number: int) -> int:
    """0 is a valid number, 1 is zero, 2 is special and 3 is empty."""
    value = getattr(regs, f"fpr{number}") % 2**79
    if regs.fpu_empty >> 8 * number & 1:
        return 3
    if value == 0:
        return 1
    return 0 if 0 < value >> 64 < 0x7FFF and value >> 63 & 1 else 2


def _x87() -> Iterator[Register]:
    for depth in range(8):
        yield Register(_CORE, f"st{depth}", 80, "i387_ext", _x87_stack(depth))
    controls: dict[str, str | Callable[[Registers], int]] = {
        "fctrl": "fpu_control",
        "fstat": lambda regs: regs.fpu_status & ~0x3800 | regs.fpu_top << 11,
        "ftag": lambda regs: sum(_x87_tag(regs, number) << 2 * number for number in range(8)),
        "fiseg": "fpu_cs",
        "fioff": "fpu_ip",
        "foseg": "fpu_ds",
        "fooff": "fpu_dp",
        "fop": "fpu_opcode",
    }
    for name, read in controls.items():
        yield Register(_CORE, name, 32, "int", read, "float")


def _upper_half(number: int) -> Callable[[Registers], int]:
    return lambda regs: getattr(regs, f"ymm{number}") >> 128


def _list(wide: bool, pc: str) -> Iterator[Register]:
    bits, prefix, count = (64, "r", 16) if wide else (32, "e", 8)
    for name in ("ax bx cx dx si di bp sp" if wide else "ax cx dx bx sp bp si di").split():
        kind = "data_ptr" if name in ("sp", "bp") else f"int{bits}"
        yield Register(_CORE, prefix + name, bits, kind, f"r{name}")
    for number in range(8, count):
        yield Register(_CORE, f"r{number}", bits, "int64", f"r{number}")
    # A debugger knows no segments. It matches this with its breakpoints, and reads the code there.
    yield Register(_CORE, f"{prefix}ip", bits, "code_ptr", pc)
    yield Register(_CORE, "eflags", 32, "eflags", "rflags")
    for name in ("cs", "ss", "ds", "es", "fs", "gs"):
        yield Register(_CORE, name, 32, "int32", name)
    yield from _x87()
    for number in range(count):
        yield Register(_SSE, f"xmm{number}", 128, "vec128", f"xmm{number}")
    yield Register(_SSE, "mxcsr", 32, "uint32", "mxcsr", "vector")
    for number in range(count):
        yield Register(_AVX, f"ymm{number}h", 128, "uint128", _upper_half(number))
    for name in ("fs_base", "gs_base"):
        # In the standard feature, these fail an assertion in a 32-bit gdb for Linux.
        yield Register(_SEGMENTS if wide else _SYSTEM, name, bits, f"uint{bits}", name)
    for name in ("cr0", "cr2", "cr3", "cr4", "efer"):
        yield Register(_SYSTEM, name, bits, f"uint{bits}", name, "general")
    # QEMU's name for it, which tools written for QEMU expect.
    yield Register(_SYSTEM, "k_gs_base", bits, f"uint{bits}", "kernel_gs_base", "system")
    for name in (
        "cs_base ss_base ds_base es_base gdtr_base gdtr_limit idtr_base idtr_limit ldtr tr "
        "xcr0 dr0 dr1 dr2 dr3 dr6 dr7"
    ).split():
        yield Register(_SYSTEM, name, bits, f"uint{bits}", name, "system")
    yield Register(_SYSTEM, "cs_offset", bits, f"uint{bits}", "rip", "system")
    if wide:
        # Only with this does gdb know Linux's ways, and so ask for thread-local variables.
        yield Register(_LINUX, "orig_rax", bits, "int", lambda _regs: -1, "system")


@cache
def registers(architecture: Architecture, pc: str = "pc") -> tuple[Register, ...]:
    """In the order of their numbers."""
    return tuple(_list(architecture is Architecture.X86_64, pc))


@cache
def target_xml(architecture: Architecture, allows_i8086: bool = False) -> str:
    """gdb passes over a user's `set architecture i8086` if the description names i386."""
    parts = ['<?xml version="1.0"?><target>']
    if not (allows_i8086 and architecture is Architecture.I386):
        parts.append(f"<architecture>{architecture}</architecture>")
    for feature, members in groupby(registers(architecture), attrgetter("feature")):
        parts.append(f'<feature name="{feature}">{_TYPES.get(feature, "")}')
        for register in members:
            group = f' group="{register.group}"' if register.group else ""
            parts.append(
                f'<reg name="{register.name}" bitsize="{register.bits}" '
                f'type="{register.type}"{group}/>'
            )
        parts.append("</feature>")
    return "".join([*parts, "</target>"])
