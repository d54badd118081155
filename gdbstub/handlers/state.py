"""Registers and memory (GDB manual, E.2)."""

from backwalk.errors import AddressError, Error
from backwalk.process import Thread
from backwalk.registers import Registers
from backwalk.symbols import isolation

from ..connection import FAILED, HEX, OK, Connection, handles
from ..wire import LARGEST_PACKET
from .segmented import frame_record

LARGEST_READ = LARGEST_PACKET // 2
_READ_ONLY = "a replay cannot be changed"


def _registers(connection: Connection) -> Registers:
    """LLDB steps each thread that is at a breakpoint before it resumes. In a spin loop, each such
    step can park another thread there again, so it would never be done if it saw that.
    """
    cpu, course = connection.cpu, connection.course
    if connection.is_lldb and course and connection.is_at_breakpoint(cpu):
        return course.registers_after_step(connection.threads.general) or cpu.regs
    return cpu.regs


@handles("g")
def _all_registers(connection: Connection) -> str:
    regs = _registers(connection)
    return "".join(register.hex(regs) for register in connection.registers)


@handles(f"p{HEX}")
def _one_register(connection: Connection, number: str) -> str:
    described = connection.registers
    if int(number, 16) >= len(described):
        return FAILED
    return described[int(number, 16)].hex(_registers(connection))


def _virtual_memory(connection: Connection, start: int, size: int) -> bytes:
    # LLDB sets Hg for registers only, since it takes all threads to have the same memory.
    selected = isolation.peek(connection.session.cpu, start, size) if connection.is_lldb else b""
    cpu = connection.cpu
    found = selected or isolation.peek(cpu, start, size)
    if not found and isinstance(cpu, Thread) and (why := cpu.why_unreadable(start)):
        raise AddressError(why)
    return found


@handles(f"m{HEX},{HEX}")
def _memory(connection: Connection, address: str, length: str) -> str:
    start, size = int(address, 16), int(length, 16)
    if size > LARGEST_READ:
        return f"E.a read has at most {LARGEST_READ} bytes"
    try:
        if record := frame_record(connection, start, size):
            return record.hex()
        if connection.physical_memory:
            return connection.machine.peek(start, size, physical=True).hex() or FAILED
        return _virtual_memory(connection, start, size).hex() or FAILED
    except Error as error:
        # gdb 13 would take a message for the bytes, and say "Invalid hex digit".
        connection.notify(str(error))
        return FAILED


@handles("[GP].*")
def _refuse_register_write(_connection: Connection) -> str:
    return f"E.{_READ_ONLY}"


@handles("M.*")
def _refuse_memory_write(connection: Connection) -> str:
    # Whatever the reply says, gdb prints only "Cannot access memory".
    connection.notify(f"memory was not written: {_READ_ONLY}")
    return f"E.{_READ_ONLY}"


@handles(r"Qqemu\.PhyMemMode:([01])")
def _set_memory_mode(connection: Connection, physical: str) -> str:
    connection.physical_memory = physical == "1"
    return OK


@handles(r"qqemu\.PhyMemMode")
def _memory_mode(connection: Connection) -> str:
    return str(int(connection.physical_memory))
