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
from backwalk.debugger.segmented import stepping
from backwalk.debugger.segmented.frames import Call
from backwalk.debugger.segmented.stack import is_segmented, top_of
from backwalk.debugger.threads import Threads
from backwalk.errors import ArgumentError, Error
from backwalk.listings.backtraces import backtrace_listing
from backwalk.machine import Cpu
from backwalk.symbols.unwinding import described_code
from backwalk.text.notation import parse_address, parse_count, parse_time

from ..connection import OK, Connection, handles

Answer = dict[str, object]
# Both debuggers have commands of these names.
_ONLY_BY_MONITOR = ("help", "where")


def _may_load_modules(connection: Connection) -> bool:
    session = connection.session
    is_linux = bool(session.symbols and session.symbols.linux_text)
    if loaded_files.has_images(session.machine):
        return True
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
    if not symbols or symbols.image:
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


def _pass_calls(connection: Connection, setting: str) -> Answer:
    connection.passes_calls = setting == "on"
    return {}


def _is_segmented(connection: Connection, cpu: Cpu) -> bool:
    return not connection.session.process and is_segmented(cpu.regs, connection.architecture.bits)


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
        "is_segmented": _is_segmented(connection, cpu),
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
    if _is_segmented(connection, scout[connection.session.thread]):
        stepping.stride_over_call(scout, connection.session.thread, backwards=True)
    else:
        calls.back_over_call(scout, connection.session.thread)
    return _place(connection, scout)


def _next_over_call(connection: Connection, time: str) -> Answer:
    scout = _scout_at(connection, time)
    stepping.stride_over_call(scout, connection.session.thread, backwards=False)
    return _place(connection, scout)


def _made_frame(connection: Connection, level: str) -> Call | None:
    """None if the debugger can find a frame's call by itself."""
    session = connection.session
    if not _is_segmented(connection, session.cpu):
        return None
    if call := session.open_calls.of_frame(session.cpu, parse_count(level)):
        return call
    raise ArgumentError("no call made this frame, which is the outermost")


def _call_of_frame(connection: Connection, level: str) -> Answer:
    call = _made_frame(connection, level)
    return {"time": call.time, "pc": call.caller.pc, "sp": call.caller.rsp} if call else {}


def _return_of_frame(connection: Connection, level: str) -> Answer:
    if not (call := _made_frame(connection, level)):
        return {}
    scout = _scout_at(connection, str(connection.machine.time))
    place = call.return_address, call.slot, top_of(call.caller)
    time = stepping.run_to_return(scout, connection.session.thread, place, (), None).time
    # A guest that the debugger steers may not have got that far yet.
    return {"time": time if time < scout.horizon else connection.session.threads.horizon}


def _backtrace(connection: Connection, _nothing: str) -> Answer:
    session = connection.session
    return {"output": backtrace_listing(session.open_calls.backtrace(session.cpu))}


def _caller(connection: Connection, slot: str) -> Answer:
    scout = _scout_at(connection, str(connection.machine.time))
    if not calls.back_to_call(scout, connection.session.thread, parse_address(slot)):
        raise ArgumentError("no call made this frame")
    return _place(connection, scout)


def _thread_locals(connection: Connection, _nothing: str) -> Answer:
    process = connection.session.process
    return {"macros": thread_locals.macros(process) if process else ""}


@handles("QSetProcessEvent:aim ?(\\+?)([0-9]{0,20})")
def _aim(connection: Connection, sign: str, time: str) -> str:
    """Until this comes with no time, each resume goes backwards, and no further than that time.

    With a plus sign, it goes forwards.

    It is no monitor command, since LLDB sends none for a script after Ctrl-C.
    """
    connection.aim = int(time) if time else None
    connection.aims_forwards = bool(sign)
    return OK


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
    "pass-calls": _pass_calls,
    "next-over-call": _next_over_call,
    "call-of-frame": _call_of_frame,
    "return-of-frame": _return_of_frame,
    "backtrace": _backtrace,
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
