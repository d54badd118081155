"""The shell's `call`."""

import ast
import re
from contextlib import suppress
from ctypes import c_float
from importlib.util import find_spec

from ...analysis.calling.convention import UntypedResult
from ...analysis.calling.copy import MachineCopy
from ...errors import ArgumentError, Error
from ...text.notation import printable
from .places import evaluate
from .session import ShellSession, command
from .variables import VARIABLE, evaluate_variable

_CALL = re.compile(r"(?:\(([\w *]+)\)\s*)?([\w.$]+)\s*\((.*)\)\s*", re.DOTALL)
_TOKEN = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|.)""", re.DOTALL)
_NESTING = {"(": 1, "{": 1, ")": -1, "}": -1}
_MEMBER = re.compile(r"\.(\w+)\s*=\s*(.*)", re.DOTALL)
_FLOAT = re.compile(r"-?(\d+\.\d*|\.\d+)(e[+-]?\d+)?f", re.IGNORECASE)
_CASTS_WITHOUT_DRGN = {"unsigned long": int, "double": float}
_LONGEST = 1024


def _split(text: str) -> list[str]:
    """At the commas that are in no string and no brackets."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += _NESTING.get(token, 0)
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts] if text.strip() else []


def _literal(text: str) -> object:
    if _FLOAT.fullmatch(text):
        return c_float(float(text[:-1]))
    with suppress(ValueError, SyntaxError):
        value = ast.literal_eval(text)
        if isinstance(value, int | float) or (isinstance(value, str) and text[0] == '"'):
            return value
        if isinstance(value, str) and len(value) == 1:
            return ord(value)
    return 0 if text == "NULL" else None


def _result(session: ShellSession, copy: MachineCopy, call: re.Match[str]) -> object:
    cast, name, listed = call.groups()
    function = name if name[0].isalpha() or name[0] == "_" else _value(session, copy, name)
    if not isinstance(function, int | str):
        raise ArgumentError(f"{name} is not a function")
    arguments = tuple(_value(session, copy, one, function) for one in _split(listed))
    returns = cast if find_spec("drgn") else _CASTS_WITHOUT_DRGN.get(cast, cast)
    return copy._call(function, arguments, None, returns, may_be_double=True)


def _untyped(result: UntypedResult, name: str, bits: int) -> str:
    integer, double = ("rax", "xmm0") if bits == 64 else ("eax", "st0")
    return (
        f"the return type of {name} is unknown; a cast gives it, as in (double){name}(...)\n"
        f"as an integer, {integer} is {result.integer:#x} = {result.integer}\n"
        f"as a double, {double} is {result.double}"
    )


def _value(session: ShellSession, copy: MachineCopy, text: str, callee: int | str = 0) -> object:
    if (value := _literal(text)) is not None:
        return value
    if call := _CALL.fullmatch(text):
        if isinstance(result := _result(session, copy, call), UntypedResult):
            raise ArgumentError(
                f"the return type of {call[2]} is unknown; give it, as in (double){call[2]}(...)"
            )
        return result
    if text.startswith("{") and text.endswith("}"):
        members = [_MEMBER.fullmatch(one) for one in _split(text[1:-1])]
        if not all(members):
            raise ArgumentError("write a struct as {.name = value, ...}")
        return {one[1]: _value(session, copy, one[2], callee) for one in members if one}
    if parts := VARIABLE.fullmatch(text):
        with suppress(Error):  # there may be no drgn, or no debug information
            return evaluate_variable(parts, copy.variable, copy.read)
    if text.isidentifier() and (value := copy._enumerator(text, callee)) is not None:
        return value
    address, size = evaluate(session.machine, session.cpu, text, lambda _note: None)
    if size in (1, 2, 4, 8) and not text.startswith("&"):
        return int.from_bytes(copy.read(address, size), "little")
    return address


@command("call", "TEXT", 'strlen("hello")')
def _call(session: ShellSession, text: str) -> str:
    """Call a function on a throwaway copy of the machine, and show its result.

    An argument is a number as in C, a string, a register, a variable, its address with &, an
    enumerator, another call, or a struct such as {.x = 1, .y = 2}. `print FUNCTION(...)` does the
    same. A cast gives the return type of a function that has no debug information,
    as in `call (double)sin(1.0)`.
    """
    is_short = len(text) <= _LONGEST and text.count("(") + text.count("{") <= 64
    if not is_short or not (call := _CALL.fullmatch(text)):
        raise ArgumentError("usage: call FUNCTION(ARGUMENT, ...)")
    result = _result(session, session.copy_for_call(), call)
    if isinstance(result, UntypedResult):
        return _untyped(result, call[2], session.cpu.regs.code_bits)
    if isinstance(result, int):
        return f"{result:#x} = {result}"
    try:
        shown = "the function returned" if result is None else str(result)
    except Error:
        shown = repr(result)
    return "\n".join(map(printable, shown.expandtabs(4).split("\n")))
