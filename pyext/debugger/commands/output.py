"""`console`: the guest's output."""

from ...errors import ArgumentError
from ...listings import console
from .table import Session, command


def _go_to_one_of(session: Session, times: list[int]) -> tuple[int, str]:
    """Returns its number, and words that say which it is."""
    index = max(sum(time < session.machine.time for time in times) - 1, 0)
    session.travel(times[index])
    which = f", line {index + 1} of {len(times)} with this text" if len(times) > 1 else ""
    return index, f"at time {times[index]}{session.on_cpu(session.cpu.number)}{which}"


@command("console", "[TEXT]", "BUG:")
def _console(session: Session, text: str = "") -> str:
    """Show the guest's output so far, or go to where it printed some text.

    If several lines have that text, it goes to the last one before now, or else to the first one.
    If the serial output never has it, it goes to where it appeared on a text screen.
    """
    recording, machine = session.recording, session.machine
    if not text:
        hint = " on its serial port; try `screen`" * recording.has_screen
        output = console.output_before(recording, machine.time)
        return output or f"the guest has printed nothing yet{hint}"
    if matches := console.find(recording, text):
        index, when = _go_to_one_of(session, [match.time for match in matches])
        return f"printed {when}:\n{matches[index].line}"
    if appearances := console.find_on_screen(recording, text):
        index, when = _go_to_one_of(session, [one.time for one in appearances])
        rows = (machine.screen().text or "").splitlines()[appearances[index].row :]
        return "\n".join([f"shown on the screen {when}:", *rows[:1]])
    since = f" after time {recording.start}, where the recording starts" if recording.start else ""
    raise ArgumentError(f"the guest never prints {text!r}{since}")
