"""What Backwalk's script in gdb asks about 16-bit code, and other code that gdb would misread.

pyext/debugger/gdb/segmented.py is the other end. gdb asks in the midst of printing and of
unwinding, so these are no monitor commands.
"""

import json
import re

from backwalk.debugger.segmented.modes import Mode
from backwalk.debugger.segmented.stack import is_segmented, top_of
from backwalk.registers import Registers
from backwalk.x86.control import CR0_PE
from backwalk.x86.disassembly import LONGEST_INSTRUCTION, decode

from ..connection import HEX, OK, THREAD, Connection, handles
from ..description import registers
from ..threads import id_in

# An unwinder can send no packet of its own, so it reads each frame's record as memory. A PC has
# only the targets of interrupt messages here, and gdb's own reads are never this long.
FRAME_WINDOW, FRAME_RECORD, MOST_FRAMES = 0xFEE8_0000, 0x7F0, 256
_REAL_MODE_REACH = 1 << 20
_BRANCH = re.compile(r"(?:j\w+|call|loop\w*) (0x[0-9a-f]+|\d+)")


def _guessed_mode(regs: Registers, address: int, debugger_bits: int) -> Mode | None:
    """That of the CPU, if it can reach the address."""
    base = regs.pc - regs.rip
    if regs.code_bits > 16:
        is_narrow = address < 2**32 and regs.code_bits < debugger_bits
        return Mode(regs.code_bits, base) if is_narrow else None
    if address - base in range(1 << 16):
        return Mode(16, base)
    is_in_reach = address < _REAL_MODE_REACH and not regs.cr0 & CR0_PE
    return Mode(16, address & ~0xFFFF) if is_in_reach else None


@handles(f"qbackwalk\\.mode:{HEX},{THREAD}")
def _mode(connection: Connection, place: str, thread: str) -> str:
    """The width of the code at an address, whether it runs so, and a branch's linear target."""
    session, address = connection.session, int(place, 16)
    cpu = session.threads[id_in(thread)]
    known = session.code_modes.of(cpu, address)
    if not (mode := known or _guessed_mode(cpu.regs, address, connection.architecture.bits)):
        return OK
    found = decode(cpu.peek(address, LONGEST_INSTRUCTION), address, mode.base, mode.bits, 1)
    target = ""
    if mode.bits < 64 and found and (branch := _BRANCH.fullmatch(found[0].text)):
        is_long = mode.bits == 32 or found[0].code[0] == 0x66
        target = f"{(mode.base + int(branch[1], 0) % 2 ** (32 if is_long else 16)) % 2**32:x}"
    return f"{mode.bits},{int(bool(known))},{target}"


def frame_record(connection: Connection, address: int, size: int) -> bytes | None:
    """None unless this is a read of one. A record without "pc" says that there are no more."""
    level, rest = divmod(address - FRAME_WINDOW, FRAME_RECORD)
    if size != FRAME_RECORD or rest or level not in range(MOST_FRAMES):
        return None
    cpu, calls, bits = connection.cpu, connection.session.open_calls, connection.architecture.bits
    regs = cpu.regs
    record: dict[str, object] = {}
    inner = calls.of_frame(cpu, level - 1) if level and is_segmented(regs, bits) else None
    if (inner or not level) and is_segmented(regs := inner.resumed if inner else regs, bits):
        record = {"pc": regs.pc, "sp": regs.rsp, "call": None}
        if call := calls.of_frame(cpu, level):
            wanted = (one for one in registers(connection.architecture) if one.bits <= 64)
            caller = {one.name: one.hex(call.resumed) for one in wanted if one.source}
            record["call"] = {"cfa": top_of(call.caller), "id": call.time % 2**32, "regs": caller}
    return json.dumps(record, separators=(",", ":")).encode().ljust(FRAME_RECORD)
