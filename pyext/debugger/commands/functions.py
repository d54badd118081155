"""`calls`, `history` and `allocations`."""

from bisect import bisect_right

from ...errors import ArgumentError
from ...listings.allocations import life_report
from ...listings.calls import calls_table, history_tree
from ...text.notation import parse_address, parse_count, parse_time
from .table import Session, command, since_start

_MOST_CALLS_SHOWN = 200
_USUAL_HISTORY = 30


@command("calls", "FUNCTION [START] [END]", "kfree")
def _calls(session: Session, function: str, start: str = "start", end: str = "end") -> str:
    """List the calls of a function, with their arguments, results and callers.

    START and END are times, as for `seek`. Of many calls, it shows those nearest to now. After
    `process`, it lists only that process's calls, and finds its program's functions too.
    """
    recording = session.recording
    first, last = parse_time(start, recording), parse_time(end, recording)
    pid = session.process.pid if session.process else None
    calls = recording.calls(function, first, last, pid)
    if not calls:
        whose = "" if pid is None else f" in process {pid}"
        return f"{function} is not called{whose} from time {first} until {last}"
    now = bisect_right(calls, session.machine.time, key=lambda call: call.time)
    skipped = max(0, min(now - _MOST_CALLS_SHOWN // 2, len(calls) - _MOST_CALLS_SHOWN))
    shown = calls[skipped : skipped + _MOST_CALLS_SHOWN]
    listing = calls_table(shown, session.has_several_cpus)
    if len(shown) < len(calls):
        listing += (
            f"\nthese are the {len(shown)} nearest to now, of {len(calls)} calls; "
            "give two times for others, or use `backwalk calls` for all"
        )
    return listing


@command("history", "[N]", "50")
def _history(session: Session, count: str = str(_USUAL_HISTORY)) -> str:
    """Show the last calls that led up to now, as a tree.

    They are those of the thread that the CPU runs. Other threads are left out, and so are the
    interrupts and system calls that have returned.
    """
    if not (wanted := parse_count(count)):
        raise ArgumentError("give a number of calls that is at least 1")
    if not (calls := session.cpu.history(wanted)):
        return f"this thread has made no call before now{since_start(session)}"
    return history_tree(calls, session.has_several_cpus)


@command("allocations", "ADDR [all]", "$rdi")
def _allocations(session: Session, address: str, how_many: str = "") -> str:
    """Show who has allocated and freed an address of Linux, up to now.

    It gives the stacks of the last two objects that lay there, or with `all` every stack. The first
    time, this replays the recording as far as now.
    """
    if how_many not in ("", "all"):
        raise ArgumentError("usage: allocations ADDR [all]")
    vaddr = parse_address(address)
    if not (events := session.machine.allocations(vaddr)):
        return (
            f"no allocation or free has covered {vaddr:#x} before now{since_start(session)}; "
            "static, per-CPU and early boot memory have none"
        )
    return life_report(vaddr, events, session.has_several_cpus, bool(how_many))
