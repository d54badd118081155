"""Call frame information for x86-64 code that has none, made by following its instructions.

Clang gives a freestanding PE file no unwind tables at all. Windows's own tables, which MinGW makes,
leave out the epilogues, so they would have to be read from the code too.
"""

import re
from typing import NamedTuple

from ...x86.disassembly import Instruction, decode
from ..call_frames import Cfa, Function, How, Row, Rule
from ..frame_writing import AT_ENTRY, RBP, RSP

# Those that a function keeps for its caller in either ABI, with DWARF's numbers.
_KEPT = {"rbx": 3, "rsi": 4, "rdi": 5, "rbp": RBP, "r12": 12, "r13": 13, "r14": 14, "r15": 15}
_NUMBER = r"(0x[0-9a-f]+|\d+)"
_ADJUSTMENT = re.compile(rf"(add|sub) rsp, (-?){_NUMBER}")
_COPY = re.compile(rf"(?:mov|lea) (r[sb]p), \[?(r[sb]p)(?: ([+-]) {_NUMBER})?\]?")
_FRAME_SIZE = re.compile(rf"mov eax, {_NUMBER}")
_JUMP = re.compile(rf"(?:j|loop)\w* {_NUMBER}")
_PREFIXES = re.compile(r"^(?:(?:repz?|bnd|notrack) )+")
_ENDS = ("ret", "jmp", "iretq", "ud2", "int3")


class _State(NamedTuple):
    """How far RSP and RBP are below the canonical frame address, where that is known."""

    rsp: int | None = 8
    rbp: int | None = None
    saved: tuple[tuple[int, int], ...] = ()
    # A large frame is made with `mov eax, SIZE; call __chkstk; sub rsp, rax`.
    eax: int | None = None

    def moved(self, distance: int | None) -> "_State":
        return self._replace(
            rsp=None if self.rsp is None or distance is None else self.rsp + distance
        )

    def row(self, address: int) -> Row:
        rules = {register: Rule(How.AT_OFFSET, -depth) for register, depth in self.saved}
        cfa = Cfa(RSP, self.rsp) if self.rsp is not None else Cfa(RBP, self.rbp or 0)
        if cfa.offset < 8:
            return Row(address, AT_ENTRY.cfa, dict.fromkeys(AT_ENTRY.rules, Rule(How.LOST)))
        return Row(address, cfa, AT_ENTRY.rules | rules)


def _pushed(state: _State, operand: str) -> _State:
    state = state.moved(8)
    if operand in _KEPT and state.rsp and _KEPT[operand] not in dict(state.saved):
        return state._replace(saved=(*state.saved, (_KEPT[operand], state.rsp)))
    return state


def _popped(state: _State, operand: str) -> _State:
    saved = tuple(one for one in state.saved if one != (_KEPT.get(operand), state.rsp))
    return state.moved(-8)._replace(saved=saved, rbp=None if operand == "rbp" else state.rbp)


def _after(state: _State, text: str) -> _State:
    mnemonic, _, operands = text.partition(" ")
    size, state = state.eax, state if mnemonic == "call" else state._replace(eax=None)
    if mnemonic in ("push", "pushfq"):
        return _pushed(state, operands)
    if mnemonic in ("pop", "popfq"):
        return _popped(state, operands)
    if mnemonic == "leave":
        return _popped(state._replace(rsp=state.rbp), "rbp")
    if found := _FRAME_SIZE.fullmatch(text):
        return state._replace(eax=int(found[1], 0))
    if text == "sub rsp, rax":
        return state.moved(size)
    if found := _ADJUSTMENT.fullmatch(text):
        return state.moved(int(found[2] + found[3], 0) * (1 if found[1] == "sub" else -1))
    if (found := _COPY.fullmatch(text)) and (mnemonic == "lea" or "[" not in text):
        source = getattr(state, found[2])
        depth = None if source is None else source - int((found[3] or "") + (found[4] or "0"), 0)
        return state._replace(rsp=depth) if found[1] == "rsp" else state._replace(rbp=depth)
    if mnemonic not in ("cmp", "test") and operands.startswith("rsp,"):
        return state._replace(rsp=None)
    if mnemonic not in ("cmp", "test") and operands.startswith(("rbp,", "ebp,")):
        return state._replace(rbp=None)
    return state


def _states(instructions: list[Instruction]) -> dict[int, _State]:
    """Before each instruction. What no direct jump reaches is a case of the last `switch`."""
    by_address = {one.address: one for one in instructions}
    states: dict[int, _State] = {}
    at_switch = _State()
    for first in instructions:
        if first.address in states or "nop" in first.text or first.text == "int3":
            continue
        pending = [(first.address, at_switch)]
        while pending:
            address, state = pending.pop()
            while address in by_address and address not in states:
                states[address] = state
                text = _PREFIXES.sub("", by_address[address].text)
                state = _after(state, text)
                if jump := _JUMP.fullmatch(text):
                    pending.append((int(jump[1], 0), state))
                elif text.startswith("jmp") and state.rsp != 8:
                    at_switch = state
                if text.partition(" ")[0] in _ENDS:
                    break
                address += len(by_address[address].code)
    return states


def described(address: int, code: bytes) -> Function:
    """The function with this code."""
    rows = [AT_ENTRY._replace(address=address)]
    for at, state in sorted(_states(decode(code, address, 0, 64, len(code))).items()):
        if (row := state.row(at))[1:] != rows[-1][1:]:
            rows.append(row)
    return Function(range(address, address + len(code)), rows)


def mended(function: Function, code: bytes) -> Function:
    """MinGW's own description is wrong at the RET of a function that has a frame pointer."""
    rows = {row.address: row for row in function.rows}
    for one in decode(code, function.extent.start, 0, 64, len(code)):
        if one.text == "ret":
            rows[one.address] = AT_ENTRY._replace(address=one.address)
            if (after := one.address + 1) in function.extent:
                rows.setdefault(after, function.row_at(after)._replace(address=after))
    return function._replace(rows=[rows[address] for address in sorted(rows)])
