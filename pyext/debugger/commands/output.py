"""`console`: the guest's output."""

from ...errors import ArgumentError
from ...listings import console
from .table import Session, command


@command("console", "[TEXT]", "BUG:")
def _console(session: Session, text: str = "") -> str:
    """Show the guest's output so far, or go to where it printed some text.

    If several lines have that text, it goes to the last one before now, or else to the first one.
    """
    now = session.machine.time
    if not text:
        return console.output_before(session.recording, now) or "the guest has printed nothing yet"
    matches = console.find(session.recording, text)
    if not matches:
        start = session.recording.start
        since = f" after time {start}, where the recording starts" if start else ""
        raise ArgumentError(f"the guest never prints {text!r}{since}")
    index = max(sum(match.time < now for match in matches) - 1, 0)
    session.travel(matches[index].time)
    which = f", line {index + 1} of {len(matches)} with this text" if len(matches) > 1 else ""
    when = f"at time {matches[index].time}{session.on_cpu(session.cpu.number)}"
    return f"printed {when}{which}:\n{matches[index].line}"
