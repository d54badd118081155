"""The recorder's terminal in C and the package's in Python, against each other and against pyte."""

import ctypes
import os
import re
import subprocess

import pyte
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from backwalk.text import terminal
from rig.command import ROOT

SYSTEMD = b"\r\x1b[K[\x1b[0;32m  OK  \x1b[0m] Reached target \x1b[0;1;39mBasic System\x1b[0m.\r\n"
_ON_SHOWN = ctypes.CFUNCTYPE(None, ctypes.c_uint)

# What stays within a line, and means the same to every terminal.
TAME = [
    *("a", "b", "ab", " ", "é", "\r", "\b", "\t", "\r\n", "\n", "\a", "\x1b[1;32m", "\x1b[m"),
    *("\x1b[K", "\x1b[1K", "\x1b[2K", "\x1b[C", "\x1b[2D", "\x1b[3G", "\x1b[P", "\x1b[2X"),
    *("\x1b[@", "\x1b[?25l", "\x1b]0;ab\a", "\x1b]0;ab\x1b\\", "\x1b(B", "\x1b7b\x1b8"),
]
WILD = [
    *map(str.encode, TAME),
    *(
        bytes([byte])
        for byte in b"\x1b\x1b\x1b[[];;0129?HJKdAEMsuc78(\0\x7f\xc3\xa9\xe2\x82\xff\xed"
    ),
    *(b"\x1b[2;2H", b"\x1b[2H", b"\x1b[3;1H", b"\x1b[2J", b"\x1b[4095G", b"\x1b[257C", b"0" * 31),
]
texts = st.text("ab é", min_size=1, max_size=4).filter(str.strip)


@pytest.fixture(scope="module")
def first_shown_in_c(tmp_path_factory):
    """How many bytes the recorder needs to see a text, or None."""
    folder = tmp_path_factory.mktemp("terminal")
    (folder / "engine").mkdir()
    headers = ("glib.h", "stdbool.h", "stdint.h", "string.h")
    (folder / "engine/qemu.h").write_text("".join(f"#include <{name}>\n" for name in headers))
    glib = subprocess.check_output(["pkg-config", "--cflags", "--libs", "glib-2.0"], text=True)
    build = ["cc", "-shared", "-fPIC", "-I", folder, "-I", ROOT / "replay", "-o", folder / "t.so"]
    subprocess.run(
        [*build, ROOT / "replay/engine/record/devices/terminal.c", *glib.split()], check=True
    )
    library = ctypes.CDLL(folder / "t.so")
    library.bw_terminal_new.restype = ctypes.c_void_p

    def first_shown(output, text):
        screen, shown = ctypes.c_void_p(library.bw_terminal_new()), []
        on_shown = _ON_SHOWN(shown.append)
        library.bw_terminal_watch(screen, os.fsencode(terminal.as_shown(text)))
        for count, byte in enumerate(output, 1):
            library.bw_terminal_feed(screen, byte, on_shown)
            if shown:
                return count
        return None

    return first_shown


@settings(max_examples=300)
@given(st.lists(st.sampled_from(TAME), max_size=14).map("".join), texts)
@example(SYSTEMD.decode(), "[ OK ] Reached target Basic System")
@example("[....] ab\x1b7\x1b[1G[ ok \x1b8.", "[ ok ] ab.")
def test_both_see_what_pyte_shows(first_shown_in_c, output, text):
    text, data = text.strip(), output.encode()
    screen = pyte.Screen(130, 16)
    screen.set_mode(pyte.modes.LNM)
    stream, first = pyte.ByteStream(screen), None
    for count in range(1, len(data) + 1):
        stream.feed(data[count - 1 : count])
        row = screen.buffer[screen.cursor.y]
        shown = "".join(row[column].data for column in range(screen.columns))
        if not first and re.sub(" +", " ", text) in re.sub(" +", " ", shown):
            first = count
    lines = "\n".join(line.text.rstrip() for line in terminal.lines(data))
    assert lines.rstrip() == "\n".join(map(str.rstrip, screen.display)).rstrip()
    assert first_shown_in_c(data, text) == first
    assert bool(terminal.find(data, text)) == bool(first)


@settings(max_examples=1000)
@given(
    st.lists(st.sampled_from(WILD), max_size=30).map(b"".join),
    texts | st.sampled_from(["a\nb", "\n", "a\n", "\nb", "\udcff", "\udcc3a"]),
)
def test_they_agree_on_any_bytes(first_shown_in_c, output, text):
    output += b"\0"  # which ends an unfinished character
    first = first_shown_in_c(output, text)
    assert bool(terminal.find(output, text)) == bool(first)
    if first and output.isascii():
        assert terminal.find(output[:first], text)
        assert not terminal.find(output[: first - 1], text)


def test_a_match_has_its_first_byte_and_its_line_as_it_was_shown():
    output = SYSTEMD + b"fetching 10%\rdone\x1b[K\n" + SYSTEMD
    line = "[  OK  ] Reached target Basic System."
    assert terminal.find(output, "target Basic") == [
        (output.index(b"target"), line),
        (output.rindex(b"target"), line),
    ]
    assert terminal.find(output, "fetching") == [(len(SYSTEMD), "fetching 10%")]
    assert terminal.find(output, "0;32m") == []


def test_what_is_printed_is_only_text():
    output = b"a\x1b]0;title\x07\x1b[6n\xc2\x9b2J\xff\xe2\x80\xaeb\n"
    assert [line.text for line in terminal.lines(output)] == ["a\\x9b2J\ufffd\\u202eb"]


class _CountedCells(list):
    touched = 0

    def __getitem__(self, index):
        part = super().__getitem__(index)
        _CountedCells.touched += len(part)
        return part


@pytest.mark.parametrize("piece", [b".", b"\x1b[1m.", b"..\b-", b"..\x1b[D\x1b[P"])
@pytest.mark.parametrize("text", [".", "not there"])
def test_the_work_on_one_long_line_is_linear(piece, text, monkeypatch):
    start = terminal._Terminal.__init__

    def counted(self, *arguments):
        start(self, *arguments)
        self.cells = _CountedCells()

    monkeypatch.setattr(terminal._Terminal, "__init__", counted)
    work = []
    for count in (5_000, 10_000):
        _CountedCells.touched = 0
        assert len(terminal.find(piece * count, text)) == (text == ".")
        work.append(_CountedCells.touched)
    assert work[1] < 2.1 * work[0]


def test_a_line_of_a_megabyte_is_one_match():
    assert terminal.find(b"." * 2**20, ".") == [(0, "." * 2**20)]
