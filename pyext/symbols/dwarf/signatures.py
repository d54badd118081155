"""A function's parameters and its result: their types, and where they are at its entry and return.

The DWARF says where optimized code has a parameter. Other code has it where the DWARF says only
after its prologue, so there the ABI decides.
"""

import re
from typing import Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.dwarf.dwarf_expr import DWARFExprParser
from elftools.dwarf.structs import DWARFStructs

from ...engine.protocol import OtherRegister
from . import abi
from .abi import Convention, Piece, Place, Where
from .entries import Entry
from .lists import listed_location
from .types import Kind, Type

# By DWARF's numbers.
_REGISTERS = {
    64: dict(enumerate([0, 2, 1, 3, 6, 7, 5, 4, *range(8, 16)]))
    | {17 + n: OtherRegister.XMM0 + n for n in range(16)},
    32: dict(enumerate(range(8))) | {21 + n: OtherRegister.XMM0 + n for n in range(8)},
}
_CALL_FRAME_CFA = b"\x9c"
# A function gives these back as it found them, so no argument comes in them.
_SAVED = {64: (abi.RBX, abi.RBP, 12, 13, 14, 15), 32: (abi.RBX, abi.RBP, abi.RSI, abi.RDI)}


class Parameter(NamedTuple):
    name: str
    type: Type
    place: Place


class Signature(NamedTuple):
    parameters: list[Parameter]
    result: Parameter

    def parameter(self, name: str) -> Parameter | None:
        return next((one for one in self.parameters if one.name == name), None)


_Operation = tuple[str, list[Any]]
_Operations = list[_Operation]


def _plain(operation: Any) -> _Operation:
    """A number that is part of the name, as in DW_OP_reg5, becomes an argument."""
    name = operation.op_name.removeprefix("DW_OP_")
    numbered = re.fullmatch(r"(reg|lit)(\d+)", name)
    return (numbered[1], [int(numbered[2])]) if numbered else (name, operation.args)


def _piece(operations: _Operations, size: int, function: Entry) -> Piece:
    word = function.unit.address_size
    registers = _REGISTERS[8 * word]
    match operations:
        case [("entry_value" | "GNU_entry_value", [[*inner]]), ("stack_value", _)]:
            return _piece(list(map(_plain, inner)), size, function)
        case [("reg" | "regx", [int(number)])] if number in registers:
            if registers[number] not in _SAVED[8 * word] and size <= (word, 16)[number > 16]:
                return Piece(Where.REGISTER, registers[number], size)
        case [("fbreg", [int(offset)])] if function.get("frame_base") == _CALL_FRAME_CFA:
            if offset >= 0:
                return Piece(Where.STACK, word + offset, size)
        case [("addr", [int(address)]), ("stack_value", _)]:
            return Piece(Where.ADDRESS, address, size)
        case [(name, [int(number)]), ("stack_value", _)] if re.fullmatch(r"lit|const\d?[us]", name):
            return Piece(Where.CONSTANT, number, size)
        case [("implicit_value", [[*data]])]:
            return Piece(Where.CONSTANT, int.from_bytes(bytes(data), "little"), size)
    return Piece(Where.NOWHERE, 0, size)


def _evaluate(expression: bytes, size: int, function: Entry) -> Place:
    unit = function.unit
    structs = DWARFStructs(True, 8 * unit.offset_size, unit.address_size, unit.version)
    try:
        parsed = DWARFExprParser(structs).parse_expr(list(expression))
    except (KeyError, ELFError):  # an operation that pyelftools does not know
        return ()
    pieces: list[Piece] = []
    operations: _Operations = []
    for one in parsed:
        if one.op_name == "DW_OP_piece":
            pieces.append(_piece(operations, one.args[0], function))
            operations = []
        else:
            operations.append(_plain(one))
    pieces = pieces or [_piece(operations, size, function)]
    return () if any(piece.where is Where.NOWHERE for piece in pieces) else tuple(pieces)


def _described_place(parameter: Entry | None, size: int, function: Entry, pc: int) -> Place:
    if not parameter:
        return ()
    if isinstance(constant := parameter.get("const_value"), int | bytes):
        number = constant if isinstance(constant, int) else int.from_bytes(constant, "little")
        return (Piece(Where.CONSTANT, number, size),)
    location = parameter.get("location")
    if isinstance(location, int):
        location = listed_location(parameter.unit, location, pc)
    return _evaluate(location, size, function) if location else ()


def _convention(function: Entry, declared: Entry, described: list[Place]) -> Convention:
    """GCC names its options, and passes a static function's arguments in registers if it likes.

    `described` leaves out floats, which are on the stack in any case.
    """
    options = function.unit.top.get("producer") or ""
    given = re.search(r"-mregparm=(\d)", options)
    regparm = int(given[1]) if given else 0
    if any(piece.where is Where.REGISTER for place in described for piece in place):
        regparm = regparm or 3
    elif described and described[0] and described[0][0].where is Where.STACK:
        regparm = 0
    is_variadic = any(declared.children("unspecified_parameters"))
    return Convention(0 if is_variadic else regparm, "-freg-struct-return" in options)


def signature_of(function: Entry, pc: int, is_clone: bool, is_microsoft: bool = False) -> Signature:
    """A clone, such as `name.isra.0`, need not keep to the ABI."""
    declared = function.get("abstract_origin") or function
    own = list(function.children("formal_parameter"))
    copies = {one["abstract_origin"].offset: one for one in own if one.get("abstract_origin")}
    parameters = list(declared.children("formal_parameter"))
    types = [Type(one.inherited("type")) for one in parameters]
    described = [
        _described_place(
            one if declared is function else copies.get(one.offset), its.size, function, pc
        )
        for one, its in zip(parameters, types, strict=True)
    ]
    bits, result = 8 * function.unit.address_size, Type(function.inherited("type"))
    telling = [
        place for place, its in zip(described, types, strict=True) if its.kind is not Kind.FLOAT
    ]
    convention = _convention(function, declared, telling)
    result_place = abi.result_place(result, bits, convention)
    usual = list(abi.argument_places(types, result_place, bits, convention))
    if is_microsoft:
        usual, result_place = abi.microsoft_places(types, result)
        # Only the prologue stores an argument in the room that the caller has left for it.
        described = [() if one and one[0].where is Where.STACK else one for one in described]
    return Signature(
        [
            Parameter(
                one.inherited("name") or f"#{n}", its, place or (() if is_clone else fallback)
            )
            for n, (one, its, place, fallback) in enumerate(
                zip(parameters, types, described, usual, strict=True), 1
            )
        ],
        Parameter("", result, result_place),
    )
