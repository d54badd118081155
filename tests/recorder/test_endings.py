"""Why a recording ended, the exit status that follows, and what --force may replace."""

import json
import os
import random
import resource
import signal
import subprocess

import pytest

import backwalk as api
from rig.command import BACKWALK, PATIENCE, backwalk, children_of, output_of, read_until, running
from rig.kernels import MACHINE, compiled, linux_machine

POWER_OFF, DEBUG_EXIT, REBOOT, TRIPLE_FAULT, PVPANIC = (bytes([n]) for n in range(0xF8, 0xFD))
PANIC = b"[    1.5] Kernel panic - not syncing: VFS\r\n"
SYSTEMD = b"\r\x1b[K[\x1b[0;32m  OK  \x1b[0m] Reached target \x1b[0;1;39mBasic System\x1b[0m.\r\n"
TEST = ["--pass", "PASS", "--fail", "BUG:", "--fail", "Oops"]


@pytest.fixture(scope="module")
def parrot(folder):
    return compiled("parrot", 2, folder)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.db"


@pytest.fixture
def recorder(parrot, path):
    def start(*options, qemu=("-no-reboot",)):
        machine = ["-kernel", parrot, *MACHINE, "-vga", "none", "-device", "pvpanic", *qemu]
        return running(
            BACKWALK, "record", "-o", path, "--timeout", PATIENCE, *options, "--", *machine
        )

    return start


def finish(process, typed=b""):
    """The exit status and the first message, once the guest has echoed this."""
    if typed:
        read_until(process.stdout, "ready\n")
        process.stdin.write(typed)
    status = process.wait(PATIENCE)
    return status, process.stderr.readline().decode()


def ended_by(path):
    with api.open(path) as recording:
        return recording.info()["ended_by"]


@pytest.mark.parametrize(
    ("options", "typed", "by", "status", "words"),
    [
        ([], POWER_OFF, "power-off", 0, "powered off"),
        ([], REBOOT, "reboot", 0, "rebooted"),
        ([], TRIPLE_FAULT, "triple-fault", 0, "triple fault"),
        ([], PVPANIC, "panic", 0, "panicked"),
        ([], PANIC + REBOOT, "panic", 0, "panicked"),
        (TEST, DEBUG_EXIT, "debug-exit", 43, "wrote 21 to isa-debug-exit"),
        (TEST, b"PA\x1b[1mSS" + DEBUG_EXIT, "pass", 0, "passed: the guest printed 'PASS'"),
        (TEST, b"PASS\nOops", "fail", 1, "failed: the guest printed 'Oops'"),
        (TEST, b"PAS\nS" + POWER_OFF, "power-off", 1, "before the guest printed 'PASS'"),
        (TEST[2:], POWER_OFF, "power-off", 0, "powered off"),
        (TEST[2:], PVPANIC, "panic", 1, "panicked"),
        (TEST[2:], TRIPLE_FAULT, "triple-fault", 1, "triple fault"),
        ([*TEST, "--timeout", 0.3], b"", "timeout", 124, "--timeout"),
    ],
)
def test_each_ending_has_its_name_status_and_message(
    recorder, path, options, typed, by, status, words
):
    with recorder(*options) as process:
        found, message = finish(process, typed)
    assert (found, ended_by(path)) == (status, by)
    assert words in message


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_is_named_and_is_no_verdict(recorder, path, send):
    with recorder(*TEST) as process:
        read_until(process.stdout, "ready\n")
        send(process.pid, signal.SIGTERM)
        assert finish(process) == (
            0,
            "backwalk: the recorder got SIGTERM; it ended before the guest printed 'PASS'\n",
        )
    assert json.loads(output_of("info", path, "--json"))["ended_by"] == "signal"


def test_a_reset_forgets_the_panic_and_the_triple_fault_before_it(recorder, path, tmp_path):
    for end in ("in", "out"):
        os.mkfifo(tmp_path / f"monitor.{end}")
    with recorder(qemu=["-monitor", f"pipe:{tmp_path}/monitor"]) as process:
        read_until(process.stdout, "ready\n")
        process.stdin.write(PANIC + TRIPLE_FAULT)
        read_until(process.stdout, "ready\n")
        (tmp_path / "monitor.in").write_text("quit\n")
        status, message = finish(process)
    assert (status, "told to quit" in message, "panicked" in message) == (0, True, False)
    assert "ended_by:       quit\n" in output_of("info", path)


