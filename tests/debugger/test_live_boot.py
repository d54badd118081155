"""Debuggers that attach to a live recording before its kernel has started."""

import os
import re
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

import backwalk
from backwalk.jobs.following import await_recording
from rig.command import BACKWALK, PATIENCE, read_until, running, wait_until
from rig.debugger import NO_MORE
from rig.kernels import Run, linux_machine, symbols_of

pytestmark = pytest.mark.filterwarnings("error")


@contextmanager
def at_the_boot_menu(debian, path):
    """Yields a function that boots the kernel, and returns its offset as the guest reports it."""
    machine = [*linux_machine(debian, "quiet job=shell"), "-boot", "menu=on,splash-time=65535"]
    with running(BACKWALK, "record", "-o", path, "--timeout", 900, "--", *machine) as recorder:

        def answer(prompt, keys):
            read_until(recorder.stdout, prompt)
            recorder.stdin.write(keys)

        def boot():
            recorder.stdin.write(b"1")
            answer("/ # ", b"grep -m1 ' _text$' /proc/kallsyms\n")
            text = re.search(r"(\w{16}) T", read_until(recorder.stdout, " T _text"))[1]
            with backwalk.open(path) as recording:
                wait_until(lambda: b" T _text" in recording.console())
            return int(text, 16) - 0xFFFFFFFF81000000

        answer("Press ESC for boot menu", b"\x1b")
        read_until(recorder.stdout, "1. ")
        await_recording(path)
        yield boot


def attach(stack, command, lines, answer, **options):
    debugger = stack.enter_context(running(*command, stderr=subprocess.STDOUT, **options))
    debugger.stdin.write(lines.encode())
    assert "does not match" not in read_until(debugger.stdout, answer)
    return debugger


def rest_of(debugger, lines):
    return debugger.communicate(lines.encode(), timeout=PATIENCE)[0].decode()


def test_gdb_the_shell_and_python_follow_the_kernel(debian, tmp_path):
    path, vmlinux = tmp_path / "live.db", debian / "vmlinux"
    with at_the_boot_menu(debian, path) as boot, ExitStack() as stack:
        recording = stack.enter_context(backwalk.open(path, vmlinux))
        linked = recording.symbols.address_of("start_kernel")
        gdb = attach(
            stack,
            [BACKWALK, "gdb", path, vmlinux, "--", "-nx"],
            "break start_kernel if 1\nbreak rest_init\ndisable 2\nwatch jiffies_64\ncontinue\n",
            NO_MORE,
        )
        shell = attach(stack, [BACKWALK, "shell", path, vmlinux], "break start_kernel\n", ">")
        offset = boot()
        assert recording.live
        assert recording.symbols.address_of("start_kernel") == linked + offset
        in_gdb = rest_of(gdb, "continue\nprint/x $pc\ninfo breakpoints\ncontinue\n")
        in_shell = rest_of(shell, "continue\n")
    assert "Breakpoint 1, start_kernel ()" in in_gdb
    assert re.search(r"watchpoint 3: jiffies_64\s+Old value = .*\s+New value = \d+", in_gdb)
    assert "stopped" not in in_gdb
    assert f"= {linked + offset:#x}" in in_gdb
    assert re.search(r"2 +breakpoint +keep n", in_gdb)
    assert f"breakpoint 1: {linked + offset:#x} <start_kernel>" in in_shell


@pytest.mark.long
def test_lldb_and_an_ide_follow_the_kernel(debian, lldb, tmp_path):
    run = Run(tmp_path / "live.db", debian / "vmlinux", "")
    linked = symbols_of(run.kernel)["start_kernel"]
    os.mkfifo(gate := tmp_path / "gate")
    with at_the_boot_menu(debian, run.path) as boot, ExitStack() as stack:
        ide = attach(
            stack,
            [BACKWALK, "gdb", run.path, run.kernel, "--", "-nx", "-i=mi"],
            "-break-insert start_kernel\n",
            "^done,bkpt",
        )
        lines = [
            "breakpoint set -n start_kernel",
            f"script open('{gate}').read()",
            "continue",
            "bt 1",
        ]
        batch = [
            *lldb.command(run, "start"),
            "--batch",
            *(word for line in lines for word in ("-o", line)),
        ]
        other = stack.enter_context(running(*batch, stderr=subprocess.STDOUT, env=lldb.environment))
        with gate.open("w"):
            offset = boot()
        stop = re.search(r"breakpoint 1.1\n +frame #0: (\w+) .*start_kernel", rest_of(other, ""))
        assert int(stop[1], 16) - linked - offset in range(32)  # after the prologue
        # gdb runs no hook before an MI command, so the first run only has the symbols moved.
        ide.stdin.write(b"-exec-continue\n")
        assert "its symbols must move" in read_until(ide.stdout, "KASLR moved")
        ide.stdin.write(b"-exec-continue\n")
        read_until(ide.stdout, 'reason="breakpoint-hit"')
        assert f'addr="{linked + offset:#x}",func="start_kernel"' in read_until(ide.stdout, "\n")
