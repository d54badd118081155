"""What the guest printed, and when."""

from bisect import bisect_left
from contextlib import suppress
from typing import NamedTuple

from ..analysis.screen.search import Appearance
from ..errors import ReplayError, TimeError
from ..events import EventKind
from ..recording import Recording
from ..text import terminal


class Match(NamedTuple):
    """`time` is that of the step which sent the text's first byte."""

    time: int
    line: str


def timed_output(recording: Recording) -> tuple[bytes, list[int]]:
    """The bytes and their times, from one read, since a live recording moves on between two."""
    rows = recording.console_rows()
    return bytes(byte for _time, byte in rows), [time for time, _byte in rows]


def senders(recording: Recording) -> dict[int, int]:
    """The CPU that sent the byte of each time, as far as the log can be read."""
    found: dict[int, int] = {}
    with suppress(ReplayError, TimeError):
        for event in recording.events(EventKind.CONSOLE):
            found[event.time] = event.cpu
    return found


def output_before(recording: Recording, time: int) -> str:
    output, times = timed_output(recording)
    return "\n".join(line.text for line in terminal.lines(output[: bisect_left(times, time)]))


def _spellings(text: str) -> list[str]:
    """Quotes may wrap it."""
    unquoted = text[1:-1] if text[0] == text[-1] in "\"'" else text
    return list(dict.fromkeys((unquoted, text)))


def find(recording: Recording, text: str) -> list[Match]:
    """Each line of the serial output that shows the text."""
    output, times = timed_output(recording)
    for candidate in _spellings(text):
        if found := terminal.find(output, candidate):
            return [Match(times[line.offset], line.text) for line in found]
    return []


def find_on_screen(recording: Recording, text: str) -> list[Appearance]:
    for candidate in _spellings(text) if recording.has_screen else []:
        if terminal.as_shown(candidate).strip() and (found := recording.when_shown(candidate)):
            return found
    return []