def test_coloured_lines_start_and_end_it_and_are_found_again(recorder, path):
    texts = ["--from-console", "[ OK ] Reached target Basic", "--until-console", "target Basic Sys"]
    with recorder(*texts, qemu=["-no-shutdown"]) as process:
        status, _ = finish(process, SYSTEMD.replace(b"System", b"one") + b"a\tb\a\n" + SYSTEMD)
    assert (status, ended_by(path)) == (0, "until-console")
    shown = [" one.", "a       b", "[  OK  ] Reached target Basic System."]
    assert output_of("console", path).splitlines() == shown
    with api.open(path) as recording:
        output, times = recording.console(), recording.console_times()
    raw = subprocess.run([BACKWALK, "console", path, "--raw"], capture_output=True, check=True)
    assert raw.stdout == output
    last = output_of("console", path, "--times").splitlines()[-1]
    assert last.split(None, 1) == [str(times[output.rindex(b"[\x1b[0;32m")]), shown[-1]]
    answer = backwalk("shell", path, typed="console Reached target Basic System\n").stdout
    assert f"printed at time {times[output.index(b'Reached')]}:\n{shown[-1]}\n" in answer


@pytest.mark.long
def test_linux_panics_and_reboots(debian, path):
    machine = linux_machine(debian, "rdinit=/absent")
    done = backwalk("record", "-o", path, "--timeout", 240, "--fail", "BUG:", "--", *machine)
    assert (done.returncode, ended_by(path)) == (1, "panic")


@pytest.fixture
def old(path):
    """Files that must all be there afterwards, unchanged and alone."""
    files = {path.with_name(path.name + suffix): b"old" for suffix in ("", "-wal", "-shm")}
    for file, content in files.items():
        file.write_bytes(content)
    yield
    assert {file: file.read_bytes() for file in path.parent.glob("run.db*")} == files


@pytest.mark.parametrize(
    ("options", "typed", "status"),
    [([], POWER_OFF, 2), (["--pass", "PASS"], POWER_OFF, 1), (["--timeout", 0.2], b"", 2)],
)
def test_force_keeps_the_old_file_if_the_text_never_comes(recorder, old, options, typed, status):
    with recorder("--force", "--from-console", "typo", *options) as process:
        found, message = finish(process, typed)
    assert found == status
    assert "never printed 'typo'" in message
    assert "run.db is as it was" in message


def test_force_keeps_the_old_file_if_the_engine_dies_first(recorder, old):
    with recorder("--force", "--from-console", "typo") as process:
        read_until(process.stdout, "ready\n")
        os.kill(*children_of(process.pid), signal.SIGKILL)
        assert finish(process)[0] == 2


def test_force_keeps_the_old_file_if_the_first_checkpoint_has_no_room(path, old):
    (firmware := path.with_name("noise")).write_bytes(random.Random(0).randbytes(4 << 20))
    done = backwalk(
        *("record", "-o", path, "--force", "--timeout", 9, "--", "-bios", firmware, *MACHINE),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, 2 << 20)),
    )
    assert (done.returncode, "File too large; nothing was recorded" in done.stderr) == (2, True)


def test_force_keeps_the_old_file_if_no_step_follows_the_first_checkpoint(path, old):
    """The byte that starts the recording goes to isa-debug-exit, and so ends it too."""
    code = bytes.fromhex("baf803 b021 ee f4").ljust(16, b"\0")
    (firmware := path.with_name("firmware")).write_bytes(code.rjust(1 << 16, b"\0"))
    machine = ["-bios", firmware, *MACHINE, "-device", "isa-debug-exit,iobase=0x3f8,iosize=1"]
    machine[machine.index("stdio")] = "none"
    options = ["--force", "--timeout", 9, "--from-console", "!"]
    done = backwalk("record", "-o", path, *options, "--", *machine)
    assert (done.returncode, "had no step yet" in done.stderr) == (2, True)
