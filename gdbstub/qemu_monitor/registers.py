"""`info registers`."""

from collections.abc import Iterator

from backwalk.registers import Registers
from backwalk.x86.control import CR0_PE, EFER_LMA

_FLAG_LETTERS = {10: "D", 11: "O", 7: "S", 6: "Z", 4: "A", 2: "P", 0: "C"}
_SEGMENTS = {name: name.upper() for name in "es cs ss ds fs gs tr".split()} | {"ldtr": "LDT"}
# The bits of a descriptor's upper half (Intel's manual, volume 3, figure 3-8).
_CODE, _NOT_SYSTEM, _PRESENT, _LONG, _BIG = 1 << 11, 1 << 12, 1 << 15, 1 << 21, 1 << 22
_ATTRIBUTES = 0x00FF_FF00
_SIZED_TYPES = {1: "TSS{}-avl", 3: "TSS{}-busy", 4: "CallGate{}", 6: "IntGate{}", 7: "TrapGate{}"}
_XCR0_AVX = 0b110


def _system_type(number: int, in_long_mode: bool) -> str:
    plain = {0: "<hiword>", 2: "LDT"} if in_long_mode else {2: "LDT", 5: "TaskGate"}
    if number in plain:
        return plain[number]
    if in_long_mode and number < 8:
        return "Reserved"
    bits = 64 if in_long_mode else 32 if number >= 8 else 16
    return _SIZED_TYPES.get(number % 8, "Reserved").format(bits)


def _kind(flags: int, in_long_mode: bool) -> str:
    if not flags & _NOT_SYSTEM:
        return _system_type(flags >> 8 & 15, in_long_mode)
    if flags & _CODE:
        name, letters = f"CS{64 if flags & _LONG else 32 if flags & _BIG else 16}", "CRA"
    else:
        name, letters = "DS" if flags & _BIG or in_long_mode else "DS16", "EWA"
    rights = "".join(letter if flags >> 10 - n & 1 else "-" for n, letter in enumerate(letters))
    return f"{name:4} [{rights}]"


def _hex(regs: Registers, name: str, bits: int) -> str:
    return f"{getattr(regs, name) % 2**bits:0{bits // 4}x}"


def _fields(regs: Registers, names: str, bits: int) -> str:
    return " ".join(f"{name.upper():3}={_hex(regs, name, bits)}" for name in names.split())


def _general(regs: Registers, bits: int) -> Iterator[str]:
    rows = ["rax rbx rcx rdx", "rsi rdi rbp rsp", "r8 r9 r10 r11", "r12 r13 r14 r15"]
    lines = [_fields(regs, row, bits) for row in rows[: bits // 16]]
    lines.append(f"{_fields(regs, 'rip', bits)} RFL={regs.rflags:08x}")
    *upper, last = (line if bits == 64 else line.replace("R", "E") for line in lines)
    yield from upper
    letters = "".join(one if regs.rflags >> bit & 1 else "-" for bit, one in _FLAG_LETTERS.items())
    mode = f"CPL={regs.hflags & 3} II={regs.hflags >> 3 & 1} A20={regs.a20_mask >> 20 & 1} SMM=0"
    yield f"{last} [{letters}] {mode} HLT={regs.halted}"


def _segments(regs: Registers, bits: int) -> Iterator[str]:
    for name in "es cs ss ds fs gs ldtr tr".split():
        flags = getattr(regs, f"{name}_flags")
        parts = [f"{_SEGMENTS[name]:3}={_hex(regs, name, 16)}", _hex(regs, f"{name}_base", bits)]
        parts += [_hex(regs, f"{name}_limit", 32), f"{flags & _ATTRIBUTES:08x}"]
        if regs.cr0 & CR0_PE and flags & _PRESENT:
            parts += [f"DPL={flags >> 13 & 3}", _kind(flags, bool(regs.efer & EFER_LMA))]
        yield " ".join(parts)


def _system(regs: Registers) -> Iterator[str]:
    bits = 64 if regs.efer & EFER_LMA else 32
    for table in ("gdt", "idt"):
        base, limit = _hex(regs, f"{table}r_base", bits), _hex(regs, f"{table}r_limit", 32)
        yield f"{table.upper()}=     {base} {limit}"
    yield f"{_fields(regs, 'cr0', 32)} {_fields(regs, 'cr2 cr3', bits)} {_fields(regs, 'cr4', 32)}"
    yield _fields(regs, "dr0 dr1 dr2 dr3", 64) + " "
    yield _fields(regs, "dr6 dr7", 64)
    yield _fields(regs, "efer", 64)


def _in_pairs(fields: list[str]) -> Iterator[str]:
    return map(" ".join, zip(fields[::2], fields[1::2], strict=True))


def _floating(regs: Registers, bits: int) -> Iterator[str]:
    status = regs.fpu_status & ~0x3800 | regs.fpu_top << 11
    in_use = sum(1 << number for number in range(8) if not regs.fpu_empty >> 8 * number & 1)
    yield (
        f"FCW={regs.fpu_control:04x} FSW={status:04x} [ST={regs.fpu_top}] FTW={in_use:02x} "
        f"MXCSR={regs.mxcsr:08x}"
    )
    stack = (divmod(getattr(regs, f"fpr{number}"), 2**64) for number in range(8))
    yield from _in_pairs([f"FPR{n}={low:016x} {high:04x}" for n, (high, low) in enumerate(stack)])
    name, size = ("ymm", 32) if regs.xcr0 & _XCR0_AVX == _XCR0_AVX else ("xmm", 16)
    vectors = [
        f"{name.upper()}{n:02}={getattr(regs, f'{name}{n}').to_bytes(size, 'big').hex(' ', 8)}"
        for n in range(bits // 4)
    ]
    yield from vectors if name == "ymm" else _in_pairs(vectors)


def register_dump(regs: Registers) -> str:
    bits = 64 if regs.code_bits == 64 else 32
    parts = _general(regs, bits), _segments(regs, bits), _system(regs), _floating(regs, bits)
    return "\n".join(line for part in parts for line in part)
