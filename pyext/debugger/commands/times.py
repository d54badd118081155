"""The commands that show, name and go to a time."""

from ...errors import ArgumentError
from ...listings import places
from ...text.notation import parse_steps, parse_time, printable
from ...text.tables import table
from .table import Session, command


@command("when")
def _when(session: Session) -> str:
    """Show the current time: the number of steps since the recording began."""
    now = f"time {session.machine.time}"
    return f"{now}, in a turn of CPU {session.machine.cpu}" if session.has_several_cpus else now


@command("where")
def _where(session: Session) -> str:
    """Show the next instruction at its linear address, in 16-, 32- or 64-bit code."""
    return places.place(session.machine, session.cpu)


@command("seek", "TIME", "50%")
def _seek(session: Session, time: str) -> str:
    """Go to a time, to start, to end, to N% of the recording, or to a bookmark.

    +N and -N go that many steps from now. In a process, start, end and N% are of its life.
    `seek undo` goes back to before the last seek, last, console or pte goto, and can be repeated.
    """
    if time.lower() in ("undo", "-"):
        if not session.departures:
            raise ArgumentError("there is no seek to undo")
        session.machine.seek(session.departures[-1].time)
        session.selected = session.departures.pop().thread
    elif (steps := parse_steps(time)) is not None:
        session.travel(session.machine.time + steps)
    else:
        session.travel(parse_time(time, session.recording, session.threads.bounds))
    return _when(session)


@command("mark", "NAME", "before the oops")
def _mark(session: Session, name: str) -> str:
    """Name the current time, and keep that bookmark in the recording."""
    bookmarks, now = session.recording.bookmarks, session.machine.time
    before = bookmarks.get(name, now)
    bookmarks[name] = now
    moved = f", and no longer time {before}" if before != now else ""
    unsaved = "" if bookmarks.saved else "; the recording is read-only, so this is not saved"
    return f"{name} is time {now}{moved}{unsaved}"


@command("marks")
def _marks(session: Session) -> str:
    """List the bookmarks."""
    rows = [(printable(name), str(time)) for name, time in session.recording.bookmarks.items()]
    return table(("name", "time"), rows) if rows else "there are no bookmarks"


@command("unmark", "NAME", "before the oops")
def _unmark(session: Session, name: str) -> str:
    """Remove a bookmark."""
    time = session.recording.bookmarks.pop(name, None)
    if time is None:
        raise ArgumentError(f"there is no bookmark {name!r}")
    return f"{name} was time {time}"
