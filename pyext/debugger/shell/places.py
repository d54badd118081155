"""Addresses as they are typed in the shell: sums of hex numbers, symbols and registers."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ...errors import ArgumentError
from ...linux.program import import_drgn
from ...machine import Cpu, Machine
from ...process import Thread
from ...symbols import isolation
from ...symbols.table import Symbol
from ...text.notation import parse_address

if TYPE_CHECKING:
    import drgn

_REGISTER_ALIASES = {"sp": "rsp", "fp": "rbp", "ip": "rip"}
_SIGN = re.compile(r"(\+|-(?!>))")
_ACCESSOR = re.compile(r"(?:\.|->)([A-Za-z_]\w*)|\[(\d{1,18})\]")
_MEMBER = re.compile(rf"(\**)([A-Za-z_]\w*)((?:{_ACCESSOR.pattern})+)")
# An oops has the size of the function after the offset.
_FUNCTION_SIZE = re.compile(r"(?<=\w)/0x[0-9a-f]+$")


class Place(NamedTuple):
    """`size` is that of what lies there, or 0 if that is unknown."""

    address: int
    size: int = 0


def register(cpu: Cpu, name: str) -> int:
    plain = name.removeprefix("$").lower()
    regs = cpu.regs
    if plain[:1] == "e" and f"r{plain[1:]}" in dir(regs):
        return int(getattr(regs, f"r{plain[1:]}")) % 2**32
    if _REGISTER_ALIASES.get(plain, plain) not in dir(regs):
        raise ArgumentError(f"there is no register {name!r}")
    return int(getattr(regs, _REGISTER_ALIASES.get(plain, plain)))


def _member(machine: Machine, cpu: Cpu, stars: str, name: str, accessors: str) -> Place:
    program, library = machine.program, import_drgn()
    try:
        found: drgn.Object = program[name]
        if found.address_ is not None and found.address_ < machine.symbols.linux_text:  # per-CPU
            found = library.Object(program, found.type_, address=cpu.symbol(name).address)
        for member, index in _ACCESSOR.findall(accessors):
            found = found.member_(member) if member else found[int(index)]
        for _ in stars:
            found = found[0]
        return Place(found.address_of_().value_(), library.sizeof(found))
    except (LookupError, TypeError, ValueError, library.FaultError) as error:
        raise ArgumentError(f"{stars}{name}{accessors}: {error}") from None


def _pointed_to(cpu: Cpu, address: int) -> Place:
    size = 8 if cpu.regs.code_bits == 64 else 4
    pointer = isolation.peek(cpu, address, size)
    pointer = pointer if len(pointer) == size else cpu.read(address, size)  # which says why not
    return Place(int.from_bytes(pointer, "little"), size)


def _in_symbol_file(machine: Machine, name: str) -> Symbol | None:
    with suppress(ArgumentError):  # there may be none
        return machine.symbols.find(name)
    return None


def _term(machine: Machine, cpu: Cpu, text: str, note: Callable[[str], None]) -> Place:
    text = text.removeprefix("&")
    if text.startswith("$"):
        return Place(register(cpu, text))
    number = None
    with suppress(ArgumentError):
        number = parse_address(text)
    if not text[:1].isdigit() and isinstance(cpu, Thread):
        with suppress(ArgumentError):
            if not (own := cpu.symbol(text)).address >> 63:
                if number is not None:
                    note(f"{text} is the symbol of that name; for hex write 0x{text}")
                return Place(own.address, own.size)
    if not text[:1].isdigit() and (linked := _in_symbol_file(machine, text)):
        if number is not None:
            note(f"{text} is the symbol of that name; for hex write 0x{text}")
        symbol = cpu.symbol(text)
        if symbol != linked:
            note(f"{text} is a per-CPU variable, and this CPU's lies at {symbol.address:#x}")
        return Place(symbol.address, symbol.size)
    if number is not None:
        return Place(number)
    if member := _MEMBER.fullmatch(text):
        try:
            return _member(machine, cpu, *member.group(1, 2, 3))
        except ArgumentError:
            with suppress(ArgumentError):  # a module's function, such as post.cold
                return Place(machine.symbol(text).address)
            raise
    if text.startswith("*"):
        return _pointed_to(cpu, _term(machine, cpu, text[1:], note).address)
    if re.fullmatch(r"[A-Za-z_][\w.]*", text):
        in_module = cpu.symbol(text)
        return Place(in_module.address, in_module.size)
    return Place(parse_address(text))  # which fails, and says what an address is


def evaluate(machine: Machine, cpu: Cpu, text: str, note: Callable[[str], None]) -> Place:
    """Such as `401000`, `$rsp+18`, `do_exit+0x2c`, `*balance` and `init_task.tasks.next`."""
    if len(text) > 256:
        raise ArgumentError("an address has at most 256 characters")
    first, *rest = _SIGN.split(_FUNCTION_SIZE.sub("", text))
    place = _term(machine, cpu, first, note)
    for sign, term in zip(rest[::2], rest[1::2], strict=True):
        # As in $gs_base+current_task, what is added of a per-CPU variable is its offset.
        linked = _in_symbol_file(machine, term)
        if linked and machine.symbols.is_per_cpu(linked):
            offset = linked.address
        else:
            offset = _term(machine, cpu, term, note).address
        place = Place((place.address + (offset if sign == "+" else -offset)) % 2**64)
    return place
