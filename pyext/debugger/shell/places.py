"""Addresses as they are typed in the shell: sums of hex numbers, symbols and registers."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from ...errors import ArgumentError
from ...linux.program import import_drgn, variable_in
from ...machine import Cpu, Machine
from ...process import Thread
from ...symbols import isolation
from ...symbols.table import Symbol
from ...text.notation import parse_address
from .variables import VARIABLE, evaluate_variable

if TYPE_CHECKING:
    import drgn

_REGISTER_ALIASES = {"sp": "rsp", "fp": "rbp", "ip": "rip"}
_SIGN = re.compile(r"(\+|-(?!>))")
_HEX = re.compile(r"[0-9a-fA-F]+")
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


def _read(cpu: Cpu, address: int, size: int) -> bytes:
    found = isolation.peek(cpu, address, size)
    return found if len(found) == size else cpu.read(address, size)  # which says why not


def _member(cpu: Cpu, parts: re.Match[str]) -> Place:
    def named(name: str) -> "drgn.Object":
        definition = cpu._definition(name)
        return variable_in(definition.file.program, definition)

    found = evaluate_variable(parts, named, partial(_read, cpu))
    try:
        return Place(found.address_of_().value_(), import_drgn().sizeof(found))
    except (TypeError, ValueError) as error:  # such as a bit field
        raise ArgumentError(f"{parts[0]}: {error}") from None


def _pointed_to(cpu: Cpu, address: int) -> Place:
    size = 8 if cpu.regs.code_bits == 64 else 4
    return Place(int.from_bytes(_read(cpu, address, size), "little"), size)


def _named(machine: Machine, cpu: Cpu, name: str, note: Callable[[str], None]) -> Place:
    """A symbol of the kernel or of a module."""
    symbol = cpu.symbol(name)
    if machine._kernel.per_cpu_offset(machine.time, name) is not None:
        note(f"{name} is a per-CPU variable, and this CPU's lies at {symbol.address:#x}")
    return Place(symbol.address, symbol.size)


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
    if not text[:1].isdigit() and _in_symbol_file(machine, text):
        if number is not None:
            note(f"{text} is the symbol of that name; for hex write 0x{text}")
        return _named(machine, cpu, text, note)
    if number is not None:
        return Place(number)
    if (parts := VARIABLE.fullmatch(text)) and parts["accessors"]:
        try:
            return _member(cpu, parts)
        except ArgumentError:
            with suppress(ArgumentError):  # a module's function, such as post.cold
                return Place(machine.symbol(text).address)
            raise
    if text.startswith("*"):
        return _pointed_to(cpu, _term(machine, cpu, text[1:], note).address)
    if re.fullmatch(r"[A-Za-z_][\w.]*", text):
        return _named(machine, cpu, text, note)
    return Place(parse_address(text))  # which fails, and says what an address is


def evaluate(machine: Machine, cpu: Cpu, text: str, note: Callable[[str], None]) -> Place:
    """Such as `401000`, `$rsp+18`, `do_exit+0x2c`, `*balance` and `init_task.tasks.next`."""
    if len(text) > 256:
        raise ArgumentError("an address has at most 256 characters")
    first, *rest = _SIGN.split(_FUNCTION_SIZE.sub("", text))
    place = _term(machine, cpu, first, note)
    for sign, term in zip(rest[::2], rest[1::2], strict=True):
        # As in $gs_base+current_task, what is added of a per-CPU variable is its offset.
        is_name = term.isidentifier() and not _HEX.fullmatch(term)
        offset = machine._kernel.per_cpu_offset(machine.time, term) if is_name else None
        if offset is None:
            offset = _term(machine, cpu, term, note).address
        place = Place((place.address + (offset if sign == "+" else -offset)) % 2**64)
    return place
