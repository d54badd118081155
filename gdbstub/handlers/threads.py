"""Threads, and their own variables (GDB manual, E.4 and "Thread List Format")."""

from xml.sax.saxutils import escape, quoteattr

from backwalk.errors import Error
from backwalk.linux.user import tls
from backwalk.linux.user.programs import UserFile

from ..connection import FAILED, HEX, OK, THREAD, UNSUPPORTED, Connection, handles, part_of
from ..threads import id_in


def _listed(connection: Connection) -> list[int]:
    """A thread that was stepped to a time at which it is not present stays until it is left."""
    mentioned, threads = connection.threads, connection.session.threads
    is_current = mentioned.stopped_at == connection.machine.time
    if is_current and mentioned.stopped in threads.known:
        return sorted({*threads.present, mentioned.stopped})
    return threads.present


def _list_for_user(connection: Connection) -> list[int]:
    """gdb asks for the list at each stop that it shows, and at none that it passes over."""
    if connection.course:
        connection.course.show()
    connection.breakpoint_threads.clear()
    return _listed(connection)


def _as_xml(connection: Connection, thread: int) -> str:
    if not connection.names_threads:
        return f'<thread id="{thread:x}"/>'
    threads = connection.session.threads
    name, activity = quoteattr(threads.name(thread)), escape(threads.activity(thread))
    return f'<thread id="{thread:x}" name={name}>{activity}</thread>'


@handles(f"qXfer:threads:read::{HEX},{HEX}")
def _thread_list(connection: Connection, offset: str, length: str) -> str:
    rows = "".join(_as_xml(connection, thread) for thread in _list_for_user(connection))
    document = f"<threads>{rows}</threads>".encode("ascii", "xmlcharrefreplace").decode()
    return part_of(document, offset, length)


@handles("qfThreadInfo")
def _first_threads(connection: Connection) -> str:
    return "m" + ",".join(f"{thread:x}" for thread in _list_for_user(connection))


@handles("qsThreadInfo")
def _further_threads(_connection: Connection) -> str:
    return "l"


@handles(f"qThreadExtraInfo,{THREAD}")
def _extra_info(connection: Connection, text: str) -> str:
    thread = id_in(text)
    if thread is None or thread not in _listed(connection):
        return FAILED
    if not connection.names_threads:
        return UNSUPPORTED
    return connection.session.threads.activity(thread).encode().hex()


@handles("qC")
def _current_thread(connection: Connection) -> str:
    return f"QC{connection.threads.general:x}"


@handles(f"H([cg]){THREAD}")
def _set_thread(connection: Connection, operation: str, text: str) -> str:
    thread, mentioned = id_in(text), connection.threads
    if thread is not None and thread not in connection.session.threads.known:
        return FAILED
    if operation == "c":
        mentioned.alone = thread
    elif thread is not None:
        mentioned.general = thread
        mentioned.named.add(thread)
    return OK


@handles(f"T{THREAD}")
def _is_alive(connection: Connection, text: str) -> str:
    """gdb asks this of a thread as it switches to it, which is all that it tells of that."""
    thread = id_in(text)
    if thread is None or thread not in _listed(connection):
        return FAILED
    connection.threads.named.add(thread)
    connection.session.selected = thread
    return OK


@handles(f"qThreadStopInfo{THREAD}")
def _stop_info(connection: Connection, text: str) -> str:
    """Only LLDB asks."""
    thread = id_in(text)
    if thread is None or thread not in _listed(connection):
        return FAILED
    if thread == connection.threads.stopped and connection.last_stop:
        return connection.last_stop
    return f"T00thread:{thread:x};{connection.name_field(thread)}"


@handles(f"qGetTLSAddr:{THREAD},{HEX},{HEX}")
def _thread_local(connection: Connection, thread: str, offset: str, link_map: str) -> str:
    """The link map is the one that the list of libraries gave the variable's file."""
    cpu, libraries = connection.session.threads[id_in(thread)], connection.libraries
    file = libraries.file_with(int(link_map, 16))
    if not isinstance(file, UserFile):
        return FAILED
    loaded = [one for one in libraries.known or () if isinstance(one, UserFile)]
    try:
        block = tls.block_of(file, loaded, cpu.regs.fs_base, cpu.read)
    except Error as error:
        connection.notify(str(error))
        return FAILED
    return f"{(block + int(offset, 16)) % 2**64:x}"
