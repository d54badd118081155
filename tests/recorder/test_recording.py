"""`backwalk record`: what it takes, and each way in which it ends."""

import json
import os
import pty
import signal
import sqlite3
import termios
from contextlib import closing
from fcntl import ioctl

import pytest

import backwalk as api
from rig.command import BACKWALK, backwalk, children_of, output_of, read_until, running, wait_until
from rig.kernels import MACHINE


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.db"


def recorder(path, kernel, *qemu_arguments, timeout=200, options=()):
    options = ["-o", path, "--timeout", timeout, *options]
    return running(BACKWALK, "record", *options, "--", "-kernel", kernel, *MACHINE, *qemu_arguments)


def press(process, keys, after="ready\n"):
    seen = read_until(process.stdout, after)
    process.stdin.write(keys.encode())
    return seen


def sound_console(path, complete=True):
    """Check that the recording is whole, and return what its guest printed."""
    assert json.loads(output_of("info", path, "--json"))["complete"] is complete
    assert output_of("verify", path).startswith("ok")
    if complete:
        assert list(path.parent.iterdir()) == [path]
    with api.open(path) as recording:
        return recording.console().decode()


@pytest.mark.parametrize(
    ("key", "status"),
    [("0", 0), ("1", 43), ("2", 0), ("3", 0)],
    ids=["power-off", "debug-exit", "reboot", "triple-fault"],
)
def test_the_guest_ends_it_after_what_was_typed(path, endings, key, status):
    with recorder(path, endings, "-no-reboot") as process:
        press(process, "hello")
        press(process, key, after="HELLO")
        assert process.wait() == status
    assert sound_console(path) == "ready\nHELLO"


@pytest.mark.parametrize("key", ["2", "3"], ids=["reboot", "triple-fault"])
def test_a_reset_is_recorded(path, endings, key):
    with recorder(path, endings) as process:
        press(process, key)
        press(process, "0")
        assert process.wait() == 0
    assert sound_console(path) == "ready\nready\n"
    assert len(json.loads(output_of("events", path, "--kind", "reset", "--json"))) >= 1


def test_events_shows_the_chain_behind_a_triple_fault(path, endings):
    with recorder(path, endings, "-no-reboot") as process:
        press(process, "3")
        assert process.wait() == 0
    listing = output_of("events", path, "--kind", "exception,triple-fault").splitlines()[1:]
    times, kinds, rips, details = zip(*(f"{row} -".split(None, 3) for row in listing), strict=True)
    assert kinds == ("exception",) * 5 + ("triple-fault",)
    # The error code of a #GP names the empty gate that the exception before it came to.
    assert [text.removesuffix(" -") for text in details[:5]] == [
        "#UD",
        "#GP, error code 0x32",
        "#GP, error code 0x6a",
        "#DF, error code 0x0",
        "#GP, error code 0x42",
    ]
    with api.open(path) as recording, recording.replay() as machine:
        [time], [rip] = set(times), set(rips)
        machine.seek(int(time))
        assert machine.regs.rip == int(rip, 16)
        assert machine.read(machine.regs.rip, 2) == b"\x0f\x0b"


def test_from_console_starts_right_after_its_text(path, endings):
    # A search that starts over at a mismatch would miss this text.
    with recorder(path, endings, options=["--from-console", "AAB"]) as process:
        press(process, "aaabc0")
        assert process.wait() == 0
    assert sound_console(path) == "C"
    with api.open(path) as recording, recording.replay() as machine:
        machine.seek(0)
        # The instruction just done is the `out %al, (%dx)` that sent the text's last byte.
        assert machine.read(machine.regs.rip - 1, 1) == b"\xee"
        assert (machine.regs.rdx & 0xFFFF, machine.regs.rax & 0xFF) == (0x3F8, ord("B"))


def test_a_text_that_never_comes_leaves_no_file(path, endings):
    with recorder(path, endings, options=["--from-console", "never"]) as process:
        press(process, "0")
        assert process.wait() == 2
        assert b"never printed 'never'" in process.stderr.read()
    assert list(path.parent.iterdir()) == []


def test_the_timeout_ends_it(path, endings):
    with recorder(path, endings, timeout=0.5) as process:
        assert process.wait() == 0
    assert "ready\n".startswith(sound_console(path))


@pytest.mark.parametrize(("key", "word"), [("x", "X"), ("4", "halting\n"), ("5", "jumping\n")])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_guest_that_runs_halts_or_runs_in_mmio(path, endings, key, word, number):
    with recorder(path, endings) as process:
        press(process, key)
        read_until(process.stdout, word)
        os.killpg(process.pid, number)
        assert process.wait() == 0
    assert sound_console(path) == f"ready\n{word}"


def test_ctrl_c_on_a_terminal_ends_it_and_restores_the_terminal(path, endings):
    ours, theirs = pty.openpty()
    before = termios.tcgetattr(theirs)
    command = [BACKWALK, "record", "-o", path, "--timeout", 200, "--", "-kernel", endings, *MACHINE]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with running(*command, **streams, preexec_fn=lambda: ioctl(0, termios.TIOCSCTTY)) as process:
        read_until(ours, "ready")
        os.write(ours, b"k")
        read_until(ours, "K")
        os.write(ours, b"\x03")
        assert process.wait() == 0
    assert termios.tcgetattr(theirs) == before
    assert sound_console(path) == "ready\nK"


def test_video_memory_and_the_a20_gate(path, endings):
    with recorder(path, endings) as process:
        press(process, "670")
        assert process.wait() == 0
    assert sound_console(path).split()[1:] == [
        "drawn=00001234",
        "cleared=00000000",
        "wrapped=00000a20",
    ]


def test_a_killed_recorder_leaves_a_shorter_recording(path, endings):
    def console_is_stored():
        with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
            return db.execute("SELECT count(*) FROM console").fetchone() == (6,)

    with recorder(path, endings) as process:
        read_until(process.stdout, "ready\n")
        wait_until(console_is_stored)
        os.kill(*children_of(process.pid), signal.SIGKILL)
        assert process.wait() == 2
        assert b"valid up to its last commit" in process.stderr.read()
    assert sound_console(path, complete=False) == "ready\n"


def test_the_command_line_that_the_user_has_is_taken_as_it_is(path, calls):
    done = backwalk(
        *("record", "-o", path, "--timeout", 100, "--", "qemu-system-x86_64", "-M", "pc,accel=tcg"),
        *("-smp", "1", "-m", "64M", "-cpu", "max", "--kernel", calls.kernel, "-nographic"),
        *("-no-reboot", "-device", "isa-debug-exit,iobase=0xf4"),
    )
    assert done.returncode == 1
    [ending, summary] = done.stderr.splitlines()
    assert ending == "backwalk: the guest wrote 0 to isa-debug-exit"
    assert "recorded" in summary
    assert sound_console(path).endswith("finished\n")


def test_force_replaces_the_file_and_its_leftovers(path, calls):
    for suffix in ("", "-wal", "-shm"):
        path.with_name(path.name + suffix).write_text("old")
    machine = ["-kernel", calls.kernel, "-cpu", "max", *MACHINE]
    assert (
        backwalk("record", "-o", path, "--force", "--timeout", 100, "--", *machine).returncode == 1
    )
    assert sound_console(path) == "finished\n"
