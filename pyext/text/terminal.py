"""The guest's serial output as a terminal shows it, and the search for a text in that.

Only the cursor's line is modelled. Colours vanish, what is overwritten or erased is gone, and a
move to another row starts a new line. The engine's terminal.c is the same model, for the
texts that a recorder waits for. Each byte costs a bounded amount of work.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from .notation import printable

# A longer line goes on, but as in a terminal that wraps, the cursor cannot return to its beginning.
WIDTH = 4096
# A blank in a text stands for up to this many.
MOST_BLANKS = 256
_TAB = 8

_TOKEN = re.compile(
    rb"(?P<ascii>[ -~]+)"
    rb"|(?P<other>[\x80-\xff]+)"
    rb"|\x1b\[(?P<numbers>[0-9;]{0,32})(?P<command>[@-~])"
    rb"|\x1b\[[ -?]*[@-~]?"
    rb"|\x1b[]PX^_][^\x07\x1b\n]*"
    rb"|(?P<control>\x1b[ -/]*[0-~]?|.)",
    re.DOTALL,
)


class Line(NamedTuple):
    """`text` is safe to print. `offset` is that of a byte in the output."""

    offset: int
    text: str


class _Terminal:
    """`cells` has all lines so far, and `offsets` says which byte put each cell there."""

    def __init__(self, on_change: Callable[[int, int], None] = lambda _start, _end: None) -> None:
        self.cells: list[str] = []
        self.offsets: list[int] = []
        # Where the cursor's line starts in `cells`, and where its column 0 is after wrapping.
        self.line_start = self._margin = 0
        self._column = self._saved_column = 0
        # Counts from 1, and is 0 until the guest names one.
        self._row = 0
        self._offset = 0
        self._on_change = on_change

    def feed(self, output: bytes) -> None:
        for token in _TOKEN.finditer(output):
            self._offset = token.start()
            if token["ascii"]:
                self._print(token["ascii"].decode())
            elif token["other"]:
                for character in token["other"].decode(errors="surrogateescape"):
                    following = self._offset + len(character.encode(errors="surrogateescape"))
                    self._print(character)
                    self._offset = following
            elif token["command"]:
                numbers = [min(int(n or 0), WIDTH) for n in token["numbers"].split(b";")]
                self._command(token["command"].decode(), numbers[0], [*numbers, 0][1])
            elif token["control"]:
                self._control(token["control"].decode())

    def _replace(self, start: int, end: int, text: str, offsets: Sequence[int] = ()) -> None:
        self.cells[start:end] = text
        self.offsets[start:end] = offsets or [self._offset] * len(text)
        self._on_change(start, start + len(text) if len(text) == end - start else len(self.cells))

    def _print(self, text: str) -> None:
        done = 0
        while done < len(text):
            if self._column == WIDTH:
                self._margin, self._column = self._margin + WIDTH, 0
            cursor, length = self._margin + self._column, len(self.cells)
            if cursor > length:
                self._replace(length, length, " " * (cursor - length))
            # Over old text, each character makes a line that is shown for a moment.
            part = text[done : done + (1 if cursor < length else WIDTH - self._column)]
            first = self._offset + done
            if cursor < length and self.cells[cursor] == part:
                self.offsets[cursor] = first
            else:
                self._replace(cursor, cursor + len(part), part, range(first, first + len(part)))
            self._column += len(part)
            done += len(part)

    def _move_to(self, column: int) -> None:
        self._column = max(0, min(column, WIDTH - 1))

    def _end_line(self) -> None:
        self._replace(len(self.cells), len(self.cells), "\n")
        self.line_start = self._margin = len(self.cells)

    def _leave_row(self, row: int = 0) -> None:
        if len(self.cells) > self.line_start and not (row and row == self._row):
            self._end_line()
        self._row = row

    def _control(self, control: str) -> None:
        match control:
            case "\n" | "\v" | "\f" | "\x1bE":
                self._end_line()
                self._column, self._row = 0, self._row and self._row + 1
            case "\r":
                self._column = 0
            case "\b":
                self._move_to(self._column - 1)
            case "\t":
                self._move_to(self._column // _TAB * _TAB + _TAB)
            case "\x1b7":
                self._saved_column = self._column
            case "\x1b8":
                self._move_to(self._saved_column)
            case "\x1bD" | "\x1bM":
                self._leave_row()
            case "\x1bc":
                self._leave_row()
                self._column = 0

    def _command(self, command: str, first: int, second: int) -> None:
        count, length = first or 1, len(self.cells)
        cursor = min(self._margin + self._column, length)
        within = min(count, length - cursor)
        match command:
            case "C":
                self._move_to(self._column + count)
            case "D":
                self._move_to(self._column - count)
            case "G":
                self._move_to(count - 1)
            case "H" | "f":
                self._leave_row(count)
                self._move_to(second - 1)
            case "d":
                self._leave_row(count)
            case "A" | "B":
                self._leave_row()
            case "E" | "F":
                self._leave_row()
                self._column = 0
            case "s" | "u":
                self._control("\x1b7" if command == "s" else "\x1b8")
            case "J" if first:
                self._leave_row()
            case "K" | "J" if first == 0:
                self._replace(cursor, length, "")
            case "K" if first == 1:
                end = min(cursor + 1, length)
                self._replace(self._margin, end, " " * (end - self._margin))
            case "K" if first == 2:
                self._replace(self._margin, length, "")
            case "X":
                self._replace(cursor, cursor + within, " " * within)
            case "P":
                self._replace(cursor, cursor + within, "")
            case "@" if within:
                self._replace(cursor, cursor, " " * min(count, self._margin + WIDTH - length))


def _safe(cells: str) -> str:
    return printable(cells.encode(errors="surrogateescape").decode(errors="replace"))


def lines(output: bytes) -> Iterator[Line]:
    """Each line as it is left. Its offset is that of the byte in its first column."""
    terminal = _Terminal()
    terminal.feed(output)
    for line in re.finditer("[^\n]*\n|[^\n]+", "".join(terminal.cells)):
        yield Line(terminal.offsets[line.start()], _safe(line[0].removesuffix("\n")))


def as_shown(text: str) -> str:
    """A text to look for, without its own colours, and with one blank for each run of them."""
    terminal = _Terminal()
    terminal.feed(os.fsencode(text))
    return re.sub(" +", " ", "".join(terminal.cells))


def find(output: bytes, text: str) -> list[Line]:
    """Each line that shows the text at some moment. The offset is that of the text's first byte.

    >>> find(b"[ OK ] Reached \\x1b[1mBasic System\\x1b[0m.\\r\\n", "Reached Basic")
    [Line(offset=7, text='[ OK ] Reached Basic System.')]
    """
    if not (shown := as_shown(text)):
        return []
    pattern = re.compile(
        re.sub(r"(?<=.)\\ (?=.)", f" {{1,{MOST_BLANKS}}}", re.escape(shown), flags=re.S)
    )
    reach = len(shown) + shown.count(" ") * MOST_BLANKS
    # By the start of the line in which it ends: its offset, its place, and what it was.
    found: dict[int, tuple[int, int, str]] = {}

    def look(start: int, end: int) -> None:
        line_start, cells = terminal.line_start, terminal.cells
        if line_start in found:
            return
        # A match that ends in an earlier line is known already.
        start = max(start - reach, 0 if "\n" in shown else line_start)
        window = "".join(cells[start : end + reach])
        match = pattern.search(window)
        while match and start + match.end() <= line_start:
            match = pattern.search(window, match.start() + 1)
        if match:
            place = start + match.start()
            found[line_start] = terminal.offsets[place], place, "".join(cells[line_start:][:WIDTH])

    terminal = _Terminal(look)
    terminal.feed(output)
    screen = "".join(terminal.cells) + "\n"
    matches = []
    for line_start, (offset, place, then) in found.items():
        end = screen.index("\n", line_start)
        whole = screen[screen.rfind("\n", 0, place) + 1 : end + 1]
        # What was overwritten later is given as it stood then.
        line = whole if pattern.search(whole) or place < line_start else then
        matches.append(Line(offset, " ".join(map(_safe, line.removesuffix("\n").split("\n")))))
    return matches
