"""The CPUs as threads (GDB manual, E.4 and "Thread List Format")."""

from backwalk.listings.places import activity

from ..connection import FAILED, HEX, OK, THREAD, UNSUPPORTED, Connection, handles, part_of
from ..threads import cpu_of, thread_id


def _listed(connection: Connection) -> list[int]:
    """A thread that was stepped to a time at which its CPU is unplugged stays until it is left."""
    threads, present = connection.threads, connection.session.present_cpus
    is_current = threads.stopped_at == connection.machine.time
    return sorted({*present, threads.stopped}) if is_current else present


def _list_for_user(connection: Connection) -> list[int]:
    """gdb asks for the list at each stop that it shows, and at none that it passes over."""
    if connection.course:
        connection.course.show()
    connection.breakpoint_cpus.clear()
    return _listed(connection)


@handles(f"qXfer:threads:read::{HEX},{HEX}")
def _thread_list(connection: Connection, offset: str, length: str) -> str:
    machine = connection.machine
    threads = "".join(
        f'<thread id="{thread_id(n)}" name="CPU {n}">{activity(machine, machine.cpus[n])}</thread>'
        for n in _list_for_user(connection)
    )
    return part_of(f"<threads>{threads}</threads>", offset, length)


@handles("qfThreadInfo")
def _first_threads(connection: Connection) -> str:
    return "m" + ",".join(map(thread_id, _list_for_user(connection)))


@handles("qsThreadInfo")
def _further_threads(_connection: Connection) -> str:
    return "l"


@handles(f"qThreadExtraInfo,{THREAD}")
def _extra_info(connection: Connection, thread: str) -> str:
    cpu = cpu_of(thread)
    if cpu is None or cpu not in _listed(connection):
        return FAILED
    if not connection.session.has_several_cpus:
        return UNSUPPORTED
    return activity(connection.machine, connection.machine.cpus[cpu]).encode().hex()


@handles("qC")
def _current_thread(connection: Connection) -> str:
    return f"QC{thread_id(connection.threads.general)}"


@handles(f"H([cg]){THREAD}")
def _set_thread(connection: Connection, operation: str, thread: str) -> str:
    cpu, threads = cpu_of(thread), connection.threads
    if cpu is not None and cpu >= connection.session.recording.cpus:
        return FAILED
    if operation == "c":
        threads.alone = cpu
    elif cpu is not None:
        threads.general = cpu
        threads.named.add(cpu)
    return OK


@handles(f"T{THREAD}")
def _is_alive(connection: Connection, thread: str) -> str:
    """gdb asks this of a thread as it switches to it, which is all that it tells of that."""
    cpu = cpu_of(thread)
    if cpu is None or cpu not in _listed(connection):
        return FAILED
    connection.threads.named.add(cpu)
    connection.session.selected = cpu
    return OK


@handles(f"qThreadStopInfo{THREAD}")
def _stop_info(connection: Connection, thread: str) -> str:
    """Only LLDB asks."""
    cpu = cpu_of(thread)
    if cpu is None or cpu not in _listed(connection):
        return FAILED
    if cpu == connection.threads.stopped and connection.last_stop:
        return connection.last_stop
    return f"T00thread:{thread_id(cpu)};name:CPU {cpu};"
