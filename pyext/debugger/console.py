"""What the guest printed, and when."""

import re
from bisect import bisect_left
from typing import NamedTuple

from ..notation import printable
from ..recording import Recording


class Match(NamedTuple):
    """`time` is that of the step which sent the text's first byte."""

    time: int
    line: str


def _readable(output: bytes) -> str:
    lines = output.decode(errors="replace").replace("\r", "").removesuffix("\n").split("\n")
    return "\n".join(printable(line.expandtabs()) for line in lines)


def output_before(recording: Recording, time: int) -> str:
    return _readable(recording.console()[: bisect_left(recording.console_times(), time)])


def find(recording: Recording, text: str) -> list[Match]:
    """Each line that has the text. Any run of blanks matches any other, and quotes may wrap it."""
    output, times = recording.console(), recording.console_times()
    unquoted = text[1:-1] if text[0] == text[-1] in "\"'" else text
    for words in filter(None, (unquoted.encode().split(), text.encode().split())):
        matches = {}
        for found in re.finditer(rb"\s+".join(map(re.escape, words)), output):
            start, end = (
                output.rfind(b"\n", 0, found.start()) + 1,
                output.find(b"\n", found.start()),
            )
            if start not in matches:
                line = output[start:] if end < 0 else output[start:end]
                matches[start] = Match(times[found.start()], _readable(line))
        if matches:
            return list(matches.values())
    return []
