"""What the guest printed, and when."""

from bisect import bisect_left
from contextlib import suppress
from typing import NamedTuple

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


def find(recording: Recording, text: str) -> list[Match]:
    """Each line that shows the text. Quotes may wrap it."""
    output, times = timed_output(recording)
    unquoted = text[1:-1] if text[0] == text[-1] in "\"'" else text
    for candidate in dict.fromkeys((unquoted, text)):
        if found := terminal.find(output, candidate):
            return [Match(times[line.offset], line.text) for line in found]
    return []
