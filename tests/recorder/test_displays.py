"""The user sees the guest while it is recorded, types and points: by VNC, curses or a window."""

import os
import re
import socket
import struct
import subprocess
from contextlib import contextmanager, suppress
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import pytest

from rig.command import BACKWALK, PATIENCE, backwalk, output_of, read_until, running, wait_until
from rig.kernels import compiled
from rig.terminal import in_terminal
from rig.vnc import Viewer

TEXT_BACKGROUND, ORANGE = 0x0000A8, 0xFF8000
KEY_A, LEFT_BUTTON = "key=0000001e", "mouse=00000009"


def long(option):
    return pytest.param(option, marks=pytest.mark.long)


@pytest.fixture(scope="module")
def desk(folder):
    return compiled("desk", 2, folder)


@pytest.fixture
def record(desk, tmp_path):
    """The arguments of `backwalk`, without the display."""
    machine = ["-kernel", desk, "-m", 32, "-nic", "none", "-device", "isa-debug-exit,iobase=0xf4"]
    return ["record", "-o", tmp_path / "run.db", "--timeout", PATIENCE, "--", *machine]


def replayed_console(folder):
    assert output_of("verify", folder / "run.db").startswith("ok")
    return output_of("console", folder / "run.db")


def listeners_of(pid):
    """The addresses and ports on which the process listens, by the kernel's own tables."""
    sockets = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # the recorder opens some files only for a moment
            sockets.add(str(link.readlink()))
    rows = [row.split() for t in Path("/proc/net").glob("tcp*") for row in t.open()]
    for row in rows:
        if f"socket:[{row[9]}]" in sockets and row[3] == "0A":
            address, port = row[1].split(":")
            words = np.frombuffer(bytes.fromhex(address), ">u4")
            yield ip_address(words.byteswap().tobytes()), int(port, 16)


@pytest.mark.parametrize("option", ["-vnc :50,to=999", long("-display vnc=:50,to=999")])
def test_vnc_shows_the_guest_and_takes_input_on_loopback(record, tmp_path, option):
    more = ["-serial", "stdio", "-pidfile", tmp_path / "pid", *option.split()]
    with running(BACKWALK, *record, *more) as recorder:
        read_until(recorder.stdout, "ready")
        listeners = list(listeners_of(int((tmp_path / "pid").read_text())))
        assert listeners
        assert all(address.is_loopback for address, _ in listeners)
        address, port = listeners[0]
        with socket.create_connection((str(address), port), PATIENCE) as connected:
            viewer = Viewer(connected)
            viewer.wait_until(lambda pixels: pixels[-1, -1] == TEXT_BACKGROUND)
            viewer.press("a")
            viewer.point(10, 10)
            viewer.point(10, 10, buttons=1)
            read_until(recorder.stdout, LEFT_BUTTON)
            viewer.press("g")
            viewer.wait_until(lambda pixels: pixels.shape == (480, 640))
            # The recorder traps each store to a page that has few. The display must see them too.
            for count in (1, 2, 3):
                viewer.press("g")
                viewer.wait_until(lambda pixels, x=100 + count: pixels[100, x] == ORANGE)
            viewer.press("q")
            assert recorder.wait(PATIENCE) == 1
    assert {KEY_A, LEFT_BUTTON} <= set(replayed_console(tmp_path).split())


@pytest.mark.parametrize("option", ["-display curses", long("-curses")])
def test_curses_shows_the_text_screen_and_takes_keys(record, tmp_path, option):
    more = ["-serial", f"file:{tmp_path / 'serial'}", *option.split()]
    with in_terminal(BACKWALK, *record, *more) as terminal:
        terminal.wait_for("Hello from the desk")
        terminal.type("aq")
        terminal.wait_until(lambda: terminal.process.poll() is not None)
        assert terminal.process.returncode == 1
    assert KEY_A in replayed_console(tmp_path)


@pytest.mark.long
def test_the_monitor_ends_a_recording_under_curses(record, tmp_path):
    with in_terminal(BACKWALK, *record, "-display", "curses") as terminal:
        terminal.wait_for("Hello from the desk")
        terminal.type("\x1b2")
        terminal.wait_for("(qemu)")
        terminal.type("quit\n")
        terminal.wait_until(lambda: terminal.process.poll() is not None)
    assert '"quit"' in output_of("info", tmp_path / "run.db", "--json")


@contextmanager
def x_server(folder):
    """Yields an environment for its clients. Its screen is the file Xvfb_screen0."""
    options = ["-displayfd", 1, "-nolisten", "tcp", "-screen", 0, "1024x768x24", "-fbdir", folder]
    with running("Xvfb", *options, stderr=subprocess.DEVNULL) as server:
        yield {**os.environ, "DISPLAY": ":" + read_until(server.stdout, "\n").strip()}
        server.terminate()
        server.wait(PATIENCE)


def pixels_on_x_screen(folder, colour):
    dump = (folder / "Xvfb_screen0").read_bytes()
    [header_size], [colours] = struct.unpack_from(">I", dump), struct.unpack_from(">I", dump, 76)
    pixels = np.frombuffer(dump, "<u4", offset=header_size + 12 * colours)
    return np.count_nonzero(pixels & 0xFFFFFF == colour)


@pytest.mark.parametrize("option", ["", long("-display gtk,gl=on,zoom-to-fit=off")])
def test_a_window_opens_where_there_is_a_display(record, tmp_path, option):
    with (
        x_server(tmp_path) as environment,
        running(
            BACKWALK, *record, "-serial", "stdio", *option.split(), env=environment
        ) as recorder,
    ):

        def user(actions):
            command = ["xdotool", *actions.split()]
            subprocess.run(command, env=environment, check=True, timeout=PATIENCE)

        read_until(recorder.stdout, "ready")
        wait_until(lambda: pixels_on_x_screen(tmp_path, TEXT_BACKGROUND) > 700 * 380)
        user("search --onlyvisible --name QEMU windowfocus --sync mousemove --window %1 300 200")
        user("key a")
        read_until(recorder.stdout, KEY_A)
        # As in QEMU, the first click only gives the mouse to the guest.
        user("click --repeat 2 1")
        read_until(recorder.stdout, LEFT_BUTTON)
        user("key g g")
        wait_until(lambda: pixels_on_x_screen(tmp_path, ORANGE))
        user("key q")
        assert recorder.wait(PATIENCE) == 1
    assert {KEY_A, LEFT_BUTTON} <= set(replayed_console(tmp_path).split())


def test_a_window_that_cannot_be_opened_is_refused_only_if_it_was_asked_for(record, tmp_path):
    refused = backwalk(*record, "-display", "gtk")
    [message] = refused.stderr.splitlines()
    assert refused.returncode == 2
    assert re.search("DISPLAY is not set; use -vnc :0", message)

    stale = {**os.environ, "WAYLAND_DISPLAY": str(tmp_path / "gone")}
    done = backwalk(record[0], "--until-console", "ready", *record[1:], env=stale)
    assert done.returncode == 0
    assert "there is no window, since the display cannot be reached" in done.stderr
