"""The shell's commands that show registers, code, memory and processes."""

from ...errors import AddressError, ArgumentError
from ...listings.backtraces import backtrace_listing
from ...listings.processes import process_table, thread_table
from ...listings.spaces import regions_table
from ...machine import Cpu
from ...process import Thread
from ...symbols import isolation
from ...text.notation import code_address, parse_address, parse_count, parse_size
from ..commands import execute
from .places import register
from .session import ShellSession, command

LARGEST_DUMP = 1 << 20
_BYTES_IN_ROW = 16
_WIDTHS = (1, 2, 4, 8)
_REGISTER_ROWS = (
    "rax rbx rcx rdx",
    "rsi rdi rbp rsp",
    "r8 r9 r10 r11",
    "r12 r13 r14 r15",
    "rip rflags cs ss",
    "cr0 cr2 cr3 cr4",
)


@command("regs", "[REGISTER]", "cr3", aliases="registers, info registers, r")
def _regs(session: ShellSession, name: str = "") -> str:
    """Show the main registers, or any one."""
    cpu = session.cpu
    if name:
        return f"{name.removeprefix('$').lower()} {register(cpu, name):#x}"
    return "\n".join(
        " ".join(f"{one:>6} {register(cpu, one):016x}" for one in row.split())
        for row in _REGISTER_ROWS
    )


@command("disassemble", "[ADDR] [COUNT]", "do_exit 20", aliases="dis, disas")
def _disassemble(session: ShellSession, address: str = "", count: str = "10") -> str:
    """Show instructions from an address, or from the next one to run."""
    cpu = session.cpu
    found = cpu.disassemble(parse_address(address) if address else None, parse_count(count))
    places = [code_address(one.address, cpu.locate(one.address).name) + ":" for one in found]
    width = max(map(len, places), default=0)
    return "\n".join(
        f"{'=>' if one.address == cpu.regs.pc else '  '} {place:<{width}} {one.text}"
        for one, place in zip(found, places, strict=True)
    )


def _read(cpu: Cpu, start: int, count: int, physical: bool) -> tuple[bytes, list[str]]:
    """As much as is there, and a line to say so if that is not all."""
    if not 1 <= count <= LARGEST_DUMP:
        raise ArgumentError(f"a dump has 1 to {LARGEST_DUMP} bytes, not {count}")
    data = cpu.peek(start, count, True) if physical else isolation.peek(cpu, start, count)
    missing = f"{start + len(data):#x} is not {'' if physical else 'mapped to '}RAM now"
    if isinstance(cpu, Thread) and not physical:
        missing = cpu.why_unreadable(start + len(data)) or missing
    if not data:
        raise AddressError(missing)
    return data, [missing] * (len(data) < count)


def _dump(session: ShellSession, address: str, size: str, physical: bool) -> str:
    start = parse_address(address)
    data, missing = _read(session.cpu, start, parse_size(size), physical)
    lines = []
    for at in range(0, len(data), _BYTES_IN_ROW):
        row = data[at : at + _BYTES_IN_ROW]
        text = "".join(chr(byte) if 32 <= byte < 127 else "." for byte in row)
        lines.append(f"{start + at:#x}  {row.hex(' '):<{3 * _BYTES_IN_ROW}} {text}")
    return "\n".join(lines + missing)


@command("x", "ADDR [SIZE]", "$rsp 128", aliases="memory, mem")
def _memory(session: ShellSession, address: str, size: str = "64") -> str:
    """Show virtual memory, through the page tables as they are now."""
    return _dump(session, address, size, physical=False)


@command("xp", "ADDR [SIZE]", "b8000")
def _physical_memory(session: ShellSession, address: str, size: str = "64") -> str:
    """Show physical memory."""
    return _dump(session, address, size, physical=True)


@command("words", "ADDR [COUNT] [WIDTH]", "$rsp 16")
def _words(session: ShellSession, address: str, count: str = "8", width: str = "8") -> str:
    """Show virtual memory as numbers of 1, 2, 4 or 8 bytes, as `x/8gx ADDR` does too."""
    start, unit = parse_address(address), parse_size(width)
    if unit not in _WIDTHS:
        raise ArgumentError(f"a word has 1, 2, 4 or 8 bytes, not {unit}")
    data, missing = _read(session.cpu, start, parse_count(count) * unit, physical=False)
    words = [f"0x{data[at : at + unit][::-1].hex()}" for at in range(0, len(data) - unit + 1, unit)]
    in_row = min(_BYTES_IN_ROW // unit, 8)
    lines = [
        f"{start + at * unit:#x}  {' '.join(words[at : at + in_row])}"
        for at in range(0, len(words), in_row)
    ]
    return "\n".join(lines + missing)


@command("print", "ADDR [SIZE]", "jiffies_64", aliases="p")
def _print(session: ShellSession, address: str, size: str = "") -> str:
    """Show the value of a register, of a sum, or of a variable of up to 8 bytes."""
    number = parse_address(address)
    # A small number is more likely a count than the offset of a per-CPU variable.
    is_small = not session.process and session.symbols and number < session.symbols.linux_text
    place = code_address(number, None if is_small else session.cpu.locate(number).name)
    if not size:
        return f"{place} = {number}"
    if (count := parse_size(size)) > max(_WIDTHS):
        return f"{count} bytes at {place}; `x` and `disassemble` show them"
    data, missing = _read(session.cpu, number, count, physical=False)
    value = int.from_bytes(data, "little")
    return missing[0] if missing else f"{value:#x} = {value}, in {count} bytes at {place}"


@command("ps")
def _ps(session: ShellSession) -> str:
    """List the Linux processes that live now."""
    now = session.machine.time
    living = [p for p in session.recording.processes() if p.start <= now < (p.end or now + 1)]
    return process_table(living) or "no process lives now"


@command("threads", aliases="info threads")
def _threads(session: ShellSession) -> str:
    """List the threads of the process that is being debugged, or else the CPUs."""
    process = session.process
    return thread_table(process, session.thread) if process else execute(session, "cpus")


@command("thread", "ID", "85")
def _thread(session: ShellSession, text: str) -> str:
    """Select a thread of the process. Without a process, a CPU's id is its number plus one."""
    if (thread := parse_count(text)) not in session.threads.present:
        raise ArgumentError(f"there is no thread {thread} now; `threads` lists them")
    session.selected = thread
    return ""


@command("space", "[PID]", "1")
def _space(session: ShellSession, pid: str | None = None) -> str:
    """Show all that is mapped now, through CR3 or in a Linux process."""
    chosen = session.process.pid if pid is None and session.process else pid
    cpu = session.cpu.number if chosen is None else None
    regions = session.recording.address_space(session.machine.time, pid=chosen, cpu=cpu)
    return regions_table(regions) or "no page is mapped now"


@command("backtrace", aliases="bt")
def _backtrace(session: ShellSession) -> str:
    """Show the calls that are under way, from the kernel into the user's code."""
    if session.is_segmented:
        return backtrace_listing(session.open_calls.backtrace(session.cpu))
    return backtrace_listing(session.cpu.backtrace())


@command("quit", aliases="q, exit")
def _quit(session: ShellSession) -> str:
    """Leave the shell. So does Ctrl-D."""
    session.ended = True
    return ""
