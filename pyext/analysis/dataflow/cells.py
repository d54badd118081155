"""Single bytes of registers and of memory, and the names of registers."""

from typing import NamedTuple

from ...registers import Registers

MEMORY = ""
# In the order of their encoding.
GENERAL = ("rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", *(f"r{n}" for n in range(8, 16)))
VECTORS = tuple(f"ymm{n}" for n in range(16))
# The x87's registers by their physical numbers.
X87 = tuple(f"fpr{n}" for n in range(8))
FOLLOWED = frozenset((*GENERAL, *VECTORS, *X87, "rip", "rflags"))

# A register as `Registers` names it and an offset in it, or MEMORY and an address.
Cell = tuple[str, int]


class _Part(NamedTuple):
    register: str
    offset: int
    size: int


def _general_parts(whole: str) -> dict[str, _Part]:
    stem = whole[1:]
    if stem.isdigit():
        names = [f"{whole}b", f"{whole}w", f"{whole}d", whole]
    else:
        names = [f"{stem.removesuffix('x')}l", stem, f"e{stem}", whole]
    high = {f"{stem[0]}h": _Part(whole, 1, 1)} if stem.endswith("x") else {}
    return high | {name: _Part(whole, 0, 1 << power) for power, name in enumerate(names)}


# The parts of each register, smallest first.
_PARTS = {
    **{name: part for whole in GENERAL for name, part in _general_parts(whole).items()},
    **{f"xmm{n}": _Part(whole, 0, 16) for n, whole in enumerate(VECTORS)},
    **{whole: _Part(whole, 0, 32) for whole in VECTORS},
    **{f"mm{n}": _Part(whole, 0, 8) for n, whole in enumerate(X87)},
    **{f"{size}ip": _Part("rip", 0, 2 << n) for n, size in enumerate(("", "e", "r"))},
    **{f"{size}flags": _Part("rflags", 0, 2 << n) for n, size in enumerate(("", "e", "r"))},
}


def cells_of(space: str, start: int, size: int) -> list[Cell]:
    return [(space, index) for index in range(start, start + size)]


def low_bytes(register: str, size: int) -> list[Cell]:
    return cells_of(register, 0, size)


def x87_register(position: int, regs: Registers) -> list[Cell]:
    """ST(position), which depends on the top of the stack."""
    return low_bytes(X87[(regs.fpu_top + position) % 8], 10)


def named_register(name: str, regs: Registers) -> list[Cell] | None:
    """None unless it is a register whose values are followed."""
    if name in _PARTS:
        return cells_of(*_PARTS[name])
    if name in {f"st{n}" for n in range(8)}:
        return x87_register(int(name[2]), regs)
    return None


def register_name(cells: list[Cell], regs: Registers) -> tuple[str, int]:
    """The smallest register that has these consecutive bytes, and their offset in it."""
    (register, first), (_, last) = cells[0], cells[-1]
    if register in X87 and (regs.fpu_top or last >= 8):
        return f"st{(X87.index(register) - regs.fpu_top) % 8}", first
    for name, part in _PARTS.items():
        if part.register == register and part.offset <= first and last < part.offset + part.size:
            return name, first - part.offset
    return register, first


def register_byte(regs: Registers, cell: Cell) -> int:
    return int(getattr(regs, cell[0])) >> 8 * cell[1] & 0xFF
