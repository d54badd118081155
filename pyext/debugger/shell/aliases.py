"""Accepts gdb's spellings in the shell, and points out commands that only exist elsewhere."""

import re

from ...errors import ArgumentError

_EXAMINE = re.compile(r"x */([0-9][0-9,_]*k?|)([a-z]*)\s*(.*)", re.IGNORECASE)
_UNITS = {"b": 1, "h": 2, "w": 4, "g": 8}
_STRING = 256
_OF_GDB = "finish reverse-finish until advance tbreak up down frame list display".split()
_OF_THE_COMMAND_LINE = "mappings working-set diff timeline trace events verify drgn".split()


def translated(line: str) -> str:
    """Turn gdb's spelling of a command into the shell's: `x/8gx $rsp` is `words $rsp 8 8`."""
    if not (examine := _EXAMINE.fullmatch(line)):
        line = re.sub(r"^(p|print) */[xdu]\b", "print", line)
        return re.sub(r"^(p|print) +(?=(\([\w *]+\) *)?[\w.]+ *\()", "call ", line)
    count, letters, address = examine[1] or "1", examine[2].lower(), examine[3]
    if not address or set(letters) - {*_UNITS, *"xisc"}:
        raise ArgumentError("usage: x/[COUNT][b|h|w|g][x|i|s|c] ADDR")
    if "i" in letters:
        return f"disassemble {address} {count}"
    if "s" in letters or "c" in letters:
        return f"x {address} {_STRING if 's' in letters else count}"
    unit = next((_UNITS[letter] for letter in letters if letter in _UNITS), 4)
    return f"words {address} {count} {unit}"


def advice(word: str) -> str:
    """Say what to do instead, for a word that is not a command of the shell."""
    if word.lower() in _OF_GDB:
        return "`backwalk gdb` has it, and here are `next`, `break` and `backtrace`"
    if word.lower() in _OF_THE_COMMAND_LINE:
        return f"outside the shell, run `backwalk {word.lower()}`"
    return "try `help`"
