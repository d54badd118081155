"""The monitor's integer expressions, such as `$esp + 4 * 2`."""

import operator
import re
from collections.abc import Callable

from backwalk.errors import ArgumentError
from backwalk.registers import Registers

_TOKEN = re.compile(r"\$[\w.]*|\w+|'.'|\S")
_NUMBERS = {16: "0[xX][0-9a-fA-F]+", 8: "0[0-7]*", 10: "[1-9][0-9]*"}
# Loosest first. Unlike in C, the bitwise operators bind more tightly than a sum.
_BINARY: list[dict[str, Callable[[int, int], int]]] = [
    {"+": operator.add, "-": operator.sub},
    {"&": operator.and_, "|": operator.or_, "^": operator.xor},
    {"*": operator.mul, "/": operator.floordiv, "%": operator.mod},
]
_UNARY: dict[str, Callable[[int], int]] = {"+": operator.pos, "-": operator.neg, "~": operator.inv}
_OTHER_NAMES = {"sp": "rsp", "fp": "rbp"}
_LONGEST = 200


def _register(regs: Registers, typed: str) -> int:
    """As in QEMU, $eax and the like are the whole 64-bit registers."""
    name = _OTHER_NAMES.get(typed, typed.replace(".", "_"))
    for known in (name, re.sub("^e", "r", name)):
        if known in dir(regs):
            return int(getattr(regs, known))
    raise ArgumentError(f"there is no register ${typed}")


def _term(tokens: list[str], regs: Registers) -> int:
    if not tokens:
        raise ArgumentError("the expression ends too early")
    token = tokens.pop(0)
    if token in _UNARY:
        return _UNARY[token](_term(tokens, regs))
    if token == "(":
        value = _chain(tokens, regs)
        if not tokens or tokens.pop(0) != ")":
            raise ArgumentError("the expression lacks a ')'")
        return value
    if token.startswith("$"):
        return _register(regs, token[1:])
    if len(token) == 3 and token[0] == "'":
        return ord(token[1])
    for base, digits in _NUMBERS.items():
        if re.fullmatch(digits, token):
            return int(token, base)
    raise ArgumentError(f"{token!r} is not a number; write hex with 0x, as in QEMU's monitor")


def _chain(tokens: list[str], regs: Registers, level: int = 0) -> int:
    if level == len(_BINARY):
        return _term(tokens, regs)
    value = _chain(tokens, regs, level + 1)
    while tokens and tokens[0] in _BINARY[level]:
        value = _BINARY[level][tokens.pop(0)](value, _chain(tokens, regs, level + 1))
    return value


def value_of(text: str, regs: Registers) -> int:
    tokens = _TOKEN.findall(text)
    try:
        value = _chain(tokens, regs) if len(text) <= _LONGEST else None
    except (ZeroDivisionError, RecursionError):
        value = None
    if value is None or tokens:
        raise ArgumentError(f"{text[:_LONGEST]!r} is no expression with a value")
    return value % 2**64
