"""`monitor front-end`: what Backwalk's scripts in gdb and lldb ask. Each answer is a JSON object.

pyext/debugger/front_end.py is the other end.
"""

import json
from collections.abc import Callable

from backwalk.debugger import calls, loaded_files
from backwalk.debugger.commands import COMMANDS, choices, execute
from backwalk.debugger.gdb import entry_frames
from backwalk.debugger.gdb.empty_file import empty_file
from backwalk.debugger.lldb import thread_locals
from backwalk.debugger.threads import Threads
from backwalk.errors import ArgumentError, Error
from backwalk.symbols.unwinding import described_code
from backwalk.text.notation import parse_address, parse_count, parse_time
from backwalk.x86.control import CR0_PE
from backwalk.x86.disassembly import LONGEST_INSTRUCTION, decode

from ..connection import HEX, OK, THREAD, Connection, handles
from ..threads import id_in

Answer = dict[str, object]
# Both debuggers have commands of these names.
_ONLY_BY_MONITOR = ("help", "where")
_REAL_MODE_REACH = 1 << 20


def _may_load_modules(connection: Connection) -> bool:
    session = connection.session
    is_linux = bool(session.symbols and session.symbols.linux_text)
    return is_linux and (session.recording.live or loaded_files.has_modules(session.machine))


def _describe(connection: Connection, _nothing: str) -> Answer:
    return {
        "may_have_threads": connection.session.may_have_threads,
        "may_load_modules": _may_load_modules(connection),
        "commands": [
            {key: getattr(one, key) for key in ("name", "parameters", "example", "description")}
            for one in COMMANDS
            if one.name not in _ONLY_BY_MONITOR
        ],
    }


def _kernel(connection: Connection, known_offset: str) -> Answer:
    """Where the symbols belong, unless that is at the offset that the script has put them at."""
    session = connection.session
    may_move, symbols = session.recording.live, session.symbols
    if not symbols:
        return {"may_move": False, "kernel": None}
    kernel = None
    if known_offset != str(symbols.offset):
        frames = None if connection.is_lldb else entry_frames.object_file(symbols)
        kernel = {
            "path": str(symbols.path.absolute()),
            "offset": symbols.offset,
            "unmoved": symbols.unmoved_sections,
            "entry_frames": frames and str(frames),
        }
    session.known_offset = symbols.offset
    return {"may_move": may_move and bool(symbols.linux_text), "kernel": kernel}


def _files(connection: Connection, state: str) -> Answer:
    """The files that belong beside the symbol file now, unless the debugger has just those.

    With "shown", the user sees this stop. gdb reads the list itself, and so takes it in.
    """
    session, libraries = connection.session, connection.libraries
    if state == "shown":
        libraries.note_shown_stop(session)
    wanted = libraries.wanted(session)
    is_new = wanted != libraries.known
    if connection.is_lldb:
        libraries.known = wanted
    return {
        "files": [
            {
                "path": str(file.path.absolute()),
                "debug_path": str(file.debug_path.absolute()),
                "offset": file.offset,
            }
            for file in wanted
        ]
        if is_new or state == "all"
        else None
    }


def _described(connection: Connection, number: str) -> Answer:
    """Where the file at this place in the list has call frame information."""
    files = connection.libraries.wanted(connection.session)[parse_count(number) :]
    return {"spans": described_code(files[0]) if files else []}


def _empty_file(_connection: Connection, _nothing: str) -> Answer:
    return {"path": str(empty_file())}


def _choices(connection: Connection, parameter: str) -> Answer:
    return {"choices": choices(connection.session, parameter)}


def _count(_connection: Connection, text: str) -> Answer:
    return {"count": parse_count(text)}


def _symbol(connection: Connection, name: str) -> Answer:
    if not connection.session.symbols:
        raise ArgumentError(f"there is no symbol {name!r}")
    return {"address": connection.session.cpu.symbol(name).address}


def _per_cpu(connection: Connection, name: str) -> Answer:
    """The offset and the selected CPU's copy of a per-CPU variable of a file that is loaded now."""
    session = connection.session
    if (symbols := session.symbols) and symbols.is_linux_64:
        modules = session.machine._kernel.files.modules_at(session.machine.time)
        found = symbols.find_all(name) or [
            one.symbol for file in modules for one in file.definitions(name)
        ]
        # A variable of the process may hide it.
        if (
            found
            and symbols.is_per_cpu(found[0])
            and (own := session.cpu.symbol(name)).address >> 63
        ):
            return {"offset": found[0].address, "address": own.address}
    return {}


def _run(connection: Connection, line: str) -> Answer:
    session = connection.session
    before = session.position
    output = execute(session, line)
    return {"output": output, "moved": session.position != before}


def _select(connection: Connection, thread: str) -> Answer:
    connection.session.selected = parse_count(thread)
    return {}


def _breakpoint_threads(connection: Connection, text: str) -> Answer:
    """Pairs ADDRESS=THREAD. Until the next prompt, no other thread has a breakpoint there.

    The address `*` stands for all that are not listed, and the thread `*` for all threads.
    """
    connection.breakpoint_threads.clear()
    for pair in text.split():
        address, _, thread = pair.partition("=")
        place = None if address == "*" else parse_address(address)
        threads = connection.breakpoint_threads.setdefault(place, [])
        threads += connection.session.threads.known if thread == "*" else [parse_count(thread)]
    return {}


def _pass_thunks(connection: Connection, setting: str) -> Answer:
    connection.passes_thunks = setting == "on"
    return {}


def _place(connection: Connection, threads: Threads) -> Answer:
    thread, machine = threads.or_running(connection.session.thread), threads.machine
    cpu = threads.view(thread)
    return {
        "thread": thread,
        "time": machine.time,
        "first": machine.time <= threads.bounds.start,
        "pc": cpu.regs.pc,
        "sp": cpu.regs.rsp,
        "is_narrow": cpu.regs.code_bits < connection.architecture.bits,
        "returns": calls.is_at_return(cpu),
    }


def _now(connection: Connection, _nothing: str) -> Answer:
    process = connection.session.process
    return _place(connection, connection.session.threads) | {"pid": process and process.pid}


def _scout_at(connection: Connection, time: str) -> Threads:
    session = connection.session
    session.scout.seek(parse_time(time, session.recording))
    return session.threads_in(session.scout)


def _previous(connection: Connection, time: str) -> Answer:
    """Where a single step backwards from a time leads."""
    session, scout = connection.session, _scout_at(connection, time)
    scout.stride(session.thread, True, enter_handlers=session.enter_handlers)
    return _place(connection, scout)


def _previous_over_call(connection: Connection, time: str) -> Answer:
    scout = _scout_at(connection, time)
    calls.back_over_call(scout, connection.session.thread)
    return _place(connection, scout)


def _caller(connection: Connection, slot: str) -> Answer:
    scout = _scout_at(connection, str(connection.machine.time))
    if not calls.back_to_call(scout, connection.session.thread, parse_address(slot)):
        raise ArgumentError("no call made this frame")
    return _place(connection, scout)


def _thread_locals(connection: Connection, _nothing: str) -> Answer:
    process = connection.session.process
    return {"macros": thread_locals.macros(process) if process else ""}


@handles("QSetProcessEvent:aim ?([0-9]{0,20})")
def _aim(connection: Connection, time: str) -> str:
    """Until this comes with no time, each resume goes backwards, and no further than that time.

    It is no monitor command, since LLDB sends none for a script after Ctrl-C.
    """
    connection.aim = int(time) if time else None
    return OK


@handles(f"qbackwalk\\.decode:{HEX},(att|intel),{THREAD}")
def _decode(connection: Connection, place: str, syntax: str, thread: str) -> str:
    """The size and text of an instruction that the CPU would decode in a narrower mode than gdb.

    It is no monitor command, since gdb asks in the midst of printing.
    """
    cpu = connection.session.threads[id_in(thread)]
    regs, address = cpu.regs, int(place, 16)
    base = regs.pc - regs.rip
    in_segment = address - base in range(1 << 16) or address == regs.pc
    if regs.code_bits == 16:
        in_reach = in_segment or (address < _REAL_MODE_REACH and not regs.cr0 & CR0_PE)
    else:
        in_reach = address < 2**32 and regs.code_bits < connection.architecture.bits
    code = cpu.peek(address, LONGEST_INSTRUCTION) if in_reach else b""
    segment = base if in_segment or regs.code_bits > 16 else 0
    found = decode(code, address, segment, regs.code_bits, 1, att=syntax == "att")
    return f"{len(found[0].code)};{found[0].text.encode().hex()}" if found else OK


_REQUESTS: dict[str, Callable[[Connection, str], Answer]] = {
    "describe": _describe,
    "kernel": _kernel,
    "files": _files,
    "described": _described,
    "choices": _choices,
    "count": _count,
    "symbol": _symbol,
    "per-cpu": _per_cpu,
    "run": _run,
    "select": _select,
    "breakpoint-threads": _breakpoint_threads,
    "pass-thunks": _pass_thunks,
    "now": _now,
    "previous": _previous,
    "previous-over-call": _previous_over_call,
    "caller": _caller,
    "thread-locals": _thread_locals,
    "empty-file": _empty_file,
}


def answer(connection: Connection, request: str) -> str:
    name, _, argument = request.strip().partition(" ")
    try:
        if name not in _REQUESTS:
            raise ArgumentError(f"{name!r} is no request of a front end")
        return json.dumps(_REQUESTS[name](connection, argument))
    except Error as error:
        return json.dumps({"error": str(error)})
